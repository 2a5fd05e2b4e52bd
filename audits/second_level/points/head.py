"""The soft token's bend on a set, its response to logit errors, and a token's lead (Lemma 9)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.elementary import exps_above
from audits.arithmetic.ellipsoids import Ellipsoid, image, segments
from audits.arithmetic.matrices import Matrix
from audits.network.map import Head, Network
from audits.second_level.matrices import BITS, LinearHead, about, lead
from audits.second_level.points.sets import moving_weights

LIKELY = 4096  # tokens whose segments keep their directions; those of the others make one ball


class HeadOnSets(LinearHead):
    """The head at one row, and on sets of what the output matrix reads. Vectors follow `order`."""

    def __init__(self, network: Network, head: Head, sets: Sequence[Matrix], bits: int) -> None:
        super().__init__(network, head, slice(1), bits)
        self.logits, self.weights = head.logits[0][self.order].at(BITS), self.p[0][self.order]
        distances: list[Balls] = []
        parts: list[list[Balls]] = [[] for _ in sets]

        def visit(part: slice, values: Matrix, outputs: Matrix) -> None:
            distances.append(Balls.row_norms(values, BITS))
            for found, moves in zip(parts, self.moves(part, outputs, sets), strict=True):
                found.append(moves)

        (self.jacobian,) = self.jacobians(self.out[0], self.mean[0], visit)
        self.distances, self.readouts = Balls.join(distances), [self.readout(Balls.join(x)) for x in parts]

    def moves(self, part: slice, outputs: Matrix, sets: Sequence[Matrix]) -> list[Balls]:
        """For each set, at least how far these centered logits go on it."""
        return [Balls.row_norms(image(outputs, axes, self.bits), BITS) for axes in sets]

    def readout(self, moves: Balls) -> "Readout":
        return Readout(self, moves, None)

    def segments(self, lengths: Balls) -> Ellipsoid:
        """Holds every Σ t_j (E_j − o) with |t_j| ≤ `lengths[j]`."""
        likely = about(self.network.embedding, self.order[:LIKELY], self.out, self.bits)
        near = segments(likely, lengths[:LIKELY], self.bits)
        if len(self.order) <= LIKELY:
            return near
        radius = (lengths[LIKELY:] * self.distances[LIKELY:]).sum().upper()
        return Ellipsoid.sum([near, Ellipsoid(Matrix.identity(self.network.width) * radius**2)])


@dataclass(frozen=True)
class Readout:
    """The head on a set. For each logit, `moves` holds T·τ_j, and `bends` holds T·B_j if there is a cap."""

    head: HeadOnSets
    moves: Balls
    bends: Balls | None

    def bend(self) -> Ellipsoid:
        p, coldness = self.head.weights, self.head.coldness[0]
        _, lengths = moving_weights(p, self.moves * coldness, self.bends and self.bends * coldness)
        return self.head.segments(lengths)

    def noise(self, logit_error: mpq) -> Ellipsoid:
        """Holds what logit errors of that size add to the soft token."""
        p, coldness = self.head.weights, self.head.coldness[0]
        growth = exps_above((self.moves + 2 * logit_error) * coldness)
        return self.head.segments((p * (growth * 2 - 1)).capped(mpq(2)) * (coldness * logit_error))

    def lead(self, token: int) -> mpq:
        """At most the token's lead on the set."""
        logits, moves = self.head.logits, self.moves.at(BITS).tops()
        return lead(Balls(logits.mid, logits.rad + moves.mid, BITS), int(np.argmax(self.head.order == token)))
