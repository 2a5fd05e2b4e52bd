"""`scan`."""

import os
from collections.abc import Sequence
from concurrent.futures import Executor
from pathlib import Path

from prover.enclosure.cached import identity
from prover.files import outputs
from prover.files.figures import caption, check_format
from prover.model.problem import Problem
from prover.runtime.errors import BadInput, check_count
from prover.runtime.workers import Workers
from prover.scan import pictures, proofs, table
from prover.scan.atlas import Scan
from prover.scan.domain import flood
from prover.scan.drawing import Album
from prover.scan.edges import find_curves
from prover.scan.grid import PLANE, Axis, Grid
from prover.scan.journal import Journal, open_journal
from prover.scan.palette import Palette
from prover.scan.sweep import sweeping
from prover.scan.system import System
from prover.search.devices import Device
from prover.search.given import Points
from prover.search.labels import Labeller, check_steps

MAX_BATCH = 2**14
MAX_CURVES, FOLLOWED_CURVES = 64, 6
REPORTS = "scan.csv", "curves.csv", "scan.html", "problem.toml"


def scan_parameters(
    problem: Problem,
    axes: Sequence[Axis],
    folder: str | os.PathLike[str],
    *,
    starts: int = 1,
    more_starts: Points | None = None,
    towards: Sequence[Points | int] = (),
    follow: bool = False,
    period: int | None = None,
    centers: Points | None = None,
    curves: int | None = None,
    certify: bool = False,
    transient: int = 300,
    measured: int = 300,
    device: str | None = None,
    precision: str = "float64",
    batch: int = 128,
    figures: str = "png",
    executor: Executor | None = None,
    progress: bool = False,
) -> Scan:
    """Label a grid of one or two parameters numerically, and write the files of docs/scan.md to `folder`.

    Each cell runs from the fixed start, from `starts` − 1 seeded random tokens, and from the rows of
    `more_starts`. The axes `start1` and `start2` move the start towards the items of `towards`: a
    token's text or id, a state, or its file. With `follow`, the scan instead follows one attractor from cell
    to cell: the orbit that `certify_orbit` would take, with `period` and `centers`, in the cell nearest to
    the problem's values. Up to `curves` curves of folds and flips are traced from the edges of the periodic
    cells; by default six with `follow`, and else none. `certify` proves one run of every distinct loop.
    Batches of `batch` states run on `executor`, by default on local processes, with numpy or on the
    torch `device`. The `figures` are "png", "svg" or "pdf". A call with the same grid and folder resumes.
    Raises BadInput, or NotProved if a worker is lost.
    """
    check_steps(transient, measured)
    check_count("the batch", batch, 1, MAX_BATCH)
    where, workers = Device(device, precision), Workers(executor, progress)
    (Device(None, precision) if executor else where).check()  # a cluster's devices need not exist here
    plane = len(axes) == 2 and not any(axis.name in PLANE for axis in axes)
    check_count(
        "the curves",
        curves := FOLLOWED_CURVES * (follow and plane) if curves is None else curves,
        0,
        MAX_CURVES,
    )
    if curves and not plane:
        raise BadInput("curves need a scan of two parameters of the map")
    if follow and (starts > 1 or more_starts is not None or any(axis.name in PLANE for axis in axes)):
        raise BadInput(
            "a scan that follows an attractor starts each cell from a neighbour, and takes no starts"
        )
    if not follow and (period is not None or centers is not None):
        raise BadInput("a period or centers name the attractor to follow, so they need `follow`")
    _check_outputs(home := Path(folder).absolute(), figures)
    grid = Grid.of(problem, axes, starts, more_starts, towards)
    spans = [(axis.name, axis.values) for axis in axes]
    subject = identity(grid.setting.subject)
    definition = subject, spans, grid.starts, grid.directions, transient, measured, precision
    system = System(grid.problem, grid.names, Device(None if executor else device), grid.setting)
    sought = system.sought(period, centers)
    with open_journal(home, (*definition, *[sought] * follow)) as journal:
        labeller = Labeller(grid.starts[0], where.resolution, transient, measured)
        with sweeping(grid, labeller, journal, where, batch, workers) as sweeper:
            if follow:
                flood(sweeper, system, sought)
            else:
                sweeper.sweep()
        scan = Scan(grid, where, home, [*map(journal.label, range(grid.size))], follow)
        album = Album(journal.write, figures, caption(grid.setting.subject, grid.names))
        proofs.write_inputs(scan, journal)
        proofs.find_proofs(scan, journal, workers)
        if certify or curves:
            _report(scan, journal, album)  # curves and proofs may take far longer than the scan
        if curves:
            with system.threads():
                find_curves(scan, journal, system, curves, progress)
        if certify:
            proofs.prove_loops(scan, journal, workers)
        _report(scan, journal, album)
    return scan


def _check_outputs(home: Path, figures: str) -> None:
    """Refuse now what would fail after the trajectories."""
    check_format(figures)
    declared = outputs.Outputs()
    for name in "", *proofs.FOLDERS:
        declared.folder(home / name)
    for name in (*REPORTS, *(f"{stem}.{figures}" for stem in pictures.STEMS)) if home.exists() else ():
        declared.file(home / name, outputs.OWN)


def _report(scan: Scan, journal: Journal, album: Album) -> None:
    palette = Palette(scan)
    journal.write("scan.csv", outputs.table_bytes(table.rows(scan)))
    if scan.curves:
        rows = ({"curve": number} | row for number, own in enumerate(scan.curves, 1) for row in own.rows())
        journal.write("curves.csv", outputs.table_bytes(rows))
    journal.write("scan.html", table.page(scan, palette))
    pictures.draw(scan, palette, album)
