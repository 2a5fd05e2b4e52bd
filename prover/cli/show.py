"""`show`."""

import json
from pathlib import Path

import click

import prover
from prover.cli.groups import main
from prover.cli.options import FILE, OUTPUT, guard, json_option
from prover.runtime.errors import BadInput


def _export(result: "prover.Result", path: Path) -> None:
    from prover.files import outputs

    orbits = result.centers()
    if not orbits:
        raise BadInput("this archive holds no orbit, so it has no centers to export")
    paths = [path, *(path.with_stem(f"{path.stem}-{number}") for number in range(2, len(orbits) + 1))]
    declared = guard()
    for place in paths:
        declared.file(place, outputs.ARRAY)
    for place, centers in zip(paths, orbits, strict=True):
        outputs.write(place, outputs.ARRAY, outputs.array_bytes(centers))


@main.command()
@click.argument("archive", type=FILE)
@click.option(
    "--export-centers", type=OUTPUT, help="Save the centers as F.npy, further orbits as F-2.npy, ..."
)
@json_option
def show(archive: Path, export_centers: Path | None, as_json: bool) -> None:
    """Print the theorem that an archive claims. Use `audit` to check it."""
    result = prover.show(archive)
    if export_centers:
        _export(result, export_centers)
    if as_json:
        claimed = {key: value for key, value in result.json().items() if key not in ("verdict", "reason")}
        click.echo(
            json.dumps(
                {**claimed, "subject": result.subject(), "hypotheses": result.hypotheses().splitlines()}
            )
        )
    else:
        click.echo(f"{result.words()}\n\n{result.hypotheses()}\n")
        click.echo("This is what the archive claims. `orbitproof audit` checks it.")
