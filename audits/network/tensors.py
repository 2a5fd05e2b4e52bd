"""A stored tensor, and its weights as exact operands.

Every number is decoded from its bits into a float64 that holds it exactly. It is then only scaled by powers
of two and split into its integer and fractional parts, and none of that rounds.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.matrices import FINE, Matrix
from audits.arithmetic.products import LIMB, joined, log2_above, product, width
from audits.arithmetic.rationals import power, root
from audits.outcomes.failures import require
from witnesses.sources.pinned import PinnedFiles

ROWS = 2048  # of a table of the vocabulary at a time
FORMATS = {"BF16": (8, 7), "F16": (5, 10), "F32": (8, 23)}  # bits of the exponent and of the fraction
as_rationals = np.frompyfunc(mpq, 1, 1)


@dataclass(frozen=True)
class Tensor:
    """Where a tensor lies in a pinned file. `transposed` and then `rows` select what `read` returns."""

    name: str
    files: PinnedFiles
    file: str
    start: int
    length: int
    dtype: str
    stored_shape: tuple[int, ...]
    transposed: bool = False
    rows: Sequence[int] | None = None
    negated: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        count, *rest = self.stored_shape[::-1] if self.transposed else self.stored_shape
        return len(self.rows or range(count)), *rest

    def part(self, rows: Sequence[int]) -> "Tensor":
        """Some rows of a whole tensor."""
        assert self.rows is None
        return replace(self, rows=rows)

    def read(self, index: Any = slice(None)) -> np.ndarray:
        """The indexed rows, as float64 numbers that equal the stored ones."""
        word = np.dtype("<u4" if self.dtype == "F32" else "<u2")
        stored = self.files.read(self.file)[self.start : self.start + self.length]
        raw: np.ndarray = stored.view(word).reshape(self.stored_shape)
        raw = raw.T if self.transposed else raw
        raw = raw[np.asarray(self.rows)[index] if self.rows else index]
        exponent_bits, fraction_bits = FORMATS[self.dtype]
        infinity = (1 << exponent_bits) - 1 << fraction_bits
        require(int((raw & infinity).max()) < infinity, f"tensor {self.name} holds an infinity or a NaN")
        numbers = _decode(raw, self.dtype) if self.dtype == "F32" else _table(self.dtype)[raw]
        return -numbers if self.negated else numbers

    def slices(self) -> Iterator[slice]:
        return (slice(start, start + ROWS) for start in range(0, self.shape[0], ROWS))

    def equals(self, other: "Tensor") -> bool:
        return all((self.read(rows) == other.read(rows)).all() for rows in self.slices())


def _decode(raw: np.ndarray, dtype: str) -> np.ndarray:
    exponent_bits, fraction_bits = FORMATS[dtype]
    words = raw.astype(np.uint32, copy=False).view(np.int32)
    exponent = words >> fraction_bits & (1 << exponent_bits) - 1
    mantissa = words & (1 << fraction_bits) - 1 | np.minimum(exponent, 1) << fraction_bits
    mantissa *= 1 - 2 * (words >> exponent_bits + fraction_bits & 1)
    bias = (1 << exponent_bits - 1) - 1 + fraction_bits
    return np.ldexp(mantissa.astype(np.float64), np.maximum(exponent, 1) - bias)


@cache
def _table(dtype: str) -> np.ndarray:
    return _decode(np.arange(2**16), dtype)


def as_balls(weights: np.ndarray, bits: int) -> Balls:
    return Balls.of(as_rationals(weights), bits)


def as_matrix(weights: np.ndarray) -> Matrix:
    integers, exponent, inexact = _leading(weights, FINE)
    return Matrix.of_integers(integers, exponent, root(int(np.count_nonzero(inexact))) * power(exponent))


def transform(weights: np.ndarray, x: Balls) -> Balls:
    """x @ weightsᵀ. The midpoints' product is exact before it is rounded (Lemma 3)."""
    room, limbs = 53 - LIMB - log2_above(weights.shape[1]), x.limbs
    count, outputs = len(limbs) // x.shape[0], len(weights)

    integers, exponent, inexact = _leading(weights, room)
    rad = np.zeros((1, 1), object)
    if not x.exact:
        shift = max(width(x.rad) - LIMB, 0)
        radii = ((x.rad >> shift) + 1).astype(np.int64)
        rad = _shifted(product(radii, (np.abs(integers) + inexact).T).astype(object), exponent + shift)

    rows = np.arange(outputs)
    terms: list[tuple[Any, np.ndarray, int]] = [(slice(None), product(limbs, integers.T), exponent)]
    while (unfinished := inexact.any(axis=1)).any():
        weights, rows = weights[unfinished] - integers[unfinished] * math.ldexp(1, exponent), rows[unfinished]
        integers, exponent, inexact = _leading(weights, room)
        terms.append((slice(None) if len(rows) == outputs else rows, product(limbs, integers.T), exponent))
    mid = _floor_of_sum(terms, count)
    return Balls(mid, np.broadcast_to(rad + 2, mid.shape).copy(), x.bits)


def _floor_of_sum(terms: list[tuple[Any, np.ndarray, int]], count: int) -> np.ndarray:
    """Each term holds some columns, with `count` limbs for each row, and an exponent. The first holds all.

    They add up limb by limb, so that only the result is made of unbounded integers.
    """
    places = [exponent // LIMB for *_, exponent in terms]
    low, (rows, columns) = min(0, *places), terms[0][1].shape
    sums = np.zeros((rows // count, max(0, max(places) + count) + 2 - low, columns), np.int64)
    for (own, limbs, exponent), place in zip(terms, places, strict=True):
        limbs, shift = limbs.reshape(len(sums), count, -1), exponent % LIMB
        sums[:, place - low : place - low + count, own] += (limbs & (1 << LIMB - shift) - 1) << shift
        sums[:, place - low + 1 : place - low + count + 1, own] += limbs >> LIMB - shift
    for limb in range(-low):
        sums[:, limb + 1] += sums[:, limb] >> LIMB
    return joined(sums[:, -low:].reshape(-1, columns), sums.shape[1] + low)


def _leading(weights: np.ndarray, bits: int) -> tuple[np.ndarray, int, np.ndarray]:
    """The weights cut toward 0 to integers below 2^bits, their exponent, and where something was cut."""
    exponent = math.frexp(max(weights.max(), -weights.min()))[1] - bits
    scaled = weights * math.ldexp(1, -exponent)
    integers = scaled.astype(np.int64)
    return integers, exponent, integers != scaled


def _shifted(integers: np.ndarray, exponent: int) -> np.ndarray:
    return integers << exponent if exponent >= 0 else integers >> -exponent
