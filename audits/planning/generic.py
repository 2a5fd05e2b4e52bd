"""The plan for generic flips, folds and cusps."""

import math
from typing import Any

from audits.arithmetic.rationals import exact, magnitude
from audits.network.map import Network
from audits.planning import effort, memory
from witnesses.archive import Archive
from witnesses.records.generic import Generic

EXTRA_BITS = 0, 128, 512  # of each try at the jets
GUARD_BITS = 80  # below ε, for what a stage loses and for the growth of its rounding
SPARE_BITS = 48  # of the prefix, for layers that lose more than guessed
LOSS_PER_BLOCK, LOSS_PER_ORDER = 20, 32  # bits, entry by entry


def moving(claim: Generic) -> list[Any]:
    """The parameters that enter the blocks, and so the prefix."""
    return [varied for varied in claim.varied if isinstance(varied, int) or varied == "blend"]


def bits(claim: Generic) -> int:
    return GUARD_BITS + max(-magnitude(min(exact(error) for line in claim.errors for error in line)), 128)


def prefix_bits(network: Network, order: int, wanted: int) -> int:
    """For series through a prefix that moves."""
    return wanted + LOSS_PER_ORDER * order + LOSS_PER_BLOCK * len(network.blocks)


def prefix_order(claim: Generic, network: Network, extra: int = 0) -> int:
    """N of Lemma G2a. Each further term makes up for as many bits of growth as the radius has."""
    gain = max(-magnitude(exact(claim.radius)) - 32, 128)
    first = min((network.subject.steering[x].layer if x != "blend" else -1 for x in moving(claim)), default=0)
    blocks = 1 + sum(block.layer > first for block in network.blocks)
    return len(claim.bounds) + math.ceil((LOSS_PER_BLOCK * blocks + extra) / gain)


def _rows(claim: Generic) -> int:
    """The terms of one phase."""
    return 1 + claim.reduced.shape[0] * claim.reduced.shape[-1]


def first_seconds(archive: Archive) -> float:
    claim: Any = archive.claim
    size = claim.models[0].center.shape[0]
    ranks = [size if m.carry.mantissa or m.shift else m.left.shape[-1] for m in claim.models]
    arrays = ((m.center, m.left, m.right, x) for m, x in zip(claim.models, claim.terms, strict=False))
    steps = sum(effort.step(size, rank, own) for rank, own in zip(ranks, arrays, strict=False))
    return steps + effort.sweeps(claim.norms, ranks)


def _prefix_rows(claim: Generic, network: Network) -> int:
    """The terms that a position of the prefix has at once, if it moves."""
    count, order = len(moving(claim)), prefix_order(claim, network)
    return bool(count) * max(_rows(claim), order**count + order)


def second_seconds(archive: Archive, network: Network) -> float:
    claim: Any = archive.claim
    subject, phases = network.subject, len(claim.models)
    rows = [subject.window] * phases * 2 * _rows(claim) + [len(subject.token_ids)] * 8 * _prefix_rows(
        claim, network
    )
    return effort.passes(network, 2 * phases, [len(subject.token_ids), *rows])


def task_memory(claim: Generic, network: Network) -> int:
    rows, length = _prefix_rows(claim, network), len(network.subject.token_ids)
    held = sum(memory.cached(network)) * length * (2 + 2 * rows) + 6 * _rows(claim) * network.vocabulary
    return memory.task(network, bits(claim), held=held, batch=max(_rows(claim), rows * length), squares=8)
