"""Following a cycle in one parameter, through its folds and flips."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, Protocol, TypeVar

import numpy as np
from scipy.optimize import brentq

from prover.runtime.errors import NotProved
from prover.search.correction import BLOCK, Aim, Plane, Point, corrected
from prover.search.lockstep import Differentiable, replier
from prover.search.multipliers import TOLERANCE
from prover.search.shooting import FloatStep, scale

T = TypeVar("T")
Event = Literal["flip", "fold"]
CRITICAL: dict[Event, int] = {"flip": -1, "fold": 1}
SHORTEST = 2.0**-30  # stride, relative to the longest
FIRST = 2.0**-5  # stride, likewise; it shows the slopes by which the second is judged
MAX_GROWTH = 8  # from one stride to the next
MAX_MISS = 0.75  # of a prediction, relative to its stride
MAX_CHANGE = 0.6  # of the leading modulus in one stride, relative to max(1, that modulus)
FOLDING = 0.7  # with a multiplier this near to 1, the states and not the parameter measure the way
CAUTIONS = 4, 256  # the least and the most times its measured curvature that a test function may have
FINEST = 2.0**-20  # stride that is searched for a pair of events, relative to the longest
NOISE = {"flip": 1e-12, "fold": 1e-7}  # of a test function; near a multiplier of 1 the cycle itself is unsure
LOCATED = {"flip": 2e-9, "fold": 1e-5}  # a test function, relative to its change in the stride
RETRIES = 3  # with a shorter stride, where an event cannot be located
MAX_POINTS = 500  # on one branch, beyond 16 for each of `strides`
RESIDUAL = 1e-10  # of a network's cycle, relative to the length of a state


class Memory(Protocol):
    def __call__(self, question: object, kind: Any, compute: Callable[[], T], /) -> T:
        """The result of a computation on one family of maps, which `question` determines."""


def forgetful(question: object, kind: Any, compute: Callable[[], T]) -> T:
    return compute()


class Ending(NotProved):
    """The branch cannot be followed any further."""


def _test(event: Event, point: Point) -> float:
    """How far the nearest multiplier is from ∓1, up to 1, with the sign of det(I ± M)."""
    factors = 1 - CRITICAL[event] * point.multipliers
    return float(np.abs(factors).min(initial=1) * np.sign(factors.real[factors.imag == 0]).prod())


def _split(states: np.ndarray) -> np.ndarray:
    """From each state to the one half a turn on. It reverses where a doubled cycle merges."""
    return (np.roll(states, len(states) // 2, axis=0) - states).ravel()


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / np.linalg.norm(vector)


def merges(before: np.ndarray, after: np.ndarray) -> bool:
    """Whether a cycle passes through one of half its period between these states."""
    return len(before) % 2 == 0 and _split(before) @ (_split(after) - 1e-6 * _split(before)) <= 1e-16


def _may_hide(event: Event, points: Sequence[Point], last: float, stride: float, caution: float) -> bool:
    """Whether the second of two strides may hold more zeros of the test function than its signs show.

    It may if a parabola through its ends, with `caution` times the curvature of the three points, would
    touch zero, or else would not be monotone.
    """
    a, b, c = (_test(event, point) for point in points)
    if event == "fold" and len(points[0].states) % 2 == 0:  # divide out the double zero where it merges
        first, middle, end = (float(_split(point.states) @ _split(point.states)) for point in points)
        if min(first, end) <= 1e-16:
            return False
        a, c = a * middle / first, c * middle / end
    bend = abs((c - b) / stride - (b - a) / last) / (last + stride) * stride**2
    return caution * (bend - NOISE[event] * stride / last) > abs(b) + abs(c) + 2 * math.sqrt(max(b * c, 0))


def lagrange(nodes: np.ndarray, at: np.ndarray) -> np.ndarray:
    """The weights of interpolation: a row for each of `at`, and a column for each node."""
    own = np.eye(len(nodes), dtype=bool)
    return np.where(own, 1, (at[:, None, None] - nodes) / (nodes[:, None] - nodes + own)).prod(axis=2)


class Tracer:
    """Follows `cycle` of `family(first)` while the parameter stays between `first` and `last`.

    A point's *place* is its states over √period, and then the parameter, scaled so that this interval is as
    long as a state. `strides` steps cross it. A stride is predicted by a parabola and corrected at right
    angles to a *heading*, which is the parameter's axis except near a fold.

    All work on the map goes through `memory`, so one that keeps its results resumes a branch.
    """

    def __init__(
        self,
        family: Callable[[float], FloatStep],
        cycle: np.ndarray,
        first: float,
        last: float,
        strides: int,
        memory: Memory = forgetful,
    ) -> None:
        self.family, self.first, self.last, self.cycle, self.memory = family, first, last, cycle, memory
        self.length = scale(cycle)
        self.longest = self.length / strides
        self.stride = self.longest * FIRST
        self.caution = float(np.clip(strides**2 / 16, *CAUTIONS))
        self.most = MAX_POINTS + 16 * strides
        # A map of one's own is cheap, and its multipliers may be as sensitive as they like.
        self.own, tolerance = not isinstance(family(first), Differentiable), TOLERANCE / self.caution
        self.aim = Aim(tolerance, 0, math.inf) if self.own else Aim(tolerance, RESIDUAL)

    def _place(self, point: Point) -> np.ndarray:
        share = (point.value - self.first) / (self.last - self.first)
        return np.append(point.states / len(point.states) ** 0.5, share * self.length)

    def _solve(
        self, guess: np.ndarray, heading: np.ndarray, frames: np.ndarray | None, reach: float
    ) -> Point | None:
        """The cycle on the hyperplane through the place `guess`, within about `reach` of it."""
        share, span = float(guess[-1]) / self.length, self.last - self.first
        value, states = (
            (1 - share) * self.first + share * self.last,
            guess[:-1].reshape(-1, self.cycle.shape[1]),
        )
        root = len(states) ** 0.5
        nudge = math.copysign(2.0**-26 * max(abs(value), min(1, abs(span))), span)
        normal = np.append(heading[:-1] / root, heading[-1] * self.length / span)
        plane = Plane(normal, nudge) if heading[:-1].any() else None
        known = frames[:, : BLOCK - 2] if self.own and frames is not None else frames

        def compute() -> Point | None:
            try:
                return corrected(
                    lambda at: replier(self.family(at)),
                    states * root,
                    value,
                    known,
                    self.aim,
                    reach * root,
                    plane,
                )
            except (ZeroDivisionError, OverflowError):  # the parameter has left its range
                return None

        question = self.cycle, self.first, self.last, self.longest, np.hstack([guess, heading, reach])
        return self.memory(question, list[Point | None], lambda: [compute()])[0]

    def _heading(self, before: Point, after: Point, folding: bool) -> np.ndarray:
        """Along the parameter, or along the states if they move further or may be `folding`."""
        chord = self._place(after) - self._place(before)
        moved = np.linalg.norm(chord[:-1])
        by_states = moved > abs(chord[-1]) or (folding and moved > 1e-7 * self.length)
        return _unit(np.append(chord[:-1] * by_states, chord[-1] * (not by_states)))

    def _predicted(self, trail: Sequence[Point], heading: np.ndarray) -> tuple[np.ndarray, float]:
        """The place one stride on, or where the interval ends before that, and the way there."""
        places = np.array([self._place(point) for point in trail])
        if len(trail) == 1:
            places = np.vstack([places[0] - self.stride * heading, places])
        nodes = (places - places[-1]) @ heading
        used = -3 if len(nodes) > 2 and nodes[-3] < nodes[-2] else -2
        growth = min(MAX_GROWTH, self.stride / np.linalg.norm(places[-1] - places[-2]))
        shares = np.linspace(0, 1, 33)
        path = (
            places[-1] + lagrange(nodes[used:], -nodes[-2] * growth * shares) @ (places - places[-1])[used:]
        )
        ways = np.append(0, np.linalg.norm(np.diff(path, axis=0), axis=1).cumsum())
        way, edge = min(self.stride, ways[-1]), None
        if (outside := np.abs(path[:, -1] - self.length / 2) > self.length / 2).any() and (
            i := outside.argmax()
        ):
            end = np.clip(path[i, -1], 0, self.length)
            exit = ways[i] - (ways[i] - ways[i - 1]) * (path[i, -1] - end) / (path[i, -1] - path[i - 1, -1])
            way, edge = (exit, end) if exit <= way else (way, None)
        at = -nodes[-2] * growth * np.interp([way], ways, shares)
        (guess,) = places[-1] + lagrange(nodes[used:], at) @ (places - places[-1])[used:]
        guess[-1] = np.clip(guess[-1], 0, self.length) if edge is None else edge
        return guess, float(way)

    def _next(self, trail: Sequence[Point], leaving: np.ndarray) -> Point:
        """One stride on from the last points, or along `leaving` from the only one."""
        point, place, misses = trail[-1], self._place(trail[-1]), 0
        free = len(trail) == 1 and not leaving[:-1].any()  # nothing says yet how far the states will move
        while self.stride > SHORTEST * self.longest:
            if len(trail) == 1:
                heading = leaving
            elif misses < 2 or abs(_test("fold", point)) < FOLDING / 4:
                heading = self._heading(trail[-2], point, abs(_test("fold", point)) < FOLDING)
            else:  # pseudo-arclength is slower, but passes every smooth turn
                heading = _unit(place - self._place(trail[-2]))
            guess, way = self._predicted(trail, heading)
            ends = guess[-1] in (0, self.length) and guess[-1] != place[-1]
            # The states must bear the prediction out on their own scale, which may be far below the stride's.
            moved = max(float(np.linalg.norm((guess - self._place(other))[:-1])) for other in trail[-2:]) / 2
            loose = free or misses > 2
            reach = 4 * self.longest if loose else MAX_MISS * way
            near = min(reach, self.length if loose else MAX_MISS * (moved + way / 256))
            across = np.append(0 * guess[:-1], 1) if ends else heading
            found = self._solve(guess, across, point.frames, min(3 * near, self.length))
            self.stride, miss = way or self.stride, (there := self._place(found or point)) - guess
            if not found or np.linalg.norm(miss) > reach or np.linalg.norm(miss[:-1]) > near:
                misses += 1
            elif len(trail) > 1 and self._lies_behind(trail[-2], point, found):
                trail = [found, point]
            elif 0 <= there[-1] <= self.length:
                before, after = abs(point.multipliers[0]), abs(found.multipliers[0])
                change = abs(after - before) / max(1, before) / MAX_CHANGE
                if change < 1 and (
                    not self._hides([*trail[-2:], found], heading) or merges(point.states, found.states)
                ):
                    growth = MAX_GROWTH if free else 4 if change < 1 / 8 else 2 if change < 1 / 3 else 1
                    self.stride = min(self.longest, self.stride * (min(growth, 2) if misses else growth))
                    return found
            self.stride /= 2
        raise Ending(
            f"Newton's method loses the orbit of period {len(point.states)} after {point.value:.10g}"
        )

    def _lies_behind(self, before: Point, point: Point, found: Point) -> bool:
        """Whether the parameter plainly turns back without a fold, as it may after a long, curved stride."""
        last, step = np.diff([self._place(own) for own in (before, point, found)], axis=0)
        a, b, c = (_test("fold", own) for own in (before, point, found))
        turns = last[-1] * step[-1] < 0 and abs(step[-1]) > np.linalg.norm(step[:-1]) / 16
        return bool(turns and a * b > 1e-12 and abs(c - b) < abs(b) / 3) and not merges(
            point.states, found.states
        )

    def _hides(self, points: Sequence[Point], heading: np.ndarray) -> bool:
        if len(points) < 3 or self.stride <= FINEST * self.longest:
            return False
        last, stride = np.diff([self._place(point) @ heading for point in points])
        return stride <= 0 or any(_may_hide(event, points, last, stride, self.caution) for event in CRITICAL)

    def between(self, before: Point, after: Point) -> Callable[[float], Point]:
        """The point at each share of the way between two neighbours. Raises NotProved if it is not found."""
        fold = _test("fold", before) * _test("fold", after)
        heading, known = self._heading(before, after, fold < FOLDING**2 / 16), {0.0: before, 1.0: after}
        reach = 4 * max(self.longest, float(np.linalg.norm(self._place(after) - self._place(before))))

        def point(share: float) -> Point:
            if share not in known:
                nodes = sorted(known, key=lambda other: abs(other - share))[:3]
                places = np.array([self._place(known[node]) for node in nodes])
                (guess,) = places[0] + lagrange(np.array(nodes), np.array([share])) @ (places - places[0])
                if not (found := self._solve(guess, heading, known[nodes[0]].frames, reach)):
                    raise NotProved(
                        f"Newton's method fails between {before.value:.10g} and {after.value:.10g}"
                    )
                known[share] = found
            return known[share]

        return point

    def _locate(self, event: Event, before: Point, after: Point) -> tuple[float, Point, Event]:
        point = self.between(before, after)
        enough = LOCATED[event] * abs(_test(event, after) - _test(event, before))

        def test(share: float) -> float:
            return value if abs(value := _test(event, point(share))) > enough else 0.0

        return (share := brentq(test, 0, 1, xtol=LOCATED["flip"], disp=False)), point(share), event

    def points(self, doublings: int) -> Iterator[tuple[Point, Event | None]]:
        """The branch in order. At each of the first `doublings` flips it turns onto the doubled cycle.

        Ends at either end of the interval, or at the flip after the last doubling if there is any.
        Raises Ending where the branch ends otherwise, and NotProved at an event that cannot be located.
        """
        leaving, left = np.append(0 * self.cycle, 1), doublings
        start = self._solve(np.append(self.cycle / len(self.cycle) ** 0.5, 0), leaving, None, self.length)
        if not start:
            raise NotProved(
                f"Newton's method loses the orbit of period {len(self.cycle)} at {self.first:.10g}"
            )
        yield start, None
        trail, taken, retries = [start], 0, 0
        while (taken := taken + 1) <= self.most:
            fresh = taken == 1 and left < doublings  # the branch leaves a flip
            before, point = trail[-1], self._next(trail, leaving)
            if not fresh and merges(before.states, point.states):
                half = len(point.states) // 2
                raise Ending(f"the orbit merges with one of period {half} near {before.value:.10g}")
            crossed = [e for e in CRITICAL if not fresh and (_test(e, before) < 0) != (_test(e, point) < 0)]
            try:
                events = [self._locate(event, before, point) for event in crossed]
            except NotProved:
                if (retries := retries + 1) > RETRIES:
                    raise
                self.stride = float(np.linalg.norm(self._place(point) - self._place(before))) / 4
                continue
            trail, retries = [*trail[-2:], point], 0 if events else retries
            for _, found, event in sorted(events, key=lambda located: located[0]):
                yield found, event
                if event == "flip" and doublings:
                    if not left:
                        return
                    doubled, leaving = self._doubled(found)
                    trail, left, taken = [doubled], left - 1, 0
                    break
            else:
                yield point, None
                if not 0 < self._place(point)[-1] < self.length * (1 - 1e-9):
                    return
        raise Ending(f"the branch has {self.most} points and may be closed")

    def _doubled(self, flip: Point) -> tuple[Point, np.ndarray]:
        """The flip as a cycle of twice the period, and the direction in which that branch leaves.

        The first stride fixes the amplitude, so Newton's method cannot slide back to the shorter cycle.
        """
        step, states = self.family(flip.value), np.tile(flip.states, (2, 1))
        moves = [2.0**-26 * self.length * flip.vectors[np.abs(flip.multipliers + 1).argmin()].real]
        for x in states[:-1]:
            moves.append(np.subtract(*step(np.array([x + moves[-1], x]))))
        self.stride /= 8
        frames, squares = np.tile(flip.frames, (2, 1, 1)), flip.multipliers**2
        doubled = replace(flip, states=states, tokens=flip.tokens * 2, multipliers=squares, frames=frames)
        return doubled, _unit(np.append(moves, 0))
