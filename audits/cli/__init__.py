"""The `audit` and `basin` commands, and their verdicts in words.

Every decimal is rounded in the direction that keeps its statement true.
"""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import click

import audits
from audits.outcomes.failures import Unavailable
from witnesses.statements.display import above, below, box_radius_log2, printable
from witnesses.system.progress import Report, progress

PASSED, FAILED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
memory_option = click.option(
    "--max-memory",
    type=click.IntRange(min=1),
    default=4,
    show_default=True,
    metavar="GIB",
    help="Refuse an archive that may need more than this in one process.",
)
hours_option = click.option(
    "--max-hours",
    type=click.FloatRange(min=0, min_open=True),
    default=48.0,
    show_default=True,
    help="Refuse an archive that may need more processor time than this.",
)


@contextmanager
def _without_verdict() -> Iterator[None]:
    """Whatever ends a command early must not exit with the status of a rejection."""
    try:
        yield
    except KeyboardInterrupt:
        from witnesses.system.processes import stop_workers

        stop_workers()
        _print("interrupted", err=True)
        sys.exit(INTERRUPTED)
    except BrokenPipeError:  # the reader has left
        sys.exit(BAD_INPUT)
    except Exception as error:
        cause = str(error) if isinstance(error, Unavailable | OSError) else f"the audit broke down: {error!r}"
        _print(f"Error: {cause}", err=True)
        sys.exit(BAD_INPUT)


@click.command()
@click.argument("archives", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--witnesses-only", is_flag=True, help='Use no model. A pass is then only "consistent".')
@click.option("--model", metavar="M", help="The checkpoint's folder or hub name, if not the archive's own.")
@click.option("--adapter", metavar="A", help="The adapter's folder or hub name, if not the archive's own.")
@click.option(
    "--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, which must see the same files."
)
@memory_option
@hours_option
@json_option
@_without_verdict()
def audit(
    archives: tuple[Path, ...], scheduler: str | None, max_memory: int, as_json: bool, **options: Any
) -> None:
    """Recheck archives, or every archive in a folder, down to the weights.

    Exit status: 0 if all pass, 1 if one is rejected, 2 if an archive or a model cannot be had.
    """
    from witnesses.system.cluster import cluster

    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    results, paths = [], [file for archive in archives for file in _files(archive)]
    with cluster(scheduler) as executor:
        options |= {"executor": executor, "max_memory": max_memory << 30}
        for path in paths:
            with progress() as report:
                results.append(audits.audit(path, progress=partial(_checking, report), **options))
            for line in [] if as_json else results[-1].lines():
                _print(line)
    if as_json:
        click.echo(json.dumps(audits_json(results)))
    sys.exit(FAILED if any(result.verdict == "rejected" for result in results) else PASSED)


@click.command()
@click.argument("archive", type=click.Path(path_type=Path))
@click.option(
    "--point",
    type=click.Path(path_type=Path),
    help="A .npy, .npz or .safetensors file of points, or a text file with one exact point on each line.",
)
@memory_option
@hours_option
@json_option
@_without_verdict()
def basin(archive: Path, point: Path | None, max_memory: int, max_hours: float, as_json: bool) -> None:
    """Recheck and print the basin balls, and say whether points are proved to lie in one.

    The balls are rechecked from the saved local models alone; `audit` checks those against the model.
    """

    result = audits.basin(archive, point, max_memory=max_memory << 30, max_hours=max_hours)
    for line in [json.dumps(result.json())] if as_json else basin_lines(result):
        _print(line)
    sys.exit(PASSED if result.verdict in ("inside", "consistent") else FAILED)


def receipts_line(clear: bool) -> str:
    """For `orbitproof cache`: where the receipts of interrupted audits are, and how much is left of them."""
    from audits.second_level import receipts

    if clear:
        receipts.clear()
    return f"{printable(str(receipts.home()))}: {receipts.size() / 2**20:.0f} MiB"


def _files(path: Path) -> list[Path]:
    try:
        files = [path]
        if path.is_dir():
            files = sorted(f for f in path.iterdir() if f.suffix.lower() == ".zip" and not f.is_dir())
        for file in files:
            if not file.is_file():
                raise Unavailable(f"there is no file {file}")
    except OSError as error:
        raise Unavailable(f"{path}: {error.strerror}") from error
    if not files:
        raise Unavailable(f"{path} holds no archive (*.zip)")
    return files


def _checking(report: Report, name: str, done: int, total: int) -> None:
    report(f"checking the {name}", done, total)


def _print(line: str, err: bool = False) -> None:
    encoding = (sys.stderr if err else sys.stdout).encoding or "utf-8"
    click.echo(printable(line).encode(encoding, "backslashreplace").decode(encoding), err=err)


def audits_json(results: list["audits.Audit"]) -> dict[str, Any]:
    """The keys of the first rejected archive or of the only one, and all results under `archives`."""
    rejected = [result for result in results if result.verdict == "rejected"]
    top = (
        (rejected or results)[0].json() if rejected or len(results) == 1 else {"verdict": results[0].verdict}
    )
    return top | {"archives": [result.json() for result in results]}


def basin_lines(result: "audits.Basin") -> Iterator[str]:
    yield from result.audit.lines()
    for index, orbit in enumerate(result.audit.theorem.orbits if result.audit.theorem else []):
        if orbit.contraction is not None:
            yield (
                f"orbit {index}: contraction ≤ {above(orbit.contraction, 4)} per period in an adapted norm "
                "near the orbit; the Euclidean distance may grow at first"
            )
        for phase, radius in enumerate(orbit.basin_radii):
            box = box_radius_log2(radius, orbit.dimension)
            yield f"  phase {phase}: Euclidean radius {below(radius, 4)}, which holds a box of radius 2^{box}"
        if orbit.tube:
            yield "  It also has a tube, whose ellipsoids only a full audit confirms."
    for index, place in enumerate(result.points):
        ball, ratio = f"orbit {place.orbit}, phase {place.phase}", place.distance / place.radius
        if place.inside:
            distance = f"at most {above(ratio, 4)} radii from its center"
            yield f"point {index}: inside the {place.region} of {ball}, {distance}"
        else:
            far = f"at least {below(place.distance, 4)} ({below(ratio, 4)} radii)"
            yield f"point {index}: not proved: {far} from the center of the nearest ball, of {ball}"
    if result.verdict == "not proved":
        yield f"not proved: {result.reason}"
