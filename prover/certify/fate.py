"""`certify fate`."""

import contextlib
from collections.abc import Iterable
from concurrent.futures import Executor
from functools import partial

from flint import arb, fmpq

from prover.arithmetic.balls import ball, balls, length
from prover.certify.cycles import Cycle, ProvedOrbit, coarsest
from prover.certify.job import MapJob
from prover.certify.saving import Saver
from prover.certify.tubes import Tubes, check_state_tolerance
from prover.maps.protocol import Map
from prover.model.problem import Problem
from prover.runtime.errors import BadInput, NotProved
from prover.runtime.shelf import Shelf
from prover.search.given import Points, Sought
from prover.search.orbits import STEPS
from prover.statements.result import Result
from prover.theorems.fate import arrival
from prover.theorems.steps import Step
from witnesses.numbers import Array, Dyadic
from witnesses.records import claims
from witnesses.records.base import MAX_STEPS
from witnesses.statements.fate import FateFacts
from witnesses.statements.orbits import basin_radii


def _transient(job: MapJob, start: Array, phases: list[Step], radii: list[Dyadic]) -> tuple[list[Array], int]:
    """The states before the first image that is well inside a basin ball, and that ball's phase."""
    centers = [start]
    for _ in job.workers.track("Following the trajectory", range(MAX_STEPS), STEPS):
        image = job.workers.call(job.map.value, centers[-1])
        distances = [length(balls(image) - step.center) for step in phases]
        for phase, (distance, radius) in enumerate(zip(distances, radii, strict=True)):
            if 2 * distance < ball(radius):
                return centers, phase
        if len(centers) > STEPS and all(distance > 2.0**-6 for distance in distances):
            break
        centers.append(image)
    raise NotProved(
        f"the trajectory is not inside a basin ball after {len(centers)} steps; try a later start"
    )


def certify_fate(
    problem: Problem | Map,
    *,
    start: Points | None = None,
    tolerance: bool = True,
    state_tolerance: float | None = None,
    executor: Executor | None = None,
    progress: bool = False,
) -> Result[FateFacts]:
    """Prove that a start converges to an attracting orbit, with the token at every step on the way.

    `start` is one state, as an array or a file, of binary64 numbers; by default it is the map's own.
    It is never rounded, so any other number raises BadInput.
    The other arguments are those of `certify_orbit`.
    """
    check_state_tolerance(state_tolerance, tolerance)
    job = MapJob(problem, executor, progress)
    first, *others = job.states(job.map.start if start is None else start, "start", exact=True)
    if others:
        raise BadInput(f"start: expected one state, not {len(others) + 1}")

    def prove() -> Result[FateFacts]:
        job.prepare()
        cycle = Cycle(job, Sought().cycles(job.map.step, first, job.workers)[0])
        orbit = cycle.proved(undecided=False)
        basin, phases = orbit.stability, orbit.located.steps
        if not isinstance(basin, claims.Attracting):
            raise NotProved("the orbit that the start reaches in float64 does not attract")
        job.require_tokens(orbit.models, "phase")
        centers, phase = _transient(job, Array.of_floats(first), phases, basin.radii)
        savers = Shelf(map(Saver, job.local_models(centers)))

        def attempt(
            orbit: ProvedOrbit, savers: Iterable[Saver], tolerance: float
        ) -> tuple[list[Step], list[float], float]:
            # The last steps follow the orbit, and can share its Jacobians.
            assert isinstance(orbit.stability, claims.Attracting)
            phases, radius = orbit.located.steps, basin_radii(orbit.stability)[phase]
            near = [phases[(phase + t - len(centers)) % len(phases)] for t in range(len(centers))]
            steps = [saver.step(16 * tolerance, like) for saver, like in zip(savers, near, strict=True)]
            job.require_tokens([step.record for step in steps], "step")
            return steps, arrival(steps, phases[phase], arb(fmpq(*radius.as_integer_ratio()))), tolerance

        steps, rates, cut = coarsest(job, partial(attempt, orbit, savers))
        tube = None
        if tolerance and job.setting:
            tubes = Tubes(cycle, orbit, state_tolerance)
            found = tubes.leading_to(phase, savers, [*steps, phases[phase]])
            orbit, tube = orbit.with_tube(tubes.closed), found.tube if found else None
            with contextlib.suppress(NotProved):
                steps, rates, _ = attempt(tubes.orbit, found.weakened(savers) if found else savers, cut)
                orbit = tubes.orbit
        models = [step.record for step in steps]
        claim = claims.Fate(
            orbit=orbit.claim(job, len(models)),
            fixed_start=start is None and job.setting is not None,
            models=list(range(len(models))),
            rates=[Dyadic.of(rate) for rate in rates],
            phase=phase,
            text=job.text(models),
            cycle_text=job.text(orbit.models[phase:] + orbit.models[:phase]),
            tube=tube,
        )
        return job.result(models + orbit.models, claim)

    return job.run(prove)
