"""Following a cycle in one parameter by pseudo-arclength, through its folds and flips."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.optimize import brentq

from prover.errors import NotProved
from prover.search.lockstep import alone
from prover.search.orbits import trajectory
from prover.search.shooting import FloatStep, cycle_solver, newton, scale
from prover.search.tangents import Monodromy

Event = Literal["flip", "fold"]
CRITICAL: dict[Event, int] = {"flip": -1, "fold": 1}
OFFSET = 2.0**-22  # of central differences
SHORTEST = 2.0**-30  # stride, relative to the longest
MAX_TURN = 0.8  # the least cosine between consecutive strides
MAX_CHANGE = 0.6  # of a test function in one stride, relative to max(1, its size)
MAX_POINTS = 500  # on one branch


@dataclass(frozen=True)
class Point:
    """A cycle on a branch. `place` is its first state followed by the scaled parameter."""

    place: np.ndarray
    value: float
    states: np.ndarray
    multipliers: np.ndarray
    vectors: np.ndarray

    def test(self, event: Event) -> float:
        """det(I ∓ M), which changes sign at the event."""
        return float(np.prod(1 - CRITICAL[event] * self.multipliers).real)

    @property
    def split(self) -> np.ndarray:
        """From the first state to the one half a turn on. It reverses where a doubled cycle merges."""
        return self.states[len(self.states) // 2] - self.states[0]


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / np.linalg.norm(vector)


class Tracer:
    """Follows `cycle` of `family(first)` while the parameter stays between `first` and `last`.

    The parameter is scaled so that this interval is as long as a state, and `strides` steps cross it.
    """

    def __init__(
        self, family: Callable[[float], FloatStep], cycle: np.ndarray, first: float, last: float, strides: int
    ) -> None:
        self.family, self.first, self.last, self.cycle = family, first, last, cycle
        self.length = scale(cycle)
        self.longest = self.length / strides
        self.stride = self.longest / 2
        self.axis = np.append(np.zeros(cycle.shape[1]), 1)

    def _value(self, place: np.ndarray) -> float:
        share = float(place[-1]) / self.length
        return (1 - share) * self.first + share * self.last

    def _solve(self, guess: np.ndarray, normal: np.ndarray, period: int) -> Point | None:
        """The cycle on the hyperplane through `guess`, as a fixed point of an extended return map."""

        def turn(place: np.ndarray) -> np.ndarray:
            return np.array(list(trajectory(self.family(self._value(place)), place[:-1], period)))

        def extended(rows: np.ndarray) -> np.ndarray:
            (place,) = rows
            if not abs(place - guess).max() < 4 * self.length:
                return rows * np.nan
            return np.append(turn(place)[-1], place[-1] - normal @ (place - guess))[None]

        try:
            solved = newton(extended, cycle_solver(extended), guess[None])
        except (NotProved, ZeroDivisionError):
            return None
        if solved is None:
            return None
        value, states = self._value(solved[0]), turn(solved[0])[:-1]
        spectrum = alone(Monodromy(states, OFFSET * self.length).leading(2, 1e-5), self.family(value))
        return Point(solved[0], value, states, *spectrum)

    def _next(self, point: Point, tangent: np.ndarray, period: int, free: bool) -> Point:
        """One stride on, and no further than the interval. Unless `free`, only a short one turns sharply."""
        short = np.inf if free else self.stride / 5
        while self.stride > SHORTEST * self.longest:
            guess, normal = point.place + self.stride * tangent, tangent
            if (inside := np.clip(guess[-1], 0, self.length)) != guess[-1]:
                guess, normal = point.place + tangent * (inside - point.place[-1]) / tangent[-1], self.axis
            found = self._solve(guess, normal, period)
            if found and (self.stride < short or _unit(found.place - point.place) @ tangent > MAX_TURN):
                change = max(
                    abs(found.test(e) - point.test(e)) / max(1, abs(point.test(e))) for e in CRITICAL
                )
                near = np.linalg.norm(found.place - guess) < 4 * self.longest
                if change < MAX_CHANGE and near and not self._overshoots(found, normal):
                    self.stride = min(self.longest, self.stride * (2 if change < MAX_CHANGE / 3 else 1))
                    return found
            self.stride /= 2
        raise NotProved(f"Newton's method loses the orbit of period {period} after {point.value:.10g}")

    def _overshoots(self, point: Point, normal: np.ndarray) -> bool:
        return normal is not self.axis and not 0 <= point.place[-1] <= self.length

    def _locate(self, event: Event, before: Point, after: Point) -> Point:
        chord = after.place - before.place
        known = {0.0: before, 1.0: after}

        def test(share: float) -> float:
            if share not in known:
                a, b = sorted(known, key=lambda other: abs(other - share))[:2]
                guess = known[a].place + (known[b].place - known[a].place) * (share - a) / (b - a)
                if not (found := self._solve(guess, _unit(chord), len(before.states))):
                    raise NotProved(f"Newton's method fails at the {event} near {before.value:.10g}")
                known[share] = found
            # Zero ends the search: differences do not resolve a multiplier any better.
            return known[share].test(event) if abs(known[share].test(event)) > 1e-7 else 0.0

        return known[brentq(test, 0, 1, xtol=1e-7, disp=False)]

    def points(self, doublings: int) -> Iterator[tuple[Point, Event | None]]:
        """The branch in order. At each of the first `doublings` flips it turns onto the doubled cycle.

        Ends at either end of the interval, or at the flip after the last doubling if there is any.
        Raises NotProved where the branch ends otherwise.
        """
        period, tangent, left = len(self.cycle), self.axis, doublings
        point = self._solve(np.append(self.cycle[0], 0), tangent, period)
        if point is None:
            raise NotProved("Newton's method finds no orbit at the problem's own value")
        yield point, None
        taken = 0
        while (taken := taken + 1) <= MAX_POINTS:
            fresh = taken == 1 and left < doublings  # the branch leaves a flip
            before, point = point, self._next(point, tangent, period, taken == 1 and not fresh)
            if period % 2 == 0 and not fresh and before.split @ point.split <= 1e-16:
                raise NotProved(f"the orbit merges with one of period {period // 2} near {before.value:.10g}")
            tangent = _unit(point.place - before.place)
            crossed = [e for e in CRITICAL if not fresh and (before.test(e) < 0) != (point.test(e) < 0)]
            events = [(self._locate(event, before, point), event) for event in crossed]
            for found, event in sorted(events, key=lambda pair: pair[0].place @ tangent):
                yield found, event
                if event == "flip" and doublings:
                    if not left:
                        return
                    point, tangent = self._doubled(found)
                    period, left, taken = 2 * period, left - 1, 0
                    break
            else:
                yield point, None
                if point.place[-1] / self.length > 1 - 1e-9 if tangent[-1] > 0 else point.place[-1] < 1e-9:
                    return
        raise NotProved(f"the branch has {MAX_POINTS} points and may be closed")

    def _doubled(self, flip: Point) -> tuple[Point, np.ndarray]:
        """The flip as a cycle of twice the period, and the direction in which that branch leaves.

        The first stride fixes the amplitude, so Newton's method cannot slide back to the shorter cycle.
        """
        vector = flip.vectors[np.abs(flip.multipliers + 1).argmin()].real
        self.stride /= 8
        twice = Point(flip.place, flip.value, np.tile(flip.states, (2, 1)), flip.multipliers**2, flip.vectors)
        return twice, np.append(_unit(vector), 0)
