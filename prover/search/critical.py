"""From a rough flip or fold in two parameters to an accurate one.

The unknowns are the states, the critical vectors and both parameters. One pass gives their Jacobian on a
few directions. With it, each further pass takes a step of Newton's method, and Anderson's mixing makes up for
the other directions.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from prover.runtime.errors import NotProved
from prover.search.continuation import CRITICAL, Event
from prover.search.correction import MIXED, PATIENCE, Point, mixed, orthonormal
from prover.search.derivatives import ROUGH, Maps, Parameters, Site, plain_tangents
from prover.search.linear import Linear, solution
from prover.search.lockstep import Reply
from prover.search.multipliers import directions
from prover.search.normal_forms import TOLERANCE, NormalForm, oriented
from prover.search.shooting import residuals_of, scale

WIDTH = 8  # directions at each phase, unless more are asked for
MOST_PASSES = 60
APPROACHES, FURTHEST, NEARLY = 16, 2.0**-4, 2.0**-12  # from a rough guess: steps, the longest, and the last
# The residuals of the states, and of the vectors, each relative to their lengths.
SOLVED, USABLE = np.array([1e-11, 1e-9]), np.array([1e-10, 1e-7])


@dataclass(frozen=True)
class Critical:
    """A cycle with a multiplier of ±1."""

    values: Parameters
    states: np.ndarray
    vectors: np.ndarray  # that multiplier's: a unit vector at phase 0, and its images
    frames: np.ndarray  # rows that span the leading directions at each phase
    tokens: list[int]
    others: float = 0  # an estimate of the largest modulus of the other multipliers


class _Newton:
    """The linearized equations. A change of the unknowns is the states, the vectors, and the parameters."""

    def __init__(self, site: Site, sign: int, guess: Critical, normal: np.ndarray) -> None:
        self.sign, self.normal, bases = sign, normal, orthonormal(guess.frames)
        terms, self.reply = site.series([guess.vectors], bases, ROUGH)
        self.linear, self.bends = Linear(site, bases, self.reply, guess.vectors[0]), terms[0, 0, :, 1:]
        slopes = site.series([0, 1], guess.vectors[:, None], ROUGH)[0][0]
        free = (
            self._changes(np.zeros((1, 2, *site.states.shape)), 1),
            self._changes(slopes.transpose(0, 2, 1, 3)),
        )
        self.free, self.misses = (np.vstack(parts) for parts in zip(*free, strict=True))
        self.free[1:, -2:] = np.eye(2)

    def _changes(self, residuals: np.ndarray, pin: float = 0) -> tuple[np.ndarray, np.ndarray]:
        """The changes that leave of each residual only a multiple of the border, and those multiples."""
        states, first = self.linear.solve(1, residuals[:, 0], pin)
        bent = np.einsum("mtk,tkd->mtd", self.linear.coordinates(states), self.bends)
        vectors, second = self.linear.solve(self.sign, residuals[:, 1] + bent)
        changes = np.hstack([states.reshape(len(states), -1), vectors.reshape(len(states), -1)])
        return np.pad(changes, ((0, 0), (0, 2))), np.column_stack([first, second])

    def step(self, residuals: np.ndarray, across: float = 0) -> np.ndarray:
        """The change that removes the residuals, and has the product `across` with the normal."""
        (change,), (misses,) = self._changes(residuals[None])
        equations = np.column_stack([self.misses, self.free @ self.normal])
        return change - solution(equations.T, np.append(misses, change @ self.normal - across)) @ self.free


@dataclass(frozen=True)
class Corrector:
    """For one kind of event. `spans` are the sizes of the two parameters' ranges."""

    maps: Maps
    event: Event
    spans: Sequence[float]

    def site(self, point: Critical) -> Site:
        return Site(self.maps, point.values, self.spans, point.states)

    def form(self, point: Critical, tolerance: float = TOLERANCE, parameters: int = 0) -> NormalForm:
        return NormalForm(self.site(point), self.event, point.vectors[0], point.frames, parameters, tolerance)

    def begun(self, point: Point, values: Parameters) -> Critical:
        """A guess, from a cycle with a multiplier near the critical one."""
        vector = oriented(point.vectors[np.abs(point.multipliers - CRITICAL[self.event]).argmin()])
        guess = Critical(values, point.states, point.states, point.frames, point.tokens)
        frames = widened(point.frames, WIDTH)
        for _ in range(2):
            frames = Linear.at(self.site(guess), frames, vector).onward
        form = self.form(replace(guess, vectors=vector[None], frames=frames), 1e-3)
        return replace(guess, vectors=form.q, frames=frames)

    def tangent(self, point: Critical, normal: np.ndarray) -> np.ndarray:
        """About the direction of the curve, as a change whose product with the normal is 1."""
        newton = _Newton(self.site(point), CRITICAL[self.event], point, normal)
        return newton.step(np.zeros((2, *point.states.shape)), 1)

    def _measured(self, point: Critical) -> tuple[np.ndarray, Reply]:
        """The residuals of the states and of the vectors."""
        reply = self.site(point).reply(point.vectors[:, None])
        following = np.vstack([point.vectors[1:], CRITICAL[self.event] * point.vectors[:1]])
        misses = residuals_of(point.states, reply.images, True), plain_tangents(reply)[:, 0] - following
        return np.array(misses), reply

    @np.errstate(all="ignore")
    def approached(self, guess: Critical, weights: np.ndarray) -> tuple[Critical, np.ndarray]:
        """A rough guess after the shortest steps of Newton's method, and the normal of the last."""
        normal = directions(1, len(weights))[0] * weights  # any will do that the curve crosses
        for _ in range(APPROACHES):
            newton = _Newton(self.site(guess), CRITICAL[self.event], guess, normal)
            tangent = newton.step(0 * (residuals := self._measured(guess)[0]), 1)
            normal = tangent * weights**2 / np.linalg.norm(tangent * weights)
            step = newton.step(residuals)
            step -= tangent * (step @ normal) / (tangent @ normal)
            if not NEARLY < (size := float(np.linalg.norm(step * weights))) < np.inf:
                break
            guess = replace(guess, frames=newton.linear.onward)
            guess = placed(guess, unknowns(guess) + step * min(1, FURTHEST / size))
        return guess, normal

    @np.errstate(all="ignore")
    def corrected(self, guess: Critical, normal: np.ndarray) -> Critical | None:
        """The event that differs from the guess at right angles to `normal`, which is a change; or None."""
        try:
            return self._corrected(guess, normal) if np.isfinite(unknowns(guess)).all() else None
        except (NotProved, ZeroDivisionError, OverflowError):
            return None

    def _corrected(self, guess: Critical, normal: np.ndarray) -> Critical | None:
        point, length, sign = guess, scale(guess.states), CRITICAL[self.event]
        lengths = np.linalg.norm(guess.vectors, axis=1, keepdims=True) + 0 * guess.vectors
        units = np.concatenate([np.full(lengths.size, length), lengths.ravel(), np.abs(self.spans)])
        newton = _Newton(self.site(guess), sign, guess, normal)
        places, steps, least, waited = [unknowns(guess) / units], [], np.inf, 0
        for _ in range(MOST_PASSES):
            residuals, reply = self._measured(point)
            errors = np.linalg.norm(
                [residuals[0] / length, residuals[1] / np.roll(lengths, -1, 0)], axis=(1, 2)
            )
            if (errors < (USABLE if waited > 1 else SOLVED)).all():
                return _finished(point, reply, newton.linear, sign)
            error = float((errors / SOLVED).max())
            least, waited = (error, 0) if error < least / 2 else (least, waited + 1)
            steps.append(newton.step(residuals) / units)
            if waited >= PATIENCE or not np.isfinite(steps[-1]).all():
                return None
            places.append(places[-1] + mixed(np.array(places[-MIXED:]), np.array(steps[-MIXED:])))
            point = placed(guess, places[-1] * units)
            if not np.linalg.norm(point.states - guess.states, axis=1).max() < length:
                return None
        return None


def unknowns(point: Critical) -> np.ndarray:
    return np.concatenate([point.states.ravel(), point.vectors.ravel(), point.values])


def placed(point: Critical, place: np.ndarray) -> Critical:
    """The point with these unknowns, which have any length of the first vector."""
    states, vectors = place[:-2].reshape(2, *point.states.shape)
    return replace(point, values=tuple(place[-2:].tolist()), states=states, vectors=vectors)


def widened(frames: np.ndarray, width: int) -> np.ndarray:
    """With seeded directions, if they have fewer than `width`."""
    period, count, dimension = frames.shape
    seeded = directions(min(width, dimension), dimension)[count:]
    return np.concatenate([frames, np.tile(seeded, (period, 1, 1))], axis=1)[:, :width]


def _finished(point: Critical, reply: Reply, linear: Linear, sign: int) -> Critical:
    multipliers, vectors = linear.multipliers, point.vectors / np.linalg.norm(point.vectors[0])
    others = np.abs(np.delete(multipliers, np.abs(multipliers - sign).argmin())).max(initial=0)
    frames = orthonormal(np.concatenate([vectors[:, None], linear.onward[:, 1:]], axis=1))
    return Critical(point.values, point.states, vectors, frames, reply.tokens.tolist(), float(others))
