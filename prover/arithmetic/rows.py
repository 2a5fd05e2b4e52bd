"""Products in float32, for bounds that need few bits (Lemma 1). Each row has its own error."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from flint import arb

from prover.arithmetic.balls import UNIT, ceiling, require, up
from prover.arithmetic.matrices import Matrix, frobenius, row_norms, sum_norms

SINGLE_UNIT = 2.0**-23
FLUSHED = 2.0**-80  # more than all underflow in a row of a product, if both factors have norms of at most 1


def _single(x: np.ndarray) -> tuple[np.ndarray, float]:
    """x over a power of two above its Frobenius norm, in float32, and that power."""
    scale = float(np.ldexp(1.0, np.frexp(ceiling(frobenius(x)))[1]))
    return np.multiply(x, 1 / scale, out=np.empty_like(x, np.float32), casting="same_kind"), scale


def _rounding(terms: int) -> float:
    """γ for a sum of products whose factors were rounded to float32 first."""
    require(terms <= 2**22, "a float32 product has too many terms")
    return up((terms + 2) * SINGLE_UNIT / (1 - (terms + 2) * SINGLE_UNIT))


def _gram(x: Matrix) -> Matrix:
    """xᵀx."""
    single, scale = _single(x.mid)
    size = frobenius(x.mid)
    rounding = _rounding(len(single)) * size * size + FLUSHED * single.shape[1] * arb(scale) * scale
    return Matrix(np.multiply(single.T @ single, scale * scale, dtype=float), rounding + 2 * x.size * x.rad)


def rough_norm(x: Matrix, squarings: int = 1) -> arb:
    """An upper bound on the 2-norm, by Lemma 2."""
    unit = x.size.upper()
    gram = _gram((x if x.mid.shape[0] >= x.mid.shape[1] else x.T) * (1 / unit))
    for _ in range(squarings):
        gram = _gram(gram)
    return (unit * gram.size.upper().root(2 << squarings)).upper()


@dataclass(frozen=True)
class Rows:
    """Linear functions on a set: the values of function j lie in mid[j] · (the unit ball) ± errors[j]."""

    mid: np.ndarray
    errors: np.ndarray

    @staticmethod
    def of(matrix: Matrix, axes: Matrix) -> "Rows":
        """The rows of `matrix`, on the set of `axes`."""
        (left, left_scale), (right, right_scale) = _single(matrix.mid), _single(axes.mid)
        scale = left_scale * right_scale
        relative = ceiling(_rounding(len(right)) * axes.size + axes.rad)
        absolute = ceiling(matrix.rad * axes.size + arb(left_scale) * right_scale * FLUSHED)
        errors = up(row_norms(matrix.mid) * up(relative) + absolute)
        return Rows(np.multiply(left @ right, scale, dtype=float), errors)

    @cached_property
    def _lengths(self) -> np.ndarray:
        return row_norms(self.mid)

    @cached_property
    def sizes(self) -> np.ndarray:
        """At least the size of each function on the set."""
        return up(self._lengths + self.errors)

    def combined(self, own: np.ndarray, other: "Rows", its: np.ndarray) -> np.ndarray:
        """The same for the sum of two functions, each times a coefficient that is within 2u of its float."""
        first, second = up(np.abs(own)), up(np.abs(its))
        dots = np.einsum("ij,ij->i", self.mid, other.mid) * own * its
        errors = (c * up(x.errors + 8 * UNIT * x.sizes) for c, x in ((first, self), (second, other)))
        return up(sum_norms(up(first * self._lengths), up(second * other._lengths), dots) + sum(errors))

    def reach(self, weights: np.ndarray) -> arb:
        """At least the Euclidean norm, on the set, of the functions times `weights` (Lemma 2)."""
        return (rough_norm(Matrix(self.mid).scale_rows(weights)) + frobenius(weights * self.errors)).upper()
