"""The curves of folds and flips along which the orbits of a scan end."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from prover.runtime.errors import NotProved
from prover.scan.atlas import Scan
from prover.scan.curve import Curve
from prover.scan.journal import Journal
from prover.scan.system import System
from prover.scan.trace import traced
from prover.search.continuation import Event, Tracer
from prover.search.correction import Point
from prover.search.locus import Locus

TRIES = 3  # edges at which an event is sought, for each curve that is asked for
NEAR = 2  # cells within which a curve, or a try in vain, accounts for an edge
UNSTABLE = 4  # another multiplier of this size ends a curve, which is then far from any edge
STRIDES = 4, 32  # the least and the most across the grid, between which a stride is two cells


def _edges(scan: Scan) -> Iterator[tuple[float, int, int, int]]:
    """Minus the promise of an edge, a periodic cell, its neighbour with another period, and their axis."""
    for run in scan.grid.cells:
        if (label := scan.labels[run]).period and label.multiplier and not label.multiplier[1]:
            for neighbour, axes in scan.grid.neighbours(run):
                if len(axes) == 1 and (scan.labels[neighbour].period or 0) not in (
                    label.period,
                    label.period / 2,
                ):
                    yield -abs(label.multiplier[0]) / label.period, run, neighbour, axes[0]


def cells_from(curve: np.ndarray, point: np.ndarray) -> float:
    """The distance from a line through some points."""
    starts, ways = curve, np.diff(curve, axis=0, append=curve[-1:])
    shares = np.clip(((point - starts) * ways).sum(axis=1) / ((ways * ways).sum(axis=1) + 1e-300), 0, 1)
    return float(np.linalg.norm(starts + shares[:, None] * ways - point, axis=1).min())


def _event(
    system: System, cycle: np.ndarray, values: np.ndarray, axis: int, goal: float
) -> tuple[Point, Event, tuple[float, ...]] | None:
    """The first one as one parameter goes to the goal, with its values."""

    def at(value: float) -> tuple[float, ...]:
        return tuple(np.where(np.arange(2) == axis, value, values).tolist())

    def memory(question: object, *rest: Any) -> Any:
        return system.memory((axis, values, question), *rest)

    tracer = Tracer(lambda value: system.maps.at(at(value)), cycle, float(values[axis]), goal, 1, memory)
    return next(((point, event, at(point.value)) for point, event in tracer.points(0) if event), None)


def find_curves(scan: Scan, journal: Journal, system: System, most: int, progress: bool) -> None:
    """Add up to `most` to the scan. Edges of short periods and with multipliers near ±1 are tried first."""
    box = np.array([(axis.low, axis.high) for axis in scan.grid.axes])
    cell = np.diff(box).ravel() / np.subtract(scan.grid.shape[:2], 1)
    strides, tries = int(np.clip(max(scan.grid.shape[:2]) // 2, *STRIDES)), 0
    known: list[tuple[int, Event, np.ndarray]] = []  # curves and cells that were tried, in units of cells

    def accounted(period: int, event: Event, values: Any, within: float) -> bool:
        return any(
            own[:2] == (period, event) and cells_from(own[2], values / cell) <= within for own in known
        )

    for _, run, neighbour, axis in sorted(_edges(scan)):
        values, goal = (np.array([*scan.grid.parameters(own).values()]) for own in (run, neighbour))
        cycle, (real, _) = journal.centers(run), scan.labels[run].multiplier or (0, 0)
        expected: Event = "fold" if real > 0 else "flip"
        if accounted(len(cycle), expected, values, NEAR):
            continue
        if len(scan.curves) == most or (tries := tries + 1) > TRIES * most:
            return
        curve: Curve | None = None
        with contextlib.suppress(NotProved):
            if found := _event(system, cycle, values, axis, float(goal[axis])):
                point, event, there = found
                if not accounted(len(cycle), event, there, 1 / 4):
                    locus = Locus(system.maps, event, box, strides, system.memory, UNSTABLE)
                    curve = traced(system, locus, point, there, 1 - axis, progress)
        known.append((len(cycle), expected, values[None] / cell))
        if curve:
            known.append((len(cycle), curve.event, curve.points / cell))
            scan.curves.append(curve)
