"""Recomputes what a claim of tipping rests on: the mean residuals and the greedy tokens."""

from typing import NamedTuple

from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.rationals import at_most, entries, exact
from audits.first_level.evidence import Evidence
from audits.first_level.subjects import check_ids
from audits.first_level.tipping import SIDES, written_ids
from audits.network.map import Network
from audits.outcomes.failures import within
from audits.planning import forecasts as plan
from audits.second_level.forecasts.forests import Forest, accurate, grouped, logits, refined
from audits.second_level.head import lead
from audits.second_level.workers import Hire
from witnesses.numbers import Array
from witnesses.records.forecasts import Tipping

MEAN_BITS = 128

Request = tuple[list[int], bool]  # token ids, and whether the lead is asked for


class Reading(NamedTuple):
    """A sequence's mean, and if asked for, at most the lead of its last token after the others."""

    mean: Balls
    lead: mpq | None


def confirm(evidence: Evidence, network: Network, hire: Hire) -> None:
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
    results = workers.run(read, [(network, group, evidence.budget.memory) for group in groups], "means")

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


def read(network: Network, requests: list[Request], memory: int) -> list[Reading]:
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

    return refined(attempt, network, forest, memory)


def _mean(rows: Balls) -> Balls:
    return accurate((rows.swap(0, 1).sum() * mpq(1, rows.shape[0])).reshape(-1).at(MEAN_BITS))


def _miss(readings: list[Reading], center: Array) -> mpq:
    """At least the distance of any coordinate of the means' average from the center's."""
    total = sum((reading.mean for reading in readings[1:]), readings[0].mean)
    return abs(total - entries(center) * len(readings)).upper() / len(readings)
