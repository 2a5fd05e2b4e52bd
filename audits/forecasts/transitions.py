"""Recomputes what a claim of reach rests on: the probabilities of one step from each state."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.elementary import softmax
from audits.arithmetic.rationals import at_most, entries, power
from audits.arithmetic.weights import as_balls
from audits.failures import Unavailable, within
from audits.forecasts.precision import accurate, first_bits, memory_needed, refined
from audits.network.forests import Forest, advance, logits
from audits.network.forward import Network
from audits.subjects import check_ids
from audits.workers import Workers
from witnesses.numbers import Array
from witnesses.records.forecasts import Reach

TASK_STATES = 256  # the most in one task, unless the prefix, which each task runs too, is longer
PROBABILITY_BITS = 160


class Row(NamedTuple):
    """What a claim states about the step from one state."""

    state: int
    floors: Array
    miss: mpq


def confirm(claim: Reach, network: Network, memory: int, hire: Callable[[int], Workers]) -> None:
    """Raise Rejected unless every floor and miss is at most its probability."""
    check_ids(claim.goals + claim.states, network.vocabulary)
    misses, prefix = entries(claim.misses), len(network.subject.token_ids)
    rows = [Row(state, claim.floors.row(i), misses[i]) for i, state in enumerate(claim.states)]
    count = min(2 * -(-len(rows) // (2 * max(TASK_STATES, prefix))), len(rows))
    groups = [rows[len(rows) * i // count : len(rows) * (i + 1) // count] for i in range(count)]
    workers = hire(memory_needed(network, prefix + max(map(len, groups)), first_bits(network)))
    tasks = [(network, claim.goals, claim.states, group, memory) for group in groups]
    if [state for done in workers.run(check, tasks, "transitions") for state in done] != claim.states:
        raise Unavailable("a state was not confirmed by its own task")


def check(network: Network, goals: list[int], states: list[int], rows: list[Row], memory: int) -> list[int]:
    """Raise Rejected unless the rows hold. Returns their states, as a receipt."""
    forest = Forest([*network.subject.token_ids, row.state] for row in rows)

    def attempt(bits: int) -> list[int]:
        slots = (network.state_inputs(as_balls(network.embedding.read(row.state), bits)) for row in rows)
        h = advance(network.blocks, forest, Balls.join([network.prefix_inputs(bits), *slots]))
        coldness, done = network.coldness(h.bits), []
        for row, z in zip(rows, logits(network, h[forest.ends]), strict=True):
            with within(f"state {row.state}"):
                _compare(row, softmax(accurate(z * coldness).at(PROBABILITY_BITS)), goals, states)
            done.append(row.state)
        return done

    return refined(attempt, network, len(forest.tokens), memory)


def _compare(row: Row, p: Balls, goals: list[int], states: list[int]) -> None:
    least, unit = np.maximum(p.mid - p.rad, 0), power(-p.bits)
    for token, floor in zip(goals + states, entries(row.floors), strict=True):
        at_most(floor, least[token] * unit, f"floor ≤ the probability of token {token}")
    at_most(row.miss, (least.sum() - least[goals].sum()) * unit, "miss ≤ the probability of no goal")
