"""The leading multipliers of a cycle with estimates of their errors, by a block Arnoldi method."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
import scipy.linalg

from prover.search.lockstep import DOUBLE, Ask, Reply, Walk

TOLERANCE = 0.01  # a multiplier or a stretch is resolved if its estimated relative error is below this
NOISE = 4  # the rounding error of a tangent, in units of the precision's epsilon
LOG_RANGE = 690  # float64 holds exp(±this) with all its digits
FEWEST_TURNS = 3  # one or two may not yet show the leading direction
REACH = 600  # after n turns a value may yet move outward by REACH / n² times its residual
CLOSEST = 1e-7  # a distance from the unit circle is taken for at least this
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


class Phase(NamedTuple):
    """One step of a turn. Its directions have been divided by exp(`log`) on the way to it."""

    directions: np.ndarray
    log: float
    reply: Reply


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
    phases: list[Phase]


def around(x: np.ndarray, period: int, tangents: np.ndarray, jitter: float = 0) -> Walk[Turn]:
    """From x. Before each step every coordinate moves at random by the share `jitter` of itself."""
    states, tokens, phases, log, lift, blur = [], [], [], 0.0, 0.0, 0.0
    for signs in np.random.default_rng(0).choice([-1, 1], (period, len(x))) if jitter else [0] * period:
        reply = yield Ask(x * (1 + jitter * signs), tangents)
        states.append(x)
        phases.append(Phase(tangents, log, reply))
        tokens.append(int(reply.tokens))
        x, tangents, lift, blur = reply.images, reply.tangents, lift + reply.lifts, blur + reply.blurs
        if 0 < (size := np.abs(tangents).max(initial=0)) < np.inf:
            tangents, log = tangents / size, log + math.log(size)
        else:
            tangents = np.zeros_like(tangents)
    lift = float(np.nan_to_num(lift))
    return Turn(np.array(states), tokens, x, tangents, log, lift, float(blur), float(reply.epsilons), phases)


class Ritz(NamedTuple):
    """Approximate eigenpairs, largest first, with the unit vectors as rows."""

    values: np.ndarray
    vectors: np.ndarray
    residuals: np.ndarray
    noises: np.ndarray  # what the tangents' rounding adds to the residuals
    conditions: np.ndarray  # how much an error of the matrix moves each value


@dataclass(frozen=True)
class Projection:
    """A monodromy as exp(`log`) times a product of factors, each known on a subspace.

    Factor t takes the orthonormal rows of `bases[t]` to `images[t]`.
    """

    bases: np.ndarray
    images: np.ndarray
    log: float
    epsilon: float

    @cached_property
    def factors(self) -> np.ndarray:
        """Each as it acts on rows of coordinates, from its own basis to the next."""
        return self.images @ np.roll(self.bases, -1, axis=0).mT

    @cached_property
    @np.errstate(all="ignore")
    def ritz(self) -> Ritz:
        """Without the factor exp(`log`), and with the vectors before the first factor."""
        values, left, right = scipy.linalg.eig(reduce(np.matmul, self.factors).T, left=True)
        order = np.argsort(-np.abs(values), kind="stable")
        values, left, right = values[order], left.T[order], right.T[order]
        pushed = np.array([*itertools.accumulate(self.factors[:-1], np.matmul, initial=right)])
        pulled = np.array([*itertools.accumulate(self.factors[:0:-1].mT, np.matmul, initial=left)])
        outside = self.images - self.factors @ np.roll(self.bases, -1, axis=0)
        weights, largest = _lengths(pulled[::-1]), _lengths(self.images).max(axis=1, keepdims=True)
        noises = NOISE * self.epsilon * (weights * _lengths(pushed) * largest).sum(axis=0)
        return Ritz(
            values,
            right @ self.bases[0],
            (weights * _lengths(pushed @ outside)).sum(axis=0),
            np.maximum(noises, DOUBLE * abs(values[0])),
            1 / (np.abs((left.conj() * right).sum(axis=1)) + DOUBLE),
        )

    @property
    def multipliers(self) -> np.ndarray:
        """Beyond the range of `exp` they are only very small or very large."""
        moduli = np.abs(self.ritz.values)
        sizes = [exp(math.log(modulus) + self.log) / modulus if modulus > 1e-300 else 0 for modulus in moduli]
        return self.ritz.values * sizes

    @np.errstate(all="ignore")
    def _relative(self, misses: np.ndarray) -> np.ndarray:
        return np.nan_to_num(self.ritz.conditions * misses / np.abs(self.ritz.values), nan=np.inf)

    @property
    def floors(self) -> np.ndarray:
        """Each value's relative error from the tangents' rounding, which no further turn lowers."""
        return self._relative(self.ritz.noises)

    @property
    def errors(self) -> np.ndarray:
        return self._relative(self.ritz.residuals + self.ritz.noises)

    def converged(self, tolerance: float, turns: int) -> bool:
        """Whether all values are known that may be the largest or be unstable.

        The tolerance is relative to the largest, or to the distance from the unit circle if that is less.
        """
        values, _, residuals, noises, conditions = self.ritz
        moduli, one = np.abs(values), exp(-self.log)
        needed = moduli + REACH / turns**2 * residuals >= min(one, moduli[0])
        needed |= (moduli > one / 2) & (moduli + 4 * conditions * residuals > one)
        goals = tolerance * np.minimum(moduli[0], np.maximum(np.abs(moduli - one), CLOSEST * one))
        return bool((residuals <= np.maximum(goals / conditions, noises))[needed].all())


@dataclass(frozen=True)
class Monodromy(Projection):
    """The derivative around `turn`, as one factor. The directions of `turns`, in order, are its basis."""

    turns: tuple[Turn, ...]

    @property
    def turn(self) -> Turn:
        return self.turns[0]

    def correction(self, residual: np.ndarray) -> np.ndarray:
        """Newton's step to the cycle. NaN if there is none.

        Off the basis the derivative is taken for a multiple of the identity, as it nearly is with memory.
        """
        (basis,), (images,), least = self.bases, self.images, float(self.multipliers[-1].real)
        background = least if 0 < least < 1 and len(basis) < basis.shape[1] else 0.0
        outputs, rest = images * exp(self.log) - background * basis, 1 - background
        try:
            inside = np.linalg.solve(rest * np.eye(len(basis)) - basis @ outputs.T, basis @ residual)
        except np.linalg.LinAlgError:
            return residual * np.nan
        return (residual + inside @ outputs) / rest


def _lengths(rows: np.ndarray) -> np.ndarray:
    return np.linalg.norm(rows, axis=-1)


def new_directions(basis: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Orthonormal rows that span what the vectors add to the basis."""
    for least in 1e-14 * np.abs(vectors).max(), 0.5:
        _, lengths, vectors = np.linalg.svd(vectors - vectors @ basis.T @ basis, full_matrices=False)
        vectors = vectors[lengths > least]
    return vectors


def monodromy(x: np.ndarray, period: int, block: np.ndarray, tolerance: float) -> Walk[Monodromy]:
    """Of the cycle through x, on the Krylov space of the rows of `block`, until that has converged."""
    basis = np.linalg.qr(block.T)[0].T
    first = turn = yield from around(x, period, basis)
    images, turns = first.tangents, [first]
    for count in range(1, MOST_TURNS + 1):
        found = Monodromy(basis[None], images[None], first.log - first.lift, first.epsilon, tuple(turns))
        spent = count == MOST_TURNS or len(basis) >= MOST_DIRECTIONS
        if spent or (count >= FEWEST_TURNS and found.converged(tolerance, count)):
            break
        if not len(block := new_directions(basis, turn.tangents)):
            break
        turns.append(turn := (yield from around(x, period, block)))
        basis = np.vstack([basis, block])
        images = np.vstack([images, turn.tangents * exp(turn.log - first.log)])
    return found
