"""Forward differentiation of the whole forward pass, over floats or over balls."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from prover.model.forward import Tensor, Values


class Dual:
    """An array with its derivatives, which have one more axis in front. Axes count from the end."""

    __array_ufunc__ = None  # so that array · Dual comes to __rmul__

    def __init__(self, value: np.ndarray, tangent: np.ndarray) -> None:
        self.value, self.tangent, self.shape = value, tangent, value.shape

    def __add__(self, other: Any) -> "Dual":
        if isinstance(other, Dual):
            return Dual(self.value + other.value, self.tangent + other.tangent)
        return Dual(self.value + other, self.tangent)

    def __mul__(self, other: Any) -> "Dual":
        if isinstance(other, Dual):
            return Dual(self.value * other.value, self.tangent * other.value + self.value * other.tangent)
        return Dual(self.value * other, self.tangent * other)

    def __neg__(self) -> "Dual":
        return Dual(-self.value, -self.tangent)

    def __sub__(self, other: Any) -> "Dual":
        return self + -other

    def __truediv__(self, constant: Any) -> "Dual":
        return Dual(self.value / constant, self.tangent / constant)

    def __rtruediv__(self, constant: Any) -> "Dual":
        quotient = np.divide(constant, self.value)
        return Dual(quotient, self.tangent * (-quotient / self.value))

    def __getitem__(self, index: Any) -> "Dual":
        return Dual(self.value[index], self.tangent[index])  # every index begins with an ellipsis

    def reshape(self, *shape: int) -> "Dual":
        return Dual(self.value.reshape(shape), self.tangent.reshape(len(self.tangent), *shape))

    def swapaxes(self, *axes: int) -> "Dual":
        return Dual(self.value.swapaxes(*axes), self.tangent.swapaxes(*axes))

    def sum(self, **options: Any) -> "Dual":
        return Dual(self.value.sum(**options), self.tangent.sum(**options))

    def exp(self) -> "Dual":
        value = np.exp(self.value)
        return Dual(value, self.tangent * value)

    def sqrt(self) -> "Dual":
        value = np.sqrt(self.value)
        return Dual(value, self.tangent * (0.5 / value))

    @staticmethod
    def divide(constant: Any, x: "Dual") -> "Dual":
        return x.__rtruediv__(constant)

    @staticmethod
    def concatenate(parts: Sequence["Dual"], axis: int) -> "Dual":
        values, tangents = [part.value for part in parts], [part.tangent for part in parts]
        return Dual(np.concatenate(values, axis), np.concatenate(tangents, axis))


class Duals(Values):
    """The operations of `base`, with derivatives."""

    xp = Dual

    def __init__(self, base: Values) -> None:
        super().__init__(base.past)
        self.base = base

    def seed(self, state: np.ndarray) -> Dual:
        """The state, with every coordinate direction."""
        return Dual(state, self.constant(np.eye(state.size).reshape(state.size, *state.shape)))

    def number(self, x: Any) -> Any:
        return self.base.number(x)

    def constant(self, array: Any) -> Tensor:
        return self.base.constant(array)

    def pi(self) -> Any:
        return self.base.pi()

    def clamp(self, x: Any) -> Any:
        return self.base.clamp(x)

    def product(self, weight: np.ndarray, x: Dual, transposed: bool = False) -> Dual:
        both = self.base.product(weight, np.concatenate([x.value[None], x.tangent]), transposed)
        return Dual(both[0], both[1:])

    def matmul(self, a: Dual, b: Tensor) -> Dual:
        matmul = self.base.matmul
        if not isinstance(b, Dual):
            return Dual(matmul(a.value, b), matmul(a.tangent, b))
        by_right = matmul(np.broadcast_to(a.value, a.tangent.shape), b.tangent)
        return Dual(matmul(a.value, b.value), matmul(a.tangent, b.value) + by_right)

    def softmax(self, scores: Dual, visible: np.ndarray | None = None) -> Dual:
        p = self.base.softmax(scores.value, visible)
        weighted = scores.tangent * p
        return Dual(p, weighted - p * weighted.sum(axis=-1, keepdims=True))
