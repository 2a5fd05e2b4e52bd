"""A stored tensor. Every number is decoded from its bits, without rounding."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from audits.outcomes.failures import require
from witnesses.sources.pinned import PinnedFiles

ROWS = 2048  # of a table of the vocabulary at a time
FORMATS = {"BF16": (8, 7), "F16": (5, 10), "F32": (8, 23)}  # bits of the exponent and of the fraction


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

    def equals(self, other: "Tensor") -> bool:
        parts = (slice(start, start + ROWS) for start in range(0, self.shape[0], ROWS))
        return all((self.read(rows) == other.read(rows)).all() for rows in parts)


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
