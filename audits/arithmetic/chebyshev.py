"""Curves in Chebyshev's basis, as balls with a leading axis for each variable (Lemmas 19 and 19a).

Values at nodes have one leading axis, along which the last variable runs fastest.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, reduce
from typing import Any, TypeVar

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.elementary import cos_sin, pi
from audits.arithmetic.logarithms import log
from audits.arithmetic.matrices import Matrix
from audits.arithmetic.products import LIMB, joined, product, split
from audits.arithmetic.rationals import power, root, up
from audits.outcomes.failures import require

Number = TypeVar("Number", bound=Any)
Counts = tuple[int, ...]  # of terms or of nodes, on each axis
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


def applied(matrices: Iterable[Balls], curve: Balls) -> Balls:
    """Each matrix along its own axis."""
    for axis, matrix in enumerate(matrices):
        curve = combined(matrix, curve.swap(0, axis)).swap(0, axis)
    return curve


def applied_to_rows(matrices: Sequence[Matrix], rows: Matrix) -> Matrix:
    """The same for terms that are the rows of a matrix."""
    if len(matrices) == 1:
        return matrices[0] @ rows
    (first, second), width = matrices, rows.shape[1]
    half = first @ regrouped(rows, lambda x: x.reshape(first.shape[1], -1))
    whole = second @ regrouped(half, lambda x: np.hstack([*x.reshape(len(x), -1, width)]))
    return regrouped(whole, lambda x: x.reshape(len(x), -1, width).swapaxes(0, 1).reshape(-1, width))


def regrouped(matrix: Matrix, move: Callable[[np.ndarray], np.ndarray]) -> Matrix:
    """The same entries in other places. Their errors keep their Frobenius norm."""
    radius = up(matrix.radius * root(mpq(min(matrix.shape))))
    return Matrix(move(matrix.mid), matrix.exponent, radius, matrix.bits)


def kronecker(matrices: Iterable[Balls]) -> Balls:
    """The one matrix that does the work of `applied` on rows."""
    return reduce(
        lambda a, b: (a[:, None, :, None] * b[None, :, None]).reshape(a.shape[0] * b.shape[0], -1), matrices
    )


def interpolant(values: Balls, *counts: int) -> Balls:
    counts = counts or values.shape[:1]
    return applied((interpolator(n, values.bits) for n in counts), values.reshape(*counts, *values.shape[1:]))


def at_nodes(curve: Balls, *counts: int) -> Balls:
    values = applied(
        (waves(n, terms, curve.bits) for n, terms in zip(counts, curve.shape, strict=False)), curve
    )
    return values.reshape(-1, *curve.shape[len(counts) :])


def laid(curve: np.ndarray, axis: int, axes: int) -> np.ndarray:
    """A scalar curve in one variable, as one in all."""
    return curve.reshape([-1 if own == axis else 1 for own in range(axes)])


def at_end(curve: np.ndarray, side: int) -> np.ndarray:
    """The value of a curve of exact numbers at s = 1 or s = −1."""
    return curve[::2].sum(axis=0) + side * curve[1::2].sum(axis=0)


def polynomials(x: Number, count: int) -> list[Number]:
    """T_0(x), …, T_(count−1)(x). By T_(a+b) = 2 T_a T_b − T_(a−b), radii grow only like j²."""
    values = [x * mpq(0) + mpq(1), x]
    for j in range(2, count):
        values.append(values[j // 2] * values[j - j // 2] * mpq(2) - values[j % 2])
    return values[:count]


def scaled(factor: np.ndarray, curve: Mapping[Counts, Number]) -> dict[Counts, Number]:
    """The terms of a curve times a curve of rationals, by 2 T_i T_j = T_(i+j) + T_|i−j| in each variable."""
    found: dict[Counts, Number] = {}
    for (own, x), (other, term) in itertools.product(np.ndenumerate(factor), curve.items()):
        places = list(itertools.product(*({i + j, abs(i - j)} for i, j in zip(own, other, strict=True))))
        found = summed(found, dict.fromkeys(places, term * (x / len(places))))
    return found


def summed(a: Mapping[Counts, Number], b: Mapping[Counts, Number]) -> dict[Counts, Number]:
    return {**a, **{j: a[j] + term if j in a else term for j, term in b.items()}}


def restrictor(start: mpq, end: mpq, count: int) -> Balls:
    """The matrix that takes `count` terms to those of the restriction to a cell, by interpolation."""
    s = waves(count, 2, 192)[:, 1:] * ((end - start) / 2) + (end + start) / 2
    return interpolant(Balls.join(polynomials(s, count), 1))


def padded(curve: np.ndarray, counts: Sequence[int]) -> np.ndarray:
    """With zero terms appended, up to these counts."""
    whole = np.zeros((*map(max, counts, curve.shape), *curve.shape[len(counts) :]), object)
    whole[tuple(map(slice, curve.shape))] = curve
    return whole


def difference(a: np.ndarray, b: np.ndarray, axes: int = 1) -> np.ndarray:
    return padded(a, b.shape[:axes]) - padded(b, a.shape[:axes])


def distance(a: Balls, b: np.ndarray) -> mpq:
    """At least ⟦a − b⟧, for curves of vectors."""
    miss = a.arranged(lambda terms: padded(terms, b.shape[:-1])) - padded(b, a.shape[:-1])
    return up(sum(sizes(miss.reshape(-1, b.shape[-1]))))


def sizes(curve: Balls) -> list[mpq]:
    """At least the norm of each term along the first axis."""
    return [curve[j : j + 1].norm() for j in range(curve.shape[0])]


def tau(ellipses: Sequence[mpq], counts: Counts) -> mpq:
    """τ, for so many nodes."""
    errors = (4 / (x ** (count - 1) * (x - 1)) for x, count in zip(ellipses, counts, strict=True))
    return up(sum(lebesgue(*counts[:axis]) * error for axis, error in enumerate(errors)))


@lru_cache(256)
def lebesgue(*counts: int) -> mpq:
    """The factor of item 2."""
    return math.prod(((log(mpq(n), 32) * pi(32).reciprocal() * 2 + 1).upper() for n in counts), start=mpq(1))


def noise(values: Balls, counts: Counts) -> mpq:
    """At least the distance of the interpolant of any members from that of the midpoints, for real s."""
    spread = values.rad.max() * root(values.rad.size // values.shape[0])
    return up(lebesgue(*counts) * spread * power(-values.bits))


def by_degree(norms: Sequence[mpq], counts: Counts, axis: int) -> list[mpq]:
    """For each degree in one variable, the sum of the norms of its terms."""
    return list(
        np.reshape(np.array(norms, object), counts).swapaxes(0, axis).reshape(counts[axis], -1).sum(1)
    )


def aliasing(*factors: Sequence[mpq]) -> list[mpq]:
    """The bound of item 3 for 0, 1, 2, … nodes, from the norms of each factor's terms. The last is 0."""
    products = reduce(np.convolve, (np.array(norms, object) for norms in factors))
    return [*(up(2 * tail) for tail in np.cumsum(products[::-1])[::-1]), mpq(0)]
