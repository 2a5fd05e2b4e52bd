"""The forward pass, written once over a few operations.

Three passes supply them: on values (values.py), on Jacobians and bends (second_level/points/jets.py), and on
the arcs of an ellipse (second_level/curves/slopes.py). T holds the vectors of some positions.
"""

from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING, Protocol, TypeVar

import numpy as np

from audits.arithmetic.rationals import entries, exact
from audits.network.layers import Attention, Block, Branch, Gain, Linear, Mlp, Norm
from audits.outcomes.failures import within

if TYPE_CHECKING:
    from audits.network.experts import Experts
    from audits.network.map import Network

T = TypeVar("T")


class Blocks(Protocol[T]):
    """A pass that has one rule for all the branches of a block."""

    def block(self, block: Block, h: T) -> T:
        with within(f"layer {block.layer}"):
            y = self.branches(block.branches, self.normed(block.before, h))
            h = self.normed(block.closing, self.skip(h, self.normed(block.after, y)))
        for steering in block.steering:
            h = self.shift(h, entries(steering.vector) * exact(steering.alpha))
        return h

    def final(self, network: "Network", h: T) -> T:
        """What the output matrix reads."""
        x = self.normed(network.final_norm, h)
        return self.linear(network.project_out, x) if network.project_out else x

    def normed(self, norm: Norm | None, x: T) -> T:
        return self.norm(norm, x) if norm else x

    def norm(self, norm: Norm, x: T) -> T: ...

    def linear(self, linear: Linear, x: T) -> T: ...

    def branches(self, branches: Sequence[Branch], x: T) -> T: ...

    def skip(self, h: T, y: T) -> T:
        """h + y, where h is the block's input."""

    def shift(self, h: T, rationals: np.ndarray) -> T: ...


class Bodies(Blocks[T], Protocol[T]):
    """A pass that goes through the branches operation by operation."""

    def branches(self, branches: Sequence[Branch], x: T) -> T:
        outputs = [self.body(body, self.gain(gain, x) if gain else x) for body, gain in branches]
        return reduce(self.add, outputs)

    def body(self, body: "Attention | Mlp | Experts", x: T) -> T:
        if isinstance(body, Attention):
            q = self.normed(body.query_norm, self.linear(body.query, x))
            k = self.normed(body.key_norm, self.linear(body.key, x))
            return self.linear(body.out, self.attend(body, q, k, self.linear(body.value, x)))
        if isinstance(body, Mlp):
            g, u = self.linear(body.gate, x), self.linear(body.up, x) if body.up else None
            return self.linear(body.down, self.neurons(body, g, u))
        return self.route(body, x)

    def gain(self, gain: Gain, x: T) -> T: ...

    def add(self, x: T, y: T) -> T: ...

    def attend(self, attention: Attention, q: T, k: T, v: T) -> T:
        """Rotate the queries and keys, and average the values by the softmax of the scores."""

    def neurons(self, mlp: Mlp, g: T, u: T | None) -> T:
        """activation(g) ⊙ u."""

    def route(self, experts: "Experts", x: T) -> T: ...
