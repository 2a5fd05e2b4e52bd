"""The soft token's bend on a set, its response to logit errors, and a token's lead (Lemma 9)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.ellipsoids import Ellipsoid, image, segments
from audits.arithmetic.matrices import FINE, MEDIUM, Matrix
from audits.arithmetic.sizes import Sizes
from audits.network.map import Head, Network
from audits.planning.points import improbable
from audits.second_level.matrices import BITS, LinearHead, about, lead
from audits.second_level.points.sets import Spread, moving_weights

LIKELY = 4096  # tokens whose segments keep their directions; those of the others make one ball


class HeadOnSets(LinearHead):
    """The head at one row, and on sets of what the output matrix reads. Vectors follow `order`."""

    def __init__(self, network: Network, head: Head, sets: Sequence[Spread], bits: int) -> None:
        super().__init__(network, head, slice(1), bits)
        self.logits, self.weights = head.logits[0][self.order].at(BITS), Sizes.of(self.p[0])[self.order]
        distances: list[np.ndarray] = []
        parts: list[list[np.ndarray]] = [[] for _ in sets]

        def visit(part: slice, values: Matrix, outputs: Matrix) -> None:
            distances.append(Sizes.row_norms(values).floats)
            for found, spread in zip(parts, sets, strict=True):
                moves = Sizes.row_norms(outputs) * spread.reach
                if bits == FINE or self.slopes or not improbable(self.weights, moves, self.coldness, found):
                    moves = self.moves(part, image(outputs, spread.whole, bits), spread.whole)
                found.append(moves.floats)

        (self.jacobian,) = self.jacobians(self.out[0], self.mean[0], visit)
        self.distances, *moves = (Sizes(np.concatenate(x, -1)) for x in (distances, *parts))
        self.readouts = list(map(self.readout, moves))
        self.likely = about(network.embedding, self.order[:LIKELY], self.out, MEDIUM if bits < FINE else FINE)

    def moves(self, part: slice, logits: Matrix, axes: Matrix) -> Sizes:
        """How far some centered logits go on a set, given their image."""
        return Sizes.row_norms(logits)

    def readout(self, moves: Sizes) -> "Readout":
        return Readout(self, moves, None)

    def segments(self, lengths: Sizes) -> Ellipsoid:
        """Holds every Σ t_j (E_j − o) with |t_j| ≤ `lengths[j]`."""
        near = segments(self.likely, lengths[:LIKELY], self.bits)
        if len(self.order) <= LIKELY:
            return near
        radius = (lengths[LIKELY:] * self.distances[LIKELY:]).sum()
        return Ellipsoid.sum([near, Ellipsoid(Matrix.identity(self.network.width) * radius**2)])


@dataclass(frozen=True)
class Readout:
    """The head on a set. For each logit, `moves` holds T·τ_j, and `bends` holds T·B_j if there is a cap."""

    head: HeadOnSets
    moves: Sizes
    bends: Sizes | None

    def bend(self) -> Ellipsoid:
        p, coldness = self.head.weights, self.head.coldness[0]
        _, lengths = moving_weights(p, self.moves * coldness, self.bends and self.bends * coldness)
        return self.head.segments(lengths)

    def noise(self, logit_error: mpq) -> Ellipsoid:
        """Holds what logit errors of that size add to the soft token."""
        p, coldness = self.head.weights, self.head.coldness[0]
        rises = p.rise((self.moves + 2 * logit_error) * coldness)  # p̄ (λ − 1), unless that exceeds 1
        return self.head.segments((p + rises * 2).capped(2) * coldness * logit_error)

    def lead(self, token: int, share: mpq | int = 1) -> mpq:
        """At most the token's lead on that share of the set, for a share of at most 1."""
        logits, moves = self.head.logits, (self.moves * share).balls(BITS)
        return lead(Balls(logits.mid, logits.rad + moves.mid, BITS), int(np.argmax(self.head.order == token)))
