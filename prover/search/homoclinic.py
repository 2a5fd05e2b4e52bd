"""Saddle orbits, and trajectories that leave one and return to it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from prover.search.shooting import FloatStep, Solver, newton, push, scale

RAYS = 24  # starts on each side of the saddle
ATTEMPTS = 6
DEPARTURE = 1e-4  # where the starts lie, relative to the state's scale
EXCURSION = 30  # steps followed after the starts have left the saddle


@dataclass(frozen=True)
class Saddle:
    """A cycle with one unstable multiplier; each phase's unit exit direction, and its reader."""

    cycle: np.ndarray
    exits: np.ndarray
    readers: np.ndarray
    multiplier: float  # its modulus


def loop_solver(step: FloatStep, saddle: Saddle, keep_end: bool = False) -> Solver:
    """For an open chain that starts on phase 0's exit line and ends with no exit coordinate there.

    Corrections are split along a transported exit direction. The part across it is solved forward
    and the part along it backward, so neither meets the expansion that ruins plain shooting.
    With `keep_end` the last exit coordinate stays as it is: it may be set more finely than floats show.
    """

    def solve(states: np.ndarray, images: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        exits, across, stretches, spills = [saddle.exits[0]], [np.zeros(states.shape[1])], [], []
        for x, image, residual in zip(states, images, residuals, strict=False):
            direction, moved = push(step, x, image, np.array([exits[-1], across[-1]]))
            stretches.append(np.linalg.norm(direction))
            exits.append(direction / stretches[-1])
            spills.append(exits[-1] @ (moved + residual))
            across.append(moved + residual - spills[-1] * exits[-1])
        reader = saddle.readers[0]
        offset = 0 if keep_end else reader @ (states[-1] - saddle.cycle[0])
        along = [-(offset + reader @ across[-1]) / (reader @ exits[-1])]
        for stretch, spill in zip(reversed(stretches), reversed(spills), strict=True):
            along.append((along[-1] - spill) / stretch)
        return np.array(across) + np.array(along[::-1])[:, None] * np.array(exits)

    return solve


def refine_loop(
    step: FloatStep, saddle: Saddle, states: np.ndarray, before: int, after: int
) -> np.ndarray | None:
    """A chain from phase 0 to phase 0, lengthened by whole turns about the saddle at each end."""
    padded = np.concatenate(
        [*[saddle.cycle] * before, states[:-1], *[saddle.cycle] * after, saddle.cycle[:1]]
    )
    return newton(step, loop_solver(step, saddle), padded, closed=False)


def _crossings(step: FloatStep, saddle: Saddle) -> Iterator[np.ndarray]:
    """Rough loops: where neighbouring points of the unstable manifold straddle the stable one."""
    period, size = len(saddle.cycle), scale(saddle.cycle)
    offsets = DEPARTURE * size * saddle.multiplier ** np.linspace(-1, 0, RAYS)
    paths = [saddle.cycle[0] + np.concatenate([offsets, -offsets])[:, None] * saddle.exits[0]]
    leaving = period * math.ceil(min(-math.log(DEPARTURE) / math.log(saddle.multiplier) + 1, 100))
    farthest, candidates = np.zeros(2 * RAYS), []
    for t in range(1, leaving + EXCURSION):
        with np.errstate(all="ignore"):
            paths.append(np.clip(np.nan_to_num(step(paths[-1])), -1e6 * size, 1e6 * size))
        differences = paths[-1][:, None] - saddle.cycle
        distances = np.linalg.norm(differences, axis=2)
        farthest = np.maximum(farthest, distances.min(axis=1))
        sides = np.einsum("rpd,pd->rp", differences, saddle.readers)
        for ray, phase in zip(*np.nonzero(sides[:-1] * sides[1:] < 0), strict=True):
            score = distances[ray : ray + 2, phase].max() / farthest[ray : ray + 2].min()
            if ray != RAYS - 1 and score < 1:
                share = sides[ray, phase] / (sides[ray, phase] - sides[ray + 1, phase])
                candidates.append((score * 1.15**t, t, ray, phase, share))
    for _, t, ray, phase, share in sorted(candidates)[:ATTEMPTS]:
        path = [(1 - share) * states[ray] + share * states[ray + 1] for states in paths[: t + 1]]
        yield np.concatenate([path, saddle.cycle[phase + 1 :], saddle.cycle[:1]])


def homoclinic_loops(step: FloatStep, saddle: Saddle) -> Iterator[np.ndarray]:
    """Trajectories that start next to phase 0, go far from the saddle, and end next to phase 0."""
    size = scale(saddle.cycle)
    for rough in _crossings(step, saddle):
        loop = refine_loop(step, saddle, rough, 1, math.ceil(6 / len(saddle.cycle)))
        if loop is not None:
            distances = np.linalg.norm(loop[:, None] - saddle.cycle, axis=2).min(axis=1)
            if distances.max() > 10 * max(distances[0], distances[-1], DEPARTURE * size):
                yield loop
