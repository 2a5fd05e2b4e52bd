"""The rotation of queries and keys by their position."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.elementary import cos_sin, nth_root, pi


@dataclass(frozen=True)
class Rotary:
    size: int
    theta: mpq
    llama3: tuple[mpq, mpq, mpq, mpq] | None  # factor, low and high frequency factors, original context

    def turn(self, x: Balls, start: int) -> Balls:
        """Rotate x, of shape (positions, heads, size), whose first position is `start`."""
        cos, sin = _table(self, start, x.shape[0], x.bits // 256 * 256 + 320)
        first, second = x[..., : self.size // 2], x[..., self.size // 2 :]
        return Balls.join([first * cos - second * sin, second * cos + first * sin], -1)

    def frequencies(self, bits: int) -> Balls:
        half = self.size // 2
        plain = Balls.join([nth_root(self.theta**-j, half, bits) for j in range(half)])
        if not self.llama3:
            return plain
        factor, low, high, context = self.llama3
        s = (plain * context * (pi(bits) * 2).reciprocal() - low) * (1 / (high - low))
        s = Balls(np.clip(s.mid, 0, 1 << bits), s.rad, bits)  # clamping moves no two numbers further apart
        return plain * (s + (-s + 1) * (1 / factor))


@lru_cache(64)
def _table(rotary: Rotary, start: int, count: int, bits: int) -> tuple[Balls, Balls]:
    positions = Balls.of(np.arange(start, start + count), bits).reshape(count, 1, 1)
    return cos_sin(positions * rotary.frequencies(bits))
