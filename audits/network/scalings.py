"""Rotations whose frequencies are scaled for a longer context."""

from dataclasses import dataclass

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.elementary import pi
from audits.arithmetic.logarithms import log
from audits.network.layers import Rotary


@dataclass(frozen=True)
class Llama3(Rotary):
    factor: mpq
    low: mpq
    high: mpq
    context: mpq

    def frequencies(self, bits: int) -> Balls:
        plain = super().frequencies(bits)
        s = (plain * self.context * (pi(bits) * 2).reciprocal() - self.low) * (1 / (self.high - self.low))
        s = Balls(np.clip(s.mid, 0, 1 << bits), s.rad, bits)  # clamping moves no two numbers further apart
        return plain * (s + (-s + 1) * (1 / self.factor))


@dataclass(frozen=True)
class Slowed(Rotary):
    """Each frequency is divided by its factor, or all by the only one."""

    factors: tuple[mpq, ...]

    def frequencies(self, bits: int) -> Balls:
        return super().frequencies(bits) * (1 / np.array(self.factors, object))


@dataclass(frozen=True)
class Long(Slowed):
    """Its amplitude is `given`, or else √(1 + ln growth / ln context) for growth > 1."""

    given: mpq | None
    growth: mpq
    context: mpq

    def amplitude(self, bits: int) -> Balls:
        if self.given or self.growth <= 1:
            return Balls.of(self.given or 1, bits)
        return (log(self.growth, bits) * log(self.context, bits).reciprocal() + 1).sqrt()
