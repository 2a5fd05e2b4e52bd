"""Recomputes what a claim of reach rests on: the probabilities of one step from each state."""

from typing import NamedTuple

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.elementary import softmax
from audits.arithmetic.rationals import at_most, entries, power
from audits.first_level.evidence import Evidence
from audits.first_level.subjects import check_ids
from audits.network.map import Network
from audits.outcomes.failures import within
from audits.planning import forecasts as plan
from audits.second_level.forecasts.forests import Forest, accurate, grouped, logits, refined
from audits.second_level.workers import Hire
from witnesses.numbers import Array
from witnesses.records.forecasts import Reach

PROBABILITY_BITS = 160


class Row(NamedTuple):
    """What a claim states about the step from one state."""

    state: int
    floors: Array
    miss: mpq


def confirm(evidence: Evidence, network: Network, hire: Hire) -> None:
    """Raise Rejected unless every floor and miss is at most its probability."""
    claim = evidence.archive.claim
    assert isinstance(claim, Reach)
    check_ids(claim.goals + claim.states, network.vocabulary)
    misses, prefix = entries(claim.misses), len(network.subject.token_ids)
    rows = [Row(state, claim.floors.row(i), misses[i]) for i, state in enumerate(claim.states)]
    groups = grouped(rows, plan.state_cuts(len(rows), prefix))
    workers = hire(plan.task_memory(network, prefix + max(map(len, groups)), plan.first_bits(network)))
    tasks = [(network, claim.goals, claim.states, group, evidence.budget.memory) for group in groups]
    workers.run(check, tasks, "transitions")


def check(network: Network, goals: list[int], states: list[int], rows: list[Row], memory: int) -> None:
    """Raise Rejected unless the rows hold."""
    forest = Forest([*network.subject.token_ids, row.state] for row in rows)

    def attempt(bits: int) -> None:
        h = forest.through(network.blocks, forest.inputs(network, bits))
        coldness = network.coldness(h.bits)
        for row, z in zip(rows, logits(network, h[forest.ends]), strict=True):
            with within(f"state {row.state}"):
                p = softmax(accurate(z * coldness).at(PROBABILITY_BITS))
                _compare(row, p, goals, states)

    refined(attempt, network, forest, memory)


def _compare(row: Row, p: Balls, goals: list[int], states: list[int]) -> None:
    least, unit = np.maximum(p.mid - p.rad, 0), power(-p.bits)
    for token, floor in zip(goals + states, entries(row.floors), strict=True):
        at_most(floor, least[token] * unit, f"floor ≤ the probability of token {token}")
    at_most(row.miss, (least.sum() - least[goals].sum()) * unit, "miss ≤ the probability of no goal")
