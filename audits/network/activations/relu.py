"""max(0, g), which is affine on a set on which each gate keeps its sign or does not move."""

from typing import Any, NoReturn

import numpy as np

from audits.arithmetic.balls import Balls
from audits.arithmetic.sizes import Sizes
from audits.network.activations import Activation
from audits.network.layers import Linear
from audits.outcomes.failures import Rejected, require


class Relu(Activation):
    def switch(self, g: Balls) -> Balls:
        """1 or 0, or all of [0, 1] where the ball holds both signs."""
        on, off = (g.mid >= g.rad).astype(int), (g.mid < -g.rad).astype(int)
        return Balls((1 + on - off).astype(object), (1 - on - off).astype(object), 1).at(g.bits)

    def first(self, g: Balls, s: Balls) -> Balls:
        """Where the sign is open, `third` passes only a gate that does not move, and any number serves."""
        return s.center

    def second(self, g: Balls, s: Balls) -> Balls:
        return Balls.points(g.mid * 0, g.bits)

    def third(self, g: Balls, s: Balls, drifts: Sizes, gate: Linear) -> Sizes:
        room = abs(g) - drifts.balls(g.bits)
        tables = [gate.weight, *([gate.lora.up] if gate.lora else [])]
        for neuron in np.flatnonzero(room.mid <= room.rad):
            moves = any(table.read(neuron).any() for table in tables)
            require(not moves, f"neuron {neuron}: τ_g < |g| fails, so its ReLU may switch on the set")
        return Sizes.of(g.mid * 0)

    def on_arcs(self, g: Any) -> NoReturn:
        raise Rejected("a ReLU is not analytic, so it has no curve models")


RELU = Relu()
