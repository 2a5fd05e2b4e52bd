"""The plan for generic flips, folds and cusps."""

from typing import Any

from gmpy2 import mpq

from audits.arithmetic.rationals import exact, magnitude
from audits.network.map import Network
from audits.planning import effort, memory, points
from witnesses.archive import Archive
from witnesses.records.generic import Generic
from witnesses.records.intervals import Varied

EXTRA_BITS = 0, 128, 512  # of each try at the jets
GUARD_BITS = 112  # below ε, for what a stage loses and for the growth of its rounding
SPARE_BITS = 48  # of the prefix, for layers that lose more than guessed
ROUGH_BITS = 128  # of the balls of a bound
LOSS_PER_BLOCK = 20  # bits, entry by entry


def moving(claim: Generic) -> list[Varied]:
    """The parameters that enter the blocks, and so the prefix."""
    return [varied for varied in claim.varied if isinstance(varied, int) or varied == "blend"]


def least_error(claim: Generic) -> mpq:
    return min(exact(error) for line in claim.errors for error in line)


def bits(claim: Generic) -> int:
    return GUARD_BITS + max(-magnitude(least_error(claim)), 64)


def center_bits(network: Network) -> int:
    return ROUGH_BITS + LOSS_PER_BLOCK * len(network.blocks)


def prefix_bits(network: Network, extra: int, wanted: int) -> int:
    """For series through a prefix that moves."""
    return max(wanted, ROUGH_BITS) + extra + LOSS_PER_BLOCK * len(network.blocks)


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


def second_seconds(archive: Archive, network: Network) -> float:
    claim: Any = archive.claim
    subject, phases = network.subject, len(claim.models)
    rows = [subject.window] * phases + [len(subject.token_ids)] * bool(moving(claim))
    return effort.passes(network, 4 * phases, [len(subject.token_ids), *rows * 2 * _rows(claim)])


def task_memory(claim: Generic, network: Network) -> int:
    prefix = (
        sum(memory.cached(network)) * len(network.subject.token_ids) * (2 + _rows(claim) * len(moving(claim)))
    )
    head = 6 * _rows(claim) * network.vocabulary
    own = memory.task(network, bits(claim), held=prefix + head, batch=_rows(claim), squares=8)
    return max(own, points.task_memory(network, ROUGH_BITS))
