"""Forward differentiation of the forward pass, over floats on any device or over balls.

There is a rule for each primitive of `Values`, so a new architecture needs none.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from prover.model.activations import Pointwise
from prover.model.forward import Tensor, Values
from prover.model.network import Dense, Mixture


class Dual:
    """An array with its derivatives, which have one more axis in front. Axes count from the end."""

    __array_ufunc__ = None  # so that numpy leaves array · Dual to __rmul__

    def __init__(self, value: Tensor, tangent: Tensor) -> None:
        self.value, self.tangent, self.shape = value, tangent, value.shape

    def __add__(self, other: Any) -> "Dual":
        if isinstance(other, Dual):
            return Dual(self.value + other.value, self.tangent + other.tangent)
        return Dual(self.value + other, self.tangent)

    def __mul__(self, other: Any) -> "Dual":
        if isinstance(other, Dual):
            return Dual(self.value * other.value, self.tangent * other.value + self.value * other.tangent)
        return Dual(self.value * other, self.tangent * other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Dual":
        return Dual(-self.value, -self.tangent)

    def __sub__(self, other: Any) -> "Dual":
        return self + -other

    def __truediv__(self, constant: Any) -> "Dual":
        return Dual(self.value / constant, self.tangent / constant)

    def __rtruediv__(self, constant: Any) -> "Dual":
        quotient = self.value.__rtruediv__(constant)  # a ball on the left would not give way to an array
        return Dual(quotient, self.tangent * (-quotient / self.value))

    def __getitem__(self, index: Any) -> "Dual":
        return Dual(self.value[index], self.tangent[index])  # every index begins with an ellipsis

    def reshape(self, *shape: int) -> "Dual":
        return Dual(self.value.reshape(shape), self.tangent.reshape(len(self.tangent), *shape))

    def swapaxes(self, *axes: int) -> "Dual":
        return Dual(self.value.swapaxes(*axes), self.tangent.swapaxes(*axes))

    def sum(self, **options: Any) -> "Dual":
        return Dual(self.value.sum(**options), self.tangent.sum(**options))


class _Functions:
    """What the forward pass takes from the array library `xp`, on duals."""

    def __init__(self, xp: Any) -> None:
        self.xp = xp

    def sqrt(self, x: Dual) -> Dual:
        value = self.xp.sqrt(x.value)
        return Dual(value, x.tangent * (0.5 / value))

    def concatenate(self, parts: Sequence[Dual], axis: int) -> Dual:
        values, tangents = [part.value for part in parts], [part.tangent for part in parts]
        return Dual(self.xp.concatenate(values, axis), self.xp.concatenate(tangents, axis))


class Differentiated(Values):
    """The operations of `base`, with derivatives."""

    def __init__(self, base: Values) -> None:
        super().__init__(base.past)
        self.base, self.xp = base, _Functions(base.xp)

    def table(self, numbers: np.ndarray) -> Tensor:
        return self.base.table(numbers)

    def number(self, x: Any) -> Any:
        return self.base.number(x)

    def constant(self, array: Any) -> Tensor:
        return self.base.constant(array)

    def pi(self) -> Any:
        return self.base.pi()

    def clamp(self, x: Any) -> Any:
        return self.base.clamp(x)

    def apply(self, function: Pointwise, x: Dual) -> Dual:
        value = self.base.apply(function, x.value)
        return Dual(value, x.tangent * function.slope(self.base, x.value, value))

    def chosen(self, mixture: Mixture, logits: Dual) -> np.ndarray:
        return self.base.chosen(mixture, logits.value)

    def product(self, weight: np.ndarray, x: Dual, transposed: bool = False) -> Dual:
        both = self.base.product(weight, self.base.xp.concatenate([x.value[None], x.tangent]), transposed)
        return Dual(both[0], both[1:])

    def matmul(self, a: Dual, b: Tensor) -> Dual:
        matmul = self.base.matmul
        if not isinstance(b, Dual):
            return Dual(matmul(a.value, b), matmul(a.tangent, b))
        by_right = matmul(self.base.xp.broadcast_to(a.value, a.tangent.shape), b.tangent)
        return Dual(matmul(a.value, b.value), matmul(a.tangent, b.value) + by_right)

    def softmax(self, scores: Dual, visible: np.ndarray | None = None) -> Dual:
        p = self.base.softmax(scores.value, visible)
        weighted = scores.tangent * p
        return Dual(p, weighted - p * weighted.sum(axis=-1, keepdims=True))


class Tangents(Differentiated):
    """Derivatives over floats, with a rule for the softmax that does not cancel where it is flat."""

    def linear(self, dense: Dense, x: Dual) -> Dual:
        self._last = dense.before, x
        return super().linear(dense, x)

    def last_input(self) -> Dual:
        """What the matrix of the latest dense layer has read."""
        before, x = self._last
        return self.affine(before, x) if before else x

    def softmax(self, scores: Dual, visible: np.ndarray | None = None) -> Dual:
        if visible is not None:
            return super().softmax(scores, visible)
        lifted, lift = self.lifted_softmax(scores)
        return Dual(lifted.value, lifted.tangent * self.base.xp.exp(-lift))

    def lifted_softmax(self, scores: Dual) -> tuple[Dual, Tensor]:
        """The softmax with its tangents times exp(lift), and the lift: the lead of the largest score.

        Taken relative to the leader's, the tangents keep all their digits however far it leads.
        """
        xp, values = self.base.xp, scores.value
        p = self.base.softmax(values)
        leader = self.table(np.arange(values.shape[-1])) == values.argmax(-1)[..., None]
        others = xp.where(leader, -np.inf, values)
        second = xp.amax(others, axis=-1, keepdims=True)
        relative = scores.tangent - xp.where(leader, scores.tangent, 0).sum(axis=-1, keepdims=True)
        weighted = relative * (xp.exp(others - second) * xp.amax(p, axis=-1, keepdims=True))
        lift = xp.amax(values, axis=-1, keepdims=True) - second
        return Dual(p, weighted - p * weighted.sum(axis=-1, keepdims=True)), lift
