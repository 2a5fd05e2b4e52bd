"""The constants of a network as matrices, the soft token's Jacobian, and a token's lead."""

import pickle
from collections.abc import Callable
from functools import lru_cache, wraps
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.matrices import FINE, Matrix
from audits.arithmetic.rationals import exact
from audits.first_level.evidence import passthrough
from audits.network.layers import Gain, Linear, Rotary
from audits.network.map import Head, Network
from audits.network.tensors import Tensor, as_matrix
from audits.planning.precision import batches

BITS = 176  # after the point, of the values that derivatives and bounds are made of

Weights = Callable[[Linear], Matrix]  # encloses the matrix of a projection
Small = TypeVar("Small")


def memoized(function: Callable[..., Small]) -> Callable[..., Small]:
    """A cache for small facts about tensors. Its keys name the files by their hashes, and hold no weights."""
    results: dict[bytes, Small] = {}

    @wraps(function)
    def call(*arguments: Any) -> Small:
        if (key := pickle.dumps(arguments)) not in results:
            results[key] = function(*arguments)
        return results[key]

    return call


def weights(linear: Linear, bits: int) -> Matrix:
    """W + s·BA."""
    matrix, lora = as_matrix(linear.weight.read()), linear.lora
    if lora:
        matrix += as_matrix(lora.up.read()) * lora.scale(2 * FINE).matrix() @ as_matrix(lora.down.read())
    return matrix.at(bits)


@memoized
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


class LinearHead:
    """The soft token's Jacobian by what the output matrix reads, at some rows of a head.

    Logit j has the derivative κ_j Z_j, where κ is the slope of any cap, or 1.
    """

    def __init__(self, network: Network, head: Head, rows: slice, bits: int) -> None:
        self.network, self.bits, self.p, self.out = network, bits, head.weights[rows], head.out[rows]
        self.coldness = head.coldness[rows]
        self.slopes = network.cap.slope(head.unbiased[rows]) if network.cap else None
        self.pulls = self.p * self.slopes if self.slopes else self.p
        self.tied = network.output.weight == network.embedding and not network.cap
        self.mean = self.out if self.tied else network.average(network.output.weight, self.pulls)  # Σ p κ Z
        self.peaks = self.p.mid.max(0)
        self.order = np.argsort(-self.peaks, kind="stable")

    def jacobians(
        self, e: Balls, z: Balls, visit: Callable[[slice, Matrix, Matrix], None] | None = None
    ) -> list[Matrix]:
        """Σ p_j κ_j (E_j − e)(Z_j − z)ᵀ − (o − e)(Σ p_j κ_j Z_j − z)ᵀ, over T, at each row.

        Any vectors e and z give the same, but a cap needs z = 0; if the tables are tied, z is taken to be e.
        `visit` sees each part of `order` with its rows E_j − e and Z_j − z.
        """
        network, z = self.network, z * 0 if self.slopes else e if self.tied else z
        sums = [-(self.out[i] - e).matrix().T @ (self.mean[i] - z).matrix() for i in range(self.p.shape[0])]
        precisions = batches(self.peaks, self.order, self.bits)
        for ends in pairwise(sorted({0, *precisions, len(self.order)})):
            rows, bits = self.order[slice(*ends)], precisions[ends[0]]
            outputs = about(network.output.weight, rows, z, bits)
            values = outputs if self.tied else about(network.embedding, rows, e, bits)
            for i in range(len(sums)):
                sums[i] += (outputs.T @ (values * self.pulls[i][rows].matrix().T)).T.at(FINE)
            if visit:
                visit(slice(*ends), values, outputs)
        return [(total * self.coldness[i].matrix()).at(self.bits) for i, total in enumerate(sums)]


def about(table: Tensor, rows: slice | np.ndarray, center: Balls, bits: int) -> Matrix:
    """Some rows of a table, less a vector."""
    part = as_matrix(table.read(rows))
    return (part - center.matrix().repeated(part.shape[0])).at(bits)


def lead(logits: Balls, token: int) -> mpq:
    """At most the amount by which a token's logit exceeds every other."""
    return logits[token : token + 1].lower() - logits[np.arange(logits.shape[0]) != token].upper()
