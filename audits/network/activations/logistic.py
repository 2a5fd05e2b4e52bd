"""The activations g · S(c₁g + c₃g³), with S the logistic function (Lemma 8)."""

from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.elementary import exps_above, logistic, pi
from audits.network.activations import Activation

if TYPE_CHECKING:
    from audits.arithmetic.arcs import Arcs


@dataclass(frozen=True)
class Logistic(Activation):
    """c₁ is `rate`, or √(8/π) if there is none, and c₃ is `cubic` times c₁."""

    rate: mpq | None
    cubic: mpq

    def switch(self, g: Balls) -> Balls:
        c1, c3 = _coefficients(self, g.bits)
        return logistic(g if self == SILU else g * (g * g * c3 + c1))

    def first(self, g: Balls, s: Balls) -> Balls:
        return s + g * s * (-s + 1) * self._steepness(g)

    def higher(self, g: Balls, s: Balls, drifts: Balls, gate: Any) -> tuple[Balls, Balls]:
        turning, steep, six = s * (-s + 1), self._steepness(g), _coefficients(self, g.bits)[1] * 6
        second = turning * (steep * 2 + g * ((-s * 2 + 1) * steep * steep + g * six))
        x = abs(g) + drifts
        steep = self._steepness(x)
        turning = (turning * exps_above(steep * drifts)).capped(mpq(1, 4))
        square, bent = steep * steep, x * six
        return second, turning * ((square + bent) * 3 + x * (steep * (square + bent * 3) + six))

    def on_arcs(self, g: "Arcs") -> tuple["Arcs", "Arcs"]:
        from audits.arithmetic import analytic

        (c1, c3), size = _coefficients(self, 96), abs(g)
        s = analytic.logistic(g if self == SILU else g * (g * g * c3 + c1))
        return s, abs(s) + size * s * (s - mpq(1)) * (size * size * (c3 * 3) + c1)

    def _steepness(self, g: Balls) -> Balls:
        """c₁ + 3c₃g²."""
        c1, c3 = _coefficients(self, g.bits)
        return g * g * (c3 * 3) + c1 if self.cubic else c1


@lru_cache(256)
def _coefficients(f: Logistic, bits: int) -> tuple[Balls, Balls]:
    c1 = Balls.of(f.rate, bits) if f.rate else (pi(bits).reciprocal() * 8).sqrt()
    return c1, c1 * f.cubic


SILU = Logistic(mpq(1), mpq(0))
GELU_TANH = Logistic(None, mpq(0.044715))
GELU_FAST = Logistic(2 * mpq(0.7978845608), mpq(0.044715))
