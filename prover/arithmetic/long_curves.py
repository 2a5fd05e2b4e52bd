"""Polynomials as in chebyshev.py, whose terms are digits (Lemmas 19 and 19a)."""

import numpy as np
from flint import arb, arb_mat

from prover.arithmetic import chebyshev, exact
from prover.arithmetic.balls import as_array, peak, power, sizes
from prover.arithmetic.digits import BITS, Digits, places_for
from prover.arithmetic.matrices import row_norms
from witnesses.numbers import Array

PIECE = 2**19  # digits of a curve at a time


def exactly(terms: Array) -> Digits:
    return Digits.of(terms, max(places_for(-terms.exponent), 0))


def transformed(matrix: arb_mat, x: Digits, places: int, axis: int = 0) -> Digits:
    """The matrix applied along one axis. One more place keeps its own rounding small."""
    x = x.swapaxes(0, axis)
    left, flat = Digits.of(as_array(matrix), places + 1), x.at(places + 1).reshape(len(x), -1)
    step = PIECE // (len(x) * len(flat.digits)) + 1
    parts = [exact.matmul(left, flat[:, i : i + step]).at(places) for i in range(0, flat.shape[1], step)]
    return Digits.concatenate(parts, 1).reshape(-1, *x.shape[1:]).swapaxes(0, axis)


def _applied(matrices: list[arb_mat], x: Digits, places: int) -> Digits:
    """Each matrix along its own axis."""
    for axis, matrix in enumerate(matrices):
        x = transformed(matrix, x, places + (axis + 1 < len(matrices)), axis)
    return x


def at_nodes(terms: Digits, degrees: chebyshev.Index, places: int) -> Digits:
    values = _applied(list(map(chebyshev.synthesis, degrees, terms.shape)), terms, places)
    return values.reshape(-1, *terms.shape[len(degrees) :])


def interpolant(values: Digits, degrees: chebyshev.Index) -> tuple[Digits, arb]:
    """Exact terms, and their greatest Euclidean distance from an interpolant of points of the balls."""
    count, grid = len(values), values.center.reshape(*chebyshev.counts_of(degrees), *values.shape[1:])
    terms = _applied(list(map(chebyshev.analysis, degrees)), grid, values.places)
    noise = chebyshev.lebesgue(*degrees) * peak(row_norms(values.errors.reshape(count, -1)))
    rounding = count * arb(values.size // count).sqrt() * terms.radius
    return terms.center, ((noise + rounding) * power(-BITS * values.places)).upper()


def rounded(terms: Digits) -> np.ndarray:
    """Each entry of exact terms within 2^-48 in relative terms, however small it is, short of underflow."""
    assert not terms.radius
    return terms.summed(len(terms.digits))


def greatest_length(terms: Digits) -> arb:
    """⟦a⟧, in one variable."""
    return peak(row_norms(sizes(terms).reshape(len(terms), -1)).sum(keepdims=True))
