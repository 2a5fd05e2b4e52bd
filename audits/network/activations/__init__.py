"""Activations f(g) = g · switch(g). One class holds all that any pass needs to know of one.

Most are g · S(c₁g + c₃g³), with S the logistic function (Lemma 8). Each other has its own file.
"""

from dataclasses import dataclass
from functools import lru_cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from gmpy2 import mpq, mpz

from audits.arithmetic.balls import Balls
from audits.arithmetic.elementary import logistic, pi
from audits.arithmetic.sizes import Sizes

if TYPE_CHECKING:
    from audits.arithmetic.arcs import Arcs
    from audits.network.layers import Linear

# By the names of transformers: the file in this folder unless it is this one, and the activation in it.
NAMES = {
    "silu": ":SILU",
    "swish": ":SILU",
    "gelu_new": ":GELU_TANH",
    "gelu_pytorch_tanh": ":GELU_TANH",
    "gelu_fast": ":GELU_FAST",
    "gelu": ".gelu:GELU",
    "relu": ".relu:RELU",
}


class Activation(Protocol):
    """`s` is always the switch at g."""

    def switch(self, g: Balls) -> Balls: ...

    def first(self, g: Balls, s: Balls) -> Balls:
        """f′(g)."""

    def second(self, g: Balls, s: Balls) -> Balls: ...

    def third(self, g: Balls, s: Balls, drifts: Sizes, gate: "Linear") -> Sizes:
        """Bounds on |f‴| within `drifts` of g. Raises Rejected unless f is smooth there."""

    def on_arcs(self, g: "Arcs") -> tuple["Arcs", "Arcs"]:
        """The switch, and a bound on |f′|. Raises Rejected unless f is analytic (Lemma 20)."""


def named(name: str) -> Activation:
    return resolve_name(f"{__name__}{NAMES[name]}")


@dataclass(frozen=True)
class Logistic(Activation):
    """c₁ is `rate`, or √(8/π) if there is none, and c₃ is `cubic` times c₁."""

    rate: mpq | None
    cubic: mpq

    def switch(self, g: Balls) -> Balls:
        return logistic(g if self == SILU else self._argument(g))

    def _argument(self, g: Balls) -> Balls:
        """c₁g + c₃g³. Up to a size s ≥ 1 its slope is c₁ + 3c₃s², and rounding costs `units` · s³ + 1."""
        (c1, c3), n = _coefficients(self, g.bits), g.bits
        a, b, units = c1.mid[0], c3.mid[0], c1.rad[0] + c3.rad[0] + c3.upper() // 1 + 2
        linear, cubic = (256 * x.upper() // 1 + 1 for x in (c1, c3 * 3))

        def one(x: mpz, r: mpz) -> tuple[mpz, mpz]:
            square = (s := (abs(x) + r >> n) + 1) * s
            return x * (((x * x >> n) * b >> n) + a) >> n, (
                (linear + cubic * square) * r >> 8
            ) + units * square * s + 2

        mid, rad = np.frompyfunc(one, 2, 2)(g.mid, g.rad)
        return Balls(mid, rad, n)

    def first(self, g: Balls, s: Balls) -> Balls:
        return s + g * s * (-s + 1) * self._steepness(g)

    def second(self, g: Balls, s: Balls) -> Balls:
        steep, six = self._steepness(g), _coefficients(self, g.bits)[1] * 6
        bent = (-s - s + 1) * (steep * steep)
        return s * (-s + 1) * (steep + steep + g * (bent + g * six if self.cubic else bent))

    def third(self, g: Balls, s: Balls, drifts: Sizes, gate: Any) -> Sizes:
        (c1, c3), x, turning = _coefficients(self, g.bits), drifts + g, Sizes.of(s) * (-s + 1)
        steep, six = x * x * c3 * 3 + c1, Sizes.of(c3) * 6
        turning = (turning + turning.rise(steep * drifts)).capped(1 / 4)
        square, bent = steep * steep, x * six
        return turning * ((square + bent) * 3 + x * (steep * (square + bent * 3) + six))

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
