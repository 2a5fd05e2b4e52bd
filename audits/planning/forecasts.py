"""The plan for tipping and reach: which sequences share a task, and at what precision it runs."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from os.path import commonprefix
from typing import Any

from audits.arithmetic.rationals import exact, magnitude
from audits.network.map import Network
from audits.planning import effort, memory, precision
from witnesses.archive import Archive
from witnesses.records.forecasts import Reach
from witnesses.records.subjects import MAX_PREFIX

ACCURACY = 56  # bits after the point, of every mean and logit
LOSS_OUTSIDE = 32  # bits: a first guess for the head and the means
LOGITS = 2**20  # the most that are held at a time, unless one row has more
TASK_ROWS = 256  # a task with this many takes only sequences that it has already run the most of


def first_seconds(archive: Archive) -> float:
    claim = archive.claim
    if not isinstance(claim, Reach):
        return 0  # the limits of its format keep it short
    bits = max(0, *(-array.exponent for array in (claim.floors, claim.misses, claim.lower, claim.upper)))
    return claim.steps * len(claim.states) ** 2 * (1e-7 + 1e-12 * bits**2)


def second_seconds(archive: Archive, network: Network) -> float:
    claim: Any = archive.claim
    if isinstance(claim, Reach):
        return effort.passes(network, 0, [1] * len(claim.states))
    lengths = [len(phrase.token_ids) for phrase in claim.desirable.phrases + claim.undesirable.phrases]
    return effort.passes(network, 0, [*lengths, max(len(turn.token_ids) for turn in claim.turns)])


def first_bits(network: Network) -> int:
    return ACCURACY + LOSS_OUTSIDE + precision.loss(network.blocks)


def task_memory(network: Network, rows: int, bits: int) -> int:
    """A task keeps four residuals and one cache for each row, and the weights of a chunk's heads on it."""
    subject, heads = network.subject, max(b.attention.heads for b in network.blocks if b.attention)
    added = [(steering.vector, magnitude(exact(steering.alpha))) for steering in subject.steering]
    added += [(subject.logit_bias, 0)] if subject.logit_bias else []
    whole = [8 * array.width + array.exponent + scale for array, scale in added]  # bits before the point
    bits += max([0, *whole, magnitude(exact(subject.blend.weight)) if subject.blend else 0])
    held = rows * (4 * network.hidden + max(memory.cached(network)) + precision.CHUNK * heads)
    logits = 2 * LOGITS // 3 + 3 * network.vocabulary  # only one row at a time goes on to a softmax
    return memory.task(network, bits, held, precision.CHUNK, logits)


def state_cuts(states: int, prefix: int) -> list[int]:
    """Where an even number of tasks begin. Each runs the prefix too, so a long one gets more states."""
    count = min(2 * -(-states // (2 * max(TASK_ROWS, prefix))), states)
    return [states * i // count for i in range(count)]


def sequence_cuts(sequences: Sequence[list[int]]) -> Iterator[int]:
    """Where each task begins. A cut is made where little of a common beginning is lost."""
    shared = [0, *(len(commonprefix(pair)) for pair in pairwise(sequences))]
    added = [len(ids) - common for ids, common in zip(sequences, shared, strict=True)]
    enough, rows = min(TASK_ROWS, sum(added) / 2), 0
    for index, (common, new) in enumerate(zip(shared, added, strict=True)):
        if not index or rows > 2 * MAX_PREFIX or (rows >= enough and new > common):
            yield index
            rows = common
        rows += new
