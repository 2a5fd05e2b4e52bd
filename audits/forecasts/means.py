"""Recomputes what a claim of tipping rests on: the mean residuals and the greedy tokens."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.rationals import at_most, entries, exact
from audits.claims.tipping import SIDES, written_ids
from audits.enclosure.head import lead
from audits.failures import Unavailable, within
from audits.forecasts.precision import accurate, first_bits, memory_needed, refined
from audits.network.forests import Forest, advance, logits
from audits.network.forward import Network
from audits.subjects import check_ids
from audits.workers import Workers
from witnesses.numbers import Array
from witnesses.records.forecasts import Tipping
from witnesses.records.subjects import MAX_PREFIX

TASK_ROWS = 256  # a task with this many takes only sequences that it has already run the most of
MEAN_BITS = 128


class Reading(NamedTuple):
    """A sequence's mean, and if asked for, at most the lead of its last token after the others."""

    token_ids: list[int]
    mean: Balls
    lead: mpq | None


Request = tuple[list[int], bool]  # token ids, and whether the lead is asked for


def confirm(claim: Tipping, network: Network, memory: int, hire: Callable[[int], Workers]) -> None:
    """Raise Rejected unless each token leads by its margin, and B, D and each C are near their centers."""
    check_ids(written_ids(claim), network.vocabulary)
    sides = {side: getattr(claim, side) for side in SIDES}
    requests = [([*turn.token_ids, turn.context.token.id], True) for turn in claim.turns if turn.context]
    requests += [(phrase.token_ids, False) for centroid in sides.values() for phrase in centroid.phrases]
    groups = list(_groups(requests))
    workers = hire(memory_needed(network, max(rows for _, rows in groups), first_bits(network)))
    results = workers.run(read, [(network, group, memory) for group, _ in groups], "means")
    found = [reading for result in results for reading in result]
    if [(reading.token_ids, reading.lead is not None) for reading in found] != requests:
        raise Unavailable("a sequence was not run by its own task")

    readings, error = iter(found), exact(claim.error)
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
    forest = Forest(ids for ids, _ in requests)
    asked = {index: forest.parents[end] for index, end in enumerate(forest.ends) if requests[index][1]}

    def attempt(bits: int) -> list[Reading]:
        h = advance(network.blocks[:-2], forest, forest.inputs(network, bits))
        means = [_mean(h[forest.path(end)]) for end in forest.ends]
        leads = {}
        if asked:
            last = advance(network.blocks[-2:], forest, h)[list(asked.values())]
            for index, z in zip(asked, logits(network, last), strict=True):
                leads[index] = lead(accurate(z), requests[index][0][-1])
        return [Reading(ids, means[index], leads.get(index)) for index, (ids, _) in enumerate(requests)]

    return refined(attempt, network, len(forest.tokens), memory)


def _mean(rows: Balls) -> Balls:
    return accurate((rows.swap(0, 1).sum() * mpq(1, rows.shape[0])).reshape(-1).at(MEAN_BITS))


def _miss(readings: list[Reading], center: Array) -> mpq:
    """At least the distance of any coordinate of the means' average from the center's."""
    total = sum((reading.mean for reading in readings[1:]), readings[0].mean)
    return abs(total - entries(center) * len(readings)).upper() / len(readings)


def _groups(requests: list[Request]) -> Iterator[tuple[list[Request], int]]:
    """The consecutive requests of each task, with at least the number of rows of their forest."""
    shared = [0] + [_common(a, b) for (a, _), (b, _) in itertools.pairwise(requests)]
    added = [len(ids) - common for (ids, _), common in zip(requests, shared, strict=True)]
    enough, start, rows = min(TASK_ROWS, sum(added) / 2), 0, 0
    for index, (common, new) in enumerate(zip(shared, added, strict=True)):
        if rows > 2 * MAX_PREFIX or (rows >= enough and new > common):
            yield requests[start:index], rows
            start, rows = index, common
        rows += new
    yield requests[start:], rows


def _common(a: list[int], b: list[int]) -> int:
    """The length of the common beginning."""
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
