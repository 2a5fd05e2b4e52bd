"""`certify reach`."""

import functools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from fractions import Fraction

import numpy as np
from scipy import sparse

from prover.certify.decode import DecodingJob
from prover.certify.growing import prove_growing
from prover.certify.job import MapJob, producer, refuse_soft_options
from prover.enclosure.transitions import Row, transition_rows
from prover.files.reading import check_text
from prover.maps.markov import MarkovChain
from prover.model.problem import Problem
from prover.model.setting import Setting
from prover.runtime.errors import BadInput, check_count, check_index
from prover.runtime.workers import Workers
from prover.search.frontier import likeliest_paths, likeliest_states, open_mass
from prover.statements.result import Result
from prover.theorems.reach import BITS, field, lowered
from witnesses.archive import VERSION, Archive
from witnesses.numbers import Array
from witnesses.records.decoding import MAX_NODES
from witnesses.records.forecasts import MAX_GOALS, MAX_HORIZON, MAX_STATES, MAX_WORK, Path, Reach
from witnesses.records.subjects import Custom
from witnesses.sources.generation import SAMPLING
from witnesses.statements.display import quoted
from witnesses.statements.reach import ReachFacts, probability

WIDTH = 0.01
BUDGET = 1024
BATCH = 16  # states expanded between two looks at the interval, at first
TASK = 8  # the most states that share one pass through the weights
PATHS = 5


class _Expansion:
    """The rows found so far of a chain with `size` states."""

    def __init__(self, size: int, goals: Sequence[str | int], setting: Setting | None, steps: int) -> None:
        self.size, self.goals, self.steps = size, _goal_ids(goals, size, setting), steps
        self.states: list[int] = []
        self.rows: list[Row] = []

    def _matrix(self) -> sparse.csr_array:
        starts = np.cumsum([0, *(len(row.targets) for row in self.rows)])
        floors = np.concatenate([row.floors for row in self.rows])
        targets = np.concatenate([row.targets for row in self.rows])
        return sparse.csr_array((floors, targets, starts), (len(self.rows), self.size))

    def grow(self, expand: Callable[[list[int]], list[Row]], start: int, width: float, budget: int) -> None:
        """Expand the likeliest states until the width, as floats estimate it, is safely below `width`."""
        batch = [start]
        while batch:
            self.rows += expand(batch)
            self.states += batch
            matrix = self._matrix()
            met, stayed = open_mass(matrix, self.states, self.goals, self.steps)
            if len(self.states) == budget or self._gap(matrix, stayed) < width - self.steps * 2.0**-34:
                return
            batch = likeliest_states(met, min(max(BATCH, len(self.states) // 16), budget - len(self.states)))

    def _gap(self, matrix: sparse.csr_array, stayed: np.ndarray) -> float:
        floors = self._columns(matrix)
        hits, moves = floors[:, : len(self.goals)].sum(axis=1), floors[:, len(self.goals) :]
        arrived = hits
        for _ in range(self.steps - 1):
            arrived = hits + moves @ arrived
        return 1 - arrived[0] - stayed @ [row.miss for row in self.rows]

    def _columns(self, matrix: sparse.csr_array) -> np.ndarray:
        floors = matrix[:, self.goals + self.states].toarray()
        if self.states[0] in self.goals:
            floors[:, len(self.goals)] = 0
        return floors

    def claim(self, decode: Callable[[list[int]], str | None]) -> Reach:
        floors, ids = self._columns(self._matrix()), self.goals + self.states
        exact, misses = lowered(floors), lowered(np.array([row.miss for row in self.rows]))
        lower, upper = field(exact, misses, self.steps)
        labels = [text for token in ids if (text := decode([token])) is not None]
        found = likeliest_paths(exact.astype(float) / 2.0**BITS, self.steps, PATHS)
        paths = [Path(tokens, decode(tokens)) for tokens in ([ids[j] for j in path] for path in found)]
        return Reach(
            goals=self.goals,
            steps=self.steps,
            states=self.states,
            labels=labels or None,
            floors=Array.of(exact, -BITS),
            misses=Array.of(misses, -BITS),
            lower=Array.of(lower, -BITS),
            upper=Array.of(upper, -BITS),
            paths=paths,
        )


def _goal_ids(goals: Sequence[str | int], size: int, setting: Setting | None) -> list[int]:
    ids = set()
    for goal in goals:
        if isinstance(goal, str) and setting:
            check_text(goal, "a goal")
            tokens = setting.encode(goal, special_tokens=False)
            if len(tokens) != 1 or setting.decode(tokens) != goal:
                pieces = ", ".join(f"{quoted(setting.decode([t]) or '')} ({t})" for t in tokens[:8])
                raise BadInput(
                    f"the goal {quoted(goal[:80])} is not one token: it is read as "
                    f"{pieces or 'nothing'}{', ...' * (len(tokens) > 8)}; give one token, or its id"
                )
            goal = tokens[0]
        if not isinstance(goal, int | np.integer):
            raise BadInput(f"a goal must be the number of a state, not {goal!r}")
        check_index("a goal id", goal, size)
        ids.add(int(goal))
    return sorted(ids)


def certify_reach(
    problem: Problem | MarkovChain,
    goals: Sequence[str | int],
    steps: int,
    *,
    width: float = WIDTH,
    budget: int = BUDGET,
    growing: bool = False,
    executor: Executor | None = None,
    progress: bool = False,
) -> Result[ReachFacts]:
    """Enclose the probability that sampling meets one of the `goals` within `steps` steps.

    A goal is the text of one token, a token id, or a state of the chain. States are expanded until
    the interval is no wider than `width`. If `budget` states do not suffice, the result holds the
    wider interval, which is still true, and a `reason`. If `growing`, the sampling is the ordinary one, in
    which every token stays in the context, and a state is a text. Raises BadInput.
    """
    if isinstance(goals, str | int) or not 0 < len(goals) <= MAX_GOALS:
        raise BadInput(f"give a list of 1 to {MAX_GOALS} goals")
    check_count("the number of steps", steps, 1, MAX_HORIZON)
    check_count("the budget", budget, 1, MAX_NODES if growing else MAX_STATES)
    if not 0 < width <= 1:
        raise BadInput(f"the width must be above 0 and at most 1, not {width}")
    if growing:
        decoding = DecodingJob(problem, steps - 1, SAMPLING, executor, progress)
        ids = _goal_ids(goals, decoding.setting.network.vocabulary, decoding.setting)
        return decoding.run(lambda: prove_growing(decoding, ids, int(steps), width, budget, PATHS))
    budget = min(budget, most := min(MAX_STATES, math.isqrt(MAX_WORK // steps)))

    if isinstance(problem, MarkovChain):
        found = _Expansion(len(problem.rows), goals, None, steps)
        found.grow(lambda batch: [problem.row(s, found.goals) for s in batch], problem.start, width, budget)
        archive = Archive(VERSION, Custom(problem.name), [], claim := found.claim(lambda _: None), producer())
        return Result(archive, _shortfall(claim, width, budget, most))

    refuse_soft_options(problem, "reach")
    job = MapJob(problem, executor, progress)
    setting = job.setting
    assert setting
    found = _Expansion(setting.network.vocabulary, goals, setting, steps)
    task = functools.partial(transition_rows, setting, found.goals)

    def expand(advance: Callable[[int], None], batch: list[int]) -> list[Row]:
        size = min(TASK, math.ceil(len(batch) / 2))
        tasks = [batch[i : i + size] for i in range(0, len(batch), size)]
        parts = Workers(job.workers.executor).map("", task, tasks)
        advance(len(batch))
        return [row for part in parts for row in part]

    def prove() -> Result[ReachFacts]:
        job.prepare()
        job.await_preparation()
        with job.workers.bar("Expanding states", budget) as advance:
            found.grow(functools.partial(expand, advance), setting.subject.token_ids[-1], width, budget)
        return job.result([], claim := found.claim(setting.decode), _shortfall(claim, width, budget, most))

    return job.run(prove)


def _shortfall(claim: Reach, width: float, budget: int, most: int) -> str | None:
    """Why the printed interval is wider than was asked, if it is."""
    low, high = map(Fraction, probability(claim))
    if high - low <= width:
        return None
    if len(claim.states) < budget:
        cause = "no state is left to expand; rounding and the least likely transitions make the rest"
    elif budget < most:
        cause = f"the budget of {budget} states is spent; raise it"
    else:
        cause = f"{claim.steps} steps allow at most {most} states"
    return f"the interval is true, but wider than {width}: {cause}"
