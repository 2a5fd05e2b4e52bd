"""Decides exactly whether points lie in the basin balls or the tubes of an archive (Lemmas 13 and 13a)."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from gmpy2 import mpq

from audits import effort
from audits.arithmetic.rationals import fraction, root, root_below
from audits.claims.evidence import Local, squared_distance
from audits.claims.tubes import Shape
from audits.failures import Rejected, Unavailable
from audits.results import Audit, Basin, Placement
from audits.verdicts import MAX_MEMORY, consistent, derive, load
from witnesses.records.intervals import Interval
from witnesses.records.subjects import LanguageModel
from witnesses.sources.points import read_points

MAX_WORK = 2**27  # points × balls × coordinates
FATE = "`orbitproof certify fate PROBLEM --start FILE` can prove where such a point goes"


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


def basin(
    path: str | os.PathLike[str],
    points: Iterable[Any] | os.PathLike[str] | None = None,
    *,
    max_memory: int = MAX_MEMORY,
    max_hours: float = effort.MAX_HOURS,
) -> Basin:
    """Recheck an archive from its witnesses, and place points in its basin balls and tubes.

    `points` is one point or rows of points, made of floats, integers or Fractions, each read exactly;
    or the path of a file of them, as for `--point`.
    The verdict is "inside" if every point lies in one, and else "not proved". Without points it is
    "consistent" if there are balls. It is "rejected" if the archive is. The checkpoint is not consulted.

    Raises Unavailable if the archive cannot be opened or the points do not fit it.
    """
    path = Path(path)
    try:
        archive = load(path)
        theorem, evidence = derive(archive, max_memory, effort.gate(archive, path.stat().st_size, max_hours))
    except Rejected as error:
        return Basin(Audit(path, "rejected", str(error)), "rejected", str(error))
    checked = consistent(path, archive, theorem)
    balls = [
        _Phase(
            index,
            phase,
            evidence.models[model],
            mpq(radius),
            evidence.passages[model].here if orbit.tube else None,
        )
        for index, orbit in enumerate(theorem.orbits)
        for phase, (model, radius) in enumerate(zip(orbit.models, orbit.basin_radii, strict=False))
    ]
    if isinstance(archive.claim, Interval):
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
    places = [_place(np.frompyfunc(mpq, 1, 1)(row), balls) for row in rows]  # exact for floats and Fractions
    if outside := sum(not place.inside for place in places):
        return Basin(
            checked,
            "not proved",
            f"{outside} of {len(places)} points lie in no basin ball or tube; {FATE}",
            places,
        )
    return Basin(checked, "inside", None, places)


def _place(point: np.ndarray, balls: list[_Phase]) -> Placement:
    squares = [squared_distance(point, ball.center) for ball in balls]
    ratio, ball = min(
        ((x / ball.radius**2, ball) for x, ball in zip(squares, balls, strict=True)), key=lambda pair: pair[0]
    )
    if ratio <= 1:
        return Placement(
            True, ball.orbit, ball.phase, fraction(min(root(ratio), 1) * ball.radius), fraction(ball.radius)
        )
    for square, other in zip(squares, balls, strict=True):
        if other.shape and (gauge := other.shape.gauge(point - other.center)):
            distance = root(square)
            return Placement(
                True,
                other.orbit,
                other.phase,
                fraction(distance),
                fraction(distance / min(root(gauge), 1)),
                "tube",
            )
    return Placement(
        False,
        ball.orbit,
        ball.phase,
        fraction(max(root_below(ratio), 1) * ball.radius),
        fraction(ball.radius),
    )
