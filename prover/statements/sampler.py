"""Paths of the steered chain, drawn from an archive of `certify reach` (Lemma F4)."""

import bisect
import functools
import itertools
import logging
import random
from collections.abc import Callable

from prover.files.reading import reading
from prover.runtime.errors import BadInput, NotProved, check_count
from prover.statements.reach import field_of
from prover.statements.result import Result, Written
from witnesses.records.decoding import Growing
from witnesses.records.forecasts import Reach
from witnesses.records.subjects import LanguageModel
from witnesses.statements.display import printable
from witnesses.statements.facts import Facts

MAX_SAMPLES = 100_000
MAX_LABEL = 1024  # characters of one token
BROKEN = "\ufffd"  # stands in a token's text for bytes that make no whole character


def _decoder(result: Result[Facts]) -> Callable[[list[int]], str | None]:
    """Only the tokenizer can join the bytes of several tokens. Without it they have no text."""
    from prover.model.setting import tokenizer_of  # slow to import

    subject = result.located().subject
    try:
        if isinstance(subject, LanguageModel):
            return tokenizer_of(subject.checkpoint).decode
    except BadInput as error:
        warning = f"a path that splits a character between tokens has no text without the tokenizer: {error}"
        logging.getLogger("orbitproof").warning(printable(warning))
    return lambda ids: None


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
    decoder = functools.cache(functools.partial(_decoder, result))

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
        ids = [field.ids[column] for column in path[1:]]
        text = "".join(claim.labels[column] for column in path[1:]) if claim.labels else None
        return Written(ids, decoder()(ids) if text and BROKEN in text else text)

    with reading("the archive"):
        return [draw() for _ in range(count)]
