"""`certify fate`."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple

import numpy as np
from flint import arb, fmpq

from prover.arithmetic.balls import ball, balls, length, require, shown
from prover.certify.cycles import Cycle, ProvedOrbit, coarsest
from prover.certify.job import MapJob
from prover.certify.legs import Plan, Trajectory, can_follow
from prover.certify.saving import Saver
from prover.certify.tubes import Tubes, check_state_tolerance
from prover.maps.protocol import Map
from prover.model.problem import Problem
from prover.runtime.errors import BadInput, NotProved, check_count
from prover.runtime.shelf import Shelf
from prover.search.given import Points
from prover.search.growth import Stretches, ahead
from prover.search.orbits import STEPS, find_cycle, trajectory
from prover.search.shooting import scale
from prover.statements.result import Result
from prover.theorems.fate import arrival
from prover.theorems.steps import Step
from witnesses.numbers import Array, Dyadic
from witnesses.records import claims
from witnesses.records.base import MAX_STEPS
from witnesses.statements.fate import FateFacts, shortest
from witnesses.statements.orbits import basin_radii

TAME = 20  # bits by which errors may grow along a transient that floats and local models follow
LEFT = 2.0**-12  # the relative distance at which a trajectory has left an unstable orbit
UNSETTLED = "give --steps to wait longer for the exact one, or try `certify shadow` or `certify chaos`"


class Way(NamedTuple):
    """How a start reaches the basin of a phase of an orbit: by local models or by legs."""

    orbit: ProvedOrbit
    phase: int
    models: list[claims.LocalModel]
    rates: list[float]
    tube: claims.Tube | None
    legs: list[claims.Leg]


def _attracting(cycle: Cycle) -> ProvedOrbit:
    orbit = cycle.proved(undecided=False)
    if not isinstance(orbit.stability, claims.Attracting):
        raise NotProved("the orbit at which the trajectory stays does not attract; try a start next to it")
    cycle.job.require_tokens(orbit.models, "phase")
    return orbit


def _radii(orbit: ProvedOrbit) -> list[arb]:
    assert isinstance(orbit.stability, claims.Attracting)
    return [arb(fmpq(*radius.as_integer_ratio())) for radius in basin_radii(orbit.stability)]


def _entry(
    job: MapJob, orbit: ProvedOrbit, radii: list[arb], images: Iterable[np.ndarray], patience: int = STEPS
) -> tuple[int, int]:
    """After how many steps an image, in balls, is well within the radius of a phase, and that phase."""
    tracked = job.workers.track("Following the trajectory", itertools.islice(images, MAX_STEPS), patience)
    for count, image in enumerate(tracked, 1):
        distances = [length(image - step.center) for step in orbit.located.steps]
        for phase, (distance, radius) in enumerate(zip(distances, radii, strict=True)):
            if 2 * distance < radius:
                return count, phase
        if count > patience and all(distance > 2.0**-6 for distance in distances):
            break
    raise NotProved(f"the trajectory is not inside a basin ball after {count} steps; try a later start")


def _by_models(job: MapJob, start: Array, orbit: ProvedOrbit, tubes: Tubes | None) -> Way:
    """With one local model for each step. They can carry a tube into that of the orbit."""
    centers, radii = [start], _radii(orbit)
    if tubes and tubes.closed:  # whose sections have room for a last gap, as they have for a state error
        orbit, room = orbit.with_tube(tubes.closed), ball(tubes.closed.state_tolerance) / 4
        radii = [radius.max(room) for radius in radii]

    def images() -> Iterator[np.ndarray]:
        while True:
            centers.append(job.workers.call(job.map.value, centers[-1]))
            yield balls(centers[-1])

    count, phase = _entry(job, orbit, radii, images())
    savers = Shelf(map(Saver, job.local_models(centers[:count])))

    def attempt(
        orbit: ProvedOrbit, savers: Iterable[Saver], tolerance: float
    ) -> tuple[list[Step], list[float], float]:
        # The last steps follow the orbit, and can share its Jacobians.
        phases = orbit.located.steps
        near = [phases[(phase + t - count) % len(phases)] for t in range(count)]
        steps = [saver.step(16 * tolerance, like) for saver, like in zip(savers, near, strict=True)]
        job.require_tokens([step.record for step in steps], "step")
        return steps, arrival(steps, phases[phase], _radii(orbit)[phase]), tolerance

    steps, rates, cut = coarsest(job, partial(attempt, orbit, savers))
    found = tubes and tubes.leading_to(phase, savers, [*steps, orbit.located.steps[phase]])
    if tubes:
        with contextlib.suppress(NotProved):
            steps, rates, _ = attempt(tubes.orbit, found.weakened(savers) if found else savers, cut)
            orbit = tubes.orbit
    return Way(orbit, phase, [step.record for step in steps], rates, found.tube if found else None, [])


def _by_legs(job: MapJob, exact: Trajectory, orbit: ProvedOrbit, patience: int) -> Way:
    """At whatever precision the trajectory needs."""
    radii = _radii(orbit)
    count, phase = _entry(job, orbit, radii, map(balls, itertools.islice(exact, 1, None)), patience)
    found = Plan(job, exact.stretches[:count]).proved(exact.start, orbit.models[phase].center)
    require(
        found.arrival <= radii[phase],
        f"after {count} steps the trajectory is only known within {shown(found.arrival)} of the orbit's "
        f"center, beyond the basin radius {shown(radii[phase])}; try a later start",
    )
    return Way(orbit, phase, [], [], None, found.legs)


def _claim(job: MapJob, way: Way, fixed_start: bool) -> claims.Fate:
    tokens = [model.token for model in way.models] + [token for leg in way.legs for token in leg.tokens]
    cycle = way.orbit.models[way.phase :] + way.orbit.models[: way.phase]
    ids, loop = [token.id for token in tokens if token], [model.token.id for model in cycle if model.token]
    text, opening, repeated = (
        map(job.setting.decode, (ids, *shortest(ids, loop))) if job.setting else [None] * 3
    )
    return claims.Fate(
        orbit=way.orbit.claim(job, len(way.models)),
        fixed_start=fixed_start and job.setting is not None,
        models=list(range(len(way.models))),
        rates=[Dyadic.of(rate) for rate in way.rates],
        phase=way.phase,
        text=text,
        cycle_text=job.text(cycle),
        tube=way.tube,
        legs=way.legs,
        shortest=None if opening is None or repeated is None else claims.Shortest(opening, repeated),
    )


def _tame_cycle(job: MapJob, first: np.ndarray) -> Cycle | None:
    """The cycle on which float64 settles, unless errors grow so much that the exact run may not."""
    seen = list[np.ndarray]()

    def states() -> Iterator[np.ndarray]:
        for x in job.workers.track("Searching, at worst", trajectory(job.map.step, first), STEPS + 1):
            seen.append(x)
            yield x

    found = find_cycle(job.map.step, states(), advice=UNSETTLED)
    stretches = Stretches(job.map.step, job.dimension)
    for x in job.workers.track("Measuring the growth of errors", seen, len(seen)) if can_follow(job) else ():
        stretches.follow(x)
        if ahead(stretches).max() > TAME:
            return None
    cycle = Cycle(job, found)
    return None if cycle.multiplier > 1 and can_follow(job) else cycle


def _exact_cycle(job: MapJob, exact: Trajectory, most: int) -> Cycle:
    """That on which the exact trajectory settles within so many steps. It may linger at unstable ones."""
    states = job.workers.track("Searching exactly, at worst", itertools.islice(exact, most + 1), most + 1)
    while True:
        cycle = Cycle(job, found := find_cycle(job.map.step, states, advice=UNSETTLED))
        away = (x for x in states if np.linalg.norm(found - x, axis=1).min() > LEFT * scale(found))
        if cycle.multiplier < 1 or (later := next(away, None)) is None:
            return cycle
        states = itertools.chain([later], states)


def certify_fate(
    problem: Problem | Map,
    *,
    start: Points | None = None,
    steps: int | None = None,
    tolerance: bool = True,
    state_tolerance: float | None = None,
    executor: Executor | None = None,
    progress: bool = False,
) -> Result[FateFacts]:
    """Prove that a start converges to an attracting orbit, with the token at every step on the way.

    `start` is one state, as an array or a file, of binary64 numbers; by default it is the map's own.
    It is never rounded, so any other number raises BadInput. A chaotic transient is followed at the precision
    that it needs, and then only the orbit gets tolerances. That is tried if the run in float64 settles. With
    `steps` it is tried in any case, for an exact trajectory that settles within so many steps.
    The other arguments are those of `certify_orbit`.
    """
    check_state_tolerance(state_tolerance, tolerance)
    if steps is not None:
        check_count("the number of steps", steps, 1, MAX_STEPS)
    job = MapJob(problem, executor, progress)
    if steps and not can_follow(job):
        raise BadInput("`steps` needs values at any precision, and so a problem or a FormulaMap")
    first = job.state(start)

    def prove() -> Result[FateFacts]:
        job.prepare()
        exact, most = Trajectory(job, Array.of_floats(first)), steps or STEPS
        tame = None if steps else _tame_cycle(job, first)
        orbit = _attracting(cycle := tame or _exact_cycle(job, exact, most))
        tubes = Tubes(cycle, orbit, state_tolerance) if tolerance and job.setting else None
        if tame is None or (job.setting and not (tubes and tubes.closed)):  # so no tube can lead there
            way = _by_legs(job, exact, tubes.orbit if tubes else orbit, most)
        else:
            way = _by_models(job, exact.start, orbit, tubes)
        return job.result(way.models + way.orbit.models, _claim(job, way, start is None))

    return job.run(prove)
