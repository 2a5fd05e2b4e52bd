"""Ellipsoids about the origin, and their sums (Lemma 3a).

A ball of matrices also stands for a set, its **axes**: all Yv + u, with Y its midpoint, ‖v‖ ≤ 1 and ‖u‖ at
most its radius. Sets need few bits, so below FINE each product here is a single one of BLAS.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.matrices import FINE, MEDIUM, ZERO, Matrix
from audits.arithmetic.products import gram, product
from audits.arithmetic.rationals import at_most, magnitude, power, root, up
from audits.outcomes.failures import Rejected

SHORT = 26  # the partial sums of a product of two vectors with norms of 2^SHORT stay below 2^53
LEAST = power(-2000)  # weight of a set in a sum


def shortened(matrix: Matrix) -> Matrix:
    """An enclosure whose rows have norms below 2^SHORT + √columns."""
    squares, exponent = matrix.row_squares()
    grid = -(-(int(squares.max(initial=0)).bit_length() + exponent) // 2) - SHORT
    return matrix.on_grid(grid) if grid > matrix.exponent else matrix


def image(matrix: Matrix, axes: Matrix, bits: int) -> Matrix:
    """Axes that hold the image of the set under every member of the matrix."""
    if bits == FINE:
        return matrix.at(FINE) @ axes.at(FINE)
    left, right = shortened(matrix), shortened(axes.T)
    radius = up(left.radius * axes.norm + (right.radius and right.radius * left.norm))
    return Matrix(product(left.mid, right.mid.T), left.exponent + right.exponent, radius)


def joined(first: Matrix, second: Matrix) -> Matrix:
    """Axes that hold the sum of the sets of two."""
    parts = first.at(2 * SHORT - 12), second.at(2 * SHORT - 12)
    weights = [part.norm + LEAST for part in parts]
    factors = (_brief(root(sum(weights) / weight)) for weight in weights)
    both = Matrix.blocks([[part.center * factor for part, factor in zip(parts, factors, strict=True)]])
    return both.widened(parts[0].radius + parts[1].radius)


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
        short = shortened(axes)
        return Ellipsoid(Matrix(gram(short.mid), 2 * short.exponent), short.radius)

    @staticmethod
    def sum(parts: Sequence["Ellipsoid"]) -> "Ellipsoid":
        """Holds every sum of one point from each part."""
        if len(parts) == 1:
            return parts[0]
        weights, spare, total = ZERO, ZERO, None
        for part in parts:
            factor = _brief(1 / (root(part.trace) + LEAST))
            term = part.gram.times(factor)
            weights, spare = up(weights + 1 / factor), up(spare + part.spare)
            total = term + total if total else term
        assert total
        return Ellipsoid(total.times(_brief(weights)), spare)

    @staticmethod
    def beside(parts: Sequence["Ellipsoid"]) -> "Ellipsoid":
        """Holds every point that is made of one point from each part, laid end to end."""
        weights = [root(part.trace) + LEAST for part in parts]
        factors = (_brief(sum(weights) / weight) for weight in weights)
        blocks = [part.gram.times(factor) for part, factor in zip(parts, factors, strict=True)]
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
        precision = 50 if bits == FINE else SHORT
        # Room for rounding the factor to `precision` bits. It is a guess, which the residual must confirm.
        noise = (Ellipsoid(square).trace + size * floor) * root(size) * power(1 - precision)
        shift = up(noise + 2 * square.radius)
        factor, residual = _cholesky(square.plus_identity(floor + shift), precision)
        at_most(residual, shift, "the residual of a set's factor ≤ its room")
        return factor


def segments(directions: Matrix, lengths: Balls, bits: int) -> Ellipsoid:
    """Holds every Σ t_j · (row j of `directions`) with |t_j| ≤ `lengths[j]`."""
    directions = directions.at(FINE if bits == FINE else MEDIUM)
    sizes = Balls.row_norms(directions, lengths.bits).tops()
    scales = (lengths.tops() * sizes.reciprocal()).tops().sqrt().tops()
    total = root((lengths * sizes).sum().upper())
    rows = Ellipsoid.of((directions.center * scales.matrix().T).T, bits)
    spare = rows.spare * total + lengths.sum().upper() * directions.radius
    return Ellipsoid(rows.gram.times(_brief(total * total)), up(spare))


def require_positive(square: Matrix, inequality: str) -> None:
    """xᵀMx ≥ 0 for every member M and vector x."""
    shift = up(Ellipsoid(square).trace * square.shape[0] * power(-48) + 2 * square.radius)
    try:
        residual = _cholesky(square.plus_identity(-shift), 50)[1]
    except Rejected:
        raise Rejected(f"{inequality} fails") from None
    at_most(residual, shift, inequality)


def _cholesky(square: Matrix, precision: int) -> tuple[Matrix, mpq]:
    """Some Y with ‖Y‖_F near 2^precision, which floats guess, and a bound on ‖square − YYᵀ‖."""
    try:
        guess = np.linalg.cholesky(np.ldexp(square.mid.astype(float), square.exponent % 2))
    except np.linalg.LinAlgError:
        raise Rejected("a set has no factor") from None
    shift = precision - int(np.frexp(np.linalg.norm(guess))[1])
    factor = Matrix(np.rint(np.ldexp(guess, shift)).astype(np.int64), square.exponent // 2 - shift)
    own = Ellipsoid.of(factor, FINE if precision > SHORT else MEDIUM)
    return factor, (own.gram - square).norm + (own.spare and own.spare * 3 * factor.norm)
