"""The linear part of a dense layer as a matrix ball, and bounds on its norm."""

import numpy as np
from flint import arb

from prover.arithmetic.balls import balls, bound, precise
from prover.arithmetic.matrices import Matrix
from prover.arithmetic.rows import rough_norm
from prover.enclosure.cached import remembered
from prover.enclosure.values import Balls
from prover.model.network import Affine, Dense, Network
from prover.model.setting import Setting
from prover.model.stored import PerMatrix


def gains(affine: Affine) -> np.ndarray:
    """As exact floats, or as balls."""
    return balls(affine.gain) + 1 if affine.plus_one else affine.gain


def linear_part(dense: Dense, rows: slice | np.ndarray = slice(None)) -> Matrix:
    """(weight + update) · diag(gain), or some of its rows."""
    matrix = Matrix(dense.weight[rows].astype(float))
    if update := dense.update:
        low_rank = Matrix(update.up[rows].astype(float)) @ Matrix(update.down.astype(float))
        matrix = matrix + low_rank * Balls().update_scale(update)
    return matrix.scale_columns(gains(dense.before)) if dense.before else matrix


def entry_matrix(network: Network, count: int) -> Matrix | None:
    """The linear part of `Forward.enter` on `count` positions. None is the identity."""
    if not (network.inward or network.squared_scale):
        return None
    matrix = linear_part(network.inward) if network.inward else Matrix(np.eye(network.width))
    return Matrix.diagonal([matrix * arb(network.squared_scale or 1).sqrt()] * count)


@PerMatrix
@precise
def dense_norm(dense: Dense) -> float:
    """An upper bound on the 2-norm of the linear part."""
    return bound(rough_norm(linear_part(dense), 2))


def weight_norms(setting: Setting) -> dict[str, float]:
    """The norm of each dense layer of the blocks."""

    def compute() -> dict[str, float]:
        return {dense.name: dense_norm(dense) for dense in setting.network.denses()}

    return remembered(setting, "norms", dict[str, float], compute, reads=())
