"""Matrices that the first level needs near an inverse. It bounds how far they are from one."""

from collections.abc import Sequence
from typing import Any

from gmpy2 import mpq

from audits.arithmetic.matrices import Matrix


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
