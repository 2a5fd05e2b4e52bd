"""`scan`."""

import os
from collections.abc import Sequence
from concurrent.futures import Executor
from pathlib import Path

from prover.errors import BadInput
from prover.model.problem import Problem
from prover.scan import pictures, proofs, table
from prover.scan.atlas import Scan
from prover.scan.files import write_table
from prover.scan.grid import Axis, Grid
from prover.scan.journal import open_journal
from prover.scan.palette import Palette
from prover.scan.sweep import sweep
from prover.search.devices import Device
from prover.search.given import Points
from prover.search.labels import Labeller, check_steps
from prover.workers import Workers

MAX_BATCH = 2**14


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
    if not 0 < batch <= MAX_BATCH:
        raise BadInput(f"the batch must be from 1 to {MAX_BATCH} states, not {batch}")
    where, workers = Device(device, precision), Workers(executor, progress)
    (Device(None, precision) if executor else where).check()  # a cluster's devices need not exist here
    grid, home = Grid.of(problem, axes, starts, more_starts, towards), Path(folder).absolute()
    spans = [(axis.name, axis.values) for axis in axes]
    definition = grid.setting.subject, spans, grid.starts, grid.directions, transient, measured, precision
    with open_journal(home, definition) as journal:
        sweep(
            grid,
            Labeller(grid.starts[0], where.resolution, transient, measured),
            journal,
            where,
            batch,
            workers,
        )
        scan = Scan(grid, where, home, journal.labels())
        proofs.write_inputs(scan, journal)
    proofs.find_proofs(scan)
    if certify:
        _report(scan)  # the proofs may take far longer than the scan
        proofs.prove_loops(scan, workers)
    _report(scan)
    return scan


def _report(scan: Scan) -> None:
    palette = Palette(scan)
    write_table(scan.folder / "scan.csv", table.rows(scan))
    table.write_page(scan, palette)
    pictures.draw(scan, palette)
