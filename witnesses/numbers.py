"""The two kinds of number in an archive: dyadic scalars and dyadic arrays."""

import hashlib
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Annotated, Self

import msgspec
import numpy as np

MAX_EXPONENT = 1200
MAX_WIDTH = 288  # bytes: the whole range of binary64 on one grid

Exponent = Annotated[int, msgspec.Meta(ge=-MAX_EXPONENT, le=MAX_EXPONENT)]


class Dyadic(msgspec.Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    """The number mantissa · 2^exponent."""

    mantissa: Annotated[int, msgspec.Meta(gt=-(2**62), lt=2**62)]
    exponent: Exponent

    @classmethod
    def of(cls, number: float) -> Self:
        """The exact value of a finite binary64."""
        numerator, denominator = float(number).as_integer_ratio()
        zeros = max((numerator & -numerator).bit_length() - 1, 0)
        return cls(numerator >> zeros, zeros + 1 - denominator.bit_length())

    @property
    def fraction(self) -> Fraction:
        return self.mantissa * Fraction(2) ** self.exponent

    def __float__(self) -> float:
        return float(self.fraction)


class Array:
    """An array of integers times 2^exponent, packed as in the archive."""

    def __init__(self, shape: Sequence[int], exponent: int, width: int, data: bytes) -> None:
        if len(data) != math.prod(shape) * width:
            raise ValueError(f"{len(data)} bytes do not fill an array of shape {tuple(shape)}")
        self.shape, self.exponent, self.width, self.data = tuple(shape), exponent, width, data

    @classmethod
    def of(cls, integers: np.ndarray, exponent: int) -> Self:
        """Pack an array of int64 or of Python integers."""
        flat = integers.ravel()
        folded = np.where(flat < 0, -2 * flat - 1, 2 * flat)
        width = max(1, (int(folded.max(initial=0)).bit_length() + 7) // 8)
        packed = b"".join([entry.to_bytes(width, "little") for entry in folded.tolist()])
        planes = np.frombuffer(packed, np.uint8).reshape(flat.size, width).T
        return cls(integers.shape, exponent, width, planes.tobytes())

    @classmethod
    def of_floats(cls, floats: np.ndarray) -> Self:
        """Pack finite floats exactly."""
        entries = [Dyadic.of(number) for number in floats.ravel()]
        grid = min((entry.exponent for entry in entries if entry.mantissa), default=0)
        integers = [entry.mantissa and entry.mantissa << entry.exponent - grid for entry in entries]
        return cls.of(np.array(integers, object).reshape(floats.shape), grid)

    @property
    def digest(self) -> str:
        """The SHA-256 hash of the packed integers, which names their member."""
        return hashlib.sha256(self.data).hexdigest()

    def integers(self) -> np.ndarray:
        """The integers: int64 up to a width of 7 bytes, Python integers beyond."""
        planes = np.frombuffer(self.data, np.uint8).reshape(self.width, math.prod(self.shape))
        if self.width < 8:
            folded = sum(plane.astype(np.int64) << 8 * byte for byte, plane in enumerate(planes))
        else:
            entries = np.frombuffer(planes.T.tobytes(), f"V{self.width}").tolist()
            folded = np.array([int.from_bytes(entry, "little") for entry in entries], object)
        return np.reshape((folded >> 1) ^ -(folded & 1), self.shape)

    def row(self, index: int) -> "Array":
        """One row of a matrix, still packed, so that a large one is never unpacked whole."""
        planes = np.frombuffer(self.data, np.uint8).reshape(self.width, *self.shape)
        return Array(self.shape[1:], self.exponent, self.width, planes[:, index].tobytes())

    def rows(self, start: int, stop: int) -> "Array":
        """Likewise some rows."""
        planes = np.frombuffer(self.data, np.uint8).reshape(self.width, *self.shape)[:, start:stop]
        return Array(planes.shape[1:], self.exponent, self.width, planes.tobytes())

    def floats(self) -> np.ndarray:
        """The entries, rounded to binary64."""
        if self.width < 8:
            return np.ldexp(self.integers().astype(float), self.exponent)
        unit = Fraction(2) ** self.exponent
        return np.array([float(entry * unit) for entry in self.integers().flat]).reshape(self.shape)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Array) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        return f"Array(shape={self.shape}, exponent={self.exponent}, width={self.width})"
