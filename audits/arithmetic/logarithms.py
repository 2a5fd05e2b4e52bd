"""Logarithms and powers for intervals of a parameter, forecasts and scaled rotations."""

from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.elementary import arctangent, power_of_ten
from audits.arithmetic.rationals import magnitude, power
from audits.outcomes.failures import Imprecise, require


def power_below(x: mpq) -> mpq:
    """The largest power of two that is at most x > 0."""
    guess = power(magnitude(x) - 1)
    return guess if guess <= x else guess / 2


def powers_of_ten(x: Balls) -> Balls:
    """10^x for a row of balls with radii r ≤ 1/8, where 10^r − 1 ≤ 3r."""
    require(x.accuracy() >= 3, "the exponent of a power of ten is too wide", Imprecise)
    centers = Balls.join([power_of_ten(mid * power(-x.bits), x.bits) for mid in x.mid])
    return centers * (Balls(x.mid * 0, x.rad * 3, x.bits) + 1)


def log(x: mpq, bits: int) -> Balls:
    """ln x, for x > 0. With x = m · 2^k and 1 < m ≤ 2, ln m = 2 artanh((m − 1) / (m + 1))."""
    require(x > 0, "the argument of ln is not positive")
    k = magnitude(x) - 1
    k -= x <= power(k)
    m = x * power(-k)
    return (arctangent((m + 1) / (m - 1), 1, bits) + arctangent(3, 1, bits) * k) * 2
