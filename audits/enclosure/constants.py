"""The weights as matrices, and their norms, which all local models share."""

from typing import NamedTuple

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.matrices import COARSE, FINE, Matrix
from audits.arithmetic.weights import as_matrix
from audits.enclosure.curves import Projection
from audits.network.layers import Attention, Block, Linear, Mlp, Norm

BITS = 176  # after the point, of nodes and of vectors of bounds
SQUARINGS = 1


Blocks = dict[tuple[int, int], Matrix]  # a Jacobian's nonzero blocks, by the positions of output and input


class AttentionNorms(NamedTuple):
    """With the preceding gain. A list has one entry for each head, or one in all before a norm."""

    queries: list[mpq]
    keys: list[mpq]
    values: list[mpq]
    out: mpq


class MlpNorms(NamedTuple):
    gate: Projection
    up: Projection | None
    down: mpq


def weights(linear: Linear, bits: int) -> Matrix:
    """W + s·BA."""
    matrix, lora = as_matrix(linear.weight.read()), linear.lora
    if lora:
        matrix += as_matrix(lora.up.read()) * lora.scale(2 * FINE).matrix() @ as_matrix(lora.down.read())
    return matrix.at(bits)


def matrices(body: Attention | Mlp, bits: int) -> list[Matrix]:
    """The projections: query, key, value and output; or gate, down and any up."""
    if isinstance(body, Attention):
        return [weights(linear, bits) for linear in (body.query, body.key, body.value, body.out)]
    return [weights(linear, bits) for linear in (body.gate, body.down, body.up) if linear]


def gain(norm: Norm | None) -> Matrix:
    """The gain as a row, or 1 without a norm."""
    return as_matrix(norm.gain.read()[None]) if norm else Matrix.identity(1)


def largest_gain(norm: Norm, coordinates: slice = slice(None)) -> mpq:
    return mpq(np.abs(norm.gain.read(coordinates)).max())


def block_norms(block: Block) -> AttentionNorms | MlpNorms:
    body, before = block.body, gain(block.before)

    def by_head(linear: Linear, size: int | None) -> list[mpq]:
        matrix = weights(linear, COARSE) * before
        step = size or matrix.shape[0]
        return [matrix[row : row + step].sharp_norm(SQUARINGS) for row in range(0, matrix.shape[0], step)]

    def projection(linear: Linear) -> Projection:
        matrix = weights(linear, COARSE) * before
        return Projection(matrix.sharp_norm(SQUARINGS), Balls.row_norms(matrix, BITS))

    if isinstance(body, Attention):
        return AttentionNorms(
            by_head(body.query, None if body.query_norm else body.size),
            by_head(body.key, None if body.key_norm else body.size),
            by_head(body.value, body.size),
            weights(body.out, COARSE).sharp_norm(SQUARINGS),
        )
    down = weights(body.down, COARSE).sharp_norm(SQUARINGS)
    return MlpNorms(projection(body.gate), projection(body.up) if body.up else None, down)
