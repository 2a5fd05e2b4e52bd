"""The centers of the orbits in a theorem, as floats."""

import functools
import math

import numpy as np

from prover.files.reading import reading
from prover.runtime.errors import BadInput
from witnesses.archive import Archive
from witnesses.numbers import Array
from witnesses.records import claims, intervals
from witnesses.statements.facts import models_at

MAX_BYTES = 2**27  # of the centers, counted at each use and at 8 bytes or more to a number


def _saved(archive: Archive) -> list[tuple[list[Array], int]]:
    """Each orbit's centers, and the end s = ±1 at which they are taken if they are curves, or else 0."""
    claim = archive.claim
    if isinstance(claim, claims.Orbits | claims.Fate | claims.Chaos):
        orbits = claim.orbits if isinstance(claim, claims.Orbits) else [claim.orbit]
        return [([model.center for model in models_at(archive, orbit.models)], 0) for orbit in orbits]
    if isinstance(claim, intervals.Window):
        ends = claim.pieces[0].phases, claim.pieces[-1].phases
    elif isinstance(claim, intervals.Bifurcation):
        ends = claim.phases, claim.phases
    else:
        return []
    return [([phase.center for phase in phases], side) for phases, side in zip(ends, (-1, 1), strict=True)]


def _state(center: Array, side: int) -> np.ndarray:
    if len(center.shape) != 1 + abs(side) or not center.shape[0]:
        raise ValueError(f"one has the shape {center.shape}")
    if side:
        terms = center.integers().astype(object)
        center = Array.of(terms[::2].sum(axis=0) + side * terms[1::2].sum(axis=0), center.exponent)
    with np.errstate(over="raise"):
        return center.floats()


def centers_of(archive: Archive) -> list[np.ndarray]:
    """For each orbit, one row for each phase. An interval has an orbit at each end."""
    orbits, state = _saved(archive), functools.cache(_state)
    size = sum(math.prod(center.shape) * max(8, center.width) for centers, _ in orbits for center in centers)
    if size > MAX_BYTES:
        raise BadInput(f"the archive's centers take {size >> 20} MiB; the limit is {MAX_BYTES >> 20}")
    with reading("the archive's centers are not float64 states", ArithmeticError):
        return [np.array([state(center, side) for center in centers]) for centers, side in orbits]
