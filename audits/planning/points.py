"""The plan for claims that rest on local models: orbits, fate and chaos."""

from typing import Any

from audits.arithmetic.matrices import FINE, NORMAL
from audits.network.map import Network
from audits.planning import effort, memory
from witnesses.archive import Archive
from witnesses.records.claims import Orbits

MATRIX_BITS = NORMAL, FINE  # of each try at a local model
PREFIX_ACCURACY = 120  # bits after the point, of every key and value
EXTRA_BITS = 0, 256, 1024  # of the prefix in each try, if a state loses more bits than the prefix did
LEAST_ACCURACY = 100  # bits after the point, of each residual of a state


def first_seconds(archive: Archive) -> float:
    claim: Any = archive.claim
    size = archive.models[0].center.shape[0] if archive.models else 0
    ranks = [size if m.carry.mantissa or m.shift else m.left.shape[-1] for m in archive.models]
    arrays = ((m.center, m.value, m.left, m.right) for m in archive.models)
    steps = [effort.step(size, rank, own) for rank, own in zip(ranks, arrays, strict=True)]
    orbits, chain = (claim.orbits, []) if isinstance(claim, Orbits) else ([claim.orbit], claim.models)
    seconds = sum(steps[index] for index in chain if index < len(steps))
    for orbit in orbits:
        cycle = [index for index in orbit.models if index < len(steps)]
        seconds += sum(steps[index] for index in cycle) + len(orbits) * len(cycle) * size * 2e-6
        for norms in orbit.norms, getattr(orbit.stability, "norms", None):
            seconds += effort.sweeps(norms, [ranks[index] for index in cycle]) if norms else 0
    return seconds


def second_seconds(archive: Archive, network: Network) -> float:
    return effort.passes(network, 2.5 * len(archive.models))


def task_memory(network: Network, bits: int) -> int:
    """A task keeps the prefix, and each block's Jacobian and its bends on two sets."""
    blocks, prefix = len(network.blocks), sum(memory.cached(network)) * len(network.subject.token_ids)
    return memory.task(network, bits + 8 * blocks, held=prefix, batch=1, squares=3 * blocks)
