"""Following one attractor over a grid, from each cell to its neighbours."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from prover.runtime.errors import NotProved
from prover.scan.grid import Grid
from prover.scan.sweep import Sweeper
from prover.scan.system import System
from prover.search.given import Sought
from prover.search.lockstep import Ask, no_directions
from prover.search.shooting import scale


def _first(grid: Grid, system: System) -> int:
    """The cell that is nearest to the problem's values."""
    indices = [
        np.abs(np.subtract(a.values, own)).argmin() for a, own in zip(grid.axes, system.values, strict=True)
    ]
    return int(np.ravel_multi_index((*indices, 0), grid.shape))


def _same(reached: np.ndarray, cycle: np.ndarray) -> bool:
    return len(reached) == len(cycle) and np.linalg.norm(reached - cycle[0], axis=1).min() < 0.01 * scale(
        cycle
    )


def _offers(sweeper: Sweeper, kept: list[int]) -> Iterator[tuple[tuple[float, ...], int, int]]:
    """For each neighbour of a kept cell: how poor a start that cell is, the neighbour, and the cell."""
    for run in kept:
        label = sweeper.journal.label(run)
        for neighbour, axes in sweeper.grid.neighbours(run):
            yield (len(axes), label.period or 0, label.modulus or 0), neighbour, run


def flood(sweeper: Sweeper, system: System, sought: Sought) -> None:
    """Label the cells that the attractor of the first cell reaches, and their neighbours.

    In each round every running cell takes one stage, and those that it shows to be kept start their
    neighbours. A resumed scan goes through the same rounds.
    """
    grid, journal = sweeper.grid, sweeper.journal
    values = tuple(grid.parameters(first := _first(grid, system)).values())
    with system.threads():
        cycle = system.cycle(sought, values, sweeper.workers)
        tokens = system.maps.reply([values] * len(cycle), Ask(cycle, no_directions(cycle))).tokens
    sweeper = replace(sweeper, labeller=replace(sweeper.labeller, text=tuple(tokens.tolist())))
    running, parents, count = {first: 0}, {first: first}, 0

    def start(run: int) -> np.ndarray:
        return cycle[0] if run == first else journal.centers(parents[run])[0]

    while running:
        sweeper.advance(running, start, f"{count} cells kept; {len(running)} trajectories at the edge")
        ended = [run for run, stage in running.items() if journal.progress(run) == (stage + 1, True)]
        kept = [run for run in ended if journal.label(run).period]
        if first in ended and not (first in kept and _same(journal.centers(first), cycle)):
            journal.forget()
            raise NotProved(f"the orbit of period {len(cycle)} in the first cell does not attract")
        running = {run: stage + 1 for run, stage in running.items() if run not in ended}
        for _, neighbour, run in sorted(_offers(sweeper, kept)):
            if neighbour not in parents:
                parents[neighbour], running[neighbour] = run, 0
        count += len(kept)
