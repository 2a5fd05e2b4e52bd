"""The network's operations on jets (Lemma 8)."""

from dataclasses import replace
from typing import Any

import numpy as np
from flint import arb

from prover.arithmetic.balls import bound, floors, midpoints, nearly, precise, radii, sizes, up
from prover.arithmetic.ellipsoids import Blocks, Ellipsoid, joined
from prover.arithmetic.matrices import Matrix
from prover.arithmetic.rows import Rows
from prover.enclosure.attention import attend
from prover.enclosure.experts import mixed
from prover.enclosure.jets import Jet, Room
from prover.enclosure.values import Balls
from prover.enclosure.weights import gains, linear_part
from prover.model.network import Affine, Dense, Heads, Mixture, Mlp
from prover.model.norms import Norm, Normalization

_SHORT = Balls()  # for the factors of derivatives, which need no more bits than a float has


class Calculus:
    """Jets whose bends hold on the set of `axes` about the body's input. Without axes they have none.

    They are those of the branch that the center takes, and `rooms` receives how far that branch holds.
    """

    def __init__(self, ops: Balls, axes: Matrix | None, rooms: list[Room]) -> None:
        self.ops, self.axes, self.rooms = ops, axes, rooms

    def add(self, x: Jet, y: Jet) -> Jet:
        bends = x.bends + y.bends
        return Jet(x.value + y.value, x.jacobian + y.jacobian, Ellipsoid.sum(bends) if bends else None)

    def linear(self, dense: Dense, x: Jet) -> Jet:
        count, width = x.value.shape
        matrix = whole = linear_part(dense)
        if count > 1 and (x.bend or not x.tangent):
            whole = Matrix.diagonal([matrix] * count)
        tangent = whole
        if x.tangent:
            tangent = Matrix.stack([matrix @ x.tangent[t * width : (t + 1) * width] for t in range(count)])
        return Jet(self.ops.linear(dense, x.value), tangent, x.bend and x.bend.image(whole))

    def affine(self, affine: Affine, x: Jet) -> Jet:
        gain = np.tile(gains(affine), len(x.value))
        bend = x.bend and Ellipsoid.of(x.bend.axes.scale_rows(gain))
        return Jet(self.ops.affine(affine, x.value), x.jacobian.scale_rows(gain), bend)

    def normalize(self, norm: Norm, x: Jet) -> Jet:
        n = Normalization(self.ops, norm, x.value)
        if self.axes is None:
            return Jet(n.value, n.after(x.jacobian))
        axes = x.jacobian @ self.axes
        axes = joined(axes, x.bend.axes) if x.bend else axes
        share, rest = n.bend(axes, axes.norm(), image := n.after(axes))
        parts = [image * share, rest, *([n.after(x.bend.axes)] if x.bend else [])]
        return Jet(n.value, n.after(x.jacobian), Ellipsoid.sum(map(Ellipsoid.of, parts)))

    @precise
    def _gate(self, mlp: Mlp, x: Jet, factor: Jet | None) -> tuple[Matrix, Blocks | None]:
        g, u = nearly(x.value).ravel(), factor and nearly(factor.value).ravel()
        switch = _SHORT.apply(mlp.activation, g)
        first = switch + g * mlp.activation.slope(_SHORT, g, switch)  # f′(g)
        if not mlp.activation.smooth:  # a constant neuron may sit on the kink
            first = np.where(np.tile(_moving(mlp), len(x.value)), first, arb(0))
        tangent = x.jacobian.scale_rows(first * u if factor else first)
        if factor:
            tangent = tangent + factor.jacobian.scale_rows(g * switch)
        return tangent, self._neurons(mlp, x, factor, g, u, switch, first) if self.axes else None

    def gate(self, mlp: Mlp, x: Jet, factor: Jet | None) -> Jet:
        return Jet(self.ops.gate(mlp, x.value, factor and factor.value), *self._gate(mlp, x, factor))

    def _neurons(
        self,
        mlp: Mlp,
        x: Jet,
        factor: Jet | None,
        g: np.ndarray,
        u: Any,
        switch: np.ndarray,
        first: np.ndarray,
    ) -> Blocks:
        """The bend of a layer of neurons."""
        assert self.axes
        assert x.bend is None and (factor is None or factor.bend is None), "a gate's inputs are linear"
        gates = Rows.of(x.jacobian, self.axes)
        drifts, second = gates.sizes, mlp.activation.second(_SHORT, g, switch)
        third = mlp.activation.third(_SHORT, g, switch, drifts)
        if not mlp.activation.smooth:
            self.rooms.append(_signs(mlp, x.value, drifts.reshape(x.value.shape)))
        if factor is None:
            lengths = up(drifts * up(sizes(second) + third * drifts / 2))
        else:
            ups = Rows.of(factor.jacobian, self.axes)
            own, its = second * u, 2 * first
            lengths = gates.combined(midpoints(own), ups, midpoints(its))
            lengths += up(radii(own)) * drifts + up(radii(its)) * ups.sizes
            rest = third * drifts * sizes(u) + 3 * up(sizes(second) + third * drifts) * ups.sizes
            lengths = up(lengths + drifts * up(rest))
        weights = up(np.sqrt(lengths / drifts))  # any positive numbers are sound
        return Blocks(up(up(lengths / weights) * bound(gates.reach(weights)))[:, None, None])

    def attend(self, layer: int, heads: Heads, queries: Jet, keys: Jet, values: Jet) -> Jet:
        return attend(self.ops, self.axes, layer, heads, queries, keys, values)

    def mix(self, mixture: Mixture, x: Jet) -> Jet:
        """The positions choose apart, so the bend is the product of theirs."""
        assert x.tangent is None, "a mixture is a whole body"
        width, jets = x.value.shape[1], []
        for t in range(len(x.value)):
            own = Calculus(self.ops, self.axes and self.axes[t * width : (t + 1) * width], self.rooms)
            jets.append(mixed(own, mixture, Jet(x.value[t : t + 1])))
        value = self.ops.mix(mixture, x.value)
        if len(jets) == 1:
            return replace(jets[0], value=value)
        bend = Blocks.product([jet.bends[0] for jet in jets]) if self.axes else None
        return Jet(value, Matrix.diagonal([jet.jacobian for jet in jets]), bend)


def _moving(mlp: Mlp) -> np.ndarray:
    """Which neurons have a weight that is not 0."""
    moving, update = (mlp.gate.weight != 0).any(axis=1), mlp.gate.update
    return moving | (update.up != 0).any(axis=1) if update else moving


def _signs(mlp: Mlp, g: np.ndarray, drifts: np.ndarray) -> Room:
    """How far each neuron that moves keeps its sign."""
    shares = Room.shares(np.maximum(floors(g), floors(-g)), drifts).min(axis=0)
    shares = np.where(_moving(mlp), shares, np.inf)
    neuron = int(shares.argmin())
    tie = f"in layer {mlp.layer} the sign of neuron {neuron} is not proved: its ReLU is at or too near 0"
    return Room(float(shares[neuron]), tie)
