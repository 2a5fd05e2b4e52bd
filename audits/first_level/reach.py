"""The probability of reaching a goal: Lemmas F3 and F4."""

import math
from fractions import Fraction

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.rationals import at_most, down, entries, fraction, power
from audits.first_level.evidence import Evidence, counted
from audits.first_level.subjects import has_tokenizer
from audits.first_level.tipping import check_forecast_subject
from audits.outcomes.failures import require, within
from audits.outcomes.results import Theorem
from witnesses.numbers import Array
from witnesses.records.forecasts import MAX_WORK, Path, Reach
from witnesses.records.subjects import LanguageModel
from witnesses.statements.reach import Derived, ReachFacts


def check(claim: Reach, evidence: Evidence) -> Theorem:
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
