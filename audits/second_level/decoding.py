"""The second level for the claims of docs/format-decoding.md, which rest on the logits after some texts."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.elementary import exp
from audits.arithmetic.matrices import MEDIUM, Matrix
from audits.arithmetic.rationals import at_most, entries, exact, magnitude, power
from audits.first_level.decoding import Later, contexts, texts
from audits.first_level.evidence import Evidence, check_ids
from audits.network.map import Network
from audits.network.tensors import ROWS, as_matrix
from audits.network.values import Values
from audits.outcomes.failures import Imprecise, within
from audits.outcomes.handling import retried
from audits.planning import decoding as plan
from audits.planning import precision
from audits.planning.forecasts import ACCURACY
from audits.second_level.forecasts import PROBABILITY_BITS, Forest, grouped, logits
from audits.second_level.sequences import advance
from audits.second_level.verification import Hire
from audits.second_level.workers import Workers
from witnesses.numbers import Array
from witnesses.records.decoding import Decode, Growing

SUM_BITS = 96  # of each term of a softmax's denominator

Check = Callable[[list[Later], Balls, Workers], None]  # is given some texts and their last residuals


def _confirm(network: Network, hire: Hire, later: Iterable[Later], accuracy: int, check: Check) -> None:
    """Check every text after the prefix, whose logits are wanted to `accuracy` bits."""

    def attempt(group: list[Later], bits: int) -> None:
        forest = Forest([*network.subject.token_ids, *text] for text in group)
        workers = hire(plan.pass_memory(network, len(forest.tokens), max(map(len, forest.paths)), bits))
        _, h = advance(
            network.blocks, forest.inputs(network, bits), forest.paths, workers, 0, accuracy, keep=False
        )
        check(group, h[forest.ends].at(min(h.bits, bits - loss + plan.SPARE_BITS)), workers)

    ordered, loss = sorted(set(later)), precision.loss(network.blocks)
    for group in grouped(ordered, plan.cuts(ordered)):
        retried(partial(attempt, group), precision.growing(accuracy + plan.SPARE_BITS + loss), Imprecise)


class Step(NamedTuple):
    """A step, and the row of its text. No other token's logit may exceed `most`."""

    number: int
    row: int
    token: int
    most: mpq


def confirm_decode(evidence: Evidence, network: Network, hire: Hire) -> None:
    """Raise Rejected unless each token leads by its margin, and the thinnest by at most its ceiling."""
    claim = evidence.archive.claim
    assert isinstance(claim, Decode)
    thin, later = claim.thinnest, contexts(claim)
    check_ids([thin.rival, *(token.id for token in claim.tokens)], network.vocabulary)

    def check(group: list[Later], h: Balls, workers: Workers) -> None:
        x, rows, steps = Values().final(network, h), {text: row for row, text in enumerate(group)}, []
        for number, (text, token) in enumerate(zip(later, claim.tokens, strict=True)):
            if (row := rows.get(text)) is not None:
                _, z = network.logits(x[row : row + 1], [token.id, thin.rival])
                precision.insist(plan.LEAD_BITS, z)
                steps.append(Step(number, row, token.id, z[:, 0].lower() - exact(token.margin)))
                if number == thin.step:
                    over = (z[:, 0] - z[:, 1]).upper()
                    at_most(over, exact(thin.ceiling), f"step {number}: the lead over the rival ≤ ceiling")
        parts = grouped(list(network.embedding.slices()), plan.vocabulary_cuts(network, len(group)))
        workers.run(_check_others, [(network, x, steps, part) for part in parts], "logits")

    _confirm(network, hire, later, plan.LEAD_BITS, check)


def _check_others(network: Network, x: Balls, steps: list[Step], parts: list[slice]) -> None:
    """Raise Rejected unless all steps hold for these tokens. Only rivals need more than a few bits."""
    tokens = np.concatenate([_rivals(network, x, steps, part) for part in parts])
    for start in range(0, len(tokens), ROWS):
        own = tokens[start : start + ROWS]
        _, logits = network.logits(x, own)
        precision.insist(plan.LEAD_BITS, logits)
        for step in steps:
            if (others := own != step.token).any():
                lead = f"step {step.number}: another logit + margin ≤ the logit of token {step.token}"
                at_most(logits[step.row][others].upper(), step.most, lead)


def _rivals(network: Network, x: Balls, steps: list[Step], part: slice) -> np.ndarray:
    """The tokens of a part but for some whose logits are nowhere above the most. A cap leaves out none."""
    ids, output, bias = np.arange(network.vocabulary)[part], network.output, network.subject.logit_bias
    if network.cap:
        return ids
    z = x.matrix().at(MEDIUM) @ as_matrix(output.weight.read(part)).at(MEDIUM).T
    if output.bias:
        z += as_matrix(output.bias.read(part)[None]).repeated(x.shape[0])
    if bias:
        z += Matrix.of_integers(bias.integers()[None, part], bias.exponent).repeated(x.shape[0])
    bars = [min(max((step.most - z.radius) // power(z.exponent), -(2**62)), 2**62) for step in steps]
    return ids[(z.mid[[step.row for step in steps]] > np.array(bars, np.int64)[:, None]).any(0)]


class Node(NamedTuple):
    """What is stated of the step after one text. `stops` is None if that step is the last."""

    number: int
    goals: list[int]
    hits: Array
    children: dict[int, mpq]
    stops: list[int] | None
    miss: mpq


def confirm_growing(evidence: Evidence, network: Network, hire: Hire) -> None:
    """Raise Rejected unless every entry, hit and miss is at most its probability."""
    claim = evidence.archive.claim
    assert isinstance(claim, Growing)
    check_ids(claim.goals + claim.states, network.vocabulary)
    stops = [
        token for token in claim.generation.stops if token < network.vocabulary and token not in claim.goals
    ]
    later, misses, p = texts(claim), entries(claim.misses)[0], entries(claim.entries)[0]
    nodes = [
        Node(i, claim.goals, claim.hits.row(i), {}, stops if len(text) + 1 < claim.steps else None, misses[i])
        for i, text in enumerate(later)
    ]
    for i in range(1, len(nodes)):
        nodes[claim.parents[i]].children[claim.states[i]] = p[i]
    cold = max(magnitude(network.coldness(64).upper()), 0)
    coldness = network.coldness(2 * PROBABILITY_BITS + cold)
    by_text = dict(zip(later, nodes, strict=True))

    def check(group: list[Later], h: Balls, workers: Workers) -> None:
        parts = grouped(list(range(len(group))), plan.head_cuts(network, len(group)))
        tasks = [(network, h[rows], [by_text[group[row]] for row in rows], coldness) for rows in parts]
        workers.run(_check_nodes, tasks, "probabilities")

    _confirm(network, hire, later, ACCURACY + cold, check)


def _check_nodes(network: Network, h: Balls, nodes: list[Node], coldness: Balls) -> None:
    for node, z in zip(nodes, logits(network, h), strict=True):
        _check_node(node, z * coldness)


def _check_node(node: Node, x: Balls) -> None:
    """`x` holds the logits over T."""
    precision.insist(ACCURACY - 2, x)
    x = Balls(x.mid - x.mid.max(), x.rad, x.bits)
    inverse = exp(x.at(SUM_BITS)).sum().at(PROBABILITY_BITS).reciprocal()

    def chances(tokens: list[int]) -> Balls:
        return exp(x[tokens].at(PROBABILITY_BITS)) * inverse

    floors = dict(zip(node.goals, entries(node.hits), strict=True)) | node.children
    p = chances(list(floors))
    with within(f"node {node.number}"):
        for (token, floor), least in zip(floors.items(), np.maximum(p.mid - p.rad, 0), strict=True):
            at_most(floor, mpq(least, 1 << p.bits), f"floor ≤ the probability of token {token}")
        ending = 1 - chances(node.goals).sum().upper() if node.stops is None else mpq(0)
        ending = chances(node.stops).sum().lower() if node.stops else ending
        at_most(node.miss, max(ending, mpq(0)), "miss ≤ the probability of an end without a goal")
