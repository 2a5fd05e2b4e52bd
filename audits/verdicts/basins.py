"""Decides exactly whether points lie in the basin balls or the tubes of an archive (Lemmas 13 and 13a)."""

import contextlib
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any, Literal

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.rationals import power, root, root_below
from audits.first_level.evidence import Local, squared_distance
from audits.first_level.orbits import Shape
from audits.network.tensors import as_rationals
from audits.outcomes.failures import Rejected, Unavailable
from audits.outcomes.handling import Given, load, name_of, on_disk
from audits.outcomes.results import Audit, consistent, fraction
from audits.planning import effort
from audits.verdicts.audit import derive
from witnesses.records.generic import Generic
from witnesses.records.intervals import Interval, Region
from witnesses.records.subjects import LanguageModel
from witnesses.sources.points import read_points
from witnesses.statements.display import above, below

MAX_WORK = 2**27  # points × balls × coordinates
GUESS_BITS = 40  # after the point
FATE = "`orbitproof certify fate PROBLEM --start FILE` can prove where such a point goes"


@dataclass(frozen=True)
class Placement:
    """The basin ball or the tube that holds a point, or else the ball that it misses by the least."""

    inside: bool
    orbit: int
    phase: int
    distance: Fraction  # from the center, rounded up if inside and down if not
    radius: Fraction  # of a tube, its extent towards the point
    region: Literal["ball", "tube"] = "ball"

    def json(self) -> dict[str, Any]:
        rounded = above if self.inside else below
        return {
            "verdict": "inside" if self.inside else "not proved",
            "region": self.region,
            "orbit": self.orbit,
            "phase": self.phase,
            "distance": rounded(self.distance),
            "distance_in_radii": rounded(self.distance / self.radius),
        }


@dataclass(frozen=True)
class Basin:
    """The audit of an archive's witnesses, and where each given point lies."""

    audit: Audit
    verdict: Literal["inside", "not proved", "consistent", "rejected"]
    reason: str | None = None
    points: list[Placement] = field(default_factory=list)

    def json(self) -> dict[str, Any]:
        outcome = {"verdict": self.verdict, "audit": self.audit.verdict}
        reason = {"reason": self.reason} if self.reason else {}
        return self.audit.json() | outcome | reason | {"points": [point.json() for point in self.points]}


@dataclass
class _Phase:
    """A phase of an attracting orbit, with the radius of its ball and the shape of any tube."""

    orbit: int
    phase: int
    model: Local
    radius: mpq
    shape: Shape | None

    @cached_property
    def center(self) -> np.ndarray:
        return self.model.center()

    def gauge(self, offset: np.ndarray) -> mpq | None:
        """At least the square of the least s with these rationals in s times the shape, if that is at most 1.

        They are Uv + floor · w, for the v that floats guess and some w. So s² ≤ ‖v‖² + ‖w‖².
        """
        if self.shape is None:
            return None
        with contextlib.suppress(OverflowError, ValueError), np.errstate(all="ignore"):
            (integers, axes, inverse), point = self._solver, (offset / self.shape.floor).astype(float)
            guess = inverse @ point
            if guess @ guess + np.sum((point - axes @ guess) ** 2) < 2:
                v = np.rint(np.ldexp(guess, GUESS_BITS)).astype(np.int64).astype(object)
                unit = power(self.shape.saved.axes.exponent - GUESS_BITS)
                w = (offset - integers @ v * unit) / self.shape.floor
                square = (v * v).sum() * power(-2 * GUESS_BITS) + (w * w).sum()
                return square if square <= 1 else None
        return None

    @cached_property
    def _solver(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """U in integers, U / floor in floats, and what takes a point over the floor to the best v."""
        assert self.shape
        integers = self.shape.saved.axes.integers().astype(object)
        axes = integers.astype(float) * float(power(self.shape.saved.axes.exponent) / self.shape.floor)
        return integers, axes, np.linalg.solve(axes.T @ axes + np.eye(axes.shape[1]), axes.T)


def basin(
    path: Given,
    points: Iterable[Any] | os.PathLike[str] | None = None,
    *,
    max_memory: int = effort.MAX_MEMORY,
    max_hours: float = effort.MAX_HOURS,
) -> Basin:
    """Recheck an archive from its witnesses, and place points in its basin balls and tubes.

    `points` is one point or rows of points, made of floats, integers or Fractions, each read exactly;
    or the path of a file of them, as for `--point`.
    The verdict is "inside" if every point lies in one, and else "not proved". Without points it is
    "consistent" if there are balls. It is "rejected" if the archive is. The checkpoint is not consulted.

    Raises Unavailable if the archive cannot be opened or the points do not fit it.
    """
    name = name_of(path)
    try:
        with on_disk(path) as file:
            archive = load(file)
            theorem, evidence = derive(archive, max_memory, max_hours, file.stat().st_size)
    except Rejected as error:
        return Basin(Audit(name, "rejected", str(error)), "rejected", str(error))
    checked = consistent(name, archive, theorem)
    balls = []
    for index, orbit in enumerate(theorem.orbits):
        for phase, (k, radius) in enumerate(zip(orbit.models, orbit.basin_radii, strict=False)):
            shape = evidence.passages[k].here if orbit.tube else None
            balls.append(_Phase(index, phase, evidence.models[k], mpq(radius), shape))
    if isinstance(archive.claim, Interval | Region | Generic):
        reason = (
            f"a {theorem.kind} is about many maps and has no basin balls; `certify orbit` proves them for one"
        )
        return Basin(checked, "not proved", reason)
    if not balls:
        return Basin(checked, "not proved", "the archive proves no attracting orbit")
    if points is None:
        return Basin(checked, "consistent")
    window = archive.subject.window if isinstance(archive.subject, LanguageModel) else 1
    try:
        rows = read_points(points, evidence.dimension, window)
    except ValueError as error:
        raise Unavailable(f"the points: {error}") from error
    if rows.size * len(balls) > MAX_WORK:
        most = MAX_WORK // (len(balls) * evidence.dimension)
        raise Unavailable(f"there are {len(rows)} points; the limit for this archive is {most}")
    places = [_place(as_rationals(row), balls) for row in rows]  # exact for floats and Fractions
    if outside := sum(not place.inside for place in places):
        reason = f"{outside} of {len(places)} points lie in no basin ball or tube; {FATE}"
        return Basin(checked, "not proved", reason, places)
    return Basin(checked, "inside", None, places)


def _place(point: np.ndarray, balls: list[_Phase]) -> Placement:
    squares = [(squared_distance(point, ball.center), ball) for ball in balls]
    ratio, ball = min(((square / ball.radius**2, ball) for square, ball in squares), key=lambda pair: pair[0])
    for square, other in squares if ratio > 1 else ():
        if gauge := other.gauge(point - other.center):
            extent = root(square) / min(root(gauge), 1)
            return Placement(True, other.orbit, other.phase, fraction(root(square)), fraction(extent), "tube")
    radii = min(root(ratio), 1) if ratio <= 1 else max(root_below(ratio), 1)
    distance = fraction(radii * ball.radius)
    return Placement(bool(ratio <= 1), ball.orbit, ball.phase, distance, fraction(ball.radius))
