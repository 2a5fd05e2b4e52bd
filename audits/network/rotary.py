"""The rotation of queries and keys by their position. Scaled rotations are in scalings.py."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.elementary import cos_sin, nth_root


@dataclass(frozen=True)
class Rotary:
    """Turns coordinates j and j + `pairs` of a head by the position times ω_j, for each j < `pairs`."""

    pairs: int
    theta: mpq

    def frequencies(self, bits: int) -> Balls:
        return Balls.join([nth_root(self.theta**-j, self.pairs, bits) for j in range(self.pairs)])

    def amplitude(self, bits: int) -> Balls:
        """The positive factor on the turned coordinates."""
        return Balls.of(1, bits)

    def turn(self, x: Balls, positions: Sequence[int]) -> Balls:
        """Rotate x, of shape (rows, heads, size)."""
        n, (distinct, rows) = self.pairs, np.unique(positions, return_inverse=True)
        table_bits = x.bits // 256 * 256 + 320  # so that one table serves many precisions
        cos, sin = (table[rows] for table in _tables(self, tuple(distinct), table_bits))
        first, second, rest = x[..., :n], x[..., n : 2 * n], x[..., 2 * n :]
        return Balls.join([first * cos - second * sin, second * cos + first * sin, rest], -1)


@lru_cache(64)
def _tables(rotary: Rotary, positions: tuple[int, ...], bits: int) -> tuple[Balls, Balls]:
    cos, sin = cos_sin(Balls.of(np.array(positions), bits).reshape(-1, 1, 1) * rotary.frequencies(bits))
    return cos * rotary.amplitude(bits), sin * rotary.amplitude(bits)
