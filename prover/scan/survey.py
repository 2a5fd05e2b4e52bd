"""`scan`."""

import os
from collections.abc import Sequence
from concurrent.futures import Executor
from pathlib import Path

from prover.enclosure.cached import identity
from prover.files import outputs
from prover.model.problem import Problem
from prover.runtime.errors import check_count
from prover.runtime.workers import Workers
from prover.scan import pictures, proofs, table
from prover.scan.atlas import Scan
from prover.scan.grid import Axis, Grid
from prover.scan.journal import Journal, open_journal
from prover.scan.palette import Palette
from prover.scan.sweep import sweep
from prover.search.devices import Device
from prover.search.given import Points
from prover.search.labels import Labeller, check_steps

MAX_BATCH = 2**14
REPORTS = "scan.csv", "scan.html", "problem.toml", *pictures.NAMES


def scan_parameters(
    problem: Problem,
    axes: Sequence[Axis],
    folder: str | os.PathLike[str],
    *,
    starts: int = 1,
    more_starts: Points | None = None,
    towards: Sequence[Points | int] = (),
    certify: bool = False,
    transient: int = 300,
    measured: int = 300,
    device: str | None = None,
    precision: str = "float64",
    batch: int = 128,
    executor: Executor | None = None,
    progress: bool = False,
) -> Scan:
    """Label a grid of one or two parameters numerically, and write the files of docs/scan.md to `folder`.

    Each cell runs from the fixed start, from `starts` − 1 seeded random tokens, and from the rows of
    `more_starts`. The axes `start1` and `start2` move the start towards the items of `towards`: a
    token's text or id, a state, or its file. `certify` proves one run of every distinct loop.
    Batches of `batch` states run on `executor`, by default on local processes, with numpy or on the
    torch `device`. A call with the same grid and folder resumes. Raises BadInput, or NotProved if a
    worker is lost.
    """
    check_steps(transient, measured)
    check_count("the batch", batch, 1, MAX_BATCH)
    where, workers = Device(device, precision), Workers(executor, progress)
    (Device(None, precision) if executor else where).check()  # a cluster's devices need not exist here
    _check_outputs(home := Path(folder).absolute())
    grid = Grid.of(problem, axes, starts, more_starts, towards)
    spans = [(axis.name, axis.values) for axis in axes]
    subject = identity(grid.setting.subject)
    definition = subject, spans, grid.starts, grid.directions, transient, measured, precision
    with open_journal(home, definition) as journal:
        labeller = Labeller(grid.starts[0], where.resolution, transient, measured)
        sweep(grid, labeller, journal, where, batch, workers)
        scan = Scan(grid, where, home, journal.labels())
        proofs.write_inputs(scan, journal)
        proofs.find_proofs(scan, journal, workers)
        if certify:
            _report(scan, journal)  # the proofs may take far longer than the scan
            proofs.prove_loops(scan, journal, workers)
        _report(scan, journal)
    return scan


def _check_outputs(home: Path) -> None:
    """Refuse now what would fail after the trajectories."""
    declared = outputs.Outputs()
    for name in "", *proofs.FOLDERS:
        declared.folder(home / name)
    for name in REPORTS if home.exists() else ():
        declared.file(home / name, outputs.OWN)


def _report(scan: Scan, journal: Journal) -> None:
    palette = Palette(scan)
    journal.write("scan.csv", outputs.table_bytes(table.rows(scan)))
    journal.write("scan.html", table.page(scan, palette))
    pictures.draw(scan, palette, journal.write)
