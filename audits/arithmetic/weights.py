"""Stored weights as exact operands.

A weight arrives as a float64 that holds it exactly. It is only scaled by powers of two and split into
its integer and fractional parts, and none of that rounds.
"""

import math

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.limbs import LIMB, joined, split
from audits.arithmetic.matrices import FINE, Matrix
from audits.arithmetic.products import log2_above, product, width
from audits.arithmetic.rationals import power, root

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
    limbs = split(x.mid).reshape(-1, x.shape[1])
    count = len(limbs) // x.shape[0]

    integers, exponent, inexact = _leading(weights, room)
    shift = max(width(x.rad) - LIMB, 0)
    radii = ((x.rad >> shift) + 1).astype(np.int64)
    rad = _shifted(product(radii, (np.abs(integers) + inexact).T).astype(object), exponent + shift)

    mid = _shifted(joined(product(limbs, integers.T), count), exponent)
    rows, slices = np.arange(len(weights)), 1
    while (unfinished := inexact.any(axis=1)).any():
        weights = weights[unfinished] - integers[unfinished] * math.ldexp(1, exponent)
        rows, slices = rows[unfinished], slices + 1
        integers, exponent, inexact = _leading(weights, room)
        mid[:, rows] += _shifted(joined(product(limbs, integers.T), count), exponent)
    return Balls(mid, rad + (slices + 1), x.bits)


def _leading(weights: np.ndarray, bits: int) -> tuple[np.ndarray, int, np.ndarray]:
    """The weights cut toward 0 to integers below 2^bits, their exponent, and where something was cut."""
    exponent = math.frexp(max(weights.max(), -weights.min()))[1] - bits
    scaled = weights * math.ldexp(1, -exponent)
    integers = scaled.astype(np.int64)
    return integers, exponent, integers != scaled


def _shifted(integers: np.ndarray, exponent: int) -> np.ndarray:
    return integers << exponent if exponent >= 0 else integers >> -exponent
