"""Curves in Chebyshev's basis, as balls whose first axis counts the terms or the nodes (Lemma 19)."""

import itertools
import operator
from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import Any, TypeVar

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.elementary import cos_sin, pi
from audits.arithmetic.logarithms import log
from audits.arithmetic.products import LIMB, joined, product, split
from audits.arithmetic.rationals import power, root, up
from audits.outcomes.failures import require

Number = TypeVar("Number", bound=Any)
LONG = 8  # rows and terms from which BLAS is the faster way to a product
BATCH = 2**20  # the most entries of one product of limbs


def waves(count: int, terms: int, bits: int, *, sine: bool = False) -> Balls:
    """cos jθ_i or sin jθ_i in row i and column j, with θ_i = (2i + 1)π / (2 · count)."""
    steps = np.outer(2 * np.arange(count) + 1, np.arange(terms)) - count * sine
    return _cosines(count, bits // 64 * 64 + 64)[steps % (4 * count)].at(bits)


@lru_cache(64)
def _cosines(count: int, bits: int) -> Balls:
    """cos(kπ / (2 · count)) for 0 ≤ k < 4 · count."""
    quarter, _ = cos_sin(pi(bits) * (np.arange(count + 1).astype(object) * mpq(1, 2 * count)))
    half = Balls.join([quarter, -quarter[-2::-1]])
    return Balls.join([half, half[-2:0:-1]])


def interpolator(count: int, bits: int) -> Balls:
    """The matrix that takes the values at `count` nodes to the terms of their interpolant."""
    weights = np.array([[mpq(2 if j else 1, count)] for j in range(count)], object)
    return waves(count, count, bits).swap(0, 1) * weights


def combined(matrix: Balls, curve: Balls) -> Balls:
    """The matrix applied along the first axis."""
    exactly = long_product if min(matrix.shape) >= LONG else np.matmul
    return matrix.times(curve.reshape(curve.shape[0], -1), exactly).reshape(-1, *curve.shape[1:])


def long_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """a @ b for unbounded integers, exactly, by BLAS on their limbs."""
    left = split(a)
    rows, count, inner = left.shape
    require(inner * count <= 2 ** (53 - 2 * LIMB), "a product has too many terms")
    flat, step, parts = left.reshape(-1, inner), max(BATCH // (rows * count * count), 16), []
    for start in range(0, b.shape[1], step):
        right = split(b[:, start : start + step])
        _, others, columns = right.shape
        products = product(flat, right.reshape(inner, -1)).reshape(rows, count, others, columns)
        sums = np.zeros((rows, count + others - 1, columns), np.int64)
        for limb in range(count):
            sums[:, limb : limb + others] += products[:, limb]
        parts.append(joined(sums.reshape(-1, columns), count + others - 1))
    return np.hstack(parts)


def interpolant(values: Balls) -> Balls:
    return combined(interpolator(values.shape[0], values.bits), values)


def at_nodes(curve: Balls, count: int) -> Balls:
    return combined(waves(count, curve.shape[0], curve.bits), curve)


def at_end(curve: np.ndarray, side: int) -> np.ndarray:
    """The value of a curve of exact numbers at s = 1 or s = −1."""
    return curve[::2].sum(axis=0) + side * curve[1::2].sum(axis=0)


def polynomials(x: Number, count: int) -> list[Number]:
    """T_0(x), …, T_(count−1)(x). By T_(a+b) = 2 T_a T_b − T_(a−b), radii grow only like j²."""
    values = [x * mpq(0) + mpq(1), x]
    for j in range(2, count):
        values.append(values[j // 2] * values[j - j // 2] * mpq(2) - values[j % 2])
    return values[:count]


def scaled(factor: np.ndarray, curve: Sequence[Number]) -> list[Number]:
    """The terms of a curve times a curve of rationals, by 2 T_i T_j = T_(i+j) + T_|i−j|."""
    parts: list[list[Number]] = [[] for _ in range(len(factor) + len(curve) - 1)]
    for (i, x), (j, term) in itertools.product(enumerate(factor), enumerate(curve)):
        places = {i + j, abs(i - j)}
        for k in places:
            parts[k].append(term * (x / len(places)))
    return [reduce(operator.add, own) for own in parts]


def restrictor(start: mpq, end: mpq, count: int) -> Balls:
    """The matrix that takes `count` terms to those of the restriction to a cell, by interpolation."""
    s = waves(count, 2, 192)[:, 1:] * ((end - start) / 2) + (end + start) / 2
    return interpolant(Balls.join(polynomials(s, count), 1))


def padded(curve: np.ndarray, count: int) -> np.ndarray:
    return np.concatenate([curve, np.zeros((count - len(curve), *curve.shape[1:]), object)])


def difference(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    count = max(len(a), len(b))
    return padded(a, count) - padded(b, count)


def distance(a: Balls, b: np.ndarray) -> mpq:
    """At least ⟦a − b⟧."""
    count = max(a.shape[0], len(b))
    return up(sum(sizes(a.arranged(lambda terms: padded(terms, count)) - padded(b, count))))


def sizes(curve: Balls) -> list[mpq]:
    """At least the norm of each term."""
    return [curve[j : j + 1].norm() for j in range(curve.shape[0])]


def tau(ellipse: mpq, count: int) -> mpq:
    """τ of item 1, for `count` nodes."""
    return up(4 / (ellipse ** (count - 1) * (ellipse - 1)))


@lru_cache(64)
def lebesgue(count: int) -> mpq:
    """The factor of item 2."""
    return (log(mpq(count), 32) * pi(32).reciprocal() * 2 + 1).upper()


def noise(values: Balls) -> mpq:
    """At least the distance of the interpolant of any members from that of the midpoints, for real s."""
    count = values.shape[0]
    return up(lebesgue(count) * values.rad.max() * root(values.rad.size // count) * power(-values.bits))


def aliasing(*factors: Sequence[mpq]) -> list[mpq]:
    """The bound of item 3 for 0, 1, 2, … nodes, from the norms of each factor's terms. The last is 0."""
    products = reduce(np.convolve, (np.array(norms, object) for norms in factors))
    return [*(up(2 * tail) for tail in np.cumsum(products[::-1])[::-1]), mpq(0)]
