"""Times a shipped window, region or event and its audit, by the clock and from an empty cache."""

from pathlib import Path

import click

from prover import Problem
from scripts.measure import FRANCE, ORBITPROOF, Table, run, scratch

CERTIFICATES = Path(__file__).parents[1] / "certificates"
LOG_T = "--vary log10_temperature"
PROOFS = {
    "hello": f"window hello.toml {LOG_T} --from -0.16 --to -0.14",
    "france": f"window france.toml {LOG_T} --from -0.25 --to -0.05",
    "region": f"region steered-fixed.toml {LOG_T} -0.11 -0.09 --vary memory 0 0.1",
    "flip": f"flip flip-three.toml {LOG_T} --period 3",
    "fold": f"fold fold.toml {LOG_T} --period 2",
    "cusp": f"cusp cusp.toml {LOG_T} --vary memory --period 2",
}


@click.command(help=__doc__)
@click.argument("name", type=click.Choice(list(PROOFS)))
@click.option(
    "--beside",
    type=click.Path(exists=True, path_type=Path),
    help="Another clone to compare with. Each audits its own archive.",
)
@click.option(
    "--keep", type=click.Path(dir_okay=False, path_type=Path), help="Keep this clone's archive here."
)
@click.option("--audit/--no-audit", default=True)
def main(name: str, beside: Path | None, keep: Path | None, audit: bool) -> None:
    table, (kind, problem, *options) = Table(Problem.load(FRANCE)), PROOFS[name].split()
    with scratch() as folder:
        for label, line in (
            (f"certify {kind}", ("certify", kind, CERTIFICATES / problem, *options, "-o")),
            *[("audit", ("audit",))] * audit,
        ):
            table.row(label, (own := run(ORBITPROOF, *line, keep or folder / "own.zip")).clock, own)
            if beside:
                other = run("env", f"PYTHONPATH={beside.absolute()}", ORBITPROOF, *line, folder / "other.zip")
                ratio = other.clock / own.clock
                table.row("  the other clone", other.clock, f"{other}; {ratio:.1f} times as long")


if __name__ == "__main__":
    main()
