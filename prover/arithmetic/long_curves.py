"""Polynomials on [−1, 1] whose terms are digits, along the first axis (Lemma 19)."""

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


def transformed(matrix: arb_mat, x: Digits, places: int) -> Digits:
    """The matrix applied along the first axis. One more place keeps its own rounding small."""
    left, flat = Digits.of(as_array(matrix), places + 1), x.at(places + 1).reshape(len(x), -1)
    step = PIECE // (len(x) * len(flat.digits)) + 1
    parts = [exact.matmul(left, flat[:, i : i + step]).at(places) for i in range(0, flat.shape[1], step)]
    return Digits.concatenate(parts, 1).reshape(-1, *x.shape[1:])


def at_nodes(terms: Digits, degree: int, places: int) -> Digits:
    return transformed(chebyshev.synthesis(degree, len(terms)), terms, places)


def interpolant(values: Digits) -> tuple[Digits, arb]:
    """Exact terms, and their greatest Euclidean distance from an interpolant of points of the balls."""
    count = len(values)
    terms = transformed(chebyshev.analysis(count - 1), values.center, values.places)
    noise = chebyshev.lebesgue(count - 1) * peak(row_norms(values.errors.reshape(count, -1)))
    rounding = count * arb(values.size // count).sqrt() * terms.radius
    return terms.center, ((noise + rounding) * power(-BITS * values.places)).upper()


def rounded(terms: Digits) -> np.ndarray:
    """Each entry of exact terms within 2^-48 in relative terms, however small it is, short of underflow."""
    assert not terms.radius
    return terms.summed(len(terms.digits))


def greatest_length(terms: Digits) -> arb:
    return peak(row_norms(sizes(terms).reshape(len(terms), -1)).sum(keepdims=True))
