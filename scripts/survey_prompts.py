"""Proves the orbit that the search finds for each of twenty prompts, and prints a row for each."""

import time

import click

from prover import Problem, Prompt, certify_orbit

# A prompt and its log10 T.
PROMPTS = [
    ("Once upon a time", -0.3),
    ("The weather today is", -0.5),
    ("def fibonacci(n):", -0.2),
    ("1, 2, 3, 4,", -0.4),
    ("Dear Sir or Madam,", -0.1),
    ("The mitochondria is the", -0.3),
    ("To be or not to be", -0.6),
    ("Breaking news:", 0.0),
    ("Je ne sais pas", -0.3),
    ("The best way to cook rice is", -0.2),
    ("In 1969, astronauts", -0.4),
    ("SELECT name FROM", -0.5),
    ("I think that", -0.1),
    ("Water boils at", -0.3),
    ("She opened the door and", -0.7),
    ("The stock market", -0.2),
    ("Q: What is love? A:", -0.4),
    ("Thank you very", 0.1),
    ("The river flows into", -0.3),
    ("import numpy as", -0.2),
]


@click.command(help=__doc__)
@click.argument("model")
@click.argument("numbers", nargs=-1, type=click.IntRange(1, len(PROMPTS)))
@click.option("--tolerance/--no-tolerance", default=True, help="Also prove tolerances.")
def main(model: str, numbers: tuple[int, ...], tolerance: bool) -> None:
    for number in numbers or range(1, len(PROMPTS) + 1):
        (text, heat), start = PROMPTS[number - 1], time.perf_counter()
        problem = Problem(model=model, log10_temperature=heat, prompt=Prompt(text=text))
        result = certify_orbit(problem, tolerance=tolerance)
        click.echo(f"{number}. {text!r}, {time.perf_counter() - start:.0f} s: {result.reason or 'proved'}")
        for orbit in result.facts.orbits if result.proved else ():
            click.echo(
                f"   period {orbit.period}, {orbit.stability}, {orbit.text!r}, "
                f"basin 2^{orbit.basin_radius_log2}, "
                f"tolerances {orbit.logit_tolerance} and {orbit.state_tolerance}"
            )


if __name__ == "__main__":
    main()
