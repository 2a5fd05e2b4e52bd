"""Exact tangents of the forward pass in floats, which survive saturation."""

import numpy as np

from prover.model.duals import Differentiated, Dual
from prover.model.forward import Tensor


class Tangents(Differentiated):
    """Derivatives over floats, with a rule for the softmax that does not cancel where it is flat."""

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
