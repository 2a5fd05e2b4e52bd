"""The functions that a network applies to each entry. A class holds all the rules of one of them.

An activation is f(x) = x · S(x), and its class describes the switch S. See Lemmas 8, 20 and 22.
"""

import importlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from flint import arb

from prover.arithmetic import series
from prover.arithmetic.arcs import SINGULAR, Arcs
from prover.arithmetic.balls import balls, bound, exp_above, require, sizes, up
from prover.arithmetic.digits import Digits
from prover.runtime.errors import NotProved

if TYPE_CHECKING:
    from prover.model.forward import Tensor, Values

DENSITY_PEAK = 0.399  # above φ(0) = 1 / √(2π)
STEEPEST = 8  # φ has no pole to end an ellipse, but one on which it exceeds this gives useless bounds


class Pointwise(ABC):
    """A real function on each kind of number. Every `y` below is its value at `x`."""

    @abstractmethod
    def on_floats(self, ops: "Values", x: "Tensor") -> "Tensor":
        """On the arrays of `ops.xp`, which is numpy or torch."""

    def on_balls(self, ops: "Values", x: np.ndarray) -> np.ndarray:
        return self.on_floats(ops, x)

    @abstractmethod
    def on_arcs(self, ops: "Values", x: Arcs) -> Arcs:
        """Refuses arcs on which the function is not proved analytic (Lemma 20)."""

    @abstractmethod
    def slope(self, ops: "Values", x: "Tensor", y: "Tensor") -> "Tensor":
        """The derivative, on floats or balls."""

    def slope_on_arcs(self, ops: "Values", x: Arcs, y: Arcs) -> np.ndarray:
        """A bound on the size of the derivative."""
        return self.slope(ops, x, y).size


class OfSigmoid(Pointwise):
    """Made of the logistic function, which digits evaluate without Arb."""

    @abstractmethod
    def on_digits(self, ops: "Values", x: Digits) -> Digits: ...


class Activation(Pointwise):
    smooth: ClassVar = True  # or else f is affine on each side of 0, and the sign of x is a margin to prove

    @property
    def steepest(self) -> float:
        """A bound on |f′| (Lemma 3c)."""
        return 1.25

    @abstractmethod
    def second(self, ops: "Values", x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """f″(x), on balls."""

    @abstractmethod
    def third(self, ops: "Values", x: np.ndarray, y: np.ndarray, drifts: np.ndarray) -> np.ndarray:
        """Floats that bound |f‴| within `drifts` of the balls x."""


@dataclass(frozen=True)
class Logistic(Activation, OfSigmoid):
    """S = σ(c₁x + c₃x³), with c₃ = `cubic` · c₁. c₁ is `linear`, or without it the real number √(8/π)."""

    linear: float | None
    cubic: float = 0.0

    @property
    def steepest(self) -> float:
        return 1.75 if self.cubic else 1.25

    def _terms(self, ops: "Values") -> tuple[Any, Any]:
        linear = ops.number(self.linear) if self.linear else (8 / ops.pi()) ** 0.5
        return linear, linear * ops.number(self.cubic)

    def _inner(self, ops: "Values", x: "Tensor") -> "Tensor":
        if self is SILU:
            return x
        c1, c3 = self._terms(ops)
        return x * (x * x * c3 + c1)

    def on_floats(self, ops: "Values", x: "Tensor") -> "Tensor":
        one = ops.number(1)
        return ops.xp.divide(one, ops.xp.exp(-self._inner(ops, x)) + one)

    def on_arcs(self, ops: "Values", x: Arcs) -> Arcs:
        return self._inner(ops, x).sigmoid()

    def on_digits(self, ops: "Values", x: Digits) -> Digits:
        return series.sigmoid(self._inner(ops, x))

    def slope(self, ops: "Values", x: "Tensor", y: "Tensor") -> "Tensor":
        c1, c3 = self._terms(ops)
        return y * (1 - y) if self is SILU else y * (1 - y) * (x * x * (3 * c3) + c1)

    def slope_on_arcs(self, ops: "Values", x: Arcs, y: Arcs) -> np.ndarray:
        c1, c3 = self._terms(ops)
        return up(y.size * (1 - y).size * up(bound(c1) + bound(3 * c3) * x.size * x.size))

    def second(self, ops: "Values", x: np.ndarray, y: np.ndarray) -> np.ndarray:
        if self is SILU:
            return y * (1 - y) * (2 + x * (1 - 2 * y))
        c1, c3 = self._terms(ops)
        steep = x * x * (3 * c3) + c1
        return y * (1 - y) * (2 * steep + x * ((1 - 2 * y) * steep * steep + x * (6 * c3)))

    def third(self, ops: "Values", x: np.ndarray, y: np.ndarray, drifts: np.ndarray) -> np.ndarray:
        c1, c3 = self._terms(ops)
        reach, cubic = up(sizes(x) + drifts), bound(6 * c3)
        steep = up(bound(c1) + cubic * reach * reach / 2)
        turning = np.minimum(sizes(y * (1 - y)) * exp_above(up(steep * drifts)), 0.25)
        inner = up(steep * steep + cubic * reach), up(steep * steep + 3 * cubic * reach)
        return up(turning * up(3 * inner[0] + reach * up(steep * inner[1] + cubic)))


class Gaussian(Activation):
    """S = Φ, the standard normal distribution function, whose density is φ."""

    def on_floats(self, ops: "Values", x: "Tensor") -> "Tensor":
        return (importlib.import_module("scipy.special") if ops.xp is np else ops.xp.special).ndtr(x)

    def on_balls(self, ops: "Values", x: np.ndarray) -> np.ndarray:
        return np.frompyfunc(arb.erfc, 1, 1)(x * -arb(0.5).sqrt()) / 2

    def on_arcs(self, ops: "Values", x: Arcs) -> Arcs:
        middle, (height, density) = x.terms[0].real, self._strip(x)
        return Arcs.of(self.on_balls(ops, balls(middle))).widened(up(height * density))

    def slope(self, ops: "Values", x: "Tensor", y: "Tensor") -> "Tensor":
        return ops.xp.exp(x * x / -2) * (2 * ops.pi()) ** -0.5

    def slope_on_arcs(self, ops: "Values", x: Arcs, y: Arcs) -> np.ndarray:
        return self._strip(x)[1]

    def _strip(self, x: Arcs) -> tuple[np.ndarray, np.ndarray]:
        """Y and P of Lemma 20: how far x is from the real part of its first term, and |φ| on the way."""
        height = up(np.abs(x.terms[0].imag) + x.spread)
        depth = np.maximum(np.abs(x.terms[0].real) - up(x.spread), 0) / up(1.0)
        # Beyond a depth of 64 nothing is gained, and the exponent would leave the range of `exp`.
        exponent = (Arcs.of(up(height * height)) - Arcs.of(np.minimum(depth * depth, 64**2))) / 2
        density = up(DENSITY_PEAK * exponent.exp().size)
        require(bool((density < STEEPEST).all()), SINGULAR)
        return height, density

    def second(self, ops: "Values", x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return (2 - x * x) * self.slope(ops, x, y)

    def third(self, ops: "Values", x: np.ndarray, y: np.ndarray, drifts: np.ndarray) -> np.ndarray:
        reach = up(sizes(x) + drifts)
        density = np.minimum(sizes(self.slope(ops, x, y)) * exp_above(up(sizes(x) * drifts)), DENSITY_PEAK)
        return up(density * reach * up(reach * reach + 4))


class Rectifier(Activation):
    """S is 1 above 0, and 0 elsewhere. The derivatives are those on either side."""

    smooth: ClassVar = False

    def on_floats(self, ops: "Values", x: "Tensor") -> "Tensor":
        return x > 0

    def on_balls(self, ops: "Values", x: np.ndarray) -> np.ndarray:
        return np.where(x > 0, arb(1), np.where(x <= 0, arb(0), arb(0.5, 0.5)))

    def on_arcs(self, ops: "Values", x: Arcs) -> Arcs:
        raise NotProved("a ReLU is not analytic")

    def slope(self, ops: "Values", x: "Tensor", y: "Tensor") -> "Tensor":
        return x * 0

    second = slope

    def third(self, ops: "Values", x: np.ndarray, y: np.ndarray, drifts: np.ndarray) -> np.ndarray:
        return np.zeros(x.shape)


class Tanh(OfSigmoid):
    """A cap c takes x to c · tanh(x / c)."""

    CURVATURE: ClassVar = 0.8  # above |tanh″|, which peaks at 4 / √27

    def on_floats(self, ops: "Values", x: "Tensor") -> "Tensor":
        return ops.xp.tanh(x)

    def on_arcs(self, ops: "Values", x: Arcs) -> Arcs:
        return (x * 2).sigmoid() * 2 - 1

    def on_digits(self, ops: "Values", x: Digits) -> Digits:
        return series.sigmoid(x * 2) * 2 - 1

    def slope(self, ops: "Values", x: "Tensor", y: "Tensor") -> "Tensor":
        return 1 - y * y


SILU, TANH = Logistic(1), Tanh()
ACTIVATIONS: dict[str, Activation] = {  # by their names in transformers
    "silu": SILU,
    "swish": SILU,
    "gelu": Gaussian(),
    "gelu_new": Logistic(None, 0.044715),
    "gelu_pytorch_tanh": Logistic(None, 0.044715),
    "gelu_fast": Logistic(2 * 0.7978845608, 0.044715),
    "relu": Rectifier(),
}
