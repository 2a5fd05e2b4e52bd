"""Arrays of balls in float64, each entry with its own radius, for bounds that need few bits (Lemma G2b)."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from flint import arb

from prover.arithmetic.balls import UNIT, Rounded, midpoints, nearly, radii, up


class Rough(Rounded):
    """All arrays within `rad` of `mid`, entry by entry. No radius is below τ."""

    __array_ufunc__ = None

    def __init__(self, mid: np.ndarray, rad: np.ndarray) -> None:
        self.mid, self.rad, self.shape = mid, rad, mid.shape

    @staticmethod
    def of(x: Any) -> "Rough":
        """Encloses a number, or an array of exact floats or of balls of any kind."""
        if isinstance(x, Rough):
            return x
        if not isinstance(x, Rounded) and (x := np.asarray(x)).dtype != object:
            return Rough(x.astype(float), up(np.zeros(x.shape)))
        return Rough(mid := midpoints(x), up(radii(x) + UNIT * np.abs(mid)))

    @staticmethod
    def concatenate(parts: Sequence["Rough"], axis: int = 0) -> "Rough":
        return Rough(
            *(np.concatenate(own, axis) for own in zip(*((x.mid, x.rad) for x in parts), strict=True))
        )

    @property
    def floats(self) -> np.ndarray:
        return self.mid

    @property
    def radii(self) -> np.ndarray:
        return self.rad

    @cached_property
    def sizes(self) -> np.ndarray:
        return up(np.abs(self.mid) + self.rad)

    def widened(self, radius: np.ndarray | float) -> "Rough":
        return Rough(self.mid, up(self.rad + radius))

    def _arranged(self, move: Callable[[np.ndarray], np.ndarray]) -> "Rough":
        return Rough(move(self.mid), move(self.rad))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> "Rough":
        return self._arranged(lambda x: x[index])

    def reshape(self, *shape: int) -> "Rough":
        return self._arranged(lambda x: x.reshape(shape))

    def swapaxes(self, first: int, second: int) -> "Rough":
        return self._arranged(lambda x: x.swapaxes(first, second))

    def __neg__(self) -> "Rough":
        return Rough(-self.mid, self.rad)

    def __add__(self, other: Any) -> "Rough":
        other = Rough.of(other)
        return Rough(self.mid + other.mid, up(self.rad + other.rad + UNIT * (self.sizes + other.sizes)))

    def _blur(self, terms: int) -> np.ndarray:
        """The radii, with each entry's share of the rounding in a sum of so many products."""
        return self.rad + 2 * terms * UNIT * self.sizes

    def __mul__(self, other: Any) -> "Rough":
        other = Rough.of(other)
        return Rough(self.mid * other.mid, up(self._blur(1) * other.sizes + np.abs(self.mid) * other.rad))

    __radd__, __rmul__ = __add__, __mul__

    def __matmul__(self, other: "Rough") -> "Rough":
        return Rough(
            self.mid @ other.mid, up(self._blur(self.shape[-1]) @ other.sizes + np.abs(self.mid) @ other.rad)
        )

    def through(self, weight: np.ndarray) -> "Rough":
        """self · weight, for a stored matrix."""
        mid = self.mid @ (matrix := weight.astype(float))
        return Rough(mid, up(self._blur(len(matrix)) @ np.abs(matrix, out=matrix)))

    def sum(self, axis: int, keepdims: bool = False) -> "Rough":
        blur = self._blur(self.shape[axis]).sum(axis, keepdims=keepdims)
        return Rough(self.mid.sum(axis, keepdims=keepdims), up(blur))

    def __truediv__(self, number: int) -> "Rough":
        return self * (1 / arb(number))

    def __rtruediv__(self, number: int) -> "Rough":
        return self.by_arb(lambda x: number / x)

    def by_arb(self, function: Callable[[np.ndarray], np.ndarray]) -> "Rough":
        """A function of Arb's balls."""
        return Rough.of(function(nearly(self)))
