"""The Jacobian of a mixture of experts, and its bend on a set on which the router's choice is fixed."""

from gmpy2 import mpq

from audits.arithmetic.ellipsoids import Ellipsoid, image, segments
from audits.arithmetic.matrices import Matrix
from audits.arithmetic.rationals import less
from audits.arithmetic.sizes import Sizes
from audits.network.experts import Experts, Routing
from audits.network.values import Traces
from audits.second_level.matrices import BITS, Weights
from audits.second_level.points.bodies import LinearMlp
from audits.second_level.points.sets import centered, moving_weights


class Position:
    """A softmax average whose values are the chosen experts, and perhaps zeros."""

    def __init__(self, experts: Experts, routing: Routing, traces: Traces, weights: Weights) -> None:
        self.routing, self.p = routing, routing.weights.at(BITS)
        self.router = weights(experts.router)[routing.order]
        self.scores = centered(self.router[: self.p.shape[0]], self.p)
        self.deviations = centered(routing.values.matrix(), self.p)
        members = (experts.members[e] for e in routing.order)
        self.chosen = [LinearMlp(next(members), traces, slice(i, i + 1), weights) for i in routing.rows]
        by_values = (mlp.jacobian * self.p[j : j + 1].matrix() for j, mlp in enumerate(self.chosen))
        self.jacobian = sum(by_values, (self.deviations * self.p.matrix().T).T @ self.scores)

    def require_fixed(self, axes: Matrix, bits: int) -> None:
        """On the set, each chosen logit stays above each other."""
        moves, z, k = image(self.router, axes, bits), self.routing.logits, len(self.chosen)
        for j in range(k if k < z.shape[0] else 0):
            falls = Sizes.row_norms(moves[k:] - moves[j : j + 1].repeated(z.shape[0] - k)).balls(BITS)
            inequality = f"the router's choice: 0 < the lead of expert {self.routing.order[j]} on the set"
            less(mpq(0), (z[j : j + 1] - z[k:] - falls).lower(), inequality)

    def bend(self, axes: Matrix, bits: int) -> Ellipsoid:
        """Lemma 9, where values with images W_j and bends V_j add Σ 2p̂_j c_j (W_j + V_j) + p̄_j V_j."""
        self.require_fixed(axes, bits)
        rates, lengths = moving_weights(Sizes.of(self.p), Sizes.row_norms(image(self.scores, axes, bits)))
        parts = [segments(self.deviations, lengths, bits)]
        for j, mlp in enumerate(self.chosen):
            twice = 2 * rates[j : j + 1].upper()
            parts.append(Ellipsoid.of(image(mlp.jacobian, axes, bits), bits).scaled(twice))
            parts.append(mlp.bend(axes, bits).scaled(twice + self.p[j : j + 1].upper()))
        return Ellipsoid.sum(parts)


class LinearExperts:
    """At some rows of the trace, which are the positions of the state. Their bends make a product."""

    def __init__(self, experts: Experts, traces: Traces, rows: slice, weights: Weights) -> None:
        self.positions = [Position(experts, routing, traces, weights) for routing in traces[experts][rows]]
        self.jacobian = Matrix.diagonal([position.jacobian for position in self.positions])

    def bend(self, axes: Matrix, bits: int) -> Ellipsoid:
        pairs = zip(self.positions, axes.split(len(self.positions)), strict=True)
        return Ellipsoid.beside([position.bend(own, bits) for position, own in pairs])
