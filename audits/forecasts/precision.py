"""Chooses the precision at which a forest is run, and bounds the memory that this takes."""

import contextlib
from collections.abc import Callable
from typing import TypeVar

from audits.arithmetic.balls import Balls, Imprecise
from audits.arithmetic.elementary import MAX_BITS
from audits.arithmetic.rationals import exact, magnitude
from audits.failures import Rejected, require
from audits.network.forests import LOGITS
from audits.network.forward import ROWS, Network
from audits.network.layers import Attention
from audits.network.prefix import CHUNK, LOSS_PER_LAYER

Item = TypeVar("Item")

ACCURACY = 56  # bits after the point, of every mean and logit
LOSS_OUTSIDE = 72  # bits: a first guess for the first layer, the head and the means


def first_bits(network: Network) -> int:
    return ACCURACY + LOSS_OUTSIDE + LOSS_PER_LAYER * (len(network.blocks) // 2)


def accurate(x: Balls) -> Balls:
    if x.accuracy() < ACCURACY:
        raise Imprecise(f"a value is not known to {ACCURACY} bits")
    return x


def refined(attempt: Callable[[int], Item], network: Network, rows: int, memory: int) -> Item:
    """The result of the attempt, with half as many bits again whenever it is imprecise."""
    bits = first_bits(network)
    while bits <= MAX_BITS:
        need = memory_needed(network, rows, bits)
        require(need <= memory, f"{bits} bits may need {need >> 20} MiB; the limit is {memory >> 20}")
        with contextlib.suppress(Imprecise):
            return attempt(bits)
        bits += bits // 2
    raise Rejected(f"more than {MAX_BITS} bits would be needed")


def memory_needed(network: Network, rows: int, bits: int) -> int:
    """An estimate for a forest: its residuals, one block's cache and weights, and one chunk or the logits."""
    bodies = [block.body for block in network.blocks]
    widest = max(max(body.gate.weight.stored_shape) for body in bodies if not isinstance(body, Attention))
    cached = max(2 * b.groups * b.size + CHUNK * b.heads for b in bodies if isinstance(b, Attention))
    passing = max(16 * CHUNK * widest, 2 * max(LOGITS, network.vocabulary) + 8 * network.vocabulary)
    balls = rows * (4 * network.hidden + cached) + passing
    return balls * (144 + (bits + _whole_bits(network)) // 7) + 64 * max(widest, ROWS) * network.hidden


def _whole_bits(network: Network) -> int:
    """The bits before the point of the largest number that the subject adds to a residual or a logit."""
    subject = network.subject
    added = [(steering.vector, magnitude(exact(steering.alpha))) for steering in subject.steering]
    added += [(subject.logit_bias, 0)] if subject.logit_bias else []
    sizes = [8 * array.width + array.exponent + scale for array, scale in added]
    return max([0, *sizes, magnitude(exact(subject.blend.weight)) if subject.blend else 0])
