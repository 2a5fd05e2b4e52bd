"""The density φ and the distribution function Φ of the standard normal law, on balls."""

import math
from functools import lru_cache

import numpy as np
from gmpy2 import mpq, mpz

from audits.arithmetic.balls import Balls
from audits.arithmetic.elementary import exp, pi

STEP_BITS = 5  # Φ is tabulated at the multiples of h = 2^-STEP_BITS


def density(x: Balls) -> Balls:
    return exp(x * x * mpq(-1, 2)) * (pi(x.bits) * 2).sqrt().reciprocal()


def distribution(x: Balls) -> Balls:
    """Φ(x), whose slope is below 1/2. The midpoint's size is c + th, for a c of the table and 0 ≤ t < 1."""
    work = (x.bits + 24) // 64 * 64 + 64
    coefficients, error = _table(work)
    low, last = work - STEP_BITS, len(coefficients[0]) - 1
    size = np.minimum(np.abs(x.mid) << work - x.bits, mpz(last) << low)
    places, t = (size >> low).astype(np.int64), size & (mpz(1) << low) - 1
    value = coefficients[-1][places]
    for column in coefficients[-2::-1]:
        value = column[places] + (t * value >> low)
    value = np.where(x.mid < 0, (mpz(1) << work) - value, value)
    return Balls(value >> work - x.bits, (x.rad >> 1) + (error >> work - x.bits) + 3, x.bits)


@lru_cache(4)
def _table(bits: int) -> tuple[list[np.ndarray], int]:
    """For each c, the coefficients of Φ(c + th) by powers of t, and the units by which Horner's rule errs.

    As φ′ = −xφ, the terms b_n of φ(c + th) obey n b_n = −ch b_(n−1) − h² b_(n−2). Within 4 of the real line
    |φ| < 2^11, so |b_n| < 2^(11 − 7n) by Cauchy's estimate, and the terms left out are below one unit.
    So is 1 − Φ beyond the last c.
    """
    h, last = mpq(1, 2**STEP_BITS), (math.isqrt(2 * bits) + 1) << STEP_BITS
    c = Balls.of(np.arange(last + 1).astype(object) * h, bits)
    terms = [c * 0, density(c)]
    for n in range(1, (bits + 12) // 7 + 1):
        terms.append((c * terms[-1] + terms[-2] * h) * (-h / n))
    rises = [term * (h / n) for n, term in enumerate(terms[1:], 1)]
    step = sum(rises, Balls(c.mid * 0, c.rad + 1, bits))  # Φ(c + h) − Φ(c)
    start = step.arranged(lambda array: np.cumsum(array) - array) + mpq(1, 2)
    error = (start.rad + step.rad).max() + len(rises) + 1
    return [part.mid for part in (start, *rises)], error
