"""Times the proof of a generic event and the audit of its archive, from an empty cache."""

from pathlib import Path

import click

from prover import Problem
from scripts.measure import FRANCE, ORBITPROOF, Table, scratch

EVENTS = {  # the problem, its period, and any second parameter
    "fold": ("fold.toml", 2),
    "flip": ("flip-three.toml", 3),
    "cusp": ("cusp.toml", 2, "--vary", "memory"),
}


@click.command(help=__doc__)
@click.argument("event", type=click.Choice(list(EVENTS)))
@click.option("--keep", type=click.Path(dir_okay=False, path_type=Path), help="Keep the archive here.")
@click.option("--audit/--no-audit", default=True)
def main(event: str, keep: Path | None, audit: bool) -> None:
    table, (name, period, *more) = Table(Problem.load(FRANCE)), EVENTS[event]
    options = FRANCE.with_name(str(name)), "--vary", "log10_temperature", *more, "--period", period, "-o"
    with scratch() as folder:
        archive = keep or folder / "event.zip"
        table.program(
            f"certify {event}", ORBITPROOF, "certify", event, *options, archive, says=f"generic {event}"
        )
        if audit:
            table.program("audit", ORBITPROOF, "audit", archive)


if __name__ == "__main__":
    main()
