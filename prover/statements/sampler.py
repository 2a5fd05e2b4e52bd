"""Paths of the steered chain, drawn from an archive of `certify reach` (Lemma F4)."""

import bisect
import functools
import itertools
import random

from prover.files.reading import reading
from prover.runtime.errors import BadInput, NotProved, check_count
from prover.statements.reach import field_of
from prover.statements.result import Result, Written
from witnesses.records.decoding import Growing
from witnesses.records.forecasts import Reach
from witnesses.statements.facts import Facts

MAX_SAMPLES = 100_000
MAX_LABEL = 1024  # characters of one token


def sample_steered(result: Result[Facts], count: int = 1, seed: int | None = None) -> list[Written]:
    """Draw `count` paths, each of which reaches a goal within the claim's steps.

    Steps are weighted by the lower field, in exact integers. The law of the paths is within
    `facts.sampler_distance` of that of the chain conditioned on a hit. Raises NotProved if the
    lower bound on the probability is 0.
    """
    claim = result.archive.claim if result.archive else None
    if not isinstance(claim, Reach | Growing):
        raise BadInput("sampling needs an archive of `certify reach`")
    check_count("the number of samples", count, 1, MAX_SAMPLES)
    if max(map(len, claim.labels or [""])) > MAX_LABEL:
        raise BadInput(f"the archive has a token of more than {MAX_LABEL} characters")
    field, stream, goals = field_of(claim), random.Random(seed), len(claim.goals)

    @functools.cache
    def choices(steps: int, state: int) -> tuple[list[int], list[int]]:
        weights = field.weights(steps, state)
        if not (weights and field.lower(steps)[state] > 0):
            raise NotProved("the archive proves no path to a goal; try more steps or a smaller width")
        scale = max(weight.denominator for weight in weights.values())
        return list(weights), list(itertools.accumulate(int(weight * scale) for weight in weights.values()))

    def draw() -> Written:
        path = [goals]
        while path[-1] >= goals:
            columns, totals = choices(claim.steps + 1 - len(path), path[-1] - goals)
            path.append(columns[bisect.bisect(totals, stream.randrange(totals[-1]))])
        text = claim.labels and "".join(claim.labels[column] for column in path[1:])
        return Written([field.ids[column] for column in path[1:]], text if isinstance(text, str) else None)

    with reading("the archive"):
        return [draw() for _ in range(count)]
