"""Times `follow`, `trace` and the refusals of `certify window` on SmolLM2, by the clock, with no cache."""

from pathlib import Path

import click

from prover import Problem
from scripts.measure import FRANCE, ORBITPROOF, Table, run, scratch

LOG_T = "log10_temperature"
# For each problem: what must be found, and the options after --to.
REFERENCES = {
    "flip-three": ("flip of period 3 at -0.11316650", -0.11),
    "flip-six": ("flip of period 6 at -0.07049634", -0.065),
    "fold": ("fold of period 2 at -0.03436336", -0.03, "--first-event"),
}
# The event, the problem, its alpha and log10 T, the parameter, and a value beyond the event.
NEARBY = [
    ("flip of 1", "steered-three", 0.1, 0.2, LOG_T, 0.1),
    ("flip of 1", "steered-three", 0.1, -0.07, "alpha", 0.07),
    ("fold of 2", "hello", None, -0.15, LOG_T, -0.05),
    ("fold of 2", "steered-three", 0.0, -0.2, "alpha", 0.02),
    ("flip of 5", "france", None, -0.15, LOG_T, 0.1),
]

# The problem, its event and period, the range of log10 T, and the largest memory.
CURVES = [("fold", "fold", 2, -0.045, -0.03, 0.02), ("flip-three", "flip", 3, -0.2, -0.05, 0.02)]


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.option("--beside", type=click.Path(exists=True, path_type=Path), help="Another clone to compare with.")
def references(beside: Path | None) -> None:
    """The three reference events."""
    table = Table(Problem.load(FRANCE))
    for name, (found, *options) in REFERENCES.items():
        line = "follow", FRANCE.with_stem(name), "--vary", LOG_T, "--strides", 2, "--to", *options
        table.row(name, (own := run(ORBITPROOF, *line, says=found)).clock, own)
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
        found = event.replace(" of ", " of period ")
        table.program(f"{event} in {vary[-11:]}", ORBITPROOF, "follow", *line, "--first-event", says=found)
        with scratch() as folder:
            ends = "--from", temperature if vary == LOG_T else alpha, "-o", folder / "window.zip"
            refusal = {"status": 1, "says": "the search finds that"}
            table.program("  the window's refusal", ORBITPROOF, "certify", "window", *line, *ends, **refusal)


@main.command()
def curves() -> None:
    """Two curves in temperature and memory. A point's time includes its share of start-up and search."""
    table = Table(Problem.load(FRANCE))
    for name, event, period, low, high, memory in CURVES:
        with scratch() as folder:
            box = "--vary", LOG_T, low, high, "--vary", "memory", 0, memory
            cost = run(ORBITPROOF, "trace", FRANCE.with_stem(name), "--event", event, *box, "-o", folder)
            count = len((folder / "curve.csv").read_text().splitlines()) - 1
        table.row(f"{count} {event}s of period {period}", cost.clock, cost)
        table.row("  each point and phase", cost.clock / count / period)


if __name__ == "__main__":
    main()
