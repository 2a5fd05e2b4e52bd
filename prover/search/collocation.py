"""A branch or a sheet of cycles as polynomials, solved at all Chebyshev nodes at once."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.polynomial import chebyshev

from prover.runtime.errors import NotProved
from prover.search.shooting import FloatStep, cycle_solver, newton, residuals_of, scale

FamilyStep = Callable[[np.ndarray, np.ndarray], np.ndarray]  # (rows, parameters for each) ↦ images
FamilyPush = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]  # likewise, DF on a vector for each
Advance = Callable[[float], None]

NOISE = 2.0**-42  # of a term, relative to the first
SETTLED_BITS = 43  # of a residual, relative to the size of a cycle
TRIED_DEGREES = {1: (4, 8, 16, 32), 2: (4, 8, 16)}  # until the terms are seen to fall, by the number of axes
RESOLVED_BITS = len(TRIED_DEGREES[1]) * SETTLED_BITS  # the most that those solutions gain together
EXACT_SHARE, DIFFERENCE_SHARE = 2.0**-40, 2.0**-20  # of an error, that a Newton step leaves
CURVATURE = 2.0**3  # a typical second derivative, along a rounding error
MOST_TURNS, PATIENCE = 40, 4  # of Anderson's method: in all, and in a row without halving the residual


def nodes(*degrees: int) -> np.ndarray:
    """A row for each, with the last variable running fastest."""
    return np.array(list(itertools.product(*(chebyshev.chebpts1(degree + 1) for degree in degrees))))


def _applied(matrices: Sequence[np.ndarray], x: np.ndarray) -> np.ndarray:
    for axis, matrix in enumerate(matrices):
        x = np.moveaxis(np.tensordot(matrix, x, (1, axis)), 0, axis)
    return x


def _waves(degree: int, terms: int) -> np.ndarray:
    return chebyshev.chebvander(chebyshev.chebpts1(degree + 1), terms - 1)


def sampled(terms: np.ndarray, degrees: Sequence[int]) -> np.ndarray:
    """At the nodes."""
    return _applied(list(map(_waves, degrees, terms.shape)), terms).reshape(-1, *terms.shape[len(degrees) :])


def fitted(values: np.ndarray, degrees: Sequence[int]) -> np.ndarray:
    """The terms of the interpolant of values at the nodes."""
    grid = values.reshape(*(degree + 1 for degree in degrees), *values.shape[1:])
    return _applied([np.linalg.inv(_waves(degree, degree + 1)) for degree in degrees], grid)


def _silent(_: float) -> None:
    pass


@np.errstate(all="ignore")
def _settled(
    maps: list[FloatStep], first: np.ndarray, enough: float, advance: Advance = _silent
) -> tuple[np.ndarray, float]:
    """Anderson's method on whole turns, for each row apart: the cycles, and the largest residual.

    A turn costs one pass a phase, and the cycles have the axes (phase, row, coordinate).
    `advance` is told the bits gained, of `SETTLED_BITS` in all.
    """
    turns: list[np.ndarray] = []
    misses: list[np.ndarray] = []
    best, least, idle = np.stack([first] * len(maps)), math.inf, 0
    for _ in range(MOST_TURNS):
        states = [first]
        for step in maps:
            states.append(step(states[-1]))
        turns.append(np.stack([states[-1], *states[1:-1]]))
        misses.append(states[-1] - first)
        if not np.isfinite(error := _longest(misses[-1])):
            break
        cycles, kept = turns[-1].copy(), slice(-first.shape[1], None)
        moves, changes = (np.diff(np.stack(x[kept], -1)) for x in (turns, misses))
        for row, change in enumerate(changes if len(turns) > 1 else ()):
            lengths = np.linalg.norm(change, axis=0) + 2.0**-500
            cycles[:, row] -= moves[:, row] @ (
                np.linalg.lstsq(change / lengths, misses[-1][row])[0] / lengths
            )
        idle = 0 if error < least / 2 else idle + 1
        if error < least:
            before, now = (
                np.clip(SETTLED_BITS - np.log2(x) + np.log2(enough), 0, SETTLED_BITS) for x in (least, error)
            )
            advance(float(now - before))
            best, least = cycles, error
        if error <= enough or idle == PATIENCE or not np.isfinite(first := cycles[0]).all():
            break
    return best, least


@dataclass(frozen=True)
class FloatCurve:
    """`terms` has an axis for each variable s_i, and then the axes (phase, coordinate).

    The parameters are the last coordinates. The cycle at s is the one whose phase 0 has
    `normals`[i] · (x, λ) = `lines`[i, 0] + `lines`[i, 1] · s_i. Unless they are `free`, that fixes λ.
    """

    step: FamilyStep
    normals: np.ndarray
    lines: np.ndarray
    terms: np.ndarray

    @property
    def degrees(self) -> tuple[int, ...]:
        return tuple(count - 1 for count in self.terms.shape[:-2])

    @property
    def normal(self) -> np.ndarray:
        return self.normals[0]

    @property
    def free(self) -> bool:
        return not self.normals[-1, -1]

    def at(self, s: float) -> tuple[np.ndarray, float]:
        """The cycle and its parameter, if there is one variable."""
        return (place := chebyshev.chebval(s, self.terms))[:, :-1], float(place[0, -1])

    def _targets(self, degrees: Sequence[int]) -> np.ndarray:
        return self.lines[:, 0] + self.lines[:, 1] * nodes(*degrees)

    def _parted(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The states, and the parameters as a `FamilyStep` takes them."""
        axes = len(self.lines)
        return places[:, :-axes], places[:, -axes:] if axes > 1 else places[:, -1]

    def _maps(self, degrees: Sequence[int]) -> list[FloatStep]:
        """For each phase, the map on one row for each node."""
        targets = self._targets(degrees)

        def advance(places: np.ndarray, pull: float) -> np.ndarray:
            moved = places[:, -len(degrees) :] - pull * (places @ self.normals.T - targets)
            return np.column_stack([self.step(*self._parted(places)), moved])

        return [partial(advance, pull=float(t == 0)) for t in range(self.terms.shape[-2])]

    def _start(self, degrees: Sequence[int]) -> np.ndarray:
        states = sampled(self.terms, degrees).swapaxes(0, 1)
        if not self.free:  # the same floats at each call, since a new parameter may need a new prefix
            states[..., -len(degrees) :] = self._targets(degrees)
        return states

    def solved(self, degrees: Sequence[int], advance: Advance = _silent) -> "FloatCurve":
        """The curve through the cycles at the nodes of `degrees`. Newton's method is the slower resort."""
        maps, start = self._maps(degrees), self._start(degrees)
        states, error = _settled(maps, start[0], 2.0**-SETTLED_BITS * scale(start), advance)
        if not (error < 1e-10 * scale(start) and np.abs(states - start).max() < scale(start) / 4):
            flat, rows = _end_to_end(maps, start)
            solve = cycle_solver(*flat)
            if (found := newton(partial(_each, flat), solve, rows)) is None:
                raise NotProved("Newton's method loses the orbit")
            images = _each(flat, found)
            states = (found + solve(found, images, residuals_of(found, images, True))).reshape(start.shape)
        return replace(self, terms=fitted(states.swapaxes(0, 1), degrees))

    def correction(self, residuals: np.ndarray, exact: FamilyPush | None) -> tuple[np.ndarray, float]:
        """The terms of Newton's step, from those of each phase's image less the next phase, and an estimate
        of the error that it leaves. `exact` tangents serve if the parameter stays, and else differences.

        The last coordinate of phase 0's residual is the line less `normal` · (x, λ).
        """
        degrees = self.degrees
        forcing, maps, states = (
            sampled(residuals, degrees).swapaxes(0, 1),
            self._maps(degrees),
            self._start(degrees),
        )

        def linear(x: np.ndarray, force: np.ndarray, v: np.ndarray) -> np.ndarray:
            assert exact
            return np.pad(exact(*self._parted(x), self._parted(v)[0]), ((0, 0), (0, len(degrees)))) + force

        if exact and not self.free:
            size = _longest(forcing)
            turn: list[FloatStep] = [partial(linear, *pair) for pair in zip(states, forcing, strict=True)]
            steps, error = _settled(turn, forcing[-1], EXACT_SHARE * size)
            if error < DIFFERENCE_SHARE * size:
                share = max(EXACT_SHARE, CURVATURE * _longest(steps))
                return fitted(steps.swapaxes(0, 1), degrees), max(error / 16, _longest(steps) * share)
        flat, rows = _end_to_end(maps, states)
        steps = cycle_solver(*flat)(rows, _each(flat, rows), forcing.reshape(rows.shape)).reshape(
            states.shape
        )
        return (terms := fitted(steps.swapaxes(0, 1), degrees)), _longest(terms) * DIFFERENCE_SHARE

    def resolved(self, advance: Advance = _silent, still: Sequence[int] = ()) -> "FloatCurve":
        """Solved at degrees that show how fast the terms fall. The cycle does not move along `still` axes."""
        curve, degrees = self, [0] * len(self.lines)
        rough = [axis for axis in range(len(degrees)) if axis not in still]
        for degree in TRIED_DEGREES[len(rough)]:
            degrees = [degree if axis in rough else own for axis, own in enumerate(degrees)]
            curve = curve.solved(degrees, advance)
            if not (rough := [axis for axis in rough if curve._sizes(axis)[-2:].max() > 2.0**-28]):
                break
        return curve

    def _sizes(self, axis: int) -> np.ndarray:
        norms = np.linalg.norm(self.terms[..., : -len(self.lines)], axis=-1).swapaxes(0, axis)
        sizes = norms.reshape(len(norms), -1).max(axis=1)
        return sizes / max(1.0, sizes[0])

    def degree_for(self, bits: int, axis: int) -> int:
        """An estimate of the degree at which the terms have fallen below 2^-bits along an axis."""
        sizes = np.log2(np.maximum.accumulate(self._sizes(axis)[::-1])[::-1] + 2.0**-200)
        last = max(1, int((sizes > math.log2(NOISE)).sum()) - 1)
        first = last // 2
        rate = min((sizes[first] - sizes[last]) / (last - first), -sizes[last] / last)
        if last < self.degrees[axis]:
            rate = max(rate, sizes[last] - math.log2(NOISE))
        return last + 1 + max(0, math.ceil((bits + sizes[last]) / max(rate, 2.0**-10)))


def _longest(x: np.ndarray) -> float:
    return float(np.linalg.norm(x, axis=-1).max())


def _end_to_end(maps: list[FloatStep], states: np.ndarray) -> tuple[list[FloatStep], np.ndarray]:
    """The maps and the states, with the rows of all nodes laid end to end."""

    def flat(advance: FloatStep, row: np.ndarray) -> np.ndarray:
        return advance(row.reshape(states.shape[1:])).reshape(1, -1)

    return [partial(flat, advance) for advance in maps], states.reshape(len(states), -1)


def _each(maps: list[FloatStep], states: np.ndarray) -> np.ndarray:
    return np.concatenate([advance(x[None]) for advance, x in zip(maps, states, strict=True)])


def across(
    step: FamilyStep,
    box: Sequence[tuple[float, float]],
    guess: Callable[..., np.ndarray],
    advance: Advance = _silent,
    still: Sequence[int] = (),
) -> FloatCurve:
    """The cycles of a box, from a guess at the cycle of any values of the parameters."""
    lines, degrees = np.array([[high + low, high - low] for low, high in box]) / 2, (4,) * len(box)
    cycles = ((guess(*values), values) for values in lines[:, 0] + lines[:, 1] * nodes(*degrees))
    places = np.array([np.hstack([cycle, np.tile(values, (len(cycle), 1))]) for cycle, values in cycles])
    normals = np.eye(len(box), places.shape[2], places.shape[2] - len(box))
    return FloatCurve(step, normals, lines, fitted(places, degrees)).resolved(advance, still)


def over(step: FamilyStep, low: float, high: float, guess: Callable[[float], np.ndarray]) -> FloatCurve:
    return across(step, [(low, high)], guess)


def through(
    step: FamilyStep, cycle: np.ndarray, value: float, direction: np.ndarray, reach: float
) -> FloatCurve:
    """The cycles whose phase 0 is up to `reach` from that of `cycle`, along a unit vector, as a parabola."""
    terms = np.pad(cycle, ((0, 0), (0, 1)), constant_values=value)[None]
    line = np.array([[direction @ cycle[0], reach]])
    return FloatCurve(step, np.append(direction, 0)[None], line, terms).solved([2])
