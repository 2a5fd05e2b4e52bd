"""The leading multipliers of a cycle with estimates of their errors, by a block Arnoldi method."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.linalg

from prover.search.lockstep import DOUBLE, Ask, Walk

TOLERANCE = 0.01  # a multiplier or a stretch is resolved if its estimated relative error is below this
NOISE = 4  # the rounding error of a tangent, in units of the precision's epsilon
LOG_RANGE = 690  # float64 holds exp(±this) with all its digits
FEWEST_TURNS = 3  # one or two may not yet show the leading direction
REACH = 600  # after n turns a value may yet move outward by REACH / n² times its residual
MOST_DIRECTIONS = 96
MOST_TURNS = 40

# Why a multiplier or an exponent is not resolved.
UNDERFLOW = "the multiplier is below 1e-299"
LOST = "the contraction is lost in rounding"
UNCONVERGED = "the multiplier does not converge"


def directions(count: int, dimension: int) -> np.ndarray:
    """Orthonormal rows, the same at every call."""
    return np.linalg.qr(np.random.default_rng(0).normal(size=(dimension, count)))[0].T


def exp(log: float) -> float:
    return math.exp(min(max(log, -LOG_RANGE), LOG_RANGE))


@dataclass(frozen=True)
class Turn:
    """Once round a cycle. The monodromy takes some directions to `tangents` · exp(`log` − `lift`)."""

    states: np.ndarray
    tokens: list[int]
    end: np.ndarray  # the image of the last state
    tangents: np.ndarray
    log: float
    lift: float  # depends on the states alone
    blur: float
    epsilon: float


def around(x: np.ndarray, period: int, tangents: np.ndarray, jitter: float = 0) -> Walk[Turn]:
    """From x. Before each step every coordinate moves at random by the share `jitter` of itself."""
    states, tokens, log, lift, blur = [], [], 0.0, 0.0, 0.0
    for signs in np.random.default_rng(0).choice([-1, 1], (period, len(x))) if jitter else [0] * period:
        reply = yield Ask(x * (1 + jitter * signs), tangents)
        states.append(x)
        tokens.append(int(reply.tokens))
        x, tangents, lift, blur = reply.images, reply.tangents, lift + reply.lifts, blur + reply.blurs
        if 0 < (size := np.abs(tangents).max(initial=0)) < np.inf:
            tangents, log = tangents / size, log + math.log(size)
        else:
            tangents = np.zeros_like(tangents)
    lift = float(np.nan_to_num(lift))
    return Turn(np.array(states), tokens, x, tangents, log, lift, float(blur), float(reply.epsilons))


class Ritz(NamedTuple):
    """Approximate eigenpairs, largest first, with the unit vectors as rows."""

    values: np.ndarray
    vectors: np.ndarray
    residuals: np.ndarray
    conditions: np.ndarray  # how much an error of the matrix moves each value


@dataclass(frozen=True)
class LowRankMap:
    """The linear map v ↦ background · v + Σᵢ outputs[i] (inputs[i] · v)."""

    inputs: np.ndarray
    outputs: np.ndarray
    background: float

    def plus(self, inputs: np.ndarray, outputs: np.ndarray) -> "LowRankMap":
        return LowRankMap(
            np.vstack([self.inputs, inputs]), np.vstack([self.outputs, outputs]), self.background
        )

    def correction(self, residual: np.ndarray) -> np.ndarray:
        """Newton's step to a fixed point of a map with this derivative. NaN if there is none."""
        rest = 1 - self.background
        small = rest * np.eye(len(self.inputs)) - self.inputs @ self.outputs.T
        try:
            return (residual + np.linalg.solve(small, self.inputs @ residual) @ self.outputs) / rest
        except np.linalg.LinAlgError:
            return residual * np.nan


@dataclass(frozen=True)
class Monodromy:
    """The derivative around `turn` takes the orthonormal rows of `basis` to `images` · exp(`log`)."""

    turn: Turn
    basis: np.ndarray
    images: np.ndarray

    @property
    def log(self) -> float:
        return self.turn.log - self.turn.lift

    @cached_property
    @np.errstate(all="ignore")
    def ritz(self) -> Ritz:
        """On the scale of `images`."""
        values, left, right = scipy.linalg.eig(self.basis @ self.images.T, left=True)
        order = np.argsort(-np.abs(values), kind="stable")
        values, left, right = values[order], left.T[order], right.T[order]
        vectors = right @ self.basis
        residuals = np.linalg.norm(right @ self.images - values[:, None] * vectors, axis=1)
        return Ritz(values, vectors, residuals, 1 / (np.abs((left.conj() * right).sum(axis=1)) + DOUBLE))

    @property
    def multipliers(self) -> np.ndarray:
        """Beyond the range of `exp` they are only very small or very large."""
        moduli = np.abs(self.ritz.values)
        sizes = [exp(math.log(modulus) + self.log) / modulus if modulus > 1e-300 else 0 for modulus in moduli]
        return self.ritz.values * sizes

    @property
    def _noise(self) -> float:
        return NOISE * self.turn.epsilon * float(np.linalg.norm(self.images, axis=1).max())

    @np.errstate(all="ignore")
    def _relative(self, misses: np.ndarray | float) -> np.ndarray:
        return np.nan_to_num(self.ritz.conditions * misses / np.abs(self.ritz.values), nan=np.inf)

    @property
    def floors(self) -> np.ndarray:
        """Each value's relative error from the tangents' rounding, which no further turn lowers."""
        return self._relative(self._noise)

    @property
    def errors(self) -> np.ndarray:
        return self._relative(self.ritz.residuals + self._noise)

    def converged(self, count: int, tolerance: float, turns: int) -> bool:
        """Whether the first `count` values are known, and all that may be the largest or be unstable.

        The tolerance is relative to the largest, or to the distance from the unit circle if that is less.
        """
        values, _, residuals, conditions = self.ritz
        moduli, one = np.abs(values), exp(-self.log)
        needed = (np.arange(len(values)) < count) | (
            moduli + REACH / turns**2 * residuals > min(one, moduli[0])
        )
        goals = tolerance * np.minimum(moduli[0], np.maximum(np.abs(moduli - one), 1e-7 * one))
        return bool((residuals <= np.maximum(goals / conditions, self._noise))[needed].all())

    def matrix(self) -> LowRankMap:
        """Off the basis it is taken for a multiple of the identity, as it nearly is in a map with memory."""
        least = float(self.multipliers[-1].real)
        background = least if 0 < least < 1 and len(self.basis) < self.basis.shape[1] else 0.0
        return LowRankMap(self.basis, self.images * exp(self.log) - background * self.basis, background)


def _new_directions(basis: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Orthonormal rows that span what the vectors add to the basis."""
    for least in 1e-14 * np.abs(vectors).max(), 0.5:
        _, lengths, vectors = np.linalg.svd(vectors - vectors @ basis.T @ basis, full_matrices=False)
        vectors = vectors[lengths > least]
    return vectors


def monodromy(x: np.ndarray, period: int, block: np.ndarray, count: int, tolerance: float) -> Walk[Monodromy]:
    """Of the cycle through x, on the Krylov space of the rows of `block`, until that has converged."""
    block = np.linalg.qr(block.T)[0].T
    first = turn = yield from around(x, period, block)
    found = Monodromy(first, block, first.tangents)
    for turns in range(1, MOST_TURNS):
        if len(found.basis) >= MOST_DIRECTIONS or (
            turns >= FEWEST_TURNS and found.converged(count, tolerance, turns)
        ):
            break
        if not len(block := _new_directions(found.basis, turn.tangents)):
            break
        turn = yield from around(x, period, block)
        images = np.vstack([found.images, turn.tangents * exp(turn.log - first.log)])
        found = Monodromy(first, np.vstack([found.basis, block]), images)
    return found
