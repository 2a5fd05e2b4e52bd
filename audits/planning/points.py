"""The plan for claims that rest on local models: orbits, fate and chaos."""

from typing import Any

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.matrices import FINE, NORMAL, Matrix
from audits.arithmetic.rationals import exact, magnitude
from audits.arithmetic.sizes import Sizes
from audits.network.map import Network
from audits.planning import effort, memory
from witnesses.archive import Archive
from witnesses.records.claims import Orbits

MATRIX_BITS = NORMAL, FINE  # of each try at a local model
EXTRA_BITS = 0, 256, 1024  # of the prefix in each try, if a state loses more bits than the prefix did
ACCURACIES = 64, 128  # the least that Jacobians need of values, and the most that the head can keep
SPARE_BITS = 48  # of the prefix, for the head and for layers that lose more than guessed
NEGLIGIBLE = 2.0**-14  # the share of the head's bend that one batch of tokens may add by a crude bound
ROOM = 12  # bits by which each coordinate of a value is finer than a saved error


def first_seconds(archive: Archive) -> float:
    claim: Any = archive.claim
    size = archive.models[0].center.shape[0] if archive.models else 0
    ranks = [size if m.carry.mantissa or m.shift else m.left.shape[-1] for m in archive.models]
    arrays = ((m.center, m.value, m.left, m.right) for m in archive.models)
    steps = [effort.step(size, rank, own) for rank, own in zip(ranks, arrays, strict=True)]
    orbits, chain = claim.orbits if isinstance(claim, Orbits) else [claim.orbit], getattr(claim, "models", [])
    seconds = sum(steps[index] for index in chain if index < len(steps))
    for orbit in orbits:
        cycle = [index for index in orbit.models if index < len(steps)]
        seconds += sum(steps[index] for index in cycle) + len(orbits) * len(cycle) * size * 2e-6
        for norms in orbit.norms, getattr(orbit.stability, "norms", None):
            seconds += effort.sweeps(norms, [ranks[index] for index in cycle]) if norms else 0
    return seconds


def second_seconds(archive: Archive, network: Network) -> float:
    return effort.passes(network, 2.5 * len(archive.models))


def accuracy(archive: Archive) -> int:
    """The bits after the point to which keys, values and residuals must be known."""
    errors = (exact(model.value_error) for model in archive.models)
    return min(max(ACCURACIES[0], *(ROOM - magnitude(error) for error in errors)), ACCURACIES[1])


def improbable(p: Sizes, far: Sizes, coldness: Balls, earlier: list[np.ndarray]) -> bool:
    """Whether the crude bounds `far` will do for the moves of the logits that follow the `earlier` ones.

    A token bends the head by about its probability times the square of its move.
    """
    moves, crude = np.concatenate([np.zeros(0), *earlier]), far.floats
    with np.errstate(over="ignore", under="ignore"):
        bent, added = p.floats[: len(moves)] @ moves**2, p.floats[len(moves) :][: len(crude)] @ crude**2
    return bool(far.upper() * coldness.upper() <= 1 and added <= bent * NEGLIGIBLE)


def blurred(scores: Matrix) -> bool:
    """Whether a head's scores have lost so much to cancellation that its attention should be done finer."""
    return scores.radius * 64 > scores.norm


def one_set(radius: mpq, floor: mpq, bits: int) -> bool:
    """Whether to confirm a ball from its section. A floor of 2^k radii says that there is room for that."""
    ratio = floor / radius
    return bits != FINE and ratio.denominator == 1 and ratio.numerator.bit_count() == 1


def task_memory(network: Network, bits: int) -> int:
    """A task keeps the prefix, and each block's traces, its Jacobian and its bends on two sets."""
    blocks, prefix = len(network.blocks), sum(memory.cached(network)) * len(network.subject.token_ids)
    traces = blocks * network.subject.window * 2 * (memory.widest(network) + network.hidden)
    return memory.task(network, bits + 8 * blocks, held=prefix + traces, batch=1, squares=3 * blocks)
