"""Elementary functions and constants on balls, from their series."""

import math
from functools import lru_cache

import numpy as np
from gmpy2 import iroot, mpq, mpz

from audits.arithmetic.balls import Balls
from audits.arithmetic.products import width
from audits.arithmetic.rationals import power
from audits.outcomes.failures import Imprecise, require

MAX_BITS = 4096
DIGIT, PLACES = 12, 4  # exp looks up the integer part and PLACES further digits of DIGIT bits each


def exp(x: Balls) -> Balls:
    """exp x, for midpoints ≤ 0 and radii r ≤ 1, where exp r − 1 ≤ r (1 + r)."""
    accuracy = x.accuracy()
    require(x.mid.max() <= 0 and accuracy >= 0, "the argument of exp is positive or too wide", Imprecise)
    mid, rise = _decay(-x.mid, x.bits), x.rad * (16 + (16 >> min(accuracy, 4)))
    return Balls(mid, ((mid + 2) * rise >> x.bits + 4) + 3, x.bits)


def logistic(x: Balls) -> Balls:
    """1 / (1 + exp −x), whose slope is at most 1/4, and at most 2 exp −|m| within 1/2 of m."""
    one, decay = mpz(1) << x.bits, _decay(np.abs(x.mid), x.bits)
    mid, rad = one * one // (decay + one), x.rad >> 2
    if x.accuracy() > 0:
        rad = np.minimum(rad, (decay + 2) * x.rad >> x.bits - 1)
    negative = x.mid < 0
    mid[negative] = one - mid[negative]
    return Balls(mid, rad + 4, x.bits)


def softmax(x: Balls) -> Balls:
    """Along the last axis."""
    weights = exp(Balls(x.mid - x.mid.max(-1, keepdims=True), x.rad, x.bits))
    return weights * weights.sum().reciprocal()


def cos_sin(x: Balls) -> tuple[Balls, Balls]:
    """Halve x until it is below 1/2, sum both series, and double the angle again."""
    halvings = max(width(np.abs(x.mid) + x.rad) - x.bits + 1, 0)
    small = Balls(x.mid, x.rad, x.bits + halvings).at(x.bits + 3 * halvings + 16)
    term = small * 0 + 1
    sums = [term, small * 0]
    count = _terms(1, small.bits)
    for k in range(1, count):
        term = term * small * mpq(1 if k % 2 else -1, k)
        sums[k % 2] += term
    cos, sin = (Balls(total.mid, total.rad + 1, total.bits) for total in sums)
    for _ in range(halvings):
        cos, sin = cos * cos - sin * sin, cos * sin * 2
    return cos.at(x.bits), sin.at(x.bits)


def pi(bits: int) -> Balls:
    """Machin's formula."""
    return arctangent(5, -1, bits) * 16 - arctangent(239, -1, bits) * 4


def ln_ten(bits: int) -> Balls:
    """6 artanh(1/3) + 2 artanh(1/9)."""
    return arctangent(3, 1, bits) * 6 + arctangent(9, 1, bits) * 2


def power_of_ten(x: mpq, bits: int) -> Balls:
    require(abs(x) <= 100, "a power of ten leaves the range 10^±100")
    work = bits + 8 * int(abs(x)) + 32
    small = exp(ln_ten(work) * -abs(x))
    return (small.reciprocal() if x > 0 else small).at(bits)


def nth_root(x: mpq, n: int, bits: int) -> Balls:
    """x^(1/n), for x ≥ 0."""
    mid = iroot(x * power(n * bits) // 1, n)[0]
    return Balls(np.array([mid], object), np.array([1], object), bits)


def arctangent(n: int | mpq, sign: int, bits: int) -> Balls:
    """arctan(1/n) for sign −1 and artanh(1/n) for sign 1, with n ≥ 3. The tail is below one unit."""
    series = sum(sign**k / ((2 * k + 1) * mpq(n) ** (2 * k + 1)) for k in range(bits // 3 + 1))
    near = Balls.of(series, bits)
    return Balls(near.mid, near.rad + 1, bits)


def _terms(smallness: int, bits: int) -> int:
    """An n such that Σ_(k≥n) y^k / k! ≤ 2^-bits for 0 ≤ y ≤ 2^-smallness ≤ 1."""
    n, denominator = 1, 1 << smallness
    while denominator < 2 << bits:
        n += 1
        denominator *= n << smallness
    return n


def _decay(y: np.ndarray, bits: int) -> np.ndarray:
    """exp(−y) within 2 units, for y ≥ 0, in fixed point.

    It is a product of five table entries and a series, all in [0, 1] and each within 2^14 units of a
    grid that is at least 2^24 times finer. Beyond y = 4095 the value is below one unit of that grid.
    """
    require(bits <= MAX_BITS, f"more than {MAX_BITS} bits would be needed")
    work = max((bits + 24) // 32 * 32 + 32, 64)
    (tables, (first, *coefficients)), low = _decay_tables(work), work - DIGIT * PLACES
    y, last, mask, down = y << work - bits, 2**DIGIT - 1, (mpz(1) << low) - 1, 2 * work - bits
    digits = np.minimum(y >> low, mpz(last) << DIGIT * PLACES).astype(np.int64)

    def one(y: mpz, a: mpz, b: mpz, c: mpz, d: mpz, e: mpz) -> mpz:
        value, rest = first, y & mask
        for coefficient in coefficients:
            value = coefficient - (rest * value >> low)
        return ((((value * a >> work) * b >> work) * c >> work) * d >> work) * e >> down

    return np.frompyfunc(one, 6, 1)(y, *(table[digits >> DIGIT * i & last] for i, table in enumerate(tables)))


@lru_cache(8)
def _decay_tables(bits: int) -> tuple[list[np.ndarray], list[mpz]]:
    """exp(−j · 2^(−DIGIT·place)) within 3j units for each place and digit j, and each 1 / k!, last first.

    The series is in a number below 2^(−DIGIT·PLACES), so each next term needs that many bits fewer.
    """
    one = mpz(1) << bits
    tables: list[np.ndarray] = []
    for place in range(PLACES + 1):
        step = -power(-DIGIT * place)
        base = sum(step**k / math.factorial(k) for k in range(_terms(DIGIT * place, bits))) * one // 1
        table = [one]
        for _ in range(2**DIGIT - 1):
            table.append(table[-1] * base >> bits)
        tables.insert(0, np.fromiter(table, object))
    degrees = reversed(range(_terms(DIGIT * PLACES, bits)))
    return tables, [(one >> DIGIT * PLACES * k) // math.factorial(k) for k in degrees]
