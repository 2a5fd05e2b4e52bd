"""The exponential on digits, and the functions that are made of it (Lemma 3b)."""

import functools
import math

import numpy as np
from flint import arb

from prover.arithmetic.balls import balls, floors, precision, up
from prover.arithmetic.digits import BASE, BITS, Digits
from prover.runtime.errors import Widened

INDEX = BITS // 2  # bits of the argument that each of three tables takes
FAR, FAR_BITS = 2040, 2900  # exp(−FAR) < 2^-FAR_BITS
SMALL = 21  # what the tables leave of the argument is at most 2^-SMALL
PIECE = 2**13  # entries at a time, which then stay in the processor's cache


@functools.cache
def _tables(places: int) -> list[Digits]:
    """exp(−j / 2^(INDEX · level)), by level and j."""
    with precision(BITS * (places + 1)):
        steps = (np.arange(2**INDEX) / 2 ** (INDEX * level) for level in range(3))
        return [Digits.of(np.exp(balls(-x)), places) for x in steps]


@functools.cache
def _coefficients(places: int) -> list[Digits]:
    """Each 1 / k!, to the places that its term needs. The later terms add up to less than one unit."""
    count = next(n for n in range(1, places * 2 + 3) if math.factorial(n) << SMALL * n > 2 << BITS * places)
    with precision(BITS * (places + 1)):
        return [Digits.of(1 / arb.fac_ui(k), max(places - k, 1)) for k in range(count)]


def _exp(x: Digits) -> Digits:
    steps = np.clip(np.rint(x.floats * -BASE), 0, 2 ** (3 * INDEX) - 1)
    if not (small := x + steps / BASE).peak <= 2.0**-SMALL:
        raise Widened
    *others, y = _coefficients(x.places)
    for coefficient in reversed(others):
        y = y.at(coefficient.places).times(small, coefficient)
    y, indices = y.widened(1), steps.astype(np.int64)
    for level, table in enumerate(_tables(1 << (x.places - 1).bit_length())):
        y = y * table.at(x.places).take(indices >> INDEX * (2 - level) & 2**INDEX - 1)
    return y


def exp(x: Digits, wanted: np.ndarray | None = None) -> Digits:
    """For x ≤ 0, and 0 at the entries that are not `wanted`."""
    near = np.broadcast_to(True if wanted is None else wanted, x.shape)
    if not x.peak < FAR:
        near = near & ~(floors(-x) > FAR)
    chosen, flat = np.flatnonzero(near), x.ravel()
    parts = [_exp(flat.take(chosen[start : start + PIECE])) for start in range(0, len(chosen), PIECE)]
    found = Digits.concatenate([Digits.of([0], x.places), *parts]).take(np.cumsum(near) * near.ravel())
    return found.reshape(*x.shape).widened(np.ldexp(1.0, BITS * x.places - FAR_BITS))


def _reciprocal(x: Digits) -> Digits:
    """By Newton's step, as 1 / x = y (1 + r + r² / (1 − r)) with r = 1 − xy."""
    guess = Digits.of(1 / x.floats, 2) if x.places < 4 else _reciprocal(x.at(x.places // 2 + 1))
    y = guess.center.at(x.places)
    if not (residual := 1 - x * y).peak <= 0.5:
        raise Widened
    root = residual.shifted((x.places + 1) // 2).peak
    return (y + y * residual).widened(up(2 * y.peak * root * root))


def sigmoid(x: Digits) -> Digits:
    """σ(x) = 1 − σ(−x) holds whichever sign the floats give."""
    negative = x.floats < 0
    signs = 1.0 - 2 * negative
    y = _reciprocal(exp(x.arranged(lambda digits: digits * -signs)) + 1)
    return y.arranged(lambda digits: digits * signs) + negative


def softmax(scores: Digits, visible: np.ndarray | None = None) -> Digits:
    """Along the last axis, over the entries that are `visible`."""
    floats = scores.floats if visible is None else np.where(visible, scores.floats, -np.inf)
    weights = exp(scores - np.ceil(floats.max(axis=-1, keepdims=True)), visible)
    return weights * (1 / weights.sum(axis=-1, keepdims=True))
