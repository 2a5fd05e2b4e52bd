"""How many bits each part of a pass gets, and matrices that the first level needs near an inverse.

It bounds how far they are from one.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.elementary import MAX_BITS
from audits.arithmetic.matrices import COARSE, FINE, LONG, MEDIUM, NORMAL, Matrix
from audits.network.layers import Block
from audits.network.tensors import ROWS
from audits.outcomes.failures import Imprecise
from witnesses.archive import Archive

SMALL_STATE = 8  # coordinates, up to which LONG midpoints cost little
GUARD = 28  # bits kept below the largest radius
CHUNK = 48  # the most rows that pass through a layer at a time
SPARE_BITS = 5  # of the improbable rows of the vocabulary, whose many roundings add up


def first_level(archive: Archive) -> tuple[int, int]:
    """The bits of the midpoints of matrices, for the first try and the second."""
    small = bool(archive.models) and archive.models[0].center.shape[0] <= SMALL_STATE
    return NORMAL, LONG if small else FINE


def loss(blocks: Sequence[Block]) -> int:
    """A first guess of the bits that a pass loses. The layers of a Llama lose fewer than most others."""
    plain = all(block.before and not block.before.centered and not block.after for block in blocks)
    return 16 + (20 if plain else 23) * (blocks[-1].layer + 1)


def growing(spent: int, kept: int = 0) -> Iterator[int]:
    """Precisions with `kept` bits and ever more to be spent: half as many again each time."""
    yield kept + spent
    while kept + (spent := spent + spent // 2 + 1) <= MAX_BITS:
        yield kept + spent


def insist(accuracy: int, *values: Balls) -> None:
    """Give up on a try as soon as it cannot end with enough bits."""
    if any(x.accuracy() < accuracy for x in values):
        raise Imprecise(f"a value is not known to {accuracy} bits after the point")


def kept_bits(h: Balls, least: int, accuracy: int) -> int:
    """A residual's bits less those that its radii have consumed, but `least` at least."""
    insist(accuracy, h)
    return min(h.bits, max(h.accuracy() + GUARD, least))


def chunk_count(rows: int, parallel: bool) -> int:
    """An even number if they run side by side."""
    step = 1 + parallel
    return min(step * -(-rows // (step * CHUNK)), rows)


def batches(peaks: np.ndarray, order: np.ndarray, bits: int) -> dict[int, int]:
    """Where growing batches of rows begin, by falling probability, and the bits that each batch needs."""
    found, start, runner_up = {}, 0, peaks[order[1]].bit_length()
    while start < len(order):
        size = min(7 * start + 1, ROWS, len(order) - start)
        needed = bits + SPARE_BITS - runner_up + peaks[order[start]].bit_length()
        enough = next((x for x in (COARSE, MEDIUM, NORMAL) if x >= needed), bits)
        found[start] = FINE if size < ROWS // 8 else enough  # the few likeliest rows cost little
        start += size
    return found


def rough_inverse(ball: Matrix) -> Matrix:
    """By Newton's iteration, until the residual stops halving."""
    matrix, one = ball.center, Matrix.identity(ball.shape[0])
    if not matrix.width:
        return one
    inverse, previous = (matrix.T * (1 / matrix.norm**2)).center, mpq(1)
    for _ in range(2 * matrix.bits):
        residual = (one - matrix @ inverse).center
        if previous < mpq(1, 4) and 2 * residual.norm >= previous:
            break
        inverse, previous = (inverse + inverse @ residual).center, residual.norm
    return inverse


def resolvent(cycle: Sequence[Any]) -> Matrix:
    """Near (I − M)⁻¹ = I + U (I − TU)⁻¹ T, where M = UT is the product of the cycle's matrices."""
    first, right = cycle[-1].factors()
    rest = right.T
    for model in cycle[-2::-1]:
        left, right = model.factors()
        rest = (rest @ left @ right.T).center
    core = rough_inverse(Matrix.identity(rest.shape[0]) - rest @ first)
    return Matrix.identity(rest.shape[1]) + first @ (core @ rest)
