"""The plan for claims that may rest on legs: fate and shadow."""

from typing import Any, NamedTuple

from audits.arithmetic.matrices import COARSE, FINE, NORMAL
from audits.network.map import Network
from audits.planning import effort, memory, points
from witnesses.archive import Archive


class MatrixBits(NamedTuple):
    """Of the midpoints of matrices."""

    bodies: int
    head: int
    factor: int  # a stage's Jacobian, as a factor of the next shape
    gram: int


# Each try at a leg. In the first, a product of a factor and a shape costs two by BLAS.
MATRIX_BITS = MatrixBits(NORMAL, COARSE, 24, 39), MatrixBits(FINE, FINE, FINE, FINE)
EXTRA_BITS = 64, 192, 640  # of the values in each try, beyond those that a leg is stated to keep
SPARE_BITS = 16  # by which the prefix may be less accurate than that
WIDE_BITS = 112  # of the balls on which Jacobians are taken


def first_seconds(archive: Archive) -> float:
    claim: Any = archive.claim
    own = sum(len(leg.center.data) * 1e-7 + leg.center.shape[0] * 4e-6 for leg in claim.legs)
    return own + (points.first_seconds(archive) if hasattr(claim, "orbit") else 0)


def second_seconds(archive: Archive, network: Network) -> float:
    claim: Any = archive.claim
    steps = sum(leg.steps * (1 + (leg.bits / 1000) ** 2) for leg in claim.legs)
    return points.second_seconds(archive, network) + effort.passes(network, steps) * bool(steps)


def task_memory(network: Network, bits: int) -> int:
    """A task keeps the prefix at three precisions, two rows of logits, and a few Jacobians."""
    prefix = 2 * sum(memory.cached(network)) * len(network.subject.token_ids)
    bits += 8 * len(network.blocks)
    return memory.task(network, bits, held=prefix, batch=1, logits=2 * network.vocabulary, squares=6)
