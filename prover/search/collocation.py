"""A branch of cycles as polynomials, solved at all Chebyshev nodes at once."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.polynomial import chebyshev

from prover.runtime.errors import NotProved
from prover.search.shooting import FloatStep, cycle_solver, newton, residuals_of, scale

FamilyStep = Callable[[np.ndarray, np.ndarray], np.ndarray]  # (rows, a parameter for each) ↦ images
FamilyPush = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]  # likewise, DF on a vector for each
Advance = Callable[[float], None]

NOISE = 2.0**-42  # of a term, relative to the first
SETTLED_BITS = 43  # of a residual, relative to the size of a cycle
TRIED_DEGREES = 4, 8, 16, 32  # until the terms are seen to fall
RESOLVED_BITS = len(TRIED_DEGREES) * SETTLED_BITS  # the most that those solutions gain together
EXACT_SHARE, DIFFERENCE_SHARE = 2.0**-40, 2.0**-20  # of an error, that a Newton step leaves
CURVATURE = 2.0**3  # a typical second derivative, along a rounding error
MOST_TURNS, PATIENCE = 40, 4  # of Anderson's method: in all, and in a row without halving the residual


def nodes(degree: int) -> np.ndarray:
    return chebyshev.chebpts1(degree + 1)


def sampled(terms: np.ndarray, places: np.ndarray) -> np.ndarray:
    return np.tensordot(chebyshev.chebvander(places, len(terms) - 1), terms, 1)


def fitted(values: np.ndarray) -> np.ndarray:
    """The terms of the interpolant of values at the nodes."""
    return np.tensordot(
        np.linalg.inv(chebyshev.chebvander(nodes(len(values) - 1), len(values) - 1)), values, 1
    )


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
    """`terms` has the axes (term, phase, coordinate), with the parameter as the last coordinate.

    The cycle at s is the one whose phase 0 has `normal` · (x, λ) = `line`[0] + `line`[1] · s.
    """

    step: FamilyStep
    normal: np.ndarray
    line: tuple[float, float]
    terms: np.ndarray

    @property
    def degree(self) -> int:
        return len(self.terms) - 1

    def at(self, s: float) -> tuple[np.ndarray, float]:
        """The cycle and its parameter."""
        (place,) = sampled(self.terms, np.array([s]))
        return place[:, :-1], float(place[0, -1])

    def _targets(self, degree: int) -> np.ndarray:
        return self.line[0] + self.line[1] * nodes(degree)

    def _maps(self, degree: int) -> list[FloatStep]:
        """For each phase, the map on one row for each node."""

        def advance(places: np.ndarray, pull: float) -> np.ndarray:
            moved = places[:, -1] - pull * (places @ self.normal - self._targets(degree))
            return np.column_stack([self.step(places[:, :-1], places[:, -1]), moved])

        return [partial(advance, pull=float(t == 0)) for t in range(self.terms.shape[1])]

    def _start(self, degree: int) -> np.ndarray:
        states = sampled(self.terms, nodes(degree)).swapaxes(0, 1)
        if self.normal[-1]:  # the same floats at each call, since a new parameter may need a new prefix
            states[..., -1] = self._targets(degree)
        return states

    def solved(self, degree: int, advance: Advance = _silent) -> "FloatCurve":
        """The curve through the cycles at the nodes of `degree`. Newton's method is the slower resort."""
        maps, start = self._maps(degree), self._start(degree)
        states, error = _settled(maps, start[0], 2.0**-SETTLED_BITS * scale(start), advance)
        if not (error < 1e-10 * scale(start) and np.abs(states - start).max() < scale(start) / 4):
            flat, rows = _end_to_end(maps, start)
            solve = cycle_solver(*flat)
            if (found := newton(partial(_each, flat), solve, rows)) is None:
                raise NotProved("Newton's method loses the orbit")
            images = _each(flat, found)
            states = (found + solve(found, images, residuals_of(found, images, True))).reshape(start.shape)
        return replace(self, terms=fitted(states.swapaxes(0, 1)))

    def correction(self, residuals: np.ndarray, exact: FamilyPush | None) -> tuple[np.ndarray, float]:
        """The terms of Newton's step, from those of each phase's image less the next phase, and an estimate
        of the error that it leaves. `exact` tangents serve if the parameter stays, and else differences.

        The last coordinate of phase 0's residual is the line less `normal` · (x, λ).
        """
        forcing = sampled(residuals, nodes(self.degree)).swapaxes(0, 1)
        maps, states = self._maps(self.degree), self._start(self.degree)

        def linear(x: np.ndarray, force: np.ndarray, v: np.ndarray) -> np.ndarray:
            assert exact
            return np.pad(exact(x[:, :-1], x[:, -1], v[:, :-1]), ((0, 0), (0, 1))) + force

        if exact and self.normal[-1]:
            size = _longest(forcing)
            turn: list[FloatStep] = [partial(linear, *pair) for pair in zip(states, forcing, strict=True)]
            steps, error = _settled(turn, forcing[-1], EXACT_SHARE * size)
            if error < DIFFERENCE_SHARE * size:
                share = max(EXACT_SHARE, CURVATURE * _longest(steps))
                return fitted(steps.swapaxes(0, 1)), max(error / 16, _longest(steps) * share)
        flat, rows = _end_to_end(maps, states)
        steps = cycle_solver(*flat)(rows, _each(flat, rows), forcing.reshape(rows.shape)).reshape(
            states.shape
        )
        return (terms := fitted(steps.swapaxes(0, 1))), _longest(terms) * DIFFERENCE_SHARE

    def resolved(self, advance: Advance = _silent) -> "FloatCurve":
        """Solved at a degree that shows how fast the terms fall."""
        curve = self
        for degree in TRIED_DEGREES:
            if (curve := curve.solved(degree, advance))._sizes()[-2:].max() <= 2.0**-28:
                break
        return curve

    def _sizes(self) -> np.ndarray:
        sizes = np.linalg.norm(self.terms[..., :-1], axis=2).max(axis=1)
        return sizes / max(1.0, sizes[0])

    def degree_for(self, bits: int) -> int:
        """An estimate of the degree at which the terms have fallen below 2^-bits."""
        sizes = np.log2(np.maximum.accumulate(self._sizes()[::-1])[::-1] + 2.0**-200)
        last = max(1, int((sizes > math.log2(NOISE)).sum()) - 1)
        first = last // 2
        rate = min((sizes[first] - sizes[last]) / (last - first), -sizes[last] / last)
        if last < self.degree:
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


def over(
    step: FamilyStep,
    low: float,
    high: float,
    guess: Callable[[float], np.ndarray],
    advance: Advance = _silent,
) -> FloatCurve:
    """The cycles from `low` to `high`, from a guess at the cycle of each parameter value."""
    line = (high + low) / 2, (high - low) / 2
    values = line[0] + line[1] * nodes(4)
    places = np.array([np.pad(guess(value), ((0, 0), (0, 1)), constant_values=value) for value in values])
    return FloatCurve(
        step, np.eye(1, places.shape[2], places.shape[2] - 1)[0], line, fitted(places)
    ).resolved(advance)


def through(
    step: FamilyStep, cycle: np.ndarray, value: float, direction: np.ndarray, reach: float
) -> FloatCurve:
    """The cycles whose phase 0 is up to `reach` from that of `cycle`, along a unit vector, as a parabola."""
    terms = np.pad(cycle, ((0, 0), (0, 1)), constant_values=value)[None]
    return FloatCurve(step, np.append(direction, 0), (float(direction @ cycle[0]), reach), terms).solved(2)
