"""`show`, `publish`, `replay` and `sample`: the commands that read an archive without checking it."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import prover
from prover.cli.options import DTYPE, FILE, FOLDER, OUTPUT, finish, guard, json_option
from prover.runtime.errors import BadInput, NotProved
from witnesses.statements.display import printable

if TYPE_CHECKING:
    from prover.files.outputs import Outputs


def _export(result: "prover.Result", path: Path, declared: "Outputs") -> None:
    from prover.files import outputs

    orbits = result.centers()
    if not orbits:
        raise BadInput("this archive holds no orbit, so it has no centers to export")
    paths = [path, *(path.with_stem(f"{path.stem}-{number}") for number in range(2, len(orbits) + 1))]
    for place in paths:
        declared.file(place, outputs.ARRAY)
    for place, centers in zip(paths, orbits, strict=True):
        outputs.write(place, outputs.ARRAY, outputs.array_bytes(centers))


@click.command()
@click.argument("archive", type=FILE)
@click.option(
    "--export-centers", type=OUTPUT, help="Save the centers as F.npy, further orbits as F-2.npy, ..."
)
@click.option("--latex", is_flag=True, help="Print the theorem with its hypotheses, for a paper.")
@click.option("--figure", "--plot", type=OUTPUT, help="Draw the theorem: .png, .svg or .pdf.")
@json_option
def show(archive: Path, export_centers: Path | None, latex: bool, figure: Path | None, as_json: bool) -> None:
    """Print the theorem that an archive claims. Use `audit` to check it."""
    from prover.files.outputs import PICTURE

    result, declared = prover.show(archive), guard()
    if figure:
        declared.file(figure, PICTURE)
    if export_centers:
        _export(result, export_centers, declared)
    if figure:
        prover.plot_archive(result, figure)
    if as_json:
        claimed = {key: value for key, value in result.json().items() if key not in ("verdict", "reason")}
        claimed |= {"subject": result.subject(), "hypotheses": result.hypotheses().splitlines()}
        finish(claimed | ({"latex": result.latex()} if latex else {}))
    if latex:
        finish(result.latex())
    click.echo(f"{result.words()}\n\n{result.hypotheses()}\n")
    finish("This is what the archive claims. `orbitproof audit` checks it.")


@click.command()
@click.argument("archive", type=FILE)
@click.option("-o", "--output", type=FOLDER, required=True, help="The folder to write: a new or empty one.")
@json_option
def publish(archive: Path, output: Path, as_json: bool) -> None:
    """Write a folder for a referee: the archive, its statement, and the commands that check and remake it.

    Nothing is checked or uploaded.
    """
    names = [path.name for path in prover.publish_archive(archive, output)]
    if as_json:
        finish({"folder": output, "files": names})
    click.echo(f"Wrote {printable(str(output))}: {', '.join(names)}")
    finish("Its README.md has the commands. Run them there before you send it, since nothing was checked.")


@click.command()
@click.argument("archive", type=FILE)
@click.option("--dtype", type=DTYPE, default="float32", show_default=True)
@click.option("--device", default="cpu", show_default=True, help="A device of torch, such as cuda.")
@click.option(
    "--steps", type=int, help="How many tokens to write.  [default: 64 beyond any transient, or a text's own]"
)
@click.option("--orbit", default=1, show_default=True, help="Which orbit of the archive.")
@click.option("--model", help="The checkpoint's folder or hub name, if not the archive's own.")
@click.option("--adapter", help="The adapter's folder or hub name, if not the archive's own.")
@json_option
def replay(as_json: bool, **options: Any) -> None:
    """Run an archive's map in transformers, and measure its errors. Numerical.

    Exit status: 0 if the run writes the archive's tokens, and 1 if not.
    """
    result = prover.replay_archive(progress=True, **options)
    finish(result.json() if as_json else result.words(), result.tokens_agree)


@click.command()
@click.argument("archive", type=FILE)
@click.option("--count", default=5, show_default=True, help="How many paths to draw.")
@click.option("--seed", type=int, help="Makes the draw repeatable.")
@json_option
def sample(archive: Path, count: int, seed: int | None, as_json: bool) -> None:
    """Draw paths of the steered chain from an archive of `certify reach`. Each reaches a goal."""
    from witnesses.statements.reach import named

    try:
        samples = prover.sample_steered(prover.show(archive), count, seed)
    except NotProved as failure:
        report = {"verdict": "not proved", "reason": str(failure), "samples": []}
        finish(report if as_json else f"not proved: {failure}", succeeded=False)
    if as_json:
        finish({"samples": list(map(dataclasses.asdict, samples))})
    finish("\n".join(named(path.text, path.token_ids) for path in samples))
