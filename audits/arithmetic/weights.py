"""Stored weights as exact operands.

A weight arrives as a float64 that holds it exactly. It is only scaled by powers of two and split into
its integer and fractional parts, and none of that rounds.
"""

import math

import gmpy2
import numpy as np
from gmpy2 import mpq, mpz

from audits.arithmetic.balls import Balls, pack
from audits.arithmetic.matrices import FINE, Matrix
from audits.arithmetic.products import log2_above, product, width
from audits.arithmetic.rationals import power, root

LIMB = 16
_rational = np.frompyfunc(mpq, 1, 1)


def as_rationals(weights: np.ndarray) -> np.ndarray:
    return _rational(weights)


def as_balls(weights: np.ndarray, bits: int) -> Balls:
    return Balls.of(as_rationals(weights), bits)


def as_matrix(weights: np.ndarray) -> Matrix:
    integers, exponent, inexact = _leading(weights, FINE)
    return Matrix.of_integers(integers, exponent, root(int(np.count_nonzero(inexact))) * power(exponent))


def transform(weights: np.ndarray, x: Balls) -> Balls:
    """x @ weightsᵀ. The midpoints' product is exact before it is rounded (Lemma 3)."""
    room = 53 - LIMB - log2_above(weights.shape[1])
    data, size = pack(x.mid)
    limbs = np.frombuffer(data, "<u2").reshape(*x.shape, -1).astype(np.int64)
    limbs[..., -1] -= 1 << LIMB - 1
    limbs = limbs.swapaxes(1, 2).reshape(-1, x.shape[1])

    integers, exponent, inexact = _leading(weights, room)
    shift = max(width(x.rad) - LIMB, 0)
    radii = ((x.rad >> shift) + 1).astype(np.int64)
    rad = _shifted(product(radii, (np.abs(integers) + inexact).T).astype(object), exponent + shift)

    mid = _shifted(_joined(product(limbs, integers.T), size // LIMB), exponent)
    rows, slices = np.arange(len(weights)), 1
    while (unfinished := inexact.any(axis=1)).any():
        weights = weights[unfinished] - integers[unfinished] * math.ldexp(1, exponent)
        rows, slices = rows[unfinished], slices + 1
        integers, exponent, inexact = _leading(weights, room)
        mid[:, rows] += _shifted(_joined(product(limbs, integers.T), size // LIMB), exponent)
    return Balls(mid, rad + (slices + 1), x.bits)


def _leading(weights: np.ndarray, bits: int) -> tuple[np.ndarray, int, np.ndarray]:
    """The weights cut toward 0 to integers below 2^bits, their exponent, and where something was cut."""
    exponent = math.frexp(max(weights.max(), -weights.min()))[1] - bits
    scaled = weights * math.ldexp(1, -exponent)
    integers = scaled.astype(np.int64)
    return integers, exponent, integers != scaled


def _shifted(integers: np.ndarray, exponent: int) -> np.ndarray:
    return integers << exponent if exponent >= 0 else integers >> -exponent


def _joined(sums: np.ndarray, count: int) -> np.ndarray:
    """Σ_l sums[i·count + l, j] · 2^(16 l) for each i and j, given sums of at most 2^53 in size.

    Raised by 2^54, every fourth sum fills its own 64-bit word, so four long additions do all carries.
    """
    rows, columns, words = len(sums) // count, sums.shape[1], (count + 3) // 4 + 1
    raised = sums.reshape(rows, count, columns).swapaxes(1, 2) + 2**54
    total = mpz(0)
    for phase in range(4):
        part = raised[..., phase::4]
        fields = np.zeros((rows, columns, words), "<i8")
        fields[..., : part.shape[2]] = part
        total += mpz.from_bytes(fields.tobytes(), "little") << LIMB * phase
    excess = sum(mpz(2**54) << LIMB * limb for limb in range(count))
    return np.fromiter(gmpy2.unpack(total, 64 * words), object).reshape(rows, columns) - excess
