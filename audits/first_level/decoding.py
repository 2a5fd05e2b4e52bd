"""Greedy decoding (Lemma D1), and the probability that ordinary sampling writes a goal (Lemma D2)."""

import math
from typing import Any

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.rationals import at_most, down, entries, exact, less
from audits.first_level.evidence import Evidence, has_tokenizer
from audits.first_level.forecasts import check_forecast_subject
from audits.network.map import Network
from audits.outcomes.failures import Rejected, require, within
from audits.outcomes.results import Theorem, fraction
from witnesses.numbers import Array
from witnesses.records.decoding import MAX_SEEN, Decode, Generation, Growing, Loop
from witnesses.records.forecasts import Path
from witnesses.records.subjects import LanguageModel
from witnesses.sources.generation import GREEDY, SAMPLING, read_generation
from witnesses.sources.layout import GENERATION
from witnesses.statements.decode import DecodeFacts
from witnesses.statements.growing import GrowingFacts
from witnesses.statements.reach import Derived

Later = tuple[int, ...]  # the tokens that the model reads after the prefix


def _check_rule(
    stated: Generation, neutral: dict[str, Any], ids: list[int], longest: int, evidence: Evidence
) -> LanguageModel:
    """What both claims ask of the subject and its files, if up to `longest` tokens follow the prefix."""
    if not isinstance(subject := evidence.subject, LanguageModel):
        raise Rejected("only a language model can be decoded")
    check_forecast_subject(subject, ids)
    evidence.length = len(subject.token_ids) + longest
    evidence.consulted.add(GENERATION)

    def check(network: Network) -> None:
        found = read_generation(network.embedding.files, neutral)
        require(found.stops == stated.stops, f"the model's end-of-text tokens are {found.stops}")
        require(found.ignored == stated.ignored, f"the options that are not applied are {found.ignored}")

    evidence.checks.append(check)
    return subject


def contexts(claim: Decode) -> list[Later]:
    """What is read at each step."""
    ids = tuple(token.id for token in claim.tokens)
    return [ids[max(step - (claim.context or step), 0) : step] for step in range(len(ids))]


def check_decode(claim: Decode, evidence: Evidence) -> Theorem:
    facts, thin = DecodeFacts.of(evidence.archive), claim.thinnest
    ids, margins = [token.id for token in claim.tokens], [exact(token.margin) for token in claim.tokens]
    longest = min(claim.context or len(ids), len(ids) - 1)
    require(longest == len(ids) - 1 or len(ids) * longest <= MAX_SEEN, f"N·K exceeds {MAX_SEEN}")
    _check_rule(claim.generation, GREEDY, [*ids, thin.rival], longest, evidence)
    less(0, min(margins), "0 < margin")
    require(set(claim.generation.stops).isdisjoint(ids[:-1]), "the text goes on after an end-of-text token")
    require(margins[thin.step] == min(margins), "the thinnest step does not have the least margin")
    require(thin.rival != ids[thin.step], "the rival is the token itself")
    at_most(margins[thin.step], exact(thin.ceiling), "margin ≤ ceiling")
    for tokens, text in (ids, claim.text), ([ids[thin.step]], thin.text), ([thin.rival], thin.rival_text):
        evidence.wording(tokens, text)
    if claim.loop:
        _check_loop(claim, claim.loop, ids, evidence)
    return Theorem("decode", [], facts)


def _check_loop(claim: Decode, loop: Loop, ids: list[int], evidence: Evidence) -> None:
    """Lemma D1."""
    start, stop = loop.start, loop.start + loop.period
    if claim.context is None:
        raise Rejected("a loop needs a limited context")
    require(stop + claim.context <= len(ids), "s + p + K ≤ N fails (Lemma D1)")
    require(ids[start : -loop.period] == ids[stop:], "the tokens do not repeat (Lemma D1)")
    evidence.wording(ids[:start], loop.transient_text)
    evidence.wording(ids[start:stop], loop.cycle_text)


def texts(claim: Growing) -> list[Later]:
    """That of each node. The parents must have been checked."""
    found: list[Later] = [()]
    for token, parent in zip(claim.states[1:], claim.parents[1:], strict=True):
        require(len(found[parent]) + 1 < claim.steps, "a node has N tokens or more")
        found.append((*found[parent], token))
    return found


def _probabilities(array: Array, name: str) -> np.ndarray:
    numbers = entries(array)
    require(numbers.min() >= 0 and numbers.max() <= 1, f"an entry of `{name}` is outside [0, 1]")
    return numbers


def check_growing(claim: Growing, evidence: Evidence) -> Theorem:
    evidence.budget.admit_first_level()
    facts, goals, states = GrowingFacts.of(evidence.archive), claim.goals, claim.states
    nodes = {text: node for node, text in enumerate(texts(claim))}
    subject = _check_rule(claim.generation, SAMPLING, goals + states, claim.steps - 1, evidence)
    require(len(set(goals)) == len(goals), "a goal repeats")
    require(len(nodes) == len(states), "a node repeats")
    require(states[0] == subject.token_ids[-1], "the start is not the prefix's last token")
    require(
        {*goals, *claim.generation.stops}.isdisjoint(states[1:]), "a node goes on after its text has ended"
    )
    require((claim.labels is not None) == has_tokenizer(subject), "labels are given exactly with a tokenizer")
    for token, label in dict.fromkeys(zip(goals + states, claim.labels or (), strict=False)):
        evidence.wording([token], label)
    p, low, high = _check_field(claim)

    require(len({tuple(path.token_ids) for path in claim.paths}) == len(claim.paths), "a path repeats")
    floors = []
    for index, path in enumerate(claim.paths):
        with within(f"path {index}"):
            evidence.wording(path.token_ids, path.text)
            floors.append(fraction(down(_path_floor(claim, path, nodes, p))))
    if not low[0]:
        return Theorem("reach", [], facts.completed(claim, Derived({}, None, floors)))
    first = np.array([node > 0 and parent == 0 for node, parent in enumerate(claim.parents)])
    weights = np.concatenate([entries(claim.hits.row(0)), np.where(first, p * low, 0)]) / high[0]
    spare = 1 - weights.sum()
    step = {t: (fraction(w), fraction(w + spare)) for t, w in enumerate(weights) if w}
    return Theorem("reach", [], facts.completed(claim, Derived(step, fraction(1 - low[0] / high[0]), floors)))


def _check_field(claim: Growing) -> tuple[np.ndarray, ...]:
    """Lemma D2. Returns the floors of entering each node, and the field."""
    names = "entries", "misses", "lower", "upper"
    p, missed, low, high = (_probabilities(getattr(claim, name), name)[0] for name in names)
    require(p[0] == 1, "the first of `entries` is not 1")
    hit = np.array([_probabilities(claim.hits.row(node), "hits").sum() for node in range(len(p))], object)
    total, parents = hit + missed, claim.parents[1:]
    for sums, terms in (total, p), (hit, p * low), (missed, p * (1 - high)):
        np.add.at(sums, np.array(parents, int), terms[1:])
    for node in range(len(p)):
        with within(f"node {node}"):
            at_most(total[node], 1, "c + m + Σ p ≤ 1")
            at_most(low[node], hit[node], "l ≤ c + Σ p l (Lemma D2)")
            at_most(1 - high[node], missed[node], "1 − r ≤ m + Σ p (1 − r) (Lemma D2)")
    return p, low, high


def _path_floor(claim: Growing, path: Path, nodes: dict[Later, int], p: np.ndarray) -> mpq:
    *way, goal = path.token_ids
    require(goal in claim.goals, "it does not end at a goal")
    require(tuple(way) in nodes, "it leaves the tree")
    last = entries(claim.hits.row(nodes[tuple(way)]))[claim.goals.index(goal)]
    return math.prod((p[nodes[tuple(way[: n + 1])]] for n in range(len(way))), start=last)
