"""A pass through the blocks in digits, whose precision falls with the accuracy that is left."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from prover.arithmetic.balls import precision, require
from prover.arithmetic.digits import BITS, Digits, places_for
from prover.arithmetic.series import FAR_BITS
from prover.enclosure.long import Long
from prover.enclosure.values import Balls
from prover.model.forward import Forward, KeysValues, Tree
from prover.model.network import Network
from prover.model.setting import Setting
from prover.runtime.errors import Widened

T = TypeVar("T")

LOSS_PER_BLOCK = 7.5  # bits; a first guess, which decides the time and nothing else
LOSS_IF_CENTERED = 9  # the same for networks such as GPT-2
GUARD = 24  # bits kept below the largest error
SCALARS = 64  # further bits of Arb's numbers, for their integer parts


def accuracy_of(x: Digits) -> int:
    """An n such that every entry is known within 2^-n."""
    if not x.radius < math.inf:
        raise Widened
    return BITS * x.places - math.frexp(max(x.radius, 1))[1]


@dataclass(frozen=True)
class Descent:
    """A pass through `blocks` blocks that starts `bits` after the point, and ends within 2^-accuracy."""

    blocks: int
    accuracy: int
    bits: int

    def begin(self, setting: Setting, past: Sequence[KeysValues] = (), tree: Tree | None = None) -> Forward:
        """A pass over the positions after `past`. Arb must work at the precision of `scalars`."""
        return Forward(Long(places_for(self.bits), past, tree), setting.network, setting.subject)

    @property
    def scalars(self) -> int:
        return self.bits + SCALARS

    def run(self, forward: Forward, h: Digits, start: int = 0, stop: int | None = None) -> Digits:
        """The residual after the blocks from `start` up to `stop`."""
        for index in range(start, self.blocks if stop is None else stop):
            h = self.settled(forward, index, forward.block(index, h))
        return h

    def through(self, forward: Forward, x: Digits, stop: int | None = None) -> Digits:
        """The same from some embeddings."""
        return self.run(forward, forward.enter(x), 0, stop)

    def settled(self, forward: Forward, index: int, h: Digits) -> Digits:
        """The residual h after block `index`, once it is known to be narrow enough."""
        attention = forward.network.blocks[index].attention
        left = min(map(accuracy_of, (h, *forward.ops.seen[attention.layer]) if attention else (h,)))
        if left <= self.accuracy:
            raise Widened(self.accuracy + 2 * GUARD + (self.bits - left) * self.blocks // (index + 1))
        return h.at(min(h.places, places_for(left + GUARD)))


def at_head(setting: Setting) -> Forward:
    """The head works in Arb, which keeps the relative accuracy of small probabilities."""
    return Forward(Balls(), setting.network, setting.subject)


def first_bits(network: Network, accuracy: int) -> int:
    """For `descend` through about all blocks, where its own guess would be too low. Otherwise 0."""
    centered = any(block.norm and block.norm.centered for block in network.blocks)
    return centered * (accuracy + GUARD + LOSS_IF_CENTERED * (len(network.blocks) + 1))


def descend(work: Callable[[Descent], T], blocks: int, accuracy: int, least: int = 0) -> T:
    """The result of `work` at the first precision, from `least` bits on, at which its balls stay narrow."""
    bits = max(least, accuracy + GUARD + round(LOSS_PER_BLOCK * blocks))
    while True:
        descent = Descent(blocks, accuracy, BITS * places_for(bits))
        require(descent.bits <= FAR_BITS, f"the text needs more than {FAR_BITS} bits of precision")
        try:
            with precision(descent.scalars):
                return work(descent)
        except Widened as widened:
            bits = max(widened.bits or 2 * descent.bits, descent.bits + 1)
