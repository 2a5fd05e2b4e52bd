"""`show`."""

import json
from pathlib import Path

import click

import prover
from prover.cli.options import FILE, check_writable, json_option
from prover.errors import BadInput
from witnesses.atomic import replacing


def _export(result: "prover.Result", path: Path) -> None:
    import numpy as np

    check_writable(path)
    try:
        orbits = result.centers()
    except (ValueError, OverflowError) as error:
        raise BadInput(f"the archive's centers are not float64 states: {error}") from error
    if not orbits:
        raise BadInput("this archive holds no orbit, so it has no centers to export")
    for number, centers in enumerate(orbits, 1):
        with replacing(path if number == 1 else path.with_stem(f"{path.stem}-{number}")) as file:
            np.save(file, centers)


@click.command()
@click.argument("archive", type=FILE)
@click.option("--export-centers", type=FILE, help="Save the centers as F.npy, further orbits as F-2.npy, ...")
@json_option
def show(archive: Path, export_centers: Path | None, as_json: bool) -> None:
    """Print the theorem that an archive claims. Use `audit` to check it."""
    result = prover.show(archive)
    if export_centers:
        _export(result, export_centers)
    if as_json:
        claimed = {key: value for key, value in result.json().items() if key not in ("verdict", "reason")}
        click.echo(json.dumps({**claimed, "hypotheses": result.hypotheses().splitlines()}))
    else:
        click.echo(f"{result.words()}\n\n{result.hypotheses()}\n")
        click.echo("This is what the archive claims. `orbitproof audit` checks it.")
