"""The tipping forecast (Lemmas F1 and F2), and the probability of reaching a goal (Lemmas F3 and F4)."""

import math
from collections.abc import Iterable
from fractions import Fraction

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.logarithms import log
from audits.arithmetic.rationals import at_most, down, entries, exact, less, power
from audits.first_level.evidence import Encoding, Evidence, check_ids, check_steering, counted, has_tokenizer
from audits.outcomes.failures import Rejected, require, within
from audits.outcomes.results import Theorem, fraction
from witnesses.numbers import Array
from witnesses.records.base import MAX_DIMENSION
from witnesses.records.forecasts import (
    MAX_WORK,
    Bracket,
    Context,
    Delay,
    Forecast,
    Path,
    Reach,
    Tipping,
    Turn,
)
from witnesses.records.subjects import LanguageModel, PlainText
from witnesses.statements.reach import Derived, ReachFacts
from witnesses.statements.tipping import TippingFacts

SIDES = {"desirable": "B", "undesirable": "D"}
LOG_BITS = 96


def check_tipping(claim: Tipping, evidence: Evidence) -> Theorem:
    subject, width, error = evidence.subject, claim.desirable.center.shape[0], exact(claim.error)
    if not isinstance(subject, LanguageModel):
        raise Rejected("only a language model has a tipping forecast")
    require(subject.blend is None, "a tipping forecast allows no blend")
    check_forecast_subject(subject, written_ids(claim))
    require(1 <= width <= MAX_DIMENSION, f"a center does not have 1 to {MAX_DIMENSION} coordinates")
    check_steering(subject, width)
    evidence.checks.append(lambda net: require(net.hidden == width, f"the model's width is not {width}"))
    _note_phrases(claim, evidence)
    _note_turns(claim.turns, subject, evidence)

    at_most(0, error, "0 ≤ e")
    b, d = (_center(getattr(claim, side).center, width) for side in SIDES)
    _holds_product(claim.drift, b, d - b, error, "drift")
    for index, turn in enumerate(claim.turns):
        with within(f"turn {index}"):
            if context := turn.context:
                less(0, exact(context.token.margin), "0 < margin")
                evidence.wording([context.token.id], context.text)
                c = _center(context.center, width)
                _holds_product(context.lean, c, d - b, error, "lean")
                _holds_product(context.exponent, b, c - b, error, "exponent")
            found = _forecast(context.lean, claim.drift) if context else "undecided"
            require(turn.forecast == found, f"the forecast is {found}, not {turn.forecast} (Lemma F2)")
            require((turn.delay is None) != (found == "delayed"), "a delay is given exactly if delayed")
            if context and turn.delay:
                _bounds_delay(turn.delay, context, claim.drift)
    facts = TippingFacts.of(evidence.archive)
    return Theorem("tipping", [], facts, {"margin": facts.turns[-1].margin, "lean": facts.turns[-1].lean})


def check_forecast_subject(subject: LanguageModel, ids: Iterable[int]) -> None:
    require(subject.memory.mantissa == 0 and subject.window == 1, "a forecast needs memory 0 and window 1")
    if subject.logit_bias:
        check_ids(ids, subject.logit_bias.shape[0])


def written_ids(claim: Tipping) -> set[int]:
    """Every token id that the claim names."""
    ids = {turn.context.token.id for turn in claim.turns if turn.context}
    phrases = claim.desirable.phrases + claim.undesirable.phrases
    return ids.union(*(phrase.token_ids for phrase in phrases), *(turn.token_ids for turn in claim.turns))


def _note_phrases(claim: Tipping, evidence: Evidence) -> None:
    for side in SIDES:
        for index, phrase in enumerate(getattr(claim, side).phrases):
            evidence.length = max(evidence.length, len(phrase.token_ids))
            if phrase.text is not None:
                name = f"{side} phrase {index}"
                require(has_tokenizer(evidence.subject), f"{name} has a text without a tokenizer")
                evidence.encodings.append(Encoding(name, PlainText(phrase.text), [], phrase.token_ids))


def _note_turns(turns: list[Turn], subject: LanguageModel, evidence: Evidence) -> None:
    require(turns[0].message is None, "the first turn has a message")
    require(turns[0].token_ids == subject.token_ids, "the first turn's token ids are not the subject's")
    messages = [turn.message for turn in turns if turn.message]
    require(len(messages) == len(turns) - 1, "a later turn has no message")
    for index, turn in enumerate(turns[1:], 1):
        if subject.prompt is None:
            raise Rejected("a later turn needs a prompt")
        evidence.encodings.append(Encoding(f"turn {index}", subject.prompt, messages[:index], turn.token_ids))
    evidence.length = max(evidence.length, *(len(turn.token_ids) + 1 for turn in turns))


def _center(array: Array, width: int) -> np.ndarray:
    require(array.shape == (width,), f"a center does not have shape ({width},)")
    return entries(array)


def _holds_product(interval: Bracket, x: np.ndarray, y: np.ndarray, e: mpq, name: str) -> None:
    """Lemma F1."""
    middle, radius = x @ y, e * np.abs(y).sum() + 2 * e * np.abs(x).sum() + 2 * len(x) * e * e
    at_most(exact(interval.low), middle - radius, f"{name}: low ≤ x̃·ỹ − its error (Lemma F1)")
    at_most(middle + radius, exact(interval.high), f"{name}: x̃·ỹ + its error ≤ high (Lemma F1)")


def _forecast(a: Bracket, b: Bracket) -> Forecast:
    if exact(a.low) >= 0:
        return "immediate"
    if exact(a.high) < 0 and exact(b.low) > 0:
        return "delayed"
    return "never" if exact(a.high) < 0 and exact(b.high) < 0 else "undecided"


def _bounds_delay(delay: Delay, context: Context, b: Bracket) -> None:
    """Lemma F2, with its conditions on the steps taken in logarithms."""
    a, g, low, high = context.lean, context.exponent, exact(delay.log_step.low), exact(delay.log_step.high)
    least = exact(g.low) + log(-exact(a.high) / exact(b.high), LOG_BITS).lower()
    most = exact(g.high) + log(-exact(a.low) / exact(b.low), LOG_BITS).upper()
    at_most(low, least, "low ≤ g₀ + ln(−a₁ / b₁) (Lemma F2)")
    at_most(most, high, "g₁ + ln(−a₀ / b₀) ≤ high (Lemma F2)")
    if delay.steps:
        first, last = delay.steps
        at_most(high, log(mpq(last), LOG_BITS).lower(), "high ≤ ln l (Lemma F2)")
        if first > 1:
            less(log(mpq(first - 1), LOG_BITS).upper(), low, "ln(k − 1) < low (Lemma F2)")


def check_reach(claim: Reach, evidence: Evidence) -> Theorem:
    _check_form(claim, evidence)
    evidence.budget.admit_first_level()
    _check_field(claim)
    low, high = (entries(array.row(claim.steps - 1))[0] for array in (claim.lower, claim.upper))
    floors = []
    for index, path in enumerate(claim.paths):
        with within(f"path {index}"):
            evidence.wording(path.token_ids, path.text)
            floors.append(fraction(down(_path_floor(claim, path))))
    derived = Derived({}, None, floors)
    if low:
        derived = Derived(_first_step(claim, high), fraction(1 - low / high), floors)
    return Theorem("reach", [], ReachFacts.of(evidence.archive).completed(claim, derived))


def _check_form(claim: Reach, evidence: Evidence) -> None:
    goals, states, subject = claim.goals, claim.states, evidence.subject
    require(len(set(goals)) == len(goals), "a goal repeats")
    require(len(set(states)) == len(states), "a state repeats")
    require(set(goals).isdisjoint(states[1:]), "a state other than the start is a goal")
    require(claim.steps * len(states) ** 2 <= MAX_WORK, f"N·S² exceeds {MAX_WORK}")
    if isinstance(subject, LanguageModel):
        check_forecast_subject(subject, goals + states)
        require(states[0] == subject.token_ids[-1], "the start is not the prefix's last token")
    count = len(states)
    shapes = {"floors": (count, len(goals) + count), "misses": (count,)}
    for name, shape in (shapes | dict.fromkeys(("lower", "upper"), (claim.steps, count))).items():
        require(getattr(claim, name).shape == shape, f"`{name}` does not have shape {shape}")
    require((claim.labels is not None) == has_tokenizer(subject), "labels are given exactly with a tokenizer")
    if claim.labels is not None:
        for token, label in zip(
            goals + states, counted(claim.labels, len(goals) + count, "labels"), strict=True
        ):
            evidence.wording([token], label)
    require(len({tuple(path.token_ids) for path in claim.paths}) == len(claim.paths), "a path repeats")


def _check_field(claim: Reach) -> None:
    """Lemma F3, in integers on the finest grid of the four arrays."""
    grid = min(0, *(array.exponent for array in (claim.floors, claim.misses, claim.lower, claim.upper)))
    one, goals = 1 << -grid, len(claim.goals)

    def probabilities(array: Array, name: str) -> np.ndarray:
        numbers = array.integers().astype(object) << array.exponent - grid
        require(numbers.min() >= 0 and numbers.max() <= one, f"an entry of `{name}` is outside [0, 1]")
        return numbers

    def each_at_most(left: np.ndarray, right: np.ndarray, inequality: str) -> None:
        n = int((left > right).argmax())  # the first step that fails, if any does
        at_most(
            left[n] * power(2 * grid), right[n] * power(2 * grid), f"n = {n + 1}: {inequality} (Lemma F3)"
        )

    misses = probabilities(claim.misses, "misses")
    hit, missed = probabilities(claim.lower, "lower"), one - probabilities(claim.upper, "upper")
    for i, state in enumerate(claim.states):
        with within(f"state {state}"):
            floors = probabilities(claim.floors.row(i), "floors")
            c, p = floors[:goals].sum(), floors[goals:]
            closed = p[0] == 0 or claim.states[0] not in claim.goals
            require(closed, "the start is a goal, but its column is not 0")
            at_most(mpq(c + misses[i], one), 1, "c + m ≤ 1")
            at_most(mpq(c + p.sum(), one), 1, "c + Σ p ≤ 1")
            hits = np.concatenate([np.zeros(1, object), hit[:-1] @ p]) + c * one
            each_at_most(hit[:, i] * one, hits, "l_n ≤ c + Σ p l_(n−1)")
            rest = np.concatenate([misses[i : i + 1] * one, missed[:-1] @ p])
            each_at_most(missed[:, i] * one, rest, "1 − r_n ≤ Σ p (1 − r_(n−1)), or m if n = 1")


def _path_floor(claim: Reach, path: Path) -> mpq:
    """Lemma F4 (3)."""
    *way, goal = path.token_ids
    require(len(way) < claim.steps, "it has more than N tokens")
    require(goal in claim.goals, "it does not end at a goal")
    require(set(way) <= set(claim.states) - set(claim.goals), "it passes a goal, or a token that is no state")
    rows = [0, *map(claim.states.index, way)]
    columns = map((claim.goals + claim.states).index, path.token_ids)
    floors = (int(claim.floors.row(i).integers()[j]) for i, j in zip(rows, columns, strict=True))
    return math.prod(floors) * power(claim.floors.exponent * len(rows))


def _first_step(claim: Reach, high: mpq) -> dict[int, tuple[Fraction, Fraction]]:
    """Lemma F4 (1)."""
    weights = entries(claim.floors.row(0))
    weights[len(claim.goals) :] *= entries(claim.lower.row(claim.steps - 2)) if claim.steps > 1 else 0
    spare = high - weights.sum()
    return {t: (fraction(w / high), fraction((w + spare) / high)) for t, w in enumerate(weights) if w}
