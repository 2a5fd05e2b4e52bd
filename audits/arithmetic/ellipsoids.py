"""Ellipsoids about the origin, and their sums (Lemma 3a).

A ball of matrices also stands for a set, its **axes**: all Yv + u, with Y its midpoint, ‖v‖ ≤ 1 and ‖u‖ at
most its radius. Sets need few bits, so below FINE each product here is a single one of BLAS.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.matrices import FINE, MEDIUM, SHORT, ZERO, Matrix
from audits.arithmetic.products import gram
from audits.arithmetic.rationals import at_most, magnitude, power, root, up
from audits.arithmetic.sizes import Sizes
from audits.outcomes.failures import Rejected

LEAST = power(-2000)  # weight of a set in a sum


def image(matrix: Matrix, axes: Matrix, bits: int) -> Matrix:
    """Axes that hold the image of the set under every member of the matrix."""
    return matrix.at(FINE) @ axes.at(FINE if bits == FINE else SHORT)


def joined(first: Matrix, second: Matrix, scale: mpq | int = 1) -> Matrix:
    """Axes that hold the sum of `scale` times the set of the first, and the set of the second."""
    weights = scale * first.norm + LEAST, second.norm + LEAST
    a, b = (_brief(root(sum(weights) / weight)) for weight in weights)
    both = Matrix.blocks([[first.center * _brief(a * scale), second.center * b]])
    return both.widened(scale * first.radius + second.radius)


def _brief(x: mpq) -> mpq:
    """A number of 17 bits that is at least x > 0."""
    unit = power(magnitude(x) - 17)
    return -(-x // unit) * unit


@dataclass(frozen=True)
class Ellipsoid:
    """The sum of a ball of radius `spare` and the points x with (wᵀx)² ≤ wᵀGw + g‖w‖² for all w.

    G and g are the midpoint and the radius of `gram`.
    """

    gram: Matrix
    spare: mpq = ZERO

    @staticmethod
    def of(axes: Matrix, bits: int) -> "Ellipsoid":
        if bits == FINE:
            return Ellipsoid(axes.center.at(FINE) @ axes.center.T, axes.radius)
        short = axes.shortened()
        return Ellipsoid(Matrix(gram(short.mid), 2 * short.exponent), short.radius)

    @staticmethod
    def sum(parts: Sequence["Ellipsoid"]) -> "Ellipsoid":
        """Holds every sum of one point from each part."""
        if len(parts) == 1:
            return parts[0]
        first, *others = (part.gram.times(factor) for part, factor in inverse_shares(parts))
        return Ellipsoid(sum(others, first), up(sum(part.spare for part in parts)))

    @staticmethod
    def beside(parts: Sequence["Ellipsoid"]) -> "Ellipsoid":
        """Holds every point that is made of one point from each part, laid end to end."""
        blocks = [part.gram.times(factor) for part, factor in inverse_shares(parts)]
        return Ellipsoid(Matrix.diagonal(blocks), sum(part.spare for part in parts))

    @property
    def trace(self) -> mpq:
        diagonal = sum(np.abs(self.gram.mid.diagonal()).tolist()) * power(self.gram.exponent)
        return diagonal + self.gram.shape[0] * self.gram.radius

    def scaled(self, factor: mpq) -> "Ellipsoid":
        return Ellipsoid(self.gram.times(_brief(factor * factor + LEAST)), up(self.spare * factor))

    def reach(self) -> mpq:
        """At least the norm of every point."""
        return root(self.gram.norm) + self.spare

    def axes(self, bits: int) -> Matrix:
        """One square matrix, with no radius, whose set holds this one."""
        size, square, floor = self.gram.shape[0], self.gram, LEAST
        if self.spare:  # the ball joins as one more part of a sum
            share = self.spare * root(size) / (root(self.trace) + LEAST)
            square, floor = square.times(_brief(1 + share)), (1 + 1 / share) * self.spare**2
        # The finest grid that keeps the factor short, and a guess at what rounding to it leaves.
        trace = Ellipsoid(square).trace + size * (floor + 3 * square.radius)
        grid = magnitude(up(trace * 33 / 32)) // 2 - (47 if bits == FINE else SHORT)
        noise = root(trace) * (root(size) / 2 + 3) * power(grid)
        shift = up(noise + 2 * square.radius)
        factor, residual = _cholesky(square.plus_identity(floor + shift), grid, bits)
        at_most(residual, shift, "the residual of a set's factor ≤ its room")
        return factor.at(FINE if bits == FINE else SHORT)


def inverse_shares(parts: Sequence[Ellipsoid]) -> list[tuple[Ellipsoid, mpq]]:
    """Each part with its 1 / w_i, for shares that add up to at most 1."""
    weights = [root(part.trace) + LEAST for part in parts]
    return [(part, _brief(sum(weights) / weight)) for part, weight in zip(parts, weights, strict=True)]


def segments(directions: Matrix, lengths: Sizes, bits: int) -> Ellipsoid:
    """Holds every Σ t_j d_j with |t_j| ≤ `lengths[j]` ≤ a_j b_j, as ‖b‖ times the set of the axes a_j d_j."""
    directions = directions.at(FINE) if bits == FINE else directions.at(MEDIUM).at(SHORT)
    a, b = lengths.balanced(Sizes.row_norms(directions))
    rows = Ellipsoid.of((directions.center * a.matrix().T).T, bits).scaled(root((b * b).sum()))
    return Ellipsoid(rows.gram, up(rows.spare + lengths.sum() * directions.radius))


def require_positive(square: Matrix, inequality: str) -> None:
    """xᵀMx ≥ 0 for every member M and vector x."""
    shift = up(Ellipsoid(square).trace * square.shape[0] * power(-48) + 2 * square.radius)
    try:
        residual = _cholesky(square.plus_identity(-shift), magnitude(square.largest) // 2 - 50, FINE)[1]
    except Rejected:
        raise Rejected(f"{inequality} fails") from None
    at_most(residual, shift, inequality)


def _cholesky(square: Matrix, grid: int, bits: int) -> tuple[Matrix, mpq]:
    """Some Y on the grid, which floats guess, and a bound on ‖square − YYᵀ‖."""
    try:
        guess = np.linalg.cholesky(square.mid * 2.0 ** (square.exponent % 2))
    except np.linalg.LinAlgError:
        raise Rejected("a set has no factor") from None
    factor = Matrix(np.rint(guess * 2.0 ** (square.exponent // 2 - grid)).astype(np.int64), grid)
    own = Ellipsoid.of(factor, bits)
    return factor, (own.gram - square).norm + (own.spare and own.spare * 3 * factor.norm)
