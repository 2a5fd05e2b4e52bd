"""Times the prover against the period, the prefix's length and the model's size, as ratios to J."""

from pathlib import Path

import click

from prover import Problem, Prompt, show
from prover.model.setting import resolve
from prover.search.floats import FloatMap
from scripts.benchmark import time_parts, time_proof
from scripts.measure import FRANCE, ORBITPROOF, SLICE, Table, planted, scratch, timed
from tests import tiny

SHAPES = {
    "tiny": {},
    "slice": SLICE,
    "wide": SLICE | dict(width=2048, heads=16, groups=4, inner=5504),
    "qwen": tiny.QWEN_05B,
}
VARIANTS = FRANCE.parents[1] / "variants"
TEXT = Path(__file__).parents[1] / "docs/trusted.md"


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("values", type=click.IntRange(1, 32), nargs=-1)
def periods(values: tuple[int, ...]) -> None:
    """An orbit of each period, on two random layers of SmolLM2's shape."""
    for period in values or (1, 2, 6, 12, 24):
        click.echo(f"Period {period}")
        with scratch() as folder:
            problem = planted(folder / "model", period, **SLICE)
            archive = time_proof(Table(Problem.load(problem)), problem, "orbit", folder)
            if show(archive).facts.orbits[0].period != period:
                raise click.ClickException("the orbit has another period")


@main.command()
@click.argument("values", type=click.IntRange(1), nargs=-1)
def prefixes(values: tuple[int, ...]) -> None:
    """The first tokens of a page of the manual, on SmolLM2."""
    france = Problem.load(FRANCE)
    ids = resolve(france).encode(TEXT.read_text())
    for length in values or (10, 40, 100, 400):
        with scratch():
            table = Table(france.replace(prompt=Prompt(token_ids=ids[:length])))
            table.row("prefix in float64", timed(lambda setting=table.setting: FloatMap(setting).past))
            time_parts(table, local=False)


@main.command()
def prompts() -> None:
    """The 5-cycle of SmolLM2, then another prompt with the same system text, and then a long one."""
    table = Table(Problem.load(FRANCE))
    with scratch() as folder:
        for name, problem, cache in (
            ("france", FRANCE, folder / "shared"),
            ("spain, afterwards", VARIANTS / "spain.toml", folder / "shared"),
            ("behind 99 tokens", VARIANTS / "long.toml", None),
        ):
            table.program(
                name,
                ORBITPROOF,
                "certify",
                "orbit",
                problem,
                "-o",
                folder / f"{problem.stem}.zip",
                cache=cache,
            )


@main.command()
@click.argument("names", type=click.Choice(list(SHAPES)), nargs=-1)
def sizes(names: tuple[str, ...]) -> None:
    """A fixed point, on a random checkpoint of each shape."""
    for name in names or SHAPES:
        click.echo(name)
        with scratch() as folder:
            problem = planted(folder / name, 1, **SHAPES[name])
            table = Table(Problem.load(problem))
            time_parts(table)
            time_proof(table, problem, "orbit", folder)


if __name__ == "__main__":
    main()
