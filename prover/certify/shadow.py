"""`certify shadow`."""

from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial

import numpy as np
from flint import arb

from prover.arithmetic.balls import balls, largest, length
from prover.certify.job import MapJob
from prover.certify.legs import Plan, can_follow, flow_of
from prover.maps.language import LanguageMap
from prover.maps.protocol import Map
from prover.model.problem import Problem
from prover.premises.legs import WIDTH
from prover.runtime.errors import BadInput, NotProved, check_count, check_number
from prover.search.given import Points, read_states
from prover.search.growth import Stretches, ahead
from prover.search.orbits import trajectory
from prover.search.shadows import Corrector, glitch, shadowing
from prover.statements.result import Result
from prover.theorems.legs import ROOM, rounded_up
from witnesses.numbers import Array
from witnesses.records import claims
from witnesses.records.base import MAX_STEPS
from witnesses.statements.shadow import ShadowFacts

WITHIN = 1e-3
BATCH = 12  # states in one pass on values


def _tokens(job: MapJob, states: np.ndarray) -> list[int]:
    """What float64 writes at each state but the last."""
    if not isinstance(job.map, LanguageMap):
        return []
    batches = np.array_split(states[:-1], -(-(len(states) - 1) // (4 * BATCH)))
    return [token for batch in batches for token in job.map.floats.logits(batch).argmax(-1).tolist()]


def _require_same(written: Sequence[int], exact: Sequence[int]) -> None:
    for step, (own, other) in enumerate(zip(written, exact, strict=True)):
        if own != other:
            raise NotProved(
                f"at step {step} the run writes token {own} and the exact trajectory token {other}, "
                f"since the two are nearly tied; try {f'at most {step} steps' if step else 'a later start'}"
            )


def _shadowed(job: MapJob, states: np.ndarray, within: float) -> Result[ShadowFacts]:
    workers, stretches = job.workers, Stretches(job.map.step, job.dimension)
    for x in workers.track("Measuring the growth of errors", states[:-1], len(states) - 1):
        stretches.follow(x)
    plan = Plan(job, stretches)
    flow = flow_of(job, plan.bits[0])

    def images(rows: Array, bits: int) -> np.ndarray:
        size = BATCH if job.setting else rows.shape[0]
        batches = [rows.rows(first, first + size) for first in range(0, rows.shape[0], size)]
        found = workers.each("Measuring the defects", partial(flow.images, bits=bits), batches)
        return np.concatenate(list(map(balls, found)))

    correct = Corrector(
        flow.tangents, job.dimension, lambda steps: workers.track("Correcting", steps, len(steps))
    )
    start, nearby = shadowing(states, ahead(stretches), images, correct, within, plan.bits[0])
    _require_same(written := _tokens(job, states), _tokens(job, nearby))

    run = Array.of_floats(states)
    found = plan.proved(start, run.row(len(states) - 1), run)
    ids = [token.id for leg in found.legs for token in leg.tokens]
    _require_same(written, ids)
    distances = [length(balls(start) - balls(run.row(0))), *map(arb, found.distances)]
    distance = rounded_up(largest([found.arrival, *distances]) * ROOM + 4 * WIDTH)
    if distance.fraction > within:
        raise glitch(np.array(distances, float), within)
    fixed = job.setting is not None and np.array_equal(states[0], job.map.start)
    text = job.setting.decode(ids) if job.setting else None
    return job.result([], claims.Shadow(run, fixed, distance, found.legs, text))


def certify_shadow(
    problem: Problem | Map,
    steps: int | None = None,
    *,
    start: Points | None = None,
    run: Points | None = None,
    within: float = WITHIN,
    executor: Executor | None = None,
    progress: bool = False,
) -> Result[ShadowFacts]:
    """Prove that the exact trajectory of some start stays near a run, and what it writes.

    By default the run is that of `steps` steps in float64, from `start` or from the map's own. Or else it is
    the given `run`, an array or a file with one row for each state, of which `steps` may select the first.
    Its numbers are rounded to binary64. The result states the least distance that was proved, and it is not
    proved if that exceeds `within`. `problem` is a problem or a FormulaMap. Raises BadInput.
    """
    if not check_number("`within`", within) > 0:
        raise BadInput(f"`within` must be positive, not {within}")
    if run is not None and start is not None:
        raise BadInput("a run has its own start, so give only one of the two")
    if steps is not None:
        check_count("the number of steps", steps, 1, MAX_STEPS)
    elif run is None:
        raise BadInput("give the number of steps, or a run")
    job = MapJob(problem, executor, progress)
    if not can_follow(job):
        raise BadInput("shadowing needs values at any precision, and so a problem or a FormulaMap")
    first, given = job.state(start), None
    if run is not None:
        window = job.setting.subject.window if job.setting else 1
        given = read_states(run, "run", job.dimension, window, most=None)
        if len(given) <= (steps or 1):
            raise BadInput(f"run: {steps or 1} steps need {(steps or 1) + 1} states, but it has {len(given)}")
        if len(given := given[: steps and steps + 1]) > MAX_STEPS + 1:
            raise BadInput(f"run: at most {MAX_STEPS} steps can be shadowed; give a number of steps")

    def prove() -> Result[ShadowFacts]:
        job.prepare(None)
        if given is not None:
            return _shadowed(job, given, within)
        assert steps
        states = job.workers.track("Running", trajectory(job.map.step, first, steps), steps + 1)
        return _shadowed(job, np.array(list(states)), within)

    return job.run(prove)
