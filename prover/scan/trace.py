"""`trace`."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from prover.maps.formula import FormulaFamily
from prover.model.problem import Problem
from prover.runtime.errors import BadInput, check_count
from prover.runtime.workers import Workers
from prover.scan.curve import FILES, Curve, CurvePoint
from prover.scan.system import System, reported
from prover.search import marching
from prover.search.continuation import CRITICAL, MAX_POINTS, Event
from prover.search.correction import Point
from prover.search.derivatives import Parameters
from prover.search.devices import Device
from prover.search.given import Points
from prover.search.locus import Locus, Mark

SEARCH_STRIDES, OWN_SEARCH_STRIDES = 4, 32  # the fewest on each side; a formula is cheap to follow


def traced(
    system: System, locus: Locus, event: Point, values: Parameters, fixed: int, progress: bool
) -> Curve:
    """The curve through an event that was found with the parameter of the index `fixed` held."""
    kind, sides = locus.corrector.event, {side: list[CurvePoint]() for side in (-1, 0, 1)}

    def words(item: tuple[int, Mark], count: int, seconds: float) -> tuple[str, bool]:
        side, mark = item
        places = [[own.values for own in (*sides[0], *sides[way])] for way in (-1, 1)]
        places[side > 0].append(mark.point.values)
        length = sum(
            np.linalg.norm(np.diff(own, axis=0) / locus.spans, axis=1).sum() for own in places if own
        )
        at = ", ".join(f"{value:.7g}" for value in mark.point.values)
        left = f"; at this pace, {seconds / length:.0f} s to cross the box" if count > 4 and length else ""
        return f"{kind if mark.c is None else 'cusp'} at ({at}){left}", mark.c is not None

    marks = locus.marks(event, values, fixed)
    for side, mark in reported(marks, words) if progress else marks:
        own = mark.point
        sides[side].append(
            CurvePoint(own.values, *system.writes(own.tokens), own.others, mark.b, mark.c, own.states)
        )
    orbits = [*reversed(sides[-1]), *sides[0], *sides[1]]
    return Curve(kind, system.names, locus.box.tolist(), orbits, locus.closed, locus.endings, system.caption)


def trace_curve(
    problem: Problem | FormulaFamily,
    event: Event,
    vary: Sequence[tuple[str, float, float]],
    *,
    period: int | None = None,
    centers: Points | None = None,
    strides: int = 16,
    device: str | None = None,
    folder: str | os.PathLike[str] | None = None,
    figures: str = "png",
    progress: bool = False,
) -> Curve:
    """Follow a "flip" or a "fold" numerically through a box of two parameters, and locate its cusps.

    `vary` has (name, low, high) for each. The orbit is the one that `certify_orbit` would take at the
    point of the box that is nearest to the problem's values, and the event is the nearest along the first
    parameter. A step is at most about 1 / `strides` of the box. Raises BadInput, or NotProved if there is no
    such event; a curve that is lost later is returned with its `endings`. The curve is saved in `folder`,
    with `figures` as "png", "svg" or "pdf". Every point goes into the cache, so an interrupted call resumes.
    """
    if event not in CRITICAL:
        raise BadInput(f"the event must be {' or '.join(CRITICAL)}, not {event!r}")
    if len(vary) != 2 or any(len(axis) != 3 for axis in vary):
        raise BadInput("a curve needs two parameters, each with its name and its low and high ends")
    system, workers = System(problem, [name for name, _, _ in vary], Device(device)), Workers(None, progress)
    for name, low, high in vary:
        for end in low, high:
            system.check(name, end)
        if not high - low > 1e-9 * max(abs(low), abs(high), 1e-3):
            raise BadInput(f"`{name}` needs a range from low to high, of at least 1e-9 times their size")
    check_count("the strides", strides, 1, MAX_POINTS // 4)
    bundle = FILES.drawn_as(figures)
    if folder is not None:
        bundle.check(Path(folder), [centers, *system.files()])
    box, sought = np.array([ends for _, *ends in vary], float), system.sought(period, centers)
    first, second = np.clip(system.values, *box.T).tolist()

    with system.threads():
        cycle = system.cycle(sought, (first, second), workers)
        with workers.bar(f"Looking for the {event}", 100) as advance:
            point = marching.nearest(
                lambda value: system.maps.at((value, second)),
                cycle,
                first,
                event,
                SEARCH_STRIDES if system.setting else OWN_SEARCH_STRIDES,
                tuple(box[0].tolist()),
                lambda share: advance(100 * share),
                float(np.abs(box[0] - first).max()),
                lambda question, kind, compute: system.memory((1, second, question), kind, compute),
            )
        locus = Locus(system.maps, event, box, strides, system.memory)
        curve = traced(system, locus, point, (point.value, second), 1, progress)
    if folder is not None:
        curve.save(folder, figures)
    return curve
