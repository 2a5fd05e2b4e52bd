"""The Jacobian of a norm at one position: diag(γ) (I − UUᵀ/d) / σ.

The columns of U are the normalized input and, for a LayerNorm, the vector of ones.
"""

from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.matrices import Matrix
from audits.enclosure.constants import gain
from audits.network.layers import Norm, NormTrace


def pulled(matrix: Matrix, norm: Norm | None, trace: NormTrace | None, position: int) -> Matrix:
    """matrix · Jacobian. An absent norm is the identity."""
    if norm is None or trace is None:
        return matrix
    scale, directions, shares = _factors(norm, trace, position)
    scaled = matrix * scale
    return scaled - scaled @ directions.T @ shares


def pushed(matrix: Matrix, norm: Norm | None, trace: NormTrace | None, position: int) -> Matrix:
    """Jacobian · matrix."""
    if norm is None or trace is None:
        return matrix
    scale, directions, shares = _factors(norm, trace, position)
    return (matrix - directions.T @ (shares @ matrix)) * scale.T


def _factors(norm: Norm, trace: NormTrace, position: int) -> tuple[Matrix, Matrix, Matrix]:
    """γ/σ, Uᵀ and Uᵀ/d."""
    unit = trace.unit[position : position + 1]
    rows = Balls.join([unit, unit * 0 + 1]) if norm.bias else unit
    scale = gain(norm) * trace.sigma[position].reciprocal().matrix()
    return scale, rows.matrix(), (rows * mpq(1, unit.shape[1])).matrix()
