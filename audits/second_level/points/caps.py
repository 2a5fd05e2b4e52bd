"""The head on sets if its logits are capped. Each logit then has a bend of its own in Lemma 9."""

from collections.abc import Sequence

from audits.arithmetic.balls import Balls
from audits.arithmetic.ellipsoids import image
from audits.arithmetic.matrices import Matrix
from audits.second_level.matrices import BITS
from audits.second_level.points.head import HeadOnSets, Readout


class CappedOnSets(HeadOnSets):
    def moves(self, part: slice, outputs: Matrix, sets: Sequence[Matrix]) -> list[Balls]:
        """Two columns: how far the linear part of each centered logit goes, and each logit before the cap."""
        assert self.slopes
        slopes, found = self.slopes[0][self.order[part]].matrix().T, []
        for axes in sets:
            raw = image(outputs, axes, self.bits)
            centered = raw * slopes - (self.mean.matrix() @ axes).repeated(raw.shape[0])
            found.append(Balls.join([Balls.row_norms(x, BITS)[:, None] for x in (centered, raw)], 1))
        return found

    def readout(self, moves: Balls) -> Readout:
        assert self.network.cap
        bends = self.network.cap.bend(moves[:, 1])
        return Readout(self, moves[:, 0] + bends + (self.weights * bends).sum(), bends)
