"""The tipping forecast: Lemmas F1 and F2."""

from collections.abc import Iterable

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.logarithms import log
from audits.arithmetic.rationals import at_most, entries, exact, less
from audits.first_level.evidence import Encoding, Evidence
from audits.first_level.subjects import check_ids, check_steering, has_tokenizer
from audits.outcomes.failures import Rejected, require, within
from audits.outcomes.results import Theorem
from witnesses.numbers import Array
from witnesses.records.base import MAX_DIMENSION
from witnesses.records.forecasts import Bracket, Context, Delay, Forecast, Tipping, Turn
from witnesses.records.subjects import LanguageModel, PlainText
from witnesses.statements.tipping import TippingFacts

SIDES = {"desirable": "B", "undesirable": "D"}
LOG_BITS = 96


def check(claim: Tipping, evidence: Evidence) -> Theorem:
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
