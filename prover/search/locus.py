"""Following a fold or a flip through a box of two parameters, with the cusps on its way."""

import contextlib
import heapq
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq

from prover.runtime.errors import NotProved
from prover.search.continuation import MAX_POINTS, Event, Memory, forgetful, lagrange, merges
from prover.search.correction import Point
from prover.search.critical import WIDTH, Corrector, Critical, placed, unknowns, widened
from prover.search.derivatives import Maps, Parameters
from prover.search.lockstep import alone
from prover.search.multipliers import directions, monodromy
from prover.search.normal_forms import NormalForm
from prover.search.shooting import scale

PROBE, FIRST, SHORTEST = 2.0**-12, 2.0**-6, 2.0**-24  # strides, relative to the longest
MAX_GROWTH = 6  # from one stride to the next
GOOD_MISS, MAX_MISS = 0.06, 0.3  # of a prediction, relative to its stride
NEAR = 4  # strides within which a cusp is near
LEAD = 8  # how much more the states count there than the parameters
# A cusp, relative to its stride, in a network and in a map of one's own. The parameters' error is its square.
LOCATED, OWN_LOCATED = 3e-4, 1e-6


@dataclass(frozen=True)
class Mark:
    """A point of the curve. A fold has its b, and a cusp also its c."""

    point: Critical
    b: float | None = None
    c: float | None = None


def _apart(first: Critical, second: Critical, weights: np.ndarray) -> float:
    return float(np.linalg.norm((unknowns(first) - unknowns(second)) * weights))


def _aimed(point: Critical, tangent: np.ndarray, stride: float, weights: np.ndarray) -> list[Critical]:
    """A made-up trail that has come to the point along the tangent."""
    return [placed(point, unknowns(point) - tangent * stride / np.linalg.norm(tangent * weights)), point]


def _axis(point: Critical, parameter: int) -> np.ndarray:
    return np.eye(1, 2 * point.states.size + 2, 2 * point.states.size + parameter)[0]


class Locus:
    """The curve of `event` in `box`, which has a row (low, high) for each parameter.

    Distances are measured with each side of the box as 1, and the length of a state too. Near a cusp the
    parameters stand still and turn back, so there the states count for more, and the curve stays smooth.
    """

    def __init__(
        self,
        maps: Maps,
        event: Event,
        box: np.ndarray,
        strides: int,
        memory: Memory = forgetful,
        unstable: float = np.inf,
    ):
        self.unstable = unstable  # a side ends once another multiplier is larger
        self.box, self.spans, self.longest = box, box[:, 1] - box[:, 0], 1 / strides
        self.memory: Memory = lambda question, *rest: memory((event, box, strides, question), *rest)
        self.corrector = Corrector(maps, event, self.spans.tolist())
        self.endings: list[str] = []  # why it stops inside the box
        self.closed = False

    def _weights(self, point: Critical, trail: Sequence[Critical] = ()) -> np.ndarray:
        """Of the unknowns. The states' are raised until they lead in each stride of the trail."""
        weight = least = 1 / scale(point.states) / len(point.states) ** 0.5
        for before, after in itertools.pairwise(trail):
            if (moved := float(np.linalg.norm(after.states - before.states))) > 1e-9 / least:
                way = float(np.linalg.norm(np.subtract(after.values, before.values) / self.spans))
                weight = max(weight, LEAD * way / moved)
        return np.concatenate(
            [np.full(point.states.size, weight), np.zeros(point.states.size), 1 / self.spans]
        )

    def _solve(self, guess: Critical, normal: np.ndarray) -> Mark | None:
        def compute() -> list[Mark | None]:
            if not (point := self.corrector.corrected(guess, normal)):
                return [None]
            inside = np.clip(point.values, *self.box.T)
            if (np.abs(inside - point.values) < 1e-12 * self.spans).all():
                point = replace(point, values=tuple(inside.tolist()))
            return [Mark(point, self.corrector.form(point).b if self.corrector.event == "fold" else None)]

        return self.memory((unknowns(guess), normal, guess.frames.shape), list[Mark | None], compute)[0]

    def _cut(self, last: Critical, guess: Critical) -> tuple[Critical, int | None]:
        """The guess, or where the line to it leaves the box and the parameter that ends there."""
        ends, change = np.clip(guess.values, *self.box.T), np.subtract(guess.values, last.values)
        if not (outside := ends != guess.values).any():
            return guess, None
        shares = np.where(outside, (ends - last.values) / np.where(outside, change, 1), np.inf)
        place = unknowns(last) + shares.min() * (unknowns(guess) - unknowns(last))
        index = int(shares.argmin())
        place[index - 2] = ends[index]
        return placed(guess, place), index

    def _predicted(self, trail: list[Critical], growth: float, weights: np.ndarray) -> tuple[Critical, float]:
        """A stride that is `growth` times the last one, or less if that is too long; and its growth."""
        nodes, last = (
            np.cumsum([0, *(_apart(*pair, weights) for pair in itertools.pairwise(trail))]),
            trail[-1],
        )
        while True:
            at = nodes[-1:] + growth * (nodes[-1] - nodes[-2])
            guess = placed(last, lagrange(nodes, at)[0] @ [*map(unknowns, trail)])
            if not (excess := _apart(last, guess, self._weights(last)) / self.longest) > 1.1:
                return guess, growth
            growth /= min(excess, 2)

    def _step(self, last: Critical, guess: Critical, weights: np.ndarray) -> tuple[Mark | None, float, bool]:
        """The next point if the guess leads to one, its miss, and whether the box ends there."""
        guess, edge = self._cut(last, guess)
        if (way := _apart(last, guess, weights)) < 1e-9 * self.longest:
            return None, 0, edge is not None
        normal = (unknowns(guess) - unknowns(last)) * weights**2
        found = self._solve(guess, normal if edge is None else _axis(guess, edge))
        if not found or (miss := _apart(found.point, guess, weights) / way) > MAX_MISS:
            return None, 0, False
        if self._cut(last, found.point)[1] is None:
            return found, miss, edge is not None
        return self._step(last, found.point, weights) if edge is None else (None, 0, False)

    def _cusp(self, before: Mark, after: Mark) -> Iterator[Mark]:
        """Where b changes its sign, if it passes through 0. It has a pole where two multipliers meet."""
        if before.b is None or after.b is None or (before.b < 0) == (after.b < 0):
            return
        known = {0.0: before, 1.0: after}
        normal = (unknowns(after.point) - unknowns(before.point)) * self._weights(
            after.point, [before.point, after.point]
        ) ** 2
        largest = max(abs(before.b), abs(after.b))
        located = OWN_LOCATED if self.corrector.site(after.point).own else LOCATED

        def b(share: float) -> float:
            if share not in known:
                nodes = sorted(known, key=lambda other: abs(other - share))[:3]
                places = [unknowns(known[node].point) for node in nodes]
                guess = placed(
                    known[nodes[0]].point, lagrange(np.array(nodes), np.array([share]))[0] @ places
                )
                if not (found := self._solve(guess, normal)):
                    raise NotProved("Newton's method fails next to what may be a cusp")
                known[share] = found
            value = known[share].b or 0.0
            return value if located * largest < abs(value) < 8 * largest else 0.0

        cusp = known[brentq(b, 0, 1, xtol=located / 4, disp=False)]
        if abs(cusp.b or 0) < largest / 100:
            yield replace(
                cusp, c=self.memory(unknowns(cusp.point), float, lambda: self.corrector.form(cusp.point).c)
            )

    def _closing(self, start: Mark, last: Critical, point: Critical) -> Mark | None:
        """The start if the stride passes it, with its states and vectors as they come back."""
        weights, own = self._weights(last), start.point
        for turn in range(len(own.states)):
            there = replace(own, states=np.roll(own.states, -turn, axis=0))
            if _apart(last, there, weights) + _apart(there, point, weights) < 1.05 * _apart(
                last, point, weights
            ):
                guess = replace(last, values=own.values, states=there.states)
                return self._solve(guess, (unknowns(point) - unknowns(last)) * weights**2)
        return None

    def _tangent(self, point: Critical, normal: np.ndarray) -> np.ndarray:
        """A short chord on the side of the normal, as the linearized equations give it only roughly."""

        def compute() -> np.ndarray:
            rough = self.corrector.tangent(point, normal)
            rough *= PROBE * self.longest / np.linalg.norm(rough * self._weights(point))
            near = placed(point, unknowns(point) + rough)
            found = self.corrector.corrected(near, rough * self._weights(point, [point, near]) ** 2)
            return unknowns(found) - unknowns(point) if found else rough

        return self.memory(("tangent", unknowns(point), normal), np.ndarray, compute)

    def _side(self, start: Mark, tangent: np.ndarray) -> Iterator[Mark]:
        """From the start in the direction of the tangent. Raises NotProved if it ends inside the box."""
        trail, aimed = _aimed(start.point, tangent, FIRST * self.longest, self._weights(start.point)), True
        mark, growth, change, count, misses = start, 1.0, np.inf, 0, 0
        while count < MAX_POINTS + 16 / self.longest:
            last = mark.point
            near = mark.b is not None and (abs(mark.b) < NEAR * max(1, growth) * change) != (misses % 4 == 3)
            weights = self._weights(last, trail if near else ())
            guess, growth = self._predicted(trail, growth, weights)
            guess = replace(guess, frames=widened(guess.frames, WIDTH * min(1 + misses // 3, 4)))
            found, miss, ends = self._step(last, guess, weights)
            if found:
                if merges(last.states, found.point.states):
                    raise NotProved(f"the orbit merges with one of period {len(last.states) // 2}")
                if count > 2 and (again := self._closing(start, last, found.point)):
                    found, ends, self.closed = again, True, True
                yield from self._cusp(mark, found)
                yield found
                if found.point.others > max(self.unstable, last.others) and not ends:
                    raise NotProved(f"it bounds no attractor, as another multiplier exceeds {self.unstable}")
                trail, count, aimed = [*trail[-1 if aimed else -2 :], found.point], count + 1, False
                growth = float(np.clip((GOOD_MISS / (miss + 1e-9)) ** 0.5, 0.5, 1 if misses else MAX_GROWTH))
                mark, change, misses = found, abs((found.b or 0) - (mark.b or 0)), 0
            elif not ends and _apart(last, guess, weights) < SHORTEST * self.longest:
                raise NotProved("Newton's method loses the curve")
            elif not ends and misses == 1 and not aimed:  # after a bend no stride mends the trail's direction
                tangent = self._tangent(last, (unknowns(guess) - unknowns(last)) * weights**2)
                trail, aimed = _aimed(last, tangent, _apart(last, guess, weights), weights), True
                growth, misses = 1 / 4, misses + 1
            else:
                growth, misses = growth / 2, misses + 1
            if ends:
                return
        raise NotProved(f"it has {count} points on this side")

    def _begun(self, cycle: Point, values: Parameters, fixed: int | None) -> tuple[Mark, np.ndarray]:
        """The first mark and its tangent. The parameter `fixed` is held, if there is one."""
        guess = self.memory((cycle.states, values), Critical, lambda: self.corrector.begun(cycle, values))
        if fixed is None:
            guess, normal = self.corrector.approached(guess, self._weights(guess))
        else:
            normal = _axis(guess, fixed)
        if not (start := self._solve(guess, normal)):
            raise NotProved(f"Newton's method finds no {self.corrector.event} next to {_shown(values)}")
        return start, self._tangent(start.point, normal)

    def marks(self, event: Point, values: Parameters, fixed: int = 1) -> Iterator[tuple[int, Mark]]:
        """From an event that was found at these values, with the parameter of the index `fixed` held.

        Each mark comes with its side: 0 for the start, then 1 in the order of the curve, and −1 against it.
        """
        start, tangent = self._begun(event, values, fixed)
        yield 0, start
        for side in 1, -1:
            mark = start
            try:
                for mark in () if self.closed else self._side(start, side * tangent):
                    yield side, mark
            except NotProved as failure:
                self.endings.append(f"after {_shown(mark.point.values)} {failure}")

    def cusp(self, cycle: Point, values: Parameters) -> Critical:
        """The cusp next to a cycle with a multiplier near 1. Raises NotProved if there is none in the box.

        The search goes along the curve of folds, always on the side where b is smaller.
        """
        start, tangent = self._begun(cycle, values, None)

        def side(sign: int) -> Iterator[Mark]:
            with contextlib.suppress(NotProved):
                yield from self._side(start, sign * tangent)

        for mark in heapq.merge(side(1), side(-1), key=lambda mark: abs(mark.b or 0)):
            if mark.c is not None:
                return mark.point
        raise NotProved(
            f"the folds next to {_shown(values)} have no cusp nearby; look with `orbitproof trace`"
        )


def _shown(values: Parameters) -> str:
    return f"({values[0]:.8g}, {values[1]:.8g})"


def nearest_cusp(maps: Maps, cycle: np.ndarray, values: Parameters, reach: float = 2.0**-4) -> NormalForm:
    """At the cusp next to a rough cycle of the map at `values`, within `reach` times max(1, each value)."""
    box = np.array(values)[:, None] + np.outer(np.maximum(1, np.abs(values)), [-reach, reach])
    step, locus = maps.at(values), Locus(maps, "fold", box, 8)
    found = alone(
        monodromy(cycle[0], len(cycle), directions(min(3, cycle.shape[1]), cycle.shape[1]), 0.01), step
    )
    vectors, frames = found.ritz.vectors, np.zeros((len(cycle), 0, cycle.shape[1]))
    rough = Point(values[0], cycle, [], found.multipliers, found.errors, None, vectors, frames)
    return locus.corrector.form(locus.cusp(rough, values), 1e-7, 2)
