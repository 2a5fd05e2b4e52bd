"""`follow`."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from prover.maps.formula import FormulaFamily
from prover.model.problem import Problem
from prover.runtime.errors import BadInput, NotProved, check_number
from prover.runtime.workers import Workers
from prover.scan.branch import FILES, Branch, Orbit
from prover.scan.system import System, reported
from prover.search import passages as passing
from prover.search.continuation import CRITICAL, MAX_POINTS, Event, Tracer
from prover.search.correction import Point
from prover.search.derivatives import Site
from prover.search.devices import Device
from prover.search.given import MAX_GIVEN_PERIOD, Points
from prover.search.labels import coordinates
from prover.search.landmarks import critical_pair, with_landmarks
from prover.search.normal_forms import Coefficients, NormalForm, oriented

MAX_DOUBLINGS = MAX_GIVEN_PERIOD.bit_length() - 1
MAX_PASSAGES = 32


def _allowed(system: System, value: float) -> bool:
    try:
        system.check(system.names[0], value)
    except BadInput:
        return False
    return True


def _examined(
    system: System,
    point: Point,
    event: Event,
    span: float,
    distances: Sequence[float] | None,
    workers: Workers,
) -> tuple[Coefficients | None, list[passing.Passage]]:
    """An event's normal form, and the passages past it if it is a generic fold of an attractor."""
    critical = np.abs(point.multipliers - CRITICAL[event]).argmin()
    passable = event == "fold" and (np.abs(np.delete(point.multipliers, critical)) < 1).all()
    vector = oriented(point.vectors[critical])
    form = NormalForm(Site(system.maps, (point.value,), [span], point.states), event, vector, point.frames)

    def examine() -> tuple[Coefficients | None, list[passing.Passage]]:
        try:
            found = form.coefficients
        except NotProved:
            return None, []
        wanted = passing.planned(form, distances) if passable and not found.vanishing else []
        if not (wanted := [passage for passage in wanted if _allowed(system, passage.value)]):
            return found, []
        with workers.bar("Laps past the fold", max(passage.forecast or 0 for passage in wanted)) as advance:
            return found, passing.measured(form, wanted, advance)

    question = "normal form", point.value, point.states, event, span, distances
    return system.memory(question, tuple[Coefficients | None, list[passing.Passage]], examine)


def follow_orbit(
    problem: Problem | FormulaFamily,
    vary: str,
    to: float,
    *,
    period: int | None = None,
    centers: Points | None = None,
    doublings: int = 0,
    strides: int = 8,
    first_event: bool = False,
    passages: Sequence[float] | None = None,
    device: str | None = None,
    folder: str | os.PathLike[str] | None = None,
    figures: str = "png",
    progress: bool = False,
) -> Branch:
    """Follow an orbit numerically from the problem's value of `vary` towards `to`, locating flips and folds.

    The orbit is the one that `certify_orbit` would take. The branch is followed round folds, in steps
    of at most 1 / `strides` of the interval, until it leaves the interval, or up to its
    `first_event`. With `doublings` it turns onto the doubled orbit at that many flips, and stops at the
    next. Each event gets its normal form, and a fold the laps of the `passages` at these distances past it,
    by default four short ones. Raises BadInput, or NotProved if there is no orbit to begin with; a branch
    that is lost later is returned with its `ending`. The branch is saved in `folder`, with `figures` as
    "png", "svg" or "pdf", and as far as it has got if the call is interrupted. Every point goes into the
    cache, so the same call then resumes.
    """
    system, workers = System(problem, [vary], Device(device)), Workers(None, progress)
    system.check(vary, to)
    if (to := float(to)) == (first := system.values[0]):
        raise BadInput(f"`{vary}` is already {to}; give another value to go to")
    if not (0 <= doublings <= MAX_DOUBLINGS and 0 < strides <= MAX_POINTS // 4):
        raise BadInput(f"give from 0 to {MAX_DOUBLINGS} doublings and from 1 to {MAX_POINTS // 4} strides")
    distances = None if passages is None else [check_number("a passage's distance", own) for own in passages]
    if distances and not (min(distances) > 0 and len(distances) <= MAX_PASSAGES):
        raise BadInput(f"give at most {MAX_PASSAGES} passages, each at a positive distance")
    bundle = FILES.drawn_as(figures)
    if folder is not None:
        bundle.check(Path(folder), [centers, *system.files()])
    sought = system.sought(period, centers)

    def follow() -> Iterator[Orbit]:
        cycle = system.cycle(sought, (first,), workers)
        tracer = Tracer(lambda value: system.maps.at((value,)), cycle, first, to, strides, system.memory)
        for point, event, landmark in with_landmarks(tracer, tracer.points(doublings)):
            pair = critical_pair(point) if landmark == "neimark-sacker" else None
            form, laps = (
                _examined(system, point, event, to - first, distances, workers) if event else (None, [])
            )
            yield Orbit(
                point.value,
                event,
                *system.writes(point.tokens),
                point.resolved,
                point.unresolved,
                point.states,
                coordinates(point.states, system.start),
                landmark,
                None if pair is None else float(np.angle(pair)),
                form,
                laps,
            )
            if event and first_event:
                return

    def words(orbit: Orbit, _: int, seconds: float) -> tuple[str, bool]:
        share = abs((orbit.value - first) / (to - first))
        what = f"{orbit.name or 'orbit'} of period {orbit.period} at {vary} = {orbit.value:.7g}"
        left = f", about {seconds * (1 / share - 1):.0f} s to its end" if 0.1 < share < 1 else ""
        return f"{what}, {share:.0%} of the way{left}", bool(orbit.name)

    orbits, ending = [], None
    try:
        with system.threads():
            for orbit in reported(follow(), words) if progress else follow():
                orbits.append(orbit)
    except NotProved as failure:
        if not orbits:
            raise
        ending = str(failure)
    except KeyboardInterrupt:
        if folder is not None and orbits:
            bundle.fill(Path(folder), Branch(vary, orbits, None, system.caption).files(figures), whole=False)
        raise
    branch = Branch(vary, orbits, ending, system.caption)
    if folder is not None:
        branch.save(folder, figures)
    return branch
