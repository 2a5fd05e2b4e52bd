"""Times the proof of a shipped window and the audit of its archive, by the clock and from an empty cache."""

from pathlib import Path

import click

from prover import Problem
from scripts.measure import FRANCE, ORBITPROOF, Table, run, scratch

CERTIFICATES = Path(__file__).parents[1] / "certificates"
INTERVALS = {"hello": (-0.16, -0.14), "france": (-0.25, -0.05)}  # of log10 T


@click.command(help=__doc__)
@click.argument("name", type=click.Choice(list(INTERVALS)))
@click.option(
    "--beside",
    type=click.Path(exists=True, path_type=Path),
    help="Another clone to compare with. Each audits its own archive.",
)
@click.option(
    "--keep", type=click.Path(dir_okay=False, path_type=Path), help="Keep this clone's archive here."
)
def main(name: str, beside: Path | None, keep: Path | None) -> None:
    table, (low, high) = Table(Problem.load(FRANCE)), INTERVALS[name]
    options = "--vary", "log10_temperature", "--from", low, "--to", high, "-o"
    with scratch() as folder:
        for label, line in (
            ("certify window", ("certify", "window", CERTIFICATES / f"{name}.toml", *options)),
            ("audit", ("audit",)),
        ):
            table.row(label, (own := run(ORBITPROOF, *line, keep or folder / "own.zip")).clock, own)
            if beside:
                other = run("env", f"PYTHONPATH={beside.absolute()}", ORBITPROOF, *line, folder / "other.zip")
                ratio = other.clock / own.clock
                table.row("  the other clone", other.clock, f"{other}; {ratio:.1f} times as long")


if __name__ == "__main__":
    main()
