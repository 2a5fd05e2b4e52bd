"""The network's operations on Arb balls."""

import numpy as np
from flint import arb

from prover.arithmetic.balls import as_array, as_matrix, ball, balls, floors, largest, midpoints, require
from prover.arithmetic.exact import ExactWeights
from prover.model.activations import Pointwise
from prover.model.forward import Values
from prover.model.network import Mixture
from prover.model.rotary import Rotary
from prover.model.stored import PerMatrix
from prover.runtime.errors import TRY_NEARBY
from witnesses.numbers import Array, Dyadic

_sliced = PerMatrix(ExactWeights)
_sliced_transpose = PerMatrix(lambda weight: ExactWeights(weight.T))


def sliced(weight: np.ndarray, transposed: bool) -> ExactWeights:
    return (_sliced_transpose if transposed else _sliced)(weight)


def router_tie(mixture: Mixture) -> str:
    return f"in layer {mixture.layer} the router's choice is not proved: two experts are tied or too close"


class Balls(Values):
    """Every result holds the exact one, for all points of the operands."""

    def number(self, x: float | Dyadic) -> arb:
        return ball(x) if isinstance(x, Dyadic) else arb(x)

    def constant(self, array: np.ndarray | Array) -> np.ndarray:
        return balls(array)

    def pi(self) -> arb:
        return arb.pi()

    def clamp(self, x: arb) -> arb:
        return x.max(0).min(1)

    def apply(self, function: Pointwise, x: np.ndarray) -> np.ndarray:
        return function.on_balls(self, x)

    def chosen(self, mixture: Mixture, logits: np.ndarray) -> np.ndarray:
        """Refuses balls that do not decide the choice."""
        chosen = super().chosen(mixture, midpoints(logits))
        weakest = np.where(chosen, floors(logits), np.inf).min(axis=-1)
        strongest = np.where(chosen, -np.inf, -floors(-logits)).max(axis=-1)
        require(bool((weakest > strongest).all()), f"{router_tie(mixture)}; {TRY_NEARBY}")
        return chosen

    def stretch(self, rotary: Rotary | None) -> arb:
        """A bound on the norm of the rotation."""
        return largest([arb(1), rotary.gain(self)]) if rotary else arb(1)

    def product(self, weight: np.ndarray, x: np.ndarray, transposed: bool = False) -> np.ndarray:
        return sliced(weight, transposed).on_balls(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], -1)

    def matmul(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if a.ndim == 2:
            return as_array(as_matrix(a) * as_matrix(b))
        if b.ndim < a.ndim:  # one right factor for a whole batch
            rows = np.moveaxis(a, 0, -3)
            product = self.matmul(rows.reshape(*rows.shape[:-3], -1, a.shape[-1]), b)
            return np.moveaxis(product.reshape(*rows.shape[:-1], -1), -3, 0)
        return np.stack([self.matmul(left, right) for left, right in zip(a, b, strict=True)])

    def softmax(self, scores: np.ndarray, visible: np.ndarray | None = None) -> np.ndarray:
        weights = np.full(scores.shape, arb(0), object)  # Arb's exponents do not overflow
        np.exp(scores, out=weights, where=True if visible is None else visible)
        return weights * (1 / weights.sum(axis=-1, keepdims=True))
