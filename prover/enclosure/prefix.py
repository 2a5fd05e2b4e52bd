"""The prefix's keys and values as narrow balls, computed once and cached."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from flint import arb, ctx

from prover.arithmetic.balls import PRECISION, balls, magnitude, on_grid, power, precision, require
from prover.enclosure.cached import remembered
from prover.enclosure.values import Balls
from prover.model.forward import Forward, KeysValues
from prover.model.network import Network
from prover.model.setting import Setting
from witnesses.numbers import Array
from witnesses.records.subjects import LanguageModel

T = TypeVar("T")

ACCURACY = 104  # every key and value is known within 2^-ACCURACY
SPARE = 32  # bits by which the prefix is more accurate than a position after it
LOSS_PER_BLOCK = 12  # bits; a first guess, which decides the time and nothing else
GUARD = 24
MAX_BITS = 2**14
CHUNK = 32  # tokens in one pass


class Widened(Exception):
    """The balls grew too wide. `bits` is a starting precision that should do."""

    def __init__(self, bits: int) -> None:
        self.bits = bits


def radius_exponent(x: np.ndarray) -> int:
    """An exponent e with every radius at most 2^e."""
    total = sum(map(arb.rad, x.flat), power(-2 * MAX_BITS)).upper()
    require(total.is_finite(), "a value is not finite")
    mantissa, exponent = total.man_exp()
    return int(exponent) + mantissa.bit_length()


@dataclass(frozen=True)
class Descent:
    """A pass through `blocks` blocks that starts at `bits` of precision and ends within 2^-accuracy.

    Balls lose some bits in every block, so the precision falls with the accuracy that is left. This is
    the one place that changes the precision other than for the length of a `with`.
    """

    blocks: int
    accuracy: int
    bits: int

    def begin(self, network: Network, subject: LanguageModel, past: Sequence[KeysValues] = ()) -> Forward:
        """A pass over the positions after `past`, at the full precision."""
        ctx.prec = self.bits
        return Forward(Balls(past), network, subject)

    def run(self, forward: Forward, h: np.ndarray, start: int = 0, stop: int | None = None) -> np.ndarray:
        """The residual after the blocks from `start` up to `stop`. Lowers the current precision."""
        for index in range(start, self.blocks if stop is None else stop):
            h = self.settled(forward, index, forward.block(index, h))
        return h

    def settled(self, forward: Forward, index: int, h: np.ndarray) -> np.ndarray:
        """The residual h after block `index`, once it is known to be narrow enough."""
        attention = forward.network.blocks[index].attention
        parts = (h, *forward.ops.seen[attention.layer]) if attention else (h,)
        left = -max(map(radius_exponent, parts))
        if left < self.accuracy + 1:
            raise Widened(self.accuracy + 2 * GUARD + (self.bits - left) * self.blocks // (index + 1))
        ctx.prec = max(PRECISION, min(ctx.prec, left + magnitude(h) + GUARD))
        return h

    def read(self, network: Network, subject: LanguageModel) -> tuple[list[KeysValues], np.ndarray]:
        """Each layer's keys and values on the prefix, and the last residual.

        A chunk at a time, so that the masked half of the attention is neither computed nor held.
        """
        x = self.begin(network, subject).prefix()
        past: list[KeysValues] = []
        residuals = []
        for start in range(0, len(x), CHUNK):
            forward = self.begin(network, subject, past)
            residuals.append(self.run(forward, forward.enter(x[start : start + CHUNK])))
            past = forward.ops.lengthened()
        return past, np.concatenate(residuals)


def descend(work: Callable[[Descent], T], blocks: int, accuracy: int) -> T:
    """The result of `work` at the first precision at which its balls stay narrow."""
    bits = accuracy + 2 * GUARD + LOSS_PER_BLOCK * blocks
    while True:
        require(bits <= MAX_BITS, f"the text needs more than {MAX_BITS} bits of precision")
        try:
            with precision(bits):
                return work(Descent(blocks, accuracy, bits))
        except Widened as widened:
            bits = widened.bits


def stored_prefix(setting: Setting, accuracy: int = ACCURACY) -> tuple[int, list[Array]]:
    """The precision that the prefix needed, and for each layer its exact keys and values.

    They are within two steps of their grid of the true ones, and so within 2^-accuracy. Early layers have
    far finer grids, which a later position needs, since it loses bits in each block as the prefix does.
    """

    def work(descent: Descent) -> tuple[int, list[Array]]:
        past, _ = descent.read(setting.network, setting.subject)
        layers = [(x, max(radius_exponent(x), -descent.bits)) for x in map(np.stack, past)]
        return descent.bits, [on_grid(x, min(grid, -accuracy - 1)) for x, grid in layers]

    compute = functools.partial(descend, work, setting.network.prefix_blocks, accuracy)
    reads = "token_ids", "steering", "blend"
    return remembered(setting, ("prefix", accuracy), tuple[int, list[Array]], compute, reads)


@functools.lru_cache(maxsize=1)
def _as_balls(bits: int, layers: tuple[Array, ...]) -> list[KeysValues]:
    with precision(bits + PRECISION):
        return [(keys, values) for keys, values in (balls(x) + arb(0, (2, x.exponent)) for x in layers)]


def after_prefix(
    setting: Setting, work: Callable[[Descent, Forward], T], accuracy: int = ACCURACY - SPARE
) -> T:
    """The result of `work` on a pass after the prefix, which is precise enough for it to reach `accuracy`."""
    spare, network = SPARE, setting.network
    while True:
        bits, layers = stored_prefix(setting, accuracy + spare)
        descent, past = Descent(len(network.blocks), accuracy, bits), _as_balls(bits, tuple(layers))
        try:
            with precision(bits):
                return work(descent, descent.begin(network, setting.subject, past))
        except Widened:
            spare *= 4
