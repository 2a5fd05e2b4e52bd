"""How far an attracting cycle lasts as a parameter moves, and where the nearest flip or fold is."""

import contextlib
import heapq
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import make_interp_spline

from prover.runtime.errors import NotProved
from prover.search.continuation import Ending, Event, Memory, Tracer, forgetful
from prover.search.correction import BLOCK, Point
from prover.search.lockstep import alone
from prover.search.multipliers import around, directions, monodromy
from prover.search.shooting import FloatStep

Member = Callable[[float], FloatStep]

SLOWEST = 0.995  # the largest contraction per step that a window takes on
NARROW = 2.0**-36  # a way that is too short to follow, relative to max(1, the parameter)
HALVINGS = 8  # of the stride in which a window meets an obstacle
SEARCHED = 0.125  # how far a bifurcation is looked for on each side, relative to max(1, the parameter)


def spectrum(step: FloatStep, cycle: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """The leading multipliers, and their vectors at phase 0 as rows."""
    block = directions(min(BLOCK, cycle.shape[1]), cycle.shape[1])
    found = alone(monodromy(cycle[0], len(cycle), block, tolerance), step)
    return found.multipliers, found.ritz.vectors


def leading_directions(step: FloatStep, cycle: np.ndarray) -> tuple[float, np.ndarray]:
    """A real leading multiplier, and its unit vector at each phase."""
    multipliers, found = spectrum(step, cycle, 1e-10)
    vectors = [found[0].real]
    for x in np.concatenate([cycle, cycle[:-1]]):
        image = alone(around(x, 1, vectors[-1][None]), step).tangents[0]
        vectors.append(image / np.linalg.norm(image))
    return float(multipliers[0].real), np.array(vectors[-len(cycle) :])


def guesser(cycles: dict[float, np.ndarray]) -> Callable[[float], np.ndarray]:
    """Lines through the cycles of known parameter values."""
    values = sorted(cycles)
    if len(values) == 1:
        return lambda _: cycles[values[0]]
    return make_interp_spline(values, np.array([cycles[value] for value in values]), 1)


def _obstacle(point: Point, first: Point) -> str | None:
    """Why a window about `first` cannot hold this cycle."""
    if abs(multiplier := point.multipliers[0]) > SLOWEST ** len(point.states):
        shown = f"{multiplier.real:.4g}" if abs(multiplier.imag) < 1e-6 else f"{multiplier:.4g}"
        return f"the leading multiplier is {shown}, too near the unit circle or beyond it"
    return (
        None if point.tokens == first.tokens else f"the tokens change from {first.tokens} to {point.tokens}"
    )


@dataclass
class Walker:
    """Follows an attracting cycle in floats. `cycles` grows, and begins with one at `anchor`.

    In a reason, `name` writes a value with a format, and `legend` follows a bare number.
    """

    member: Member
    anchor: float
    cycles: dict[float, np.ndarray]
    halvings: int = HALVINGS
    name: Callable[[float, str], str] = format
    legend: str = ""

    def reach(self, goal: float, advance: Callable[[float], None]) -> tuple[float, str | None]:
        """`goal`, or a value a little short of an obstacle and what that is. `advance` is told each gain.

        Raises NotProved if the cycle at the anchor does not attract.
        """
        if abs(goal - self.anchor) < NARROW * max(1, abs(goal)):
            return goal, None
        tracer = Tracer(self.member, self.cycles[self.anchor], self.anchor, goal, 1)
        points = tracer.points(0)
        good = first = next(points)[0]
        if found := _obstacle(first, first):
            raise NotProved(
                f"at {self.name(self.anchor, 'g')} {found}; the theorem needs an attracting orbit"
            )
        try:
            for point, event in points:
                if _obstacle(point, first):
                    good, bad = self._edge(tracer.between(good, point), first)
                    found = f"by {self.name(bad.value, '.6g')} {_obstacle(bad, first)}"
                    if event and bad.tokens == first.tokens:
                        found = f"at {self.name(point.value, '.9g')} the orbit has a {event}"
                    break
                advance(abs(point.value - good.value))
                self.cycles[point.value], good = point.states, point
        except NotProved as failure:
            found = f"{failure}{self.legend}"
        if not found or (good.value - goal) * (goal - self.anchor) > 0:
            return goal, None
        return good.value - (good.value - self.anchor) * 2.0**-HALVINGS, found

    def _edge(self, between: Callable[[float], Point], first: Point) -> tuple[Point, Point]:
        """The last point without an obstacle and the first with one, by bisection."""
        share = 0.0
        for halving in range(1, self.halvings + 1):
            if not _obstacle(point := between(share + 2.0**-halving), first):
                self.cycles[point.value], share = point.states, share + 2.0**-halving
        return between(share), between(share + 2.0**-self.halvings)


def nearest(
    member: Member,
    cycle: np.ndarray,
    value: float,
    event: Event,
    strides: int,
    limits: tuple[float, float],
    advance: Callable[[float], None],
    reach: float | None = None,
    memory: Memory = forgetful,
) -> Point:
    """The closer of the two sides' first events within `limits`. `advance` is told each share of the way."""
    reach, searched = reach or SEARCHED * max(1.0, abs(value)), 0.0

    def side(goal: float) -> Iterator[tuple[Point, Event | None]]:
        with contextlib.suppress(Ending):
            yield from Tracer(member, cycle, value, goal, strides, memory).points(0)

    goals = min(value + reach, limits[1]), max(value - reach, limits[0])
    sides = [side(goal) for goal in goals if goal != value]
    for point, found in heapq.merge(*sides, key=lambda pair: abs(pair[0].value - value)):
        if found == event:
            return point
        advance(gain := max(min(abs(point.value - value) / reach, 1) - searched, 0))
        searched += gain
    raise NotProved(
        f"no {event} of the orbit of period {len(cycle)} is found within {reach:g} of {value:g}; "
        "start nearer to it, or look with `orbitproof follow`"
    )
