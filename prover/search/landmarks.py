"""The Neimark–Sacker and the superstable points of a branch."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Literal

import numpy as np
from scipy.optimize import brentq

from prover.runtime.errors import NotProved
from prover.search.continuation import Event, Tracer
from prover.search.correction import Point

Landmark = Literal["neimark-sacker", "superstable"]
Test = Callable[[Point], float]

ON_CIRCLE = 1e-6  # the largest distance of a Neimark–Sacker point's multipliers from the unit circle
QUIET = 0.1  # the largest multiplier of a superstable point that is found by their sum
LOCATED, ROUGHLY = 1e-9, 1e-3  # a test function, relative to its change in the stride


def critical_pair(point: Point) -> complex | None:
    """The multiplier above the real axis that is nearest to the unit circle."""
    return min(
        point.multipliers[point.multipliers.imag > 0].tolist(), key=lambda m: abs(abs(m) - 1), default=None
    )


def _circle(point: Point) -> float:
    """How far the nearest complex pair is inside the circle, with the sign of the product for all pairs."""
    gaps = 1 - np.abs(point.multipliers[point.multipliers.imag != 0])
    return float(np.abs(gaps).min(initial=1) * (-1) ** ((gaps < 0).sum() // 2))


def _zero(
    tracer: Tracer, before: Point, after: Point, test: Test, share: float
) -> tuple[float, Point] | None:
    """Where the test changes its sign, to within `share` of its change."""
    if (test(before) < 0) == (test(after) < 0):
        return None
    point, enough = tracer.between(before, after), share * abs(test(after) - test(before))

    def rounded(at: float) -> float:
        return value if abs(value := test(point(at))) > enough else 0.0

    with contextlib.suppress(NotProved):
        return (at := brentq(rounded, 0, 1, xtol=share, disp=False)), point(at)
    return None


def _between(tracer: Tracer, before: Point, after: Point) -> Iterator[tuple[float, Point, Landmark]]:
    ends = before, after
    unstable = [int((np.abs(point.multipliers) > 1).sum()) for point in ends]
    found = _zero(tracer, *ends, _circle, LOCATED) if unstable[0] != unstable[1] else None
    if found and abs(_circle(found[1])) < ON_CIRCLE:
        yield *found, "neimark-sacker"
    dimension = before.states.shape[1]
    if all(len(p.multipliers) == dimension for p in ends) and any(len(p.resolved) == dimension for p in ends):
        if found := _zero(tracer, *ends, lambda point: float(point.multipliers.prod().real), LOCATED):
            yield *found, "superstable"
    elif all(point.resolved for point in ends):  # the leading one is lost among the many that are next to 0
        found = _zero(tracer, *ends, lambda point: float(point.multipliers.sum().real), ROUGHLY)
        if found and abs(found[1].multipliers[0]) < QUIET:
            yield *found, "superstable"


def with_landmarks(
    tracer: Tracer, points: Iterable[tuple[Point, Event | None]]
) -> Iterator[tuple[Point, Event | None, Landmark | None]]:
    """The tracer's points, and in order with them the landmarks between them."""
    before = None
    for point, event in points:
        if before and len(before.states) == len(point.states):
            for _, found, landmark in sorted(_between(tracer, before, point), key=lambda own: own[0]):
                yield found, None, landmark
        yield (before := point), event, None
