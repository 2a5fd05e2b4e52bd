"""From a rough cycle to the cycle and its multipliers, with all phases in each pass through the map.

A pass gives every phase's image and a few tangents. Newton's method acts on their span and plain iteration
on the rest. While the states move, the tangents follow the leading directions by subspace iteration. Once
they nearly rest, the spans grow as in Arnoldi's method.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from prover.search.lockstep import Ask, Reply, no_directions
from prover.search.multipliers import (
    CLOSEST,
    FEWEST_TURNS,
    LOG_RANGE,
    LOST,
    MOST_DIRECTIONS,
    TOLERANCE,
    UNCONVERGED,
    UNDERFLOW,
    Projection,
    directions,
)
from prover.search.shooting import residuals_of, scale

Replier = Callable[[Ask], Reply]

BLOCK = 7  # tangents of one state in one pass; with the state they cost little more than one does
MULTIPLIERS = 3  # that are reported, besides those near the unit circle or beyond it
MOST_PASSES = 120
PATIENCE = 6  # moves in a row that do not halve the residual
SOLVED, NEARLY_SOLVED, USABLE = 1e-13, 1e-11, 1e-9  # residuals, relative to the length of a state
SENSITIVITY = 2**8  # the relative change of a multiplier that is expected from such a move of the states
WARM = 12  # the turns of Arnoldi's method that a neighbour's directions count for
MIXED, COMPARABLE = 12, 100  # Anderson's method mixes this many residuals, of up to this times the latest


@dataclass(frozen=True)
class Point:
    """A cycle at one value of a parameter."""

    value: float
    states: np.ndarray
    tokens: list[int]
    multipliers: np.ndarray  # the leading ones, largest first
    errors: np.ndarray  # estimates, relative to each
    unresolved: str | None  # why the first is not accurate
    vectors: np.ndarray  # the multipliers', at phase 0
    frames: np.ndarray  # for each phase, orthonormal rows that span the leading directions

    @property
    def resolved(self) -> list[complex]:
        """The leading multipliers, as far as they are accurate."""
        clear = (self.errors < TOLERANCE) & (np.abs(self.multipliers) > 1e-299)
        return self.multipliers[np.logical_and.accumulate(clear)][:MULTIPLIERS].tolist()


class Aim(NamedTuple):
    tolerance: float  # of the multipliers, as in `Projection.converged`
    residual: float = 0  # that is small enough before rounding ends the progress
    sensitivity: float = SENSITIVITY


class Plane(NamedTuple):
    """The parameter is free, and the states and it move at right angles to `normal`."""

    normal: np.ndarray  # the states laid end to end, and then the parameter
    nudge: float  # of the parameter, for a difference


def block_size(period: int, dimension: int) -> int:
    """How many tangents each phase takes in one pass."""
    return min(dimension, max(2, (BLOCK + 1) // period - 1))


def orthonormal(rows: np.ndarray) -> np.ndarray:
    return np.linalg.qr(rows.mT).Q.mT


def mixed(places: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Anderson's move from the last of some places, from the step that was proposed at each."""
    ends = places - places[-1] + steps
    weights = np.linalg.lstsq((steps[-1] - steps[:-1]).T, steps[-1], rcond=1e-8)[0]
    return ends[-1] - weights @ (ends[-1] - ends[:-1])


@dataclass(frozen=True)
class _Jacobians:
    """Phase t's takes the orthonormal rows of `bases[t]` to `images[t]` · exp(−`lifts[t]`)."""

    bases: np.ndarray
    images: np.ndarray
    lifts: np.ndarray
    blur: float
    epsilon: float
    memory: float

    @staticmethod
    def of(block: np.ndarray, reply: Reply, earlier: "_Jacobians | None") -> "_Jacobians":
        images, lifts, blur = np.nan_to_num(reply.tangents), np.nan_to_num(reply.lifts), reply.blurs.sum()
        if earlier:
            shifts = np.clip(earlier.lifts - lifts, -1, 1)
            block = np.concatenate([earlier.bases, block], axis=1)
            images = np.concatenate([earlier.images, images * np.exp(shifts)[:, None, None]], axis=1)
            lifts, blur = earlier.lifts, blur + np.abs(shifts).sum()
        return _Jacobians(
            block, images, lifts, float(blur), float(reply.epsilons[0]), float(reply.memories[0])
        )

    @cached_property
    def projection(self) -> Projection:
        """Each factor is scaled so that the product so far has the size 1."""
        product, sizes = np.eye(self.bases.shape[1]), []
        for factor in self.images @ np.roll(self.bases, -1, axis=0).mT:
            sizes.append(size if (size := np.abs(product := product @ factor).max()) > 1e-100 else 1.0)
            product = product / sizes[-1]
        log = float(np.log(sizes).sum() - self.lifts.sum())
        return Projection(self.bases, self.images / np.reshape(sizes, (-1, 1, 1)), log, self.epsilon)

    @property
    def room(self) -> int:
        """For further directions."""
        return min(MOST_DIRECTIONS, self.bases.shape[2]) - self.bases.shape[1]

    def unseen(self, count: int) -> np.ndarray:
        """What the images of the last `count` directions add to the next phase's basis."""
        arrived = np.roll(self.images[:, -count:], 1, axis=0)
        return orthonormal(np.concatenate([self.bases, arrived], axis=1))[:, self.bases.shape[1] :]

    def leading(self, count: int) -> np.ndarray:
        """At each phase the leading directions, one step on: `count`, or more if so many are unstable."""
        found = self.projection
        count = max(count, min(BLOCK, int((np.abs(found.multipliers) > 0.9).sum()) + 1))
        vectors = found.ritz.vectors[:count]
        rows = np.where(found.ritz.values[:count, None].imag < 0, vectors.imag, vectors.real)
        images, shift = [], self.memory if len(self.bases) == 1 else 0
        for basis, image in zip(self.bases, self.images - shift * self.bases, strict=True):
            images.append(rows := orthonormal(orthonormal(rows @ basis.T) @ image))
        return np.roll(images, 1, axis=0)

    def steps(self, residuals: np.ndarray, slope: np.ndarray, normal: np.ndarray) -> np.ndarray:
        """Newton's step for each of several residuals: the states laid end to end, and then the parameter.

        The unknowns are phase 0's coordinates in its basis and the parameter, and all else is affine in them.
        """
        count, size = len(residuals), self.bases.shape[1]
        images = self.images * np.exp(-np.minimum(self.lifts, LOG_RANGE))[:, None, None]
        forcing = np.concatenate([residuals, slope[None], np.zeros((size, *slope.shape))]).swapaxes(0, 1)
        first = np.eye(count + 1 + size, size, -count - 1)
        if self.memory:  # what falls outside the bases lingers, as a geometric series
            following, turn = np.roll(self.bases, -1, axis=0), np.roll(np.eye(len(slope)), 1, axis=0)
            outside = forcing - forcing @ following.mT @ following
            series = np.linalg.inv(np.eye(len(slope)) - self.memory * turn) - np.eye(len(slope))
            forcing = forcing + np.tensordot(series, outside, 1)
        inside, moves = first, []
        for image, force, basis in zip(images, forcing, np.roll(self.bases, -1, axis=0), strict=True):
            moves.append(inside @ image + force)
            inside = moves[-1] @ basis.T
        whole = np.hstack([*moves[-1:], *moves[:-1], np.eye(len(first), 1, -count)])
        equations = np.column_stack([whole @ normal, inside - first])
        return whole[:count] - np.linalg.solve(equations[count:].T, equations[:count].T).T @ whole[count:]

    def point(self, value: float, states: np.ndarray, tokens: list[int], width: int) -> Point:
        found = self.projection
        moduli, errors = np.abs(found.multipliers), found.errors + self.blur
        count = max(MULTIPLIERS, int((moduli > 0.9).sum()))
        why = LOST if found.floors[0] > TOLERANCE / 2 else UNCONVERGED if moduli[0] > 1e-299 else UNDERFLOW
        unresolved = None if errors[0] < TOLERANCE and moduli[0] > 1e-299 else why
        multipliers, vectors = found.multipliers[:count], found.ritz.vectors[:count]
        return Point(
            value, states, tokens, multipliers, errors[:count], unresolved, vectors, self.leading(width)
        )


class _Iterates:
    """The places so far, each the states laid end to end and the parameter, with their residuals."""

    def __init__(self, length: float) -> None:
        self.length, self.least, self.waited = length, math.inf, 0
        self.places: list[np.ndarray] = []
        self.residuals: list[np.ndarray] = []
        self.errors: list[float] = []

    def add(self, place: np.ndarray, residual: np.ndarray) -> None:
        if not self.places or place is not self.places[-1]:
            self.places.append(place)
            self.residuals.append(residual)
            self.errors.append(error := float(np.linalg.norm(residual)) / self.length)
            self.least, self.waited = (error, 0) if error < self.least / 2 else (self.least, self.waited + 1)

    def rests(self, noise: float) -> bool:
        """Whether rounding has ended the progress."""
        enough = USABLE if self.waited >= PATIENCE else NEARLY_SOLVED if self.waited >= 2 else SOLVED
        return self.errors[-1] < enough + noise / self.length

    @property
    def expected(self) -> float:
        """The residual after one more move, if that gains a tenth of what the last one did."""
        return self.errors[-1] * min(1, 10 * self.errors[-1] / self.errors[-2] if self.errors[1:] else 1)

    def move(self, jacobians: _Jacobians, slope: np.ndarray, normal: np.ndarray) -> np.ndarray:
        """Newton's step. Where the progress is slow, Anderson's mixing makes up for the unknown tangents."""
        recent = range(len(self.errors))[-MIXED if jacobians.room else -1 :]
        used = [index for index in recent if self.errors[index] <= COMPARABLE * self.errors[-1]]
        steps = jacobians.steps(np.array([self.residuals[index] for index in used]), slope, normal)
        if len(used) < 3 or not np.isfinite(steps).all():
            return steps[-1]
        return mixed(np.array([self.places[index] for index in used]), steps)


@np.errstate(all="ignore")
def corrected(
    member: Callable[[float], Replier],
    guess: np.ndarray,
    value: float,
    frames: np.ndarray | None,
    aim: Aim,
    reach: float,
    plane: Plane | None = None,
) -> Point | None:
    """The cycle of `member(value)` with no state further than `reach` from its guess, or None.

    `frames` are near its leading directions. Without them, or if they are too few, seeded ones are taken.
    """
    (period, dimension), length = guess.shape, scale(guess)
    width, known = block_size(*guess.shape), no_directions(guess) if frames is None else frames
    if not (warm := known.shape[1] >= width and aim.sensitivity < math.inf):
        width = min(dimension, max(width, known.shape[1] + 2))
        known = np.concatenate([known, np.tile(directions(width, dimension), (period, 1, 1))], axis=1)
    block = orthonormal(known if warm else known[:, :width])
    place, slope = np.append(guess, value), np.zeros_like(guess)
    normal = plane.normal if plane else np.append(slope, 1)
    iterates, kept, drift, size = _Iterates(length), None, 0.0, math.inf
    for passes in range(1, MOST_PASSES + 1):
        states, value = place[:-1].reshape(guess.shape), float(place[-1])
        reply = member(value)(Ask(states, block))
        if plane and size > 1e-4:
            nudged = member(value + plane.nudge)(Ask(states, no_directions(states)))
            slope = (nudged.images - reply.images) / plane.nudge
        if not np.abs([reply.images, slope]).max() < 1e100:
            return None
        iterates.add(place, residuals_of(states, reply.images, True))
        if block.size:
            kept = jacobians = _Jacobians.of(block, reply, kept)
        found, informed = jacobians.projection, warm or passes >= FEWEST_TURNS or not jacobians.room
        rests = iterates.rests(float(np.linalg.norm(slope) * np.spacing(abs(value))))
        if not rests and (informed or frames is not None):
            try:
                place = place + (move := iterates.move(jacobians, slope, normal))
            except np.linalg.LinAlgError:
                return None
            size = float(np.linalg.norm(move[:-1]) + abs(move[-1]) * np.linalg.norm(slope)) / length
            states, drift = place[:-1].reshape(guess.shape), drift + size * aim.sensitivity
            if iterates.waited >= PATIENCE or not np.linalg.norm(states - guess, axis=1).max() < reach:
                return None
        else:
            size = 0
        moduli = np.abs(found.multipliers)
        allowed = aim.tolerance * min(1, max(np.abs(moduli - 1).min(), CLOSEST) / moduli[0])
        done = informed and (not jacobians.room or found.converged(aim.tolerance, WARM if warm else passes))
        if drift > allowed and (done or drift > found.errors[0]):  # the tangents are out of date
            block, kept, drift = jacobians.leading(width), None, 0.0
        elif not done:
            block = jacobians.unseen(block.shape[1] or width)[:, : jacobians.room]
        elif rests or iterates.expected < aim.residual:
            return jacobians.point(float(place[-1]), states, reply.tokens.tolist(), width)
        else:
            block = no_directions(states)
    return None
