"""The second level for the claims of docs/format-forecasts.md, which need values and no local models.

Tipping rests on the mean residuals and the greedy tokens, and reach on the probabilities of one step from
each state. Both run many sequences of tokens at once, and a common beginning only once.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.elementary import softmax
from audits.arithmetic.rationals import at_most, entries, exact, power
from audits.first_level.evidence import Evidence, check_ids
from audits.first_level.forecasts import SIDES, written_ids
from audits.network.layers import Block
from audits.network.map import Network
from audits.network.values import Values
from audits.outcomes.failures import Imprecise, within
from audits.outcomes.handling import retried
from audits.planning import forecasts as plan
from audits.planning import memory, precision
from audits.second_level.matrices import lead
from audits.second_level.sequences import advance
from audits.second_level.verification import Hire
from audits.second_level.workers import Workers
from witnesses.numbers import Array
from witnesses.records.forecasts import Reach, Tipping

MEAN_BITS, PROBABILITY_BITS = 128, 160

Item = TypeVar("Item")
Request = tuple[list[int], bool]  # token ids, and whether the lead is asked for
Row = tuple[int, Array, mpq]  # a state, and the floors and the miss that are stated of the step from it


class Forest:
    """One row for each distinct beginning of a sequence, in order of appearance."""

    def __init__(self, sequences: Iterable[Sequence[int]]) -> None:
        rows: dict[tuple[int, int], int] = {}
        self.ends = []  # each sequence's last row
        for sequence in sequences:
            row = -1
            for token in sequence:
                row = rows.setdefault((row, token), len(rows))
            self.ends.append(row)
        self.tokens, self.paths = [token for _, token in rows], list[list[int]]()
        for row, (parent, _) in enumerate(rows):
            self.paths.append([*self.paths[parent], row] if parent >= 0 else [row])

    def inputs(self, network: Network, bits: int) -> Balls:
        return network.entered(network.embeddings(self.tokens, bits), self.paths)

    def through(self, blocks: Sequence[Block], h: Balls) -> Balls:
        """The residual of every row after the blocks."""
        return advance(blocks, h, self.paths, Workers(), 0, 0, keep=False)[1]


def logits(network: Network, h: Balls) -> Iterator[Balls]:
    """z, for each row of the last residual."""
    count = max(plan.LOGITS // network.vocabulary, 1)
    for start in range(0, h.shape[0], count):
        _, z = network.logits(Values().final(network, h[start : start + count]))
        yield from (z[row] for row in range(z.shape[0]))


def refined(attempt: Callable[[int], Item], network: Network, forest: Forest, limit: int) -> Item:
    """The result of the attempt at the first precision that suffices."""

    def fitting(bits: int) -> Item:
        memory.fit(plan.task_memory(network, len(forest.tokens), bits), limit, f"{bits} bits")
        return attempt(bits)

    return retried(fitting, precision.growing(plan.first_bits(network)), Imprecise)


def accurate(x: Balls) -> Balls:
    precision.insist(plan.ACCURACY, x)
    return x


def grouped(items: list[Item], cuts: Iterable[int]) -> list[list[Item]]:
    """All the items, in consecutive groups."""
    return [items[start:stop] for start, stop in pairwise(sorted({0, *cuts, len(items)}))]


class Reading(NamedTuple):
    """A sequence's mean, and if asked for, at most the lead of its last token after the others."""

    mean: Balls
    lead: mpq | None


def confirm_tipping(evidence: Evidence, network: Network, hire: Hire) -> None:
    """Raise Rejected unless each token leads by its margin, and B, D and each C are near their centers."""
    claim = evidence.archive.claim
    assert isinstance(claim, Tipping)
    check_ids(written_ids(claim), network.vocabulary)
    sides = {side: getattr(claim, side) for side in SIDES}
    requests = [([*turn.token_ids, turn.context.token.id], True) for turn in claim.turns if turn.context]
    requests += [(phrase.token_ids, False) for centroid in sides.values() for phrase in centroid.phrases]
    groups = grouped(requests, plan.sequence_cuts([ids for ids, _ in requests]))
    rows = max(len(Forest(ids for ids, _ in group).tokens) for group in groups)
    workers = hire(plan.task_memory(network, rows, plan.first_bits(network)))
    results = workers.run(_read, [(network, group, evidence.budget.memory) for group in groups], "means")

    readings, error = (reading for result in results for reading in result), exact(claim.error)
    for index, turn in enumerate(claim.turns):
        if turn.context:
            reading, token = next(readings), turn.context.token
            with within(f"turn {index}"):
                at_most(exact(token.margin), reading.lead, f"margin ≤ the lead of token {token.id}")
                at_most(_miss([reading], turn.context.center), error, "‖C − its center‖∞ ≤ e")
    for side, centroid in sides.items():
        miss = _miss([next(readings) for _ in centroid.phrases], centroid.center)
        at_most(miss, error, f"‖{SIDES[side]} − its center‖∞ ≤ e")


def _read(network: Network, requests: list[Request], limit: int) -> list[Reading]:
    """The means are those of the residual before the last layer."""
    forest = Forest(ids for ids, _ in requests)
    asked = {index: forest.paths[end][-2] for index, end in enumerate(forest.ends) if requests[index][1]}
    earlier = sum(block.layer < network.blocks[-1].layer for block in network.blocks)

    def attempt(bits: int) -> list[Reading]:
        h, leads = forest.through(network.blocks[:earlier], forest.inputs(network, bits)), {}
        if asked:
            last = forest.through(network.blocks[earlier:], h)[list(asked.values())]
            for index, z in zip(asked, logits(network, last), strict=True):
                leads[index] = lead(accurate(z), requests[index][0][-1])
        return [Reading(_mean(h[forest.paths[end]]), leads.get(i)) for i, end in enumerate(forest.ends)]

    return refined(attempt, network, forest, limit)


def _mean(rows: Balls) -> Balls:
    return accurate((rows.swap(0, 1).sum() * mpq(1, rows.shape[0])).reshape(-1).at(MEAN_BITS))


def _miss(readings: list[Reading], center: Array) -> mpq:
    """At least the distance of any coordinate of the means' average from the center's."""
    total = sum((reading.mean for reading in readings[1:]), readings[0].mean)
    return abs(total - entries(center) * len(readings)).upper() / len(readings)


def confirm_reach(evidence: Evidence, network: Network, hire: Hire) -> None:
    """Raise Rejected unless every floor and miss is at most its probability."""
    claim = evidence.archive.claim
    assert isinstance(claim, Reach)
    check_ids(claim.goals + claim.states, network.vocabulary)
    misses, prefix = entries(claim.misses), len(network.subject.token_ids)
    rows = [(state, claim.floors.row(i), misses[i]) for i, state in enumerate(claim.states)]
    groups = grouped(rows, plan.state_cuts(len(rows), prefix))
    workers = hire(plan.task_memory(network, prefix + max(map(len, groups)), plan.first_bits(network)))
    tasks = [(network, claim.goals, claim.states, group, evidence.budget.memory) for group in groups]
    workers.run(_check_rows, tasks, "transitions")


def _check_rows(network: Network, goals: list[int], states: list[int], rows: list[Row], limit: int) -> None:
    """Raise Rejected unless the rows hold."""
    forest = Forest([*network.subject.token_ids, state] for state, _, _ in rows)

    def attempt(bits: int) -> None:
        h = forest.through(network.blocks, forest.inputs(network, bits))
        coldness = network.coldness(h.bits)
        for (state, floors, miss), z in zip(rows, logits(network, h[forest.ends]), strict=True):
            with within(f"state {state}"):
                p = softmax(accurate(z * coldness).at(PROBABILITY_BITS))
                least, unit = np.maximum(p.mid - p.rad, 0), power(-p.bits)
                for token, floor in zip(goals + states, entries(floors), strict=True):
                    at_most(floor, least[token] * unit, f"floor ≤ the probability of token {token}")
                at_most(miss, (least.sum() - least[goals].sum()) * unit, "miss ≤ the probability of no goal")

    refined(attempt, network, forest, limit)
