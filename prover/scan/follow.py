"""`follow`."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from prover.enclosure.cached import remembered
from prover.model.problem import Problem
from prover.model.setting import resolve
from prover.runtime.errors import BadInput, NotProved
from prover.runtime.workers import Workers
from prover.scan.branch import Branch, Orbit, check_folder, fill, holds_another
from prover.search.continuation import MAX_POINTS, Tracer
from prover.search.correction import Point
from prover.search.devices import Device
from prover.search.family import FloatFamily, check_parameter, problem_at, value_of
from prover.search.given import MAX_GIVEN_PERIOD, Points, Sought, given_states
from prover.search.labels import coordinates
from prover.search.orbits import shortest

MAX_DOUBLINGS = MAX_GIVEN_PERIOD.bit_length() - 1
QUIET = 2  # seconds between lines of progress, at least


def _reported(orbits: Iterable[Orbit], vary: str, first: float, to: float) -> Iterator[Orbit]:
    """Say where the branch has got to. A bar would not do, as a branch may turn back."""
    said, began = -np.inf, None
    for count, orbit in enumerate(orbits, 1):
        began = began or time.monotonic()
        if orbit.event or time.monotonic() > said + QUIET:
            said, share = time.monotonic(), abs((orbit.value - first) / (to - first))
            what = f"{orbit.event or 'orbit'} of period {orbit.period} at {vary} = {orbit.value:.7g}"
            left = f", about {(said - began) * (1 / share - 1):.0f} s to its end" if 0.1 < share < 1 else ""
            print(f"Point {count}: {what}, {share:.0%} of the way{left}", file=sys.stderr)
        yield orbit


def follow_orbit(
    problem: Problem,
    vary: str,
    to: float,
    *,
    period: int | None = None,
    centers: Points | None = None,
    doublings: int = 0,
    strides: int = 8,
    first_event: bool = False,
    device: str | None = None,
    folder: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> Branch:
    """Follow an orbit numerically from the problem's value of `vary` towards `to`, locating flips and folds.

    The orbit is the one that `certify_orbit` would take. The branch is followed round folds, in steps
    of at most 1 / `strides` of the interval, until it leaves the interval, or up to its
    `first_event`. With `doublings` it turns onto the doubled orbit at that many flips, and stops at the
    next. Raises BadInput, or NotProved if there is no orbit to begin with; a branch that is lost
    later is returned with its `ending`. The branch is saved in `folder`, as far as it has got if the
    call is interrupted. Every point goes into the cache, so the same call then resumes.
    """
    check_parameter(problem := problem.checked(), vary)
    problem_at(problem, {vary: to})
    if to == (first := value_of(problem, vary)):
        raise BadInput(f"`{vary}` is already {to}; give another value to go to")
    if not (0 <= doublings <= MAX_DOUBLINGS and 0 < strides <= MAX_POINTS // 4):
        raise BadInput(f"give from 0 to {MAX_DOUBLINGS} doublings and from 1 to {MAX_POINTS // 4} strides")
    (where := Device(device)).check()
    if folder is not None:
        check_folder(Path(folder), [centers, *problem.files()])
    setting, workers = resolve(problem), Workers(None, progress)
    sought = Sought(period, [] if centers is None else [given_states(setting, centers, "centers")])

    family, start = FloatFamily(setting, [vary], where, 4), setting.start
    origin = "follow", vary, device

    def search() -> np.ndarray:
        return shortest(sought.cycles(family.at((first,)), start, workers)[0])

    def follow() -> Iterator[Orbit]:
        cycle = remembered(setting, (origin, sought), np.ndarray, search)

        def memory(question: bytes, compute: Callable[[], Point | None]) -> Point | None:
            key = origin, cycle, float(to), strides, question
            return remembered(setting, key, list[Point | None], lambda: [compute()])[0]

        tracer = Tracer(lambda value: family.at((value,)), cycle, first, to, strides, memory)
        for point, event in tracer.points(doublings):
            ids, states = point.tokens, point.states
            text, samples = setting.decode(ids), coordinates(states, start)
            yield Orbit(point.value, event, ids, text, point.resolved, point.unresolved, states, samples)
            if event and first_event:
                return

    orbits, ending = [], None
    try:
        for orbit in _reported(follow(), vary, first, to) if progress else follow():
            orbits.append(orbit)
    except NotProved as failure:
        if not orbits:
            raise
        ending = str(failure)
    except KeyboardInterrupt:
        if folder is not None and orbits:
            files = Branch(vary, orbits, None).files()
            if not holds_another(Path(folder), files):
                fill(Path(folder), files)
        raise
    branch = Branch(vary, orbits, ending)
    if folder is not None:
        branch.save(folder)
    return branch
