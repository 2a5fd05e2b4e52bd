"""One step of a language model at any precision: its values alone, or with its drift (Lemma S1)."""

import math
from contextlib import AbstractContextManager

import numpy as np
from flint import arb

from prover.arithmetic.balls import precise, precision, require
from prover.arithmetic.digits import BITS, Digits, moved, places_for
from prover.arithmetic.matrices import Matrix
from prover.arithmetic.platform import check_platform
from prover.enclosure.continuations import LongHead
from prover.enclosure.descent import SCALARS, at_head
from prover.enclosure.drift import Drift, Lead
from prover.enclosure.head import Head
from prover.enclosure.long import Long
from prover.enclosure.prefix import stored_prefix
from prover.enclosure.stages import Slopes, block_stage
from prover.enclosure.weights import entry_matrix
from prover.model.forward import Forward
from prover.model.network import Mlp, records
from prover.model.setting import Setting
from prover.premises.legs import WIDTH
from prover.runtime.errors import TRY_NEARBY
from witnesses.numbers import Array

GUARD = 32  # bits that one block may lose; a guess, which decides no verdict
HEAD_PLACES = 2  # more than a block has, since sums over the vocabulary lose more
ROUGH = 4  # places of the balls on which Jacobians are taken
LEAST_LEAD = 2.0**-30  # which leaves room for a checker with other balls
KINK = 2.0**-12  # a ReLU whose sign is open gives its block's Jacobian a far larger share of radius


def _array(x: Digits, *shape: int) -> Array:
    """The midpoints."""
    integers, exponent = x.integers()
    return Array.of(np.array(integers, object).reshape(shape), exponent)


def _disturbance(x: Digits) -> arb:
    """At least the Euclidean distance of every member from the midpoints."""
    return arb(x.radius) * arb(x.size).sqrt() * arb((1, -BITS * x.places))


def _wide(h: Digits) -> Digits:
    """Holds all points within WIDTH of the midpoints."""
    return h.center.within(np.full((len(h), 1), moved(WIDTH, ROUGH)), ROUGH)


class Stepper:
    """Passes that keep about so many `bits` after the point, behind the stored prefix of this `accuracy`."""

    def __init__(self, setting: Setting, accuracy: int, bits: int) -> None:
        check_platform()
        self.setting, self.past = setting, stored_prefix(setting, accuracy)[1]
        self.places = places_for(bits + GUARD)
        with self.precision():
            self.blocks = Forward(Long(self.places, self.past), setting.network, setting.subject)
            self.head = Forward(LongHead(self.places + HEAD_PLACES), setting.network, setting.subject)

    def precision(self) -> AbstractContextManager[None]:
        return precision(BITS * (self.places + HEAD_PLACES) + SCALARS)

    def _residuals(self, states: Array) -> tuple[list[Digits], Digits]:
        """The residuals before the first block and after each, and the next states.

        Each holds the exact result for the midpoints of the one before.
        """
        with self.precision():
            x = Digits.of(states, self.places).reshape(*states.shape[:-1], self.setting.subject.window, -1)
            found = [self.blocks.enter(x)]
            for index in range(len(self.setting.network.blocks)):
                found.append(self.blocks.block(index, found[-1].center.at(self.places)))
            last = found[-1].center[..., -1:, :].at(self.places + HEAD_PLACES)
            token = self.head.soft_token(self.head.logits(last))
            return found, self.blocks.advance(x, token)

    def images(self, states: Array) -> Array:
        """Near F of a state, or of each row. Nothing is proved of them."""
        return _array(self._residuals(states)[1], *states.shape)

    @precise
    def step(self, drift: Drift, state: Array) -> tuple[Array, Lead]:
        """Take the drift through one step. The lead holds wherever the drift does."""
        network, subject, before = self.setting.network, self.setting.subject, drift.shape
        (h, *later), image = self._residuals(state)
        wide = Forward(Long(ROUGH, self.past), network, subject)
        drift.through(entry_matrix(network, subject.window) or Matrix(np.eye(h.size)), _disturbance(h))
        for index, (block, following) in enumerate(zip(network.blocks, later, strict=True)):
            jacobian = block_stage(wide, index, _wide(h)).jacobian
            for mlp in records(block, Mlp)[:1]:
                require(
                    mlp.activation.smooth or jacobian.rad < jacobian.size * KINK,
                    f"a ReLU of layer {mlp.layer} is at or too near 0; {TRY_NEARBY}",
                )
            drift.through(jacobian.plus_identity(float(block.residual)), _disturbance(h := following))

        point = Slopes(Matrix(np.full((h.size, 1), WIDTH)), WIDTH * arb(h.size).sqrt())  # any set will do
        head, memory = Head(at_head(self.setting), _wide(h).balls(), point), arb(float(subject.memory))
        token, margin, _ = head.lead()
        require(
            margin > LEAST_LEAD,
            f"no token is proved to lead: the two largest logits are tied or too close; {TRY_NEARBY}",
        )
        size, jacobian = math.prod(state.shape), head.stage.jacobian * (1 - memory)
        jacobian = Matrix(np.pad(jacobian.mid, ((size - network.width, 0), (0, 0))), jacobian.rad)
        kept = Matrix(np.eye(size)) * memory + Matrix(np.eye(size, k=network.width)) * (1 - memory)
        skips = [(kept, before)] if subject.window > 1 or subject.memory.mantissa else []
        drift.through(jacobian, _disturbance(image), *skips)
        return _array(image, size), (token, margin)
