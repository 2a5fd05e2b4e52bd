"""Times `follow` and the refusals of `certify window` on SmolLM2, by the clock and from an empty cache."""

from pathlib import Path

import click

from prover import Problem
from scripts.measure import FRANCE, ORBITPROOF, Table, run, scratch

LOG_T = "log10_temperature"
REFERENCES = {"flip-three": (-0.11,), "flip-six": (-0.065,), "fold": (-0.03, "--first-event")}
# The event, the problem, its alpha and log10 T, the parameter, and a value beyond the event.
NEARBY = [
    ("flip of 1", "steered-three", 0.1, 0.2, LOG_T, 0.1),
    ("flip of 1", "steered-three", 0.1, -0.07, "alpha", 0.07),
    ("fold of 2", "hello", None, -0.15, LOG_T, -0.05),
    ("fold of 2", "steered-three", 0.0, -0.2, "alpha", 0.02),
    ("flip of 5", "france", None, -0.15, LOG_T, 0.1),
]


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.option("--beside", type=click.Path(exists=True, path_type=Path), help="Another clone to compare with.")
def references(beside: Path | None) -> None:
    """The three reference events."""
    table = Table(Problem.load(FRANCE))
    for name, options in REFERENCES.items():
        line = "follow", FRANCE.with_stem(name), "--vary", LOG_T, "--strides", 2, "--to", *options
        table.row(name, (own := run(ORBITPROOF, *line)).clock, own)
        if beside:
            other = run("env", f"PYTHONPATH={beside.absolute()}", ORBITPROOF, *line)
            table.row(
                "  the other clone", other.clock, f"{other}; {other.clock / own.clock:.1f} times as long"
            )


@main.command()
def nearby() -> None:
    """Five other events, and a window across each."""
    table = Table(Problem.load(FRANCE))
    for event, name, alpha, temperature, vary, to in NEARBY:
        steering = () if alpha is None else ("--alpha", alpha)
        line = (
            FRANCE.with_stem(name),
            *steering,
            "--log10-temperature",
            temperature,
            "--vary",
            vary,
            "--to",
            to,
        )
        table.program(f"{event} in {vary[-11:]}", ORBITPROOF, "follow", *line, "--first-event")
        with scratch() as folder:
            ends = "--from", temperature if vary == LOG_T else alpha, "-o", folder / "window.zip"
            table.program("  the window's refusal", ORBITPROOF, "certify", "window", *line, *ends, status=1)


if __name__ == "__main__":
    main()
