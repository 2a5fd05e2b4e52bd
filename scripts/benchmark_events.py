"""Times the proofs of generic events and the audits of their archives, each from an empty cache."""

from pathlib import Path

import click

from prover import Problem
from scripts.measure import FRANCE, ORBITPROOF, Table, scratch

EVENTS = {  # the problem, its period, and any second parameter
    "flip": ("flip-three", 3),
    "fold": ("fold", 2),
    "cusp": ("cusp", 2, "--vary", "memory"),
}


@click.command(help=__doc__)
@click.argument("events", nargs=-1, type=click.Choice(list(EVENTS)))
@click.option(
    "--keep", type=click.Path(file_okay=False, exists=True, path_type=Path), help="For the archives."
)
@click.option("--audit/--no-audit", default=True)
def main(events: tuple[str, ...], keep: Path | None, audit: bool) -> None:
    table = Table(Problem.load(FRANCE))
    for event in events or EVENTS:
        name, period, *more = EVENTS[event]
        options = FRANCE.with_name(f"{name}.toml"), "--vary", "log10_temperature", *more, "--period", period
        with scratch() as folder:
            archive = (keep or folder) / f"{name}.zip"
            command = ORBITPROOF, "certify", event, *options, "-o", archive
            table.program(f"certify {event}", *command, says=f"has a generic {event}")
            if audit:
                table.program("audit", ORBITPROOF, "audit", archive)


if __name__ == "__main__":
    main()
