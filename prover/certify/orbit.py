"""`certify orbit`."""

import itertools
from collections.abc import Sequence
from concurrent.futures import Executor

from prover.arithmetic.balls import require
from prover.certify.cycles import Cycle
from prover.certify.job import MapJob
from prover.certify.tubes import Tubes, check_state_tolerance
from prover.maps.protocol import Map
from prover.model.problem import Problem
from prover.runtime.errors import BadInput
from prover.search.given import Points, Sought
from prover.statements.result import Result
from prover.theorems.orbits import distinct
from witnesses.records import claims
from witnesses.statements.orbits import OrbitsFacts


def certify_orbit(
    problem: Problem | Map,
    *,
    period: int | None = None,
    centers: Sequence[Points] = (),
    tolerance: bool = True,
    state_tolerance: float | None = None,
    executor: Executor | None = None,
    progress: bool = False,
) -> Result[OrbitsFacts]:
    """Prove a periodic orbit: existence, local uniqueness, primitive period, stability and tokens.

    Without `centers`, the orbit is the one on which the map's start settles. Each item of `centers`
    is an array or a file with one row for each phase of an orbit, which may be rough and may be
    unstable; several orbits are also proved to differ. Local models are computed on `executor`, by
    default on local processes. Raises BadInput; a failed proof is a result with a `reason`.

    With `tolerance`, an attracting orbit of a language model is also proved to survive errors in the logits
    and in the state, if any can be. They are sought in the proportion that a float32 run needs, or else
    the largest logit error for about the given `state_tolerance`.
    """
    check_state_tolerance(state_tolerance, tolerance)
    job = MapJob(problem, executor, progress)
    if not isinstance(centers, list | tuple) or len(centers) > claims.MAX_ORBITS:
        raise BadInput(
            f"centers must be a list of at most {claims.MAX_ORBITS} arrays or files, one for each orbit"
        )
    sought = Sought(period, [job.states(item, "centers") for item in centers])

    def prove() -> Result[OrbitsFacts]:
        job.prepare()
        found = sought.cycles(job.map.step, job.map.start, job.workers)
        cycles = [Cycle(job, states if centers else job.readable(states)) for states in found]
        orbits = [cycle.proved() for cycle in cycles]
        for (i, first), (j, second) in itertools.combinations(enumerate(orbits, 1), 2):
            require(
                distinct(first.located, second.located),
                f"orbits {i} and {j} are not proved to differ: their centers lead to the same orbit",
            )
        models: list[claims.LocalModel] = []
        records = []
        for cycle, orbit in zip(cycles, orbits, strict=True):
            job.require_tokens(orbit.models, "phase")
            if tolerance and job.setting and isinstance(orbit.stability, claims.Attracting):
                orbit = Tubes(cycle, orbit, state_tolerance).orbit
            records.append(orbit.claim(job, len(models)))
            models += orbit.models
        return job.result(models, claims.Orbits(records))

    return job.run(prove)
