"""Arrays of fixed-point balls of any precision, each entry with its own radius."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self

import gmpy2
import numpy as np
from gmpy2 import mpq, mpz

from audits.arithmetic.matrices import Matrix
from audits.arithmetic.products import long_product, pack, split, unpack, width
from audits.arithmetic.rationals import power, root
from audits.outcomes.failures import Imprecise, require

FEW = 12  # rows, up to which a product is quicker without BLAS
BRIEF = 20  # bits of the factors of a product of radii, which has fewer than 2^22 terms
_isqrt = np.frompyfunc(gmpy2.isqrt, 1, 1)
# Entry by entry, since temporary arrays of unbounded integers cost more than the arithmetic.
_product = np.frompyfunc(lambda x, r, y, s, n: (x * y >> n, (abs(x) * s + (abs(y) + s) * r >> n) + 2), 5, 2)


class Shaped:
    """Indexing and reshaping, for enclosures that are made of several arrays of one shape."""

    arranged: Callable[..., Self]

    def __getitem__(self, index: Any) -> Self:
        return self.arranged(lambda array: array[index])

    def reshape(self, *shape: int) -> Self:
        return self.arranged(lambda array: array.reshape(shape))

    def swap(self, first: int, second: int) -> Self:
        return self.arranged(lambda array: array.swapaxes(first, second))


class Balls(Shaped):
    """All real arrays within rad · 2^-bits of mid · 2^-bits, entry by entry. Both hold unbounded integers.

    An operation encloses its result for all members of its operands, at the smaller of their `bits`.
    """

    def __init__(self, mid: np.ndarray, rad: np.ndarray, bits: int) -> None:
        self.mid, self.rad, self.bits, self.shape = mid, rad, bits, mid.shape

    @staticmethod
    def of(rationals: np.ndarray | mpq, bits: int) -> "Balls":
        """Enclose an array of integers or rationals, or one of them as an array of length 1."""
        scaled = np.array(rationals, object, ndmin=1) * (mpz(1) << bits)
        mid = scaled // 1
        return Balls(mid, (mid != scaled).astype(int).astype(object), bits)

    @staticmethod
    def points(integers: np.ndarray, bits: int) -> "Balls":
        """Exactly integers · 2^-bits."""
        return Balls(integers, np.zeros(integers.shape, object), bits)

    @staticmethod
    def join(parts: Sequence["Balls"], axis: int = 0) -> "Balls":
        bits = min(part.bits for part in parts)
        parts = [part.at(bits) for part in parts]
        mids, rads = [part.mid for part in parts], [part.rad for part in parts]
        return Balls(np.concatenate(mids, axis), np.concatenate(rads, axis), bits)

    def at(self, bits: int) -> "Balls":
        shift = self.bits - bits
        if shift > 0:
            return Balls(self.mid >> shift, (self.rad >> shift) + 2, bits)
        return Balls(self.mid << -shift, self.rad << -shift, bits) if shift else self

    def matrix(self) -> Matrix:
        """These balls as a matrix. A one-dimensional array becomes a row."""
        return Matrix.of_integers(np.atleast_2d(self.mid), -self.bits, self.spread())

    @cached_property
    def limbs(self) -> np.ndarray:
        """A row for each limb of each row of the midpoint. Several projections may read them."""
        return split(self.mid).reshape(-1, self.shape[1])

    @property
    def exact(self) -> bool:
        return not any(self.rad.flat)

    @cached_property
    def center(self) -> "Balls":
        return Balls.points(self.mid, self.bits)

    def spread(self) -> mpq:
        """At least the Euclidean distance of every member from the midpoint."""
        return self.rad.max() * root(self.rad.size) * power(-self.bits)

    def accuracy(self) -> int:
        """An n such that every radius is below 2^-n."""
        return self.bits - width(self.rad)

    def upper(self) -> mpq:
        """At least every entry of every member."""
        return (self.mid + self.rad).max() * power(-self.bits)

    def lower(self) -> mpq:
        return (self.mid - self.rad).min() * power(-self.bits)

    def norm(self) -> mpq:
        """At least the Euclidean norm of every member."""
        sizes = np.abs(self.mid) + self.rad
        return root((sizes * sizes).sum()) * power(-self.bits)

    def arranged(self, move: Callable[[np.ndarray], np.ndarray]) -> "Balls":
        """The result of a function that only selects, moves and adds up entries."""
        return Balls(move(self.mid), move(self.rad), self.bits)

    def sum(self) -> "Balls":
        """The sums along the last axis, which is kept."""
        return self.arranged(lambda array: array.sum(-1, keepdims=True))

    def __neg__(self) -> "Balls":
        return Balls(-self.mid, self.rad, self.bits)

    def __abs__(self) -> "Balls":
        return Balls(np.abs(self.mid), self.rad, self.bits)

    def __add__(self, other: "Balls | mpq") -> "Balls":
        a, b = self._paired(other)
        return Balls(a.mid + b.mid, a.rad + b.rad, a.bits)

    def __sub__(self, other: "Balls | mpq") -> "Balls":
        a, b = self._paired(other)
        return Balls(a.mid - b.mid, a.rad + b.rad, a.bits)

    def __mul__(self, other: "Balls | mpq") -> "Balls":
        a, b = self._paired(other)
        if a.exact or b.exact:
            point, ball = (a, b) if a.exact else (b, a)
            mid = a.mid * b.mid >> a.bits
            rad = np.zeros(mid.shape, object) if ball.exact else np.abs(point.mid) * ball.rad >> a.bits
            return Balls(mid, rad + 2, a.bits)
        mid, rad = _product(a.mid, a.rad, b.mid, b.rad, a.bits)
        return Balls(mid, rad, a.bits)

    def times(self, other: "Balls", exactly: Callable = np.matmul) -> "Balls":
        """The matrix product, where `exactly` forms that of two arrays of integers."""
        a, b = self._paired(other)
        worst = b.rad.max(-2, keepdims=True)
        largest = np.maximum(b.mid.max(-2, keepdims=True), -b.mid.min(-2, keepdims=True)) + worst
        rad = np.abs(a.mid).sum(-1, keepdims=True) * worst + a.rad.sum(-1, keepdims=True) * largest
        return Balls(exactly(a.mid, b.mid) >> a.bits, (rad >> a.bits) + 2, a.bits)

    __matmul__ = times

    def dots(self, other: "Balls") -> "Balls":
        """self @ otherᵀ for two stacks of matrices. Each term adds its own share to the radius."""
        a, b = self._paired(other)
        if a.shape[1] <= FEW:
            mid = a.mid @ b.mid.swapaxes(1, 2) >> a.bits
        else:
            mid = np.stack([long_product(x, y, a.bits) for x, y in zip(a.mid, b.mid, strict=True)])
        rad = _sizes_product(a.mid, b.rad, a.bits) + _sizes_product(a.rad, np.abs(b.mid) + b.rad, a.bits)
        return Balls(mid, rad + 4, a.bits)

    def lengths(self) -> "Balls":
        """For each row, a ball about 0 that holds its Euclidean distance from the midpoint."""
        rad = _isqrt((self.rad * self.rad).sum(-1, keepdims=True)) + 1
        return Balls(rad * 0, rad, self.bits)

    def reciprocal(self) -> "Balls":
        """1 / x, for x > 0."""
        low, one = self._positive_floor(), mpz(1) << 2 * self.bits
        return Balls(one // self.mid, self.rad * one // (self.mid * low) + 2, self.bits)

    def sqrt(self) -> "Balls":
        """√x, for x > 0, since |√x − √m| ≤ |x − m| / √m."""
        self._positive_floor()
        mid = _isqrt(self.mid << self.bits)
        return Balls(mid, (self.rad << self.bits) // mid + 2, self.bits)

    def _positive_floor(self) -> np.ndarray:
        low = self.mid - self.rad
        require(bool((low > 0).all()), "a ball that must be positive reaches 0", Imprecise)
        return low

    def _paired(self, other: "Balls | mpq") -> tuple["Balls", "Balls"]:
        if not isinstance(other, Balls):
            return self, Balls.of(other, self.bits)
        bits = min(self.bits, other.bits)
        return self.at(bits), other.at(bits)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (pack(self.mid), pack(self.rad), self.shape, self.bits)


def _sizes_product(a: np.ndarray, b: np.ndarray, bits: int) -> np.ndarray:
    """More than |a| @ |b|ᵀ / 2^bits − 1, from the leading bits."""
    shifts = [max(width(x) - BRIEF, 0) for x in (a, b)]
    left, right = (np.abs((x >> n).astype(np.int64)) + 1 for x, n in zip((a, b), shifts, strict=True))
    total, shift = (left @ right.swapaxes(1, 2)).astype(object), sum(shifts) - bits
    return total << shift if shift > 0 else total >> -shift


def _unpickled(mid: tuple[bytes, int], rad: tuple[bytes, int], shape: tuple[int, ...], bits: int) -> Balls:
    return Balls(unpack(*mid, shape), unpack(*rad, shape), bits)
