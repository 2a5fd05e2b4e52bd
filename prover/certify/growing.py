"""`certify reach --growing`."""

import heapq
import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from prover.certify.decode import DecodingJob
from prover.enclosure.continuations import Later, token_chances
from prover.search.continuations import Branches, likeliest_texts, pruned
from prover.statements.result import Result
from prover.theorems.reach import BITS, ONE, lowered, tree_field
from witnesses.numbers import Array
from witnesses.records.decoding import MAX_NODES, Growing
from witnesses.records.forecasts import Path
from witnesses.statements.reach import ReachFacts, probability


def prove_growing(
    job: DecodingJob, goals: list[int], steps: int, width: float, budget: int, paths: int
) -> Result[ReachFacts]:
    """Floats choose the whole tree, and one pass encloses it."""
    job.prepare(None)
    stops = [t for t in job.generation.stops if t < job.setting.network.vocabulary and t not in goals]
    aim = width * (1 - 2.0**-16) - steps * 2.0**-34
    with job.workers.bar("Choosing the texts", budget) as advance:
        gains = likeliest_texts(
            Branches(job.setting, job.floats, budget), goals + stops, steps, aim, budget, advance
        )
    decided = sum(gains.values())
    texts = pruned(gains, aim - (1 - decided) if 1 - decided <= aim else min(decided, 1 - decided) / 1024)
    claim = _claim(job, goals, stops, steps, texts, paths)

    low, high = map(Fraction, probability(claim))
    if high - low <= width:
        return job.archived(claim, None)
    cause = "no text is left to expand; rounding and the least likely tokens make the rest"
    if len(gains) == budget:
        advice = "raise it, or ask" if budget < MAX_NODES else "ask"
        cause = f"the budget of {budget} texts is spent; {advice} for fewer steps or a lower temperature"
    return job.archived(claim, f"the interval is true, but wider than {width}: {cause}")


def _claim(
    job: DecodingJob, goals: list[int], stops: list[int], steps: int, texts: Sequence[Later], count: int
) -> Growing:
    """`texts` are in order, so that the empty one is first and each follows its parent."""
    nodes, asked = {text: node for node, text in enumerate(texts)}, {text: goals + stops for text in texts}
    for text in texts[1:]:
        asked[text[:-1]].append(text[-1])
    found = token_chances(
        job.setting, {text: (tokens, len(goals)) for text, tokens in asked.items()}, job.workers
    )
    floors = {
        text: dict(zip(asked[text], lowered(np.array(found[text].floors)), strict=True)) for text in texts
    }

    def miss(text: Later) -> int:
        last = len(text) + 1 == steps
        return lowered(np.array([found[text].others]))[0] if last else sum(floors[text][t] for t in stops)

    parents = [nodes[text[:-1]] for text in texts]
    entries = np.array([ONE, *(floors[text[:-1]][text[-1]] for text in texts[1:])], object)
    hits = np.array([[floors[text][goal] for goal in goals] for text in texts], object)
    misses = np.array(list(map(miss, texts)), object)
    lower, upper = tree_field(parents, entries, hits.sum(axis=1), misses)

    states, decode = [job.subject.token_ids[-1], *(text[-1] for text in texts[1:])], job.setting.decode
    labels, weights = {token: decode([token]) for token in {*goals, *states}}, [0.0]
    for parent, floor in zip(parents[1:], entries[1:], strict=True):
        weights.append(weights[parent] + math.log(floor / ONE) if floor else -math.inf)
    ranked = ((weights[i] + math.log(hits[i, j]), [*texts[i], goals[j]]) for i, j in np.argwhere(hits))
    return Growing(
        generation=job.generation,
        goals=goals,
        steps=steps,
        states=states,
        parents=parents,
        labels=[label for token in goals + states if (label := labels[token]) is not None] or None,
        entries=Array.of(entries[None], -BITS),
        hits=Array.of(hits, -BITS),
        misses=Array.of(misses[None], -BITS),
        lower=Array.of(lower[None], -BITS),
        upper=Array.of(upper[None], -BITS),
        paths=[Path(ids, decode(ids)) for weight, ids in heapq.nlargest(count, ranked) if weight > -math.inf],
    )
