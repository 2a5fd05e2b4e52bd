"""Values and derivatives of a formula, at points, along curves and on boxes (Lemmas P2 and P3)."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.matrices import Matrix
from audits.arithmetic.rationals import at_most, hypot, power, root
from audits.arithmetic.waves import Grid, Wave, aligned
from audits.second_level.formulas.taylor import expand
from witnesses.records.subjects import Formula

Vector = Sequence[Wave]
Box = Sequence[tuple[mpq, mpq]]  # the middle and the radius of each side


class Evaluator(NamedTuple):
    """One try. The inputs of the formula are its parameters and then its coordinates."""

    formula: Formula
    grid: Grid
    halvings: int  # of each box

    def point(self, numbers: Iterable[mpq]) -> list[Wave]:
        return list(map(self.grid.number, numbers))

    def curve(self, terms: np.ndarray) -> list[Wave]:
        """From Chebyshev terms, whose last axis counts the coordinates."""
        return [self.grid.curve(terms[..., i]) for i in range(terms.shape[-1])]

    def value(self, inputs: Vector) -> list[Wave]:
        return expand(self.formula, [[x] for x in inputs], 0)[0]

    def slope(self, inputs: Vector, direction: dict[int, Wave]) -> list[Wave]:
        """The derivative along a vector, which is given by its entries that are not 0."""
        lines = [[x, direction[i]] if i in direction else [x] for i, x in enumerate(inputs)]
        return expand(self.formula, lines, 1)[1]

    def jacobian(self, inputs: Vector) -> list[list[Wave]]:
        """The columns of the derivative by the coordinates."""
        one = self.grid.number(1)
        return [self.slope(inputs, {i: one}) for i in range(self.formula.parameters, len(inputs))]

    def sizes(self, box: Box, reaches: Sequence[mpq], order: int) -> list[list[mpq]]:
        """By (m, i), at least |DᵐF_i(x)[v, …, v]| / m! for x in the box and v within the reaches.

        F is then analytic on the box.
        """
        parts, direction = [list(box)], [[self.grid.number(0, reach)] if reach else [] for reach in reaches]
        for _ in range(self.halvings):
            widest = max(range(len(box)), key=lambda i: parts[0][i][1])
            parts = [_half(part, widest, side) for part in parts for side in (-1, 1)]
        found = []
        for part in parts:
            lines = [[self.grid.number(*side), *v] for side, v in zip(part, direction, strict=True)]
            found.append([[y.most for y in terms] for terms in expand(self.formula, lines, order)])
        return np.array(found, object).max(axis=0).tolist()

    def bend(self, box: Box, fixed: int = 0) -> mpq:
        """At least ‖D²F‖ on the box, by all inputs but the first `fixed`."""
        return 2 * hypot(self.sizes(box, [mpq(i >= fixed) for i in range(len(box))], 2)[2])


def _half(box: Box, index: int, side: int) -> list[tuple[mpq, mpq]]:
    return [(x + side * r / 2, r / 2) if i == index else (x, r) for i, (x, r) in enumerate(box)]


def midpoints(columns: Sequence[Vector]) -> tuple[np.ndarray, mpq]:
    """For a matrix of balls, one of rationals and a bound on its distance from every member."""
    middles = np.array([[x.mean for x in column] for column in columns], object).T
    return middles, hypot(x.spread for column in columns for x in column)


def minus(x: Vector, y: Vector) -> list[Wave]:
    return [a - b for a, b in zip(x, y, strict=True)]


def _terms(columns: Sequence[Vector]) -> tuple[np.ndarray, mpq, int]:
    """The integer matrices of all terms, a bound on the norm of the rest, and the exponent of the grid."""
    waves = [x for column in columns for x in column]
    terms = np.stack(aligned(x.terms for x in waves), axis=-1).reshape(-1, len(columns), len(columns[0]))
    return terms, hypot(x.spread for x in waves), -waves[0].grid.bits


def norm(*columns: Vector) -> mpq:
    """At least the Frobenius norm of every member, at every s."""
    terms, rest, exponent = _terms(columns)
    return sum(root(mpq(square)) for square in (terms * terms).sum(axis=(1, 2))) * power(exponent) + rest


def require_near(columns: Sequence[Vector], saved: Iterable[Vector], limit: mpq, inequality: str) -> None:
    """At every s the two matrices differ by at most the limit, in the spectral norm."""
    misses = [minus(own, other) for own, other in zip(columns, saved, strict=True)]
    if norm(*misses) > limit:
        terms, rest, exponent = _terms(misses)
        at_most(sum(Matrix.of_integers(x, exponent).sharp_norm(2) for x in terms) + rest, limit, inequality)
