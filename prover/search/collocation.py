"""A branch of cycles as polynomials: Newton's method at all Chebyshev nodes at once."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial import chebyshev

from prover.runtime.errors import NotProved
from prover.search.shooting import FloatStep, cycle_solver, newton, residuals_of

FamilyStep = Callable[[np.ndarray, np.ndarray], np.ndarray]  # (rows, a parameter for each) ↦ images

NOISE = 2.0**-42  # of a term, relative to the first


def nodes(degree: int) -> np.ndarray:
    return chebyshev.chebpts1(degree + 1)


def sampled(terms: np.ndarray, places: np.ndarray) -> np.ndarray:
    return np.tensordot(chebyshev.chebvander(places, len(terms) - 1), terms, 1)


def fitted(values: np.ndarray) -> np.ndarray:
    """The terms of the interpolant of values at the nodes."""
    return np.tensordot(
        np.linalg.inv(chebyshev.chebvander(nodes(len(values) - 1), len(values) - 1)), values, 1
    )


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
        """For each phase, one map on the states of all nodes laid end to end."""

        def advance(rows: np.ndarray, pull: float) -> np.ndarray:
            places = rows.reshape(degree + 1, -1)
            moved = places[:, -1] - pull * (places @ self.normal - self._targets(degree))
            return np.column_stack([self.step(places[:, :-1], places[:, -1]), moved]).reshape(1, -1)

        return [lambda rows: advance(rows, 1), *[lambda rows: advance(rows, 0)] * (self.terms.shape[1] - 1)]

    def _states(self, terms: np.ndarray, degree: int) -> np.ndarray:
        return sampled(terms, nodes(degree)).swapaxes(0, 1).reshape(terms.shape[1], -1)

    def _start(self, degree: int) -> np.ndarray:
        states = self._states(self.terms, degree)
        if self.normal[-1]:  # the same floats at each call, since a new parameter may need a new prefix
            states.reshape(len(states), degree + 1, -1)[..., -1] = self._targets(degree)
        return states

    def _terms(self, states: np.ndarray) -> np.ndarray:
        return fitted(states.reshape(len(states), -1, self.terms.shape[2]).swapaxes(0, 1))

    def solved(self, degree: int) -> "FloatCurve":
        """The curve through the cycles at the nodes of `degree`."""
        maps = self._maps(degree)
        solve = cycle_solver(*maps)
        states = newton(lambda x: _each(maps, x), solve, self._start(degree))
        if states is None:
            raise NotProved("Newton's method loses the orbit")
        images = _each(maps, states)
        return replace(
            self, terms=self._terms(states + solve(states, images, residuals_of(states, images, True)))
        )

    def correction(self, residuals: np.ndarray) -> np.ndarray:
        """The terms of Newton's step, from those of each phase's image less the next phase.

        The last coordinate of phase 0's residual is the line less `normal` · (x, λ).
        """
        maps, states = self._maps(self.degree), self._start(self.degree)
        forcing = self._states(residuals, self.degree)
        return self._terms(cycle_solver(*maps)(states, _each(maps, states), forcing))

    def resolved(self) -> "FloatCurve":
        """Solved at a degree that shows how fast the terms fall."""
        curve = self.solved(4)
        while curve.degree < 32 and curve._sizes()[-2:].max() > 2.0**-28:
            curve = curve.solved(2 * curve.degree)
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


def _each(maps: list[FloatStep], states: np.ndarray) -> np.ndarray:
    return np.concatenate([advance(x[None]) for advance, x in zip(maps, states, strict=True)])


def over(step: FamilyStep, low: float, high: float, guess: Callable[[float], np.ndarray]) -> FloatCurve:
    """The cycles from `low` to `high`, from a guess at the cycle of each parameter value."""
    line = (high + low) / 2, (high - low) / 2
    values = line[0] + line[1] * nodes(4)
    places = np.array([np.pad(guess(value), ((0, 0), (0, 1)), constant_values=value) for value in values])
    return FloatCurve(
        step, np.eye(1, places.shape[2], places.shape[2] - 1)[0], line, fitted(places)
    ).resolved()


def through(
    step: FamilyStep, cycle: np.ndarray, value: float, direction: np.ndarray, reach: float
) -> FloatCurve:
    """The cycles whose phase 0 is up to `reach` from that of `cycle`, along a unit vector, as a parabola."""
    terms = np.pad(cycle, ((0, 0), (0, 1)), constant_values=value)[None]
    return FloatCurve(step, np.append(direction, 0), (float(direction @ cycle[0]), reach), terms).solved(2)
