"""Balls of matrix polynomials in float64, with a leading axis for each variable (Lemmas 19 and 19a)."""

import functools
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
from flint import arb, arb_mat, arb_poly

from prover.arithmetic.balls import largest
from prover.arithmetic.chebyshev import (
    Index,
    analysis,
    counts_of,
    degrees_of,
    float_matrix,
    lebesgue,
    synthesis,
)
from prover.arithmetic.matrices import Matrix, frobenius


class MatrixCurve:
    """All functions of s that stay within `rad` of Σ terms[j] T_j(s) in the 2-norm."""

    def __init__(self, terms: np.ndarray, rad: arb | float = 0.0) -> None:
        self.terms, self.rad = terms, arb(rad).upper()

    @staticmethod
    def through(values: Sequence[Matrix], degrees: Index, error: arb | float = 0.0) -> "MatrixCurve":
        """The functions within `error` of an interpolant of the balls."""
        rad = lebesgue(*degrees) * largest(value.rad for value in values) + error
        terms, rounding = _combined(map(analysis, degrees), np.stack([value.mid for value in values]))
        grid = terms.reshape(*counts_of(degrees), *terms.shape[1:])
        return MatrixCurve(grid, rad + arb(len(terms)).sqrt() * rounding)

    @property
    def counts(self) -> Index:
        return self.terms.shape[:-2]

    @property
    def degrees(self) -> Index:
        return degrees_of(self.counts)

    @property
    def flat(self) -> np.ndarray:
        """The terms along one axis, the constant one first."""
        return self.terms.reshape(-1, *self.terms.shape[-2:])

    @cached_property
    def norms(self) -> list[arb]:
        return [frobenius(term) for term in self.flat]

    def norms_along(self, axis: int) -> list[arb]:
        """For each degree in one variable, the sum of the norms of its terms."""
        grid = np.array(self.norms).reshape(self.counts).swapaxes(0, axis)
        return list(grid.reshape(len(grid), -1).sum(axis=1))

    @property
    def size(self) -> arb:
        return sum(self.norms, self.rad)

    @property
    def exact(self) -> "MatrixCurve":
        return MatrixCurve(self.terms)

    def transformed(self, matrices: Iterable[arb_mat]) -> list[Matrix]:
        """The combinations of the terms that these matrices give, each along its own axis."""
        mids, rounding = _combined(matrices, self.flat)
        return [Matrix(mid, rounding) for mid in mids]

    def at_nodes(self, degrees: Index) -> list[Matrix]:
        """The values of the polynomial."""
        return self.transformed(map(synthesis, degrees, self.counts))


def _combined(matrices: Iterable[arb_mat], stack: np.ndarray) -> tuple[np.ndarray, arb]:
    """Any combination of the errors, with weights of norm 1, is within the bound in the Frobenius norm."""
    flat = float_matrix(matrices) @ Matrix(stack.reshape(len(stack), -1))
    return flat.mid.reshape(-1, *stack.shape[1:]), flat.rad


def aliasing(factors: Sequence[MatrixCurve], allowed: arb, most: Index) -> tuple[Index, arb]:
    """The least degrees, up to `most`, at which the product of the factors' polynomials, or of their
    transposes, is within `allowed` of its interpolant, and how far it is."""
    degrees, total = [], arb(0)
    for axis, degree in enumerate(most):
        sizes = functools.reduce(arb_poly.__mul__, (arb_poly(x.norms_along(axis)) for x in factors)).coeffs()
        degree = min(degree, max(len(sizes) - 1, 0))
        error = 2 * sum(sizes[degree + 1 :], arb(0))
        while degree and error + 2 * sizes[degree] < allowed / len(most):
            degree, error = degree - 1, error + 2 * sizes[degree]
        degrees.append(degree)
        total += error
    return tuple(degrees), total
