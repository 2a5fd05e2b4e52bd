"""The head on sets if its logits are capped. Each logit then has a bend of its own in Lemma 9."""

import numpy as np

from audits.arithmetic.matrices import Matrix
from audits.arithmetic.sizes import Sizes
from audits.second_level.points.head import HeadOnSets, Readout


class CappedOnSets(HeadOnSets):
    def moves(self, part: slice, logits: Matrix, axes: Matrix) -> Sizes:
        """Two rows: how far the linear part of each centered logit goes, and each logit before the cap."""
        assert self.slopes
        slopes = self.slopes[0][self.order[part]].matrix().T
        centered = logits * slopes - (self.mean.matrix() @ axes).repeated(logits.shape[0])
        return Sizes(np.stack([Sizes.row_norms(x).floats for x in (centered, logits)]))

    def readout(self, moves: Sizes) -> Readout:
        assert self.network.cap
        bends = self.network.cap.bend(moves[1])
        return Readout(self, moves[0] + bends + (self.weights * bends).sum(), bends)
