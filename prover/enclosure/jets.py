"""A function of a stage's input near its node: value, Jacobian, slope and bend (Lemma 8)."""

from dataclasses import dataclass

import numpy as np
from flint import arb
from scipy.linalg import block_diag

from prover.arithmetic.balls import ceiling, largest, require, sizes, up
from prover.arithmetic.matrices import Matrix
from prover.enclosure.values import Balls
from prover.model.network import Norm


@dataclass(frozen=True)
class Jet:
    """`value` (positions × width) and `tangent` enclose y and Dy at the node; None is the identity.

    Over the whole ball, `slope` bounds ‖Dy‖, `bend` bounds ‖D²y‖, and `rows` the gradient of each entry.
    """

    value: np.ndarray
    tangent: Matrix | None
    slope: arb
    bend: arb
    rows: np.ndarray | None = None

    @staticmethod
    def seed(value: np.ndarray) -> "Jet":
        return Jet(value, None, arb(1), arb(0))

    @property
    def jacobian(self) -> Matrix:
        return self.tangent or Matrix(np.eye(self.value.size))

    @property
    def row_slopes(self) -> np.ndarray:
        return np.full(self.value.size, bound(self.slope)) if self.rows is None else self.rows


def bound(x: arb) -> float:
    """A float upper bound that is fit for the products of Lemma 1."""
    return up(ceiling(x))


def peak(x: np.ndarray) -> arb:
    """An upper bound on the entries of a nonnegative float expression."""
    return arb(up(float(x.max())))


class Normalization:
    """A norm near the balls x, for inputs within `reach` of them."""

    def __init__(self, ops: Balls, norm: Norm, x: np.ndarray, reach: arb) -> None:
        count, width = x.shape
        root = arb(width).sqrt()
        self.value, inverse = ops.normalized(norm, x)
        least = 1 / largest(inverse.flat) - reach / root
        require(least > 0, "the input of a norm is not bounded away from zero")
        self.slope = (1 / least).upper()
        self.bend = (3 / (2 * least * least * root)).upper()
        # The Jacobian is symmetric: diag(1/σ) (I − NNᵀ), with N made of each position's n/√d and 1/√d.
        columns = [np.stack([n, np.full(width, arb(1))] if norm.centered else [n], 1) for n in self.value]
        self._directions = Matrix.of(block_diag(*columns) * (1 / root))
        self._scales = np.repeat(inverse[:, 0], width) if count > 1 else inverse[0]

    def after(self, tangent: Matrix) -> Matrix:
        """Dn · tangent."""
        return (tangent - self._directions @ (self._directions.T @ tangent)).scale_rows(self._scales)

    def before(self, tangent: Matrix) -> Matrix:
        """tangent · Dn."""
        return (tangent - (tangent @ self._directions) @ self._directions.T).scale_columns(self._scales)


def value_sizes(jet: Jet, radius: arb) -> np.ndarray:
    """Bounds on the size of each entry over the ball."""
    return up(sizes(jet.value).ravel() + jet.row_slopes * bound(radius))
