"""The constants of a network as matrices."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from audits.arithmetic.balls import Balls
from audits.arithmetic.matrices import FINE, Matrix
from audits.arithmetic.rationals import exact
from audits.arithmetic.weights import as_matrix
from audits.first_level.evidence import passthrough
from audits.network.layers import Gain, Linear
from audits.network.map import Network
from audits.network.rotary import Rotary

BITS = 176  # after the point, of the values that derivatives and bounds are made of

Weights = Callable[[Linear], Matrix]  # encloses the matrix of a projection


def weights(linear: Linear, bits: int) -> Matrix:
    """W + s·BA."""
    matrix, lora = as_matrix(linear.weight.read()), linear.lora
    if lora:
        matrix += as_matrix(lora.up.read()) * lora.scale(2 * FINE).matrix() @ as_matrix(lora.down.read())
    return matrix.at(bits)


def factors(gain: Gain | None) -> Matrix:
    """A gain as a row, or 1 without one."""
    return Matrix.of(gain.factors()) if gain else Matrix.identity(1)


@lru_cache(64)
def turn(rotary: Rotary | None, size: int, position: int) -> Matrix:
    """The matrix of the rotation at a position."""
    if rotary is None:
        return Matrix.identity(size)
    return rotary.turn(Balls.of(np.eye(size, dtype=int)[None], BITS), [position])[0].matrix().T


def entry(network: Network) -> Matrix | None:
    """The Jacobian of the first residual by the state, unless it is I."""
    if network.stretch == 1 and not network.project_in:
        return None
    lifted = network.lifted(Balls.of(np.eye(network.width, dtype=int), BITS)).matrix().T
    return Matrix.diagonal([lifted] * network.subject.window)


def fed_back(network: Network, jacobian: Matrix, *, constant: bool = True) -> Matrix:
    """DF from the soft token's Jacobian, or without the `constant` part a later term of it."""
    memory, size, width = exact(network.subject.memory), network.dimension, network.width
    included = Matrix.stacked([Matrix.zeros(size - width, size), jacobian]).at(FINE) * (1 - memory)
    return passthrough(size, memory, width % size) + included if constant else included
