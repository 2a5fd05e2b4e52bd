"""Rational scalars: directed rounding, roots, and the comparisons that decide a verdict."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import lru_cache

import numpy as np
from gmpy2 import isqrt, mpfr, mpq

from audits.outcomes.failures import Rejected
from witnesses.numbers import Array, Dyadic

KEPT_BITS = 96


@lru_cache(4096)
def power(exponent: int) -> mpq:
    return mpq(2) ** exponent


def exact(number: Dyadic) -> mpq:
    return number.mantissa * power(number.exponent)


def entries(array: Array) -> np.ndarray:
    """The entries as exact rationals."""
    return array.integers().astype(object) * power(array.exponent)


def magnitude(x: mpq) -> int:
    """An n with |x| < 2^n. Unless x is 0, also |x| > 2^(n−2)."""
    return x.numerator.bit_length() - x.denominator.bit_length() + 1


def up(x: mpq) -> mpq:
    """A short dyadic number that is at least x."""
    unit = power(magnitude(x) - KEPT_BITS)
    return -(-x // unit) * unit


def down(x: mpq) -> mpq:
    return -up(-x)


def root_below(x: mpq) -> mpq:
    """At most √x, for x ≥ 0."""
    unit = power(magnitude(x) // 2 - KEPT_BITS)
    return isqrt(x // (unit * unit)) * unit


def root(x: mpq) -> mpq:
    """At least √x, for x ≥ 0."""
    below = root_below(x)
    return below if below * below == x else below + power(magnitude(x) // 2 - KEPT_BITS)


def hypot(sides: Iterable[mpq]) -> mpq:
    """At least the root of the sum of squares."""
    return root(sum((side * side for side in sides), mpq(0)))


def composed(outer: Sequence[mpq], inner: Sequence[mpq]) -> list[mpq]:
    """At least the first terms of Σ outer[m] · inner^m, for series of numbers ≥ 0 and inner[0] = 0."""
    total = [mpq(0)] * len(inner)
    for term in reversed(outer):
        total = [up(sum(total[i] * inner[j - i] for i in range(j))) if j else term for j in range(len(inner))]
    return total


def at_most(left: mpq, right: mpq, inequality: str, failure: type[Rejected] = Rejected) -> None:
    if not left <= right:
        raise failure(f"{inequality} fails: {_shown(left)} against {_shown(right)}")


def less(left: mpq, right: mpq, inequality: str) -> None:
    if not left < right:
        raise Rejected(f"{inequality} fails: {_shown(left)} against {_shown(right)}")


def _shown(x: mpq) -> str:
    return f"{Decimal(str(mpfr(x, 64))):.6g}" if x else "0"
