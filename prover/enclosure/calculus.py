"""The network's operations on jets (Lemma 8)."""

import numpy as np
from flint import arb

from prover.arithmetic.balls import sizes, up
from prover.arithmetic.matrices import Matrix
from prover.enclosure.attention import attend
from prover.enclosure.jets import Jet, Normalization, bound, peak, value_sizes
from prover.enclosure.values import Balls
from prover.enclosure.weights import linear_part
from prover.model.network import Activation, Affine, Dense, Heads, Norm


class Calculus:
    """Jets whose bounds hold on the ball of `radius` about the node."""

    def __init__(self, ops: Balls, weight_norms: dict[str, float], radius: arb) -> None:
        self.ops, self.weight_norms, self.radius = ops, weight_norms, radius

    def linear(self, dense: Dense, x: Jet) -> Jet:
        count, width = x.value.shape
        matrix, norm = linear_part(dense), self.weight_norms[dense.name]
        if x.tangent:
            tangent = Matrix.stack([matrix @ x.tangent[t * width : (t + 1) * width] for t in range(count)])
        else:
            tangent = matrix if count == 1 else Matrix(np.kron(np.eye(count), matrix.mid), matrix.rad)
        rows = np.tile(up(matrix.row_norms() * bound(x.slope)), count)
        return Jet(self.ops.linear(dense, x.value), tangent, x.slope * norm, x.bend * norm, rows)

    def affine(self, affine: Affine, x: Jet) -> Jet:
        gain = peak(np.abs(affine.gain.astype(float)))
        tangent = x.jacobian.scale_rows(np.tile(affine.gain, len(x.value)))
        return Jet(self.ops.affine(affine, x.value), tangent, x.slope * gain, x.bend * gain)

    def normalize(self, norm: Norm, x: Jet) -> Jet:
        n = Normalization(self.ops, norm, x.value, x.slope * self.radius)
        bend = n.slope * x.bend + n.bend * x.slope * x.slope
        return Jet(n.value, n.after(x.jacobian), n.slope * x.slope, bend)

    def gate(self, activation: Activation, x: Jet, factor: Jet | None) -> Jet:
        g, (c1, c3) = x.value, self.ops.cubic(activation)
        switch = self.ops.switch(activation, g)
        turning = switch * (1 - switch)
        value, derivative = g * switch, switch + g * turning * (g * g * (3 * c3) + c1)

        drift, reach = up(x.row_slopes * bound(self.radius)), value_sizes(x, self.radius)
        steep = up(bound(c1) + bound(3 * c3) * reach * reach)
        shape = up(2 * steep + reach * up(steep * steep + bound(6 * c3) * reach))
        f2 = up(sizes(turning).ravel() * bound(peak(steep * drift).exp()) * shape)
        f1 = up(sizes(derivative).ravel() + f2 * drift)
        if factor is None:
            bend = peak(f2 * x.row_slopes) * x.slope + peak(f1) * x.bend
            return Jet(value, x.jacobian.scale_rows(derivative.ravel()), peak(f1) * x.slope, bend)

        u = value_sizes(factor, self.radius)
        by_gate, by_factor = peak(f1 * u), peak(sizes(value).ravel() + f1 * drift)
        tangent = x.jacobian.scale_rows((derivative * factor.value).ravel())
        tangent = tangent + factor.jacobian.scale_rows(value.ravel())
        bend = peak(f2 * u * x.row_slopes) * x.slope + 2 * peak(f1 * x.row_slopes) * factor.slope
        bend += by_gate * x.bend + by_factor * factor.bend
        return Jet(value * factor.value, tangent, by_gate * x.slope + by_factor * factor.slope, bend)

    def attend(self, layer: int, heads: Heads, queries: Jet, keys: Jet, values: Jet) -> Jet:
        return attend(self.ops, self.radius, layer, heads, queries, keys, values)
