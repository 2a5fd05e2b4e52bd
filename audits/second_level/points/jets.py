"""The operations of the forward pass on Jacobians and bends: the chain rule of Lemma 7 within one stage."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from audits.arithmetic.ellipsoids import Ellipsoid, image
from audits.arithmetic.matrices import Matrix
from audits.network.forward import Blocks
from audits.network.layers import Attention, Branch, Gain, Linear, Mlp, Norm
from audits.network.map import Network
from audits.network.values import Traces
from audits.second_level.matrices import Weights, factors
from audits.second_level.points.bodies import LinearAttention, LinearMlp
from audits.second_level.points.norms import LinearNorm
from audits.second_level.points.sets import Spread


class Jet(NamedTuple):
    """A function of the stage's input, with the Jacobian J."""

    pull: Callable[[Matrix], Matrix]  # encloses M·J for a given M. It keeps no set alive.
    spreads: list[Spread]  # one for each of the stage's sets
    jacobian: Matrix | None = None  # J itself, from the branches on


@dataclass
class Jets(Blocks[Jet]):
    """One pass through one stage, at some rows of the traces of its values."""

    traces: Traces
    rows: slice
    weights: Weights
    bits: int
    sets: list[Spread]

    @property
    def input(self) -> Jet:
        return Jet(lambda matrix: matrix, self.sets)

    def norm(self, norm: Norm, x: Jet) -> Jet:
        rule, pull = LinearNorm(norm, self.traces, self.rows), x.pull
        spreads = [rule.on(spread, self.bits) for spread in x.spreads]
        return Jet(lambda matrix: pull(rule.pull(matrix)), spreads, x.jacobian and rule.push(x.jacobian))

    def linear(self, linear: Linear, x: Jet) -> Jet:
        return mapped(Matrix.diagonal([self.weights(linear)] * self._count), x, self.bits)

    def branches(self, branches: Sequence[Branch], x: Jet) -> Jet:
        """Their Jacobians add, and so do their bends. The bend of x goes through the sum only once."""
        rules = [(self._rule(body), gain and self._factors(gain)) for body, gain in branches]
        first, *others = (rule.jacobian * gain if gain else rule.jacobian for rule, gain in rules)
        inner = sum(others, first)
        jacobian, bits, spreads = x.pull(inner), self.bits, []
        for start, before in zip(self.sets, x.spreads, strict=True):
            bends = [rule.bend(before.whole * gain.T if gain else before.whole, bits) for rule, gain in rules]
            after = before.mapped(inner, bits, image(jacobian, start.linear, bits))
            bend = after.plus(Ellipsoid.sum(bends), bits)
            spreads.append(Spread(after.linear, rest=bend.axes(bits), holder=bend))
        return Jet(lambda matrix: matrix @ jacobian, spreads, jacobian)

    def skip(self, h: Jet, y: Jet) -> Jet:
        pull, pairs = y.pull, zip(h.spreads, y.spreads, strict=True)
        spreads = [Spread(x.linear + dx.linear, rest=dx.bend, holder=dx.holder) for x, dx in pairs]
        jacobian = y.jacobian and y.jacobian + Matrix.identity(y.jacobian.shape[0])
        return Jet(lambda matrix: matrix + pull(matrix), spreads, jacobian)

    def shift(self, h: Jet, rationals: np.ndarray) -> Jet:
        return h

    @property
    def _count(self) -> int:
        return self.rows.stop - self.rows.start

    def _factors(self, gain: Gain) -> Matrix:
        return Matrix.blocks([[factors(gain)] * self._count])

    def _rule(self, body: Any) -> Any:
        """What has the body's `jacobian`, and its `bend` on given axes."""
        if isinstance(body, Attention):
            return LinearAttention(body, self.traces, self.rows, self.weights)
        if isinstance(body, Mlp):
            return LinearMlp(body, self.traces, self.rows, self.weights)
        from audits.second_level.points.experts import LinearExperts

        return LinearExperts(body, self.traces, self.rows, self.weights)


def mapped(matrix: Matrix, x: Jet, bits: int) -> Jet:
    pull = x.pull
    return Jet(lambda left: pull(left @ matrix), [spread.mapped(matrix, bits) for spread in x.spreads])


def by_residual(network: Network, read: Jet, jacobian: Matrix) -> Matrix:
    """The head's Jacobian by the whole last residual, from that by what the output matrix reads."""
    unseen = Matrix.zeros(network.width, network.hidden * (network.subject.window - 1))
    return Matrix.blocks([[unseen, read.pull(jacobian)]])
