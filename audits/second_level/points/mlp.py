"""The Jacobian of an MLP, and its bend (Lemma 8)."""

from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.ellipsoids import Ellipsoid, image
from audits.arithmetic.matrices import FINE, MEDIUM, Matrix
from audits.arithmetic.rationals import hypot, root
from audits.network.layers import Mlp
from audits.network.values import Traces
from audits.second_level.matrices import BITS, Weights


class LinearMlp:
    """An MLP at some rows of its trace, which are the positions of the state."""

    def __init__(self, mlp: Mlp, traces: Traces, rows: slice, weights: Weights) -> None:
        self.mlp, self.gate, self.down = mlp, weights(mlp.gate), weights(mlp.down)
        self.up = mlp.up and weights(mlp.up)
        self.g, self.switch, self.u = (x and x[rows].at(BITS) for x in traces[mlp])
        self.first = mlp.activation.first(self.g, self.switch)
        self.jacobian = Matrix.diagonal([self._jacobian(i) for i in range(self.g.shape[0])])

    def _jacobian(self, i: int) -> Matrix:
        """down (diag(f′u) gate + diag(f) up). The sum stays FINE, as `down` would magnify its rounding."""
        inner = self.gate.at(FINE) * (self.first[i] * self.u[i] if self.up else self.first[i]).matrix().T
        if self.up:
            inner += self.up.at(FINE) * (self.g[i] * self.switch[i]).matrix().T
        return self.down @ inner

    def _lengths(self, i: int, gates: Matrix, drifts: Balls, axes: Matrix, bits: int) -> Balls:
        """c of Lemma 8: neuron j bends by at most c_j times a size that its gate takes on the set."""
        second, third = self.mlp.activation.higher(self.g[i], self.switch[i], drifts, self.mlp.gate)
        if not self.up:
            return drifts * (abs(second) + third * drifts * mpq(1, 2))
        ups, u = image(self.up, axes, bits).at(MEDIUM), self.u[i]
        moves, own, its = Balls.row_norms(ups, BITS), second * u, self.first[i] * 2
        both = gates.center * own.matrix().T + ups.center * its.matrix().T  # ℓ on the axes
        combined = Balls.row_norms(both, BITS) + abs(own) * gates.radius + abs(its) * ups.radius
        return combined + drifts * (third * drifts * abs(u) + (abs(second) + third * drifts) * moves * 3)

    def bend(self, axes: Matrix, bits: int) -> Ellipsoid:
        """down · λ diag(c / μ), where the neurons of all positions make one vector."""
        scaled, ratios, blurs = [], [], []
        for i, own in enumerate(axes.split(self.g.shape[0])):
            gates = image(self.gate, own, bits).at(MEDIUM)
            drifts = Balls.row_norms(gates, BITS).tops()
            lengths = self._lengths(i, gates, drifts, own, bits).tops()
            mu = (lengths * drifts.reciprocal()).tops().sqrt().center  # any positive numbers are sound
            scaled.append((gates.center * mu.matrix().T).T)
            ratios.append(lengths * mu.reciprocal())
            blurs.append(gates.radius * mu.upper())
        square = Ellipsoid.of(Matrix.blocks([scaled]), MEDIUM)
        fourth = Ellipsoid.of(square.gram, MEDIUM)
        reach = root(root(fourth.gram.norm) + fourth.spare) + square.spare + hypot(blurs)  # λ, by Lemma 2
        parts = [Ellipsoid.of(self.down.at(MEDIUM) * (x * reach).tops().matrix(), bits) for x in ratios]
        return Ellipsoid(Matrix.diagonal([x.gram for x in parts]), max(x.spare for x in parts))
