"""Balls of matrix polynomials on [−1, 1], with float64 terms (Lemma 19)."""

import functools
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from flint import arb, arb_mat, arb_poly

from prover.arithmetic.balls import largest
from prover.arithmetic.chebyshev import analysis, float_matrix, lebesgue, synthesis
from prover.arithmetic.matrices import Matrix, frobenius


class MatrixCurve:
    """All functions of s that stay within `rad` of Σ terms[j] T_j(s) in the 2-norm."""

    def __init__(self, terms: np.ndarray, rad: arb | float = 0.0) -> None:
        self.terms, self.rad = terms, arb(rad).upper()

    @staticmethod
    def through(values: Sequence[Matrix], error: arb | float = 0.0) -> "MatrixCurve":
        """The functions within `error` of an interpolant of the balls."""
        degree = len(values) - 1
        rad = lebesgue(degree) * largest(value.rad for value in values) + error
        terms, rounding = _combined(analysis(degree), np.stack([value.mid for value in values]))
        return MatrixCurve(terms, rad + arb(len(terms)).sqrt() * rounding)

    @property
    def degree(self) -> int:
        return len(self.terms) - 1

    @cached_property
    def norms(self) -> list[arb]:
        return [frobenius(term) for term in self.terms]

    @property
    def size(self) -> arb:
        return sum(self.norms, self.rad)

    @property
    def exact(self) -> "MatrixCurve":
        return MatrixCurve(self.terms)

    def transformed(self, matrix: arb_mat) -> list[Matrix]:
        """The combinations of the terms that the matrix's rows give."""
        mids, rounding = _combined(matrix, self.terms)
        return [Matrix(mid, rounding) for mid in mids]

    def at_nodes(self, degree: int) -> list[Matrix]:
        """The values of the polynomial."""
        return self.transformed(synthesis(degree, len(self.terms)))


def _combined(matrix: arb_mat, stack: np.ndarray) -> tuple[np.ndarray, arb]:
    """Any combination of the errors, with weights of norm 1, is within the bound in the Frobenius norm."""
    flat = float_matrix(matrix) @ Matrix(stack.reshape(len(stack), -1))
    return flat.mid.reshape(-1, *stack.shape[1:]), flat.rad


def aliasing(factors: Sequence[MatrixCurve], allowed: arb, most: int) -> tuple[int, arb]:
    """The least degree, up to `most`, at which the product of the factors' polynomials, or of their
    transposes, is within `allowed` of its interpolant, and how far it is."""
    sizes = functools.reduce(arb_poly.__mul__, (arb_poly(factor.norms) for factor in factors)).coeffs()
    degree = min(most, max(len(sizes) - 1, 0))
    error = 2 * sum(sizes[degree + 1 :], arb(0))
    while degree and error + 2 * sizes[degree] < allowed:
        degree, error = degree - 1, error + 2 * sizes[degree]
    return degree, error
