"""Following a cycle in one parameter by pseudo-arclength, through its folds and flips."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.optimize import brentq

from prover.runtime.errors import NotProved
from prover.search.lockstep import alone
from prover.search.multipliers import (
    LOST,
    TOLERANCE,
    UNCONVERGED,
    UNDERFLOW,
    LowRankMap,
    directions,
    monodromy,
)
from prover.search.shooting import FloatStep, scale

Event = Literal["flip", "fold"]
CRITICAL: dict[Event, int] = {"flip": -1, "fold": 1}
SHORTEST = 2.0**-30  # stride, relative to the longest
FIRST = 2.0**-5  # stride, likewise; it shows the slopes by which the second is judged
MAX_TURN = 0.8  # the least cosine between consecutive strides
MAX_CHANGE = 0.6  # of the leading modulus in one stride, relative to max(1, that modulus)
CAUTIONS = 4, 256  # the least and the most times its measured curvature that a test function may have
FINEST = 2.0**-20  # stride that is searched for a pair of events, relative to the longest
NOISE = {"flip": 1e-12, "fold": 1e-7}  # of a test function; near a multiplier of 1 the cycle itself is unsure
MAX_POINTS = 500  # on one branch, beyond 16 for each of `strides`
MULTIPLIERS = 3  # that are sought at each point
BLOCK = 7  # tangents in one pass; with the state they cost little more than one does
MAX_UPDATES, PATIENCE = 60, 6  # steps of Broyden's method: in all, and in a row without halving the error
SOLVED, NEARLY_SOLVED, USABLE = 1e-13, 1e-11, 1e-9  # its residuals, relative to the length of a state


class Ending(NotProved):
    """The branch cannot be followed any further."""


@dataclass(frozen=True)
class Point:
    """A cycle on a branch. `place` is its first state followed by the scaled parameter."""

    place: np.ndarray
    value: float
    states: np.ndarray
    tokens: list[int]
    multipliers: np.ndarray  # the leading ones, largest first
    resolved: int  # how many of them are accurate
    unresolved: str | None  # why none is
    vectors: np.ndarray
    derivative: LowRankMap  # of the first state after a turn, by `place`

    def test(self, event: Event) -> float:
        """det(I ∓ M) on the leading directions, which changes sign at the event."""
        factors = 1 - CRITICAL[event] * self.multipliers
        return float(np.prod(np.where(factors.imag == 0, factors.real, np.abs(factors))))

    @property
    def split(self) -> np.ndarray:
        """From the first state to the one half a turn on. It reverses where a doubled cycle merges."""
        return self.states[len(self.states) // 2] - self.states[0]


# (what determines a point, its computation) ↦ the point
Memory = Callable[[bytes, Callable[[], Point | None]], Point | None]


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / np.linalg.norm(vector)


def _merges(before: Point, after: Point) -> bool:
    return len(before.states) % 2 == 0 and before.split @ (after.split - 1e-6 * before.split) <= 1e-16


def _may_hide(event: Event, earlier: Point, before: Point, after: Point, caution: float) -> bool:
    """Whether the last stride may hold more zeros of the test function than the signs at its ends show.

    It may if a parabola through those ends, with `caution` times the curvature of the three points, would
    touch zero, or else would not be monotone.
    """
    a, b, c = (point.test(event) for point in (earlier, before, after))
    if event == "fold" and len(before.states) % 2 == 0:  # divide out the double zero where the cycle merges
        first, middle, end = (float(point.split @ point.split) for point in (earlier, before, after))
        if min(first, end) <= 1e-16:
            return False
        a, c = a * middle / first, c * middle / end
    last, stride = (float(np.linalg.norm(point.place - before.place)) for point in (earlier, after))
    bend = abs((c - b) / stride - (b - a) / last) / (last + stride) * stride**2
    return caution * (bend - NOISE[event] * stride / last) > abs(b) + abs(c) + 2 * math.sqrt(max(b * c, 0))


class Tracer:
    """Follows `cycle` of `family(first)` while the parameter stays between `first` and `last`.

    The parameter is scaled so that this interval is as long as a state, and `strides` steps cross it.
    All work on the map goes through `memory`, so one that keeps its results resumes a branch.
    """

    def __init__(
        self,
        family: Callable[[float], FloatStep],
        cycle: np.ndarray,
        first: float,
        last: float,
        strides: int,
        memory: Memory = lambda _, compute: compute(),
    ) -> None:
        self.family, self.first, self.last, self.cycle, self.memory = family, first, last, cycle, memory
        self.length = scale(cycle)
        self.longest = self.length / strides
        self.stride = self.longest * FIRST
        self.caution = float(np.clip(strides**2 / 16, *CAUTIONS))
        self.most = MAX_POINTS + 16 * strides
        self.axis = np.append(np.zeros(cycle.shape[1]), 1)

    def _value(self, place: np.ndarray) -> float:
        share = float(place[-1]) / self.length
        return (1 - share) * self.first + share * self.last

    @np.errstate(all="ignore")
    def _turn(self, x: np.ndarray, value: float, period: int) -> np.ndarray:
        step = self.family(value)
        for _ in range(period):
            x = step(x[None])[0]
            if not np.abs(x).max() < 1e100:
                return x * np.nan
        return x

    def _point(self, place: np.ndarray, period: int, vectors: np.ndarray) -> Point:
        """The cycle at `place`, from the leading `vectors` of a neighbour."""
        x, value, span = place[:-1], self._value(place), self.last - self.first
        fresh = directions(min(BLOCK, len(x)), len(x))
        known = np.linalg.svd(np.vstack([vectors.real, vectors.imag]), full_matrices=False).Vh
        block = np.vstack([known[: min(len(vectors), BLOCK - 2)], fresh])[: len(fresh)]
        found = alone(monodromy(x, period, block, MULTIPLIERS, TOLERANCE / 8), self.family(value))
        nudge = math.copysign(2.0**-26 * max(abs(value), min(1, abs(span))), span)
        slope = (self._turn(x, value + nudge, period) - found.turn.end) * (span / self.length / nudge)
        matrix, moduli = found.matrix(), np.abs(found.multipliers)
        inputs, outputs = (np.pad(rows, ((0, 0), (0, 1))) for rows in (matrix.inputs, matrix.outputs))
        count = max(MULTIPLIERS, int((moduli > 0.9).sum()))
        clear = (found.errors + found.turn.blur < TOLERANCE) & (moduli > 1e-299)
        why = LOST if found.floors[0] > TOLERANCE / 2 else UNCONVERGED if moduli[0] > 1e-299 else UNDERFLOW
        return Point(
            place,
            value,
            found.turn.states,
            found.turn.tokens,
            found.multipliers[:count],
            int(np.logical_and.accumulate(clear[:count]).sum()),
            None if clear[0] else why,
            found.ritz.vectors[: max(count, BLOCK - 2)].astype(complex),
            LowRankMap(inputs, outputs, matrix.background).plus(self.axis, np.append(slope, 0)),
        )

    @np.errstate(all="ignore")
    def _place(self, guess: np.ndarray, normal: np.ndarray, near: Point) -> np.ndarray | None:
        """Broyden's method for the cycle on the hyperplane through `guess`, from a neighbour's derivative."""
        # In the last coordinate, the equation of the hyperplane takes the place of the map.
        plane = (1 - near.derivative.background) * self.axis - normal
        derivative = near.derivative.plus(plane, self.axis)
        place, step, best, least, waited = guess, None, guess, np.inf, 0
        for _ in range(MAX_UPDATES):
            end = self._turn(place[:-1], self._value(place), len(near.states))
            residual = np.append(end - place[:-1], normal @ (guess - place))
            error = float(np.linalg.norm(residual)) / self.length
            waited = 0 if error < least / 2 else waited + 1
            if error < least:
                best, least = place, error
            if error < SOLVED or waited >= (PATIENCE if least > NEARLY_SOLVED else 2):
                break
            if step is not None:
                derivative = derivative.plus(step / (step @ step), residual)
            place = place + (step := derivative.correction(residual))
            if not np.abs(place - guess).max() < 4 * self.length:
                break
        return best if least < USABLE else None

    def _solve(self, guess: np.ndarray, normal: np.ndarray, near: Point) -> Point | None:
        def compute() -> Point | None:
            try:
                place = self._place(guess, normal, near)
                return None if place is None else self._point(place, len(near.states), near.vectors)
            except (ZeroDivisionError, OverflowError):  # the parameter has left its range
                return None

        return self.memory(np.hstack([guess, normal, len(near.states)]).tobytes(), compute)

    def _begin(self, place: np.ndarray, period: int, vectors: np.ndarray) -> Point:
        point = self.memory(np.append(place, period).tobytes(), lambda: self._point(place, period, vectors))
        assert point
        return point

    def _next(self, earlier: Point | None, point: Point, tangent: np.ndarray, free: bool) -> Point:
        """One stride on, and no further than the interval. Unless `free`, only a short one turns sharply."""
        short = np.inf if free else self.stride / 5
        while self.stride > SHORTEST * self.longest:
            guess, normal = point.place + self.stride * tangent, tangent
            if (inside := np.clip(guess[-1], 0, self.length)) != guess[-1]:
                guess, normal = point.place + tangent * (inside - point.place[-1]) / tangent[-1], self.axis
            found = self._solve(guess, normal, point)
            if found and (self.stride < short or _unit(found.place - point.place) @ tangent > MAX_TURN):
                before, after = abs(point.multipliers[0]), abs(found.multipliers[0])
                change = abs(after - before) / max(1, before)
                near = np.linalg.norm(found.place - guess) < 4 * self.longest
                within = normal is self.axis or 0 <= found.place[-1] <= self.length
                searched = earlier if self.stride > FINEST * self.longest else None
                hides = searched and any(_may_hide(e, searched, point, found, self.caution) for e in CRITICAL)
                if change < MAX_CHANGE and near and within and (not hides or _merges(point, found)):
                    growth = 8 if free else 2 if change < MAX_CHANGE / 3 else 1
                    self.stride = min(self.longest, self.stride * growth)
                    return found
            self.stride /= 2
        raise Ending(
            f"Newton's method loses the orbit of period {len(point.states)} after {point.value:.10g}"
        )

    def _locate(self, event: Event, before: Point, after: Point) -> Point:
        chord = after.place - before.place
        known = {0.0: before, 1.0: after}
        enough = 1e-8 * abs(after.test(event) - before.test(event))

        def test(share: float) -> float:
            if share not in known:
                a, b = sorted(known, key=lambda other: abs(other - share))[:2]
                guess = known[a].place + (known[b].place - known[a].place) * (share - a) / (b - a)
                if not (found := self._solve(guess, _unit(chord), known[a])):
                    raise NotProved(f"Newton's method fails at the {event} near {before.value:.10g}")
                known[share] = found
            return known[share].test(event) if abs(known[share].test(event)) > enough else 0.0

        return known[brentq(test, 0, 1, xtol=1e-8, disp=False)]

    def points(self, doublings: int) -> Iterator[tuple[Point, Event | None]]:
        """The branch in order. At each of the first `doublings` flips it turns onto the doubled cycle.

        Ends at either end of the interval, or at the flip after the last doubling if there is any.
        Raises Ending where the branch ends otherwise, and NotProved at an event that cannot be located.
        """
        tangent, left, earlier = self.axis, doublings, None
        point = self._begin(np.append(self.cycle[0], 0), len(self.cycle), self.cycle[:0])
        yield point, None
        taken = 0
        while (taken := taken + 1) <= self.most:
            fresh = taken == 1 and left < doublings  # the branch leaves a flip
            before, point = point, self._next(earlier, point, tangent, taken == 1 and not fresh)
            if not fresh and _merges(before, point):
                half = len(point.states) // 2
                raise Ending(f"the orbit merges with one of period {half} near {before.value:.10g}")
            earlier, tangent = before, _unit(point.place - before.place)
            crossed = [e for e in CRITICAL if not fresh and (before.test(e) < 0) != (point.test(e) < 0)]
            events = [(self._locate(event, before, point), event) for event in crossed]
            for found, event in sorted(events, key=lambda pair: pair[0].place @ tangent):
                yield found, event
                if event == "flip" and doublings:
                    if not left:
                        return
                    point, tangent = self._doubled(found)
                    earlier, left, taken = None, left - 1, 0
                    break
            else:
                yield point, None
                if point.place[-1] / self.length > 1 - 1e-9 if tangent[-1] > 0 else point.place[-1] < 1e-9:
                    return
        raise Ending(f"the branch has {self.most} points and may be closed")

    def _doubled(self, flip: Point) -> tuple[Point, np.ndarray]:
        """The flip as a cycle of twice the period, and the direction in which that branch leaves.

        The first stride fixes the amplitude, so Newton's method cannot slide back to the shorter cycle.
        """
        vector = flip.vectors[np.abs(flip.multipliers + 1).argmin()].real
        self.stride /= 8
        return self._begin(flip.place, 2 * len(flip.states), flip.vectors), np.append(_unit(vector), 0)
