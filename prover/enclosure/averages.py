"""How the weights of a softmax average move (Lemma 9)."""

from dataclasses import dataclass

import numpy as np
from flint import arb

from prover.arithmetic.balls import bound, exp_above, sizes, up
from prover.model.activations import TANH


def capped_bends(
    cap: float, steepness: np.ndarray, moves: np.ndarray, bends: np.ndarray | float
) -> np.ndarray:
    """The bends of numbers after a cap, from the balls tanh′ and from τ and B before it (Lemma 8)."""
    reach = up(moves + bends)
    return up(sizes(steepness) * bends + reach * reach * bound(TANH.CURVATURE / arb(cap)))


def drifts_of(weights: np.ndarray, moves: np.ndarray, bends: np.ndarray) -> np.ndarray:
    """τ_j, from bounds on p̄_j, on the linear parts of the centered scores and on B_j."""
    return up(moves + bends + up(float((weights * bends).sum())))


@dataclass(frozen=True)
class Softmax:
    """For each weight p_j: a bound on |p_j′|, and the length of the bend along its deviation v̄_j − ō."""

    slopes: np.ndarray
    lengths: np.ndarray

    @staticmethod
    def of(weights: np.ndarray, drifts: np.ndarray, score_bends: np.ndarray | float = 0.0) -> "Softmax":
        """From bounds on p̄_j, τ_j and B_j."""
        most = np.minimum(up(weights * exp_above(drifts)), 1)
        mean = up(float((most * drifts).sum()))
        centered = up(drifts + up(float((most * drifts * drifts).sum()) + mean * mean))
        return Softmax(up(most * centered), up(most * centered * centered + weights * score_bends))
