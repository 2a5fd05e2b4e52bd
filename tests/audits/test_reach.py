"""Both levels for reach: Lemmas F3 and F4 on an exact chain, every mutant, and forgeries."""

import itertools
import json
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from msgspec.structs import replace

import audits
from audits.arithmetic.rationals import entries
from audits.planning import forecasts, memory, precision
from audits.verdicts.audit import derive
from prover import Blend, Prompt, certify_reach
from tests import tiny
from tests.audits.forecasts import (
    Forgetful,
    audited,
    inconsistent,
    moved,
    problem,
    refuted,
    survivors,
    varied,
)
from tests.audits.mutants import get, put
from tests.commands import run
from witnesses.archive import VERSION, Archive, read
from witnesses.numbers import Array, Dyadic
from witnesses.records.forecasts import Path, Reach
from witnesses.records.subjects import Custom

ARRAYS = "floors", "misses", "lower", "upper"
CHAIN = np.array([[4, 2, 1, 1], [1, 1, 4, 2], [1, 0, 0, 7], [2, 0, 3, 3]]) * Fraction(1, 8)  # the goal is 2


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reach")
    setting = varied(folder, {31: 0.5}, blend=Blend(position=2, token_id=11, weight=0.375))
    certify_reach(setting, ["e", "o"], 3, budget=3).save(folder / "honest.zip")
    return folder


@pytest.fixture
def honest(place):
    return read(place / "honest.zip")


def dyadic(numbers):
    return Array.of(np.array(numbers, object) * 2**20 // 1, -20)


def by_hand(steps=3):
    """CHAIN with the states 0 and 1 expanded, and equality throughout Lemma F3."""
    c, p = CHAIN[:2, 2], CHAIN[:2, :2]
    lower, upper = [c], [c]
    for _ in range(steps - 1):
        lower, upper = [*lower, c + p @ lower[-1]], [*upper, 1 - p @ (1 - upper[-1])]
    arrays = map(dyadic, (CHAIN[:2, [2, 0, 1]], 1 - c, lower, upper))
    claim = Reach([2], steps, [0, 1], None, *arrays, [Path([0, 1, 2][-steps:], None)])
    return Archive(VERSION, Custom("chain"), [], claim, "")


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_honest_archives_are_verified(tmp_path, architecture):
    setting = problem(tmp_path, architecture, prompt=Prompt(text="hi"))
    certify_reach(setting, ["i", "e"], 3, budget=6).save(tmp_path / "a.zip")  # the start is a goal
    result = audits.audit(tmp_path / "a.zip")
    assert (result.verdict, result.reason) == ("verified", None)
    archive = read(tmp_path / "a.zip")
    counted_twice = put(archive, ("claim", "floors"), moved(archive.claim.floors, (1, 2), Fraction(1, 2**99)))
    assert "its column is not 0" in inconsistent(tmp_path, counted_twice)


@pytest.mark.parametrize("power", [-4.0, -1.75, 3.0])
def test_extreme_temperatures_are_verified(tmp_path, power):
    setting = problem(tmp_path, layers=1, temperature=None, log10_temperature=power)
    certify_reach(setting, ["e"], 2, budget=4).save(tmp_path / "a.zip")
    assert audits.audit(tmp_path / "a.zip").verdict == "verified"


def test_the_audit_derives_what_show_prints(place):
    shown, derived = (json.loads(run(c, place / "honest.zip", "--json").stdout) for c in ("show", "audit"))
    assert derived["verdict"] == "verified" and derived["paths"] and derived["steered_step"]
    assert all(shown[key] == derived[key] for key in ("probability", "goal_ids", "steps"))
    assert shown["states"][0]["field"][-1] == derived["probability"]
    assert [step | {"text": 0} for step in shown["steered_step"]] == [
        step | {"text": 0} for step in derived["steered_step"]
    ]
    assert derived["sampler_distance"] <= shown["sampler_distance"]
    for printed, path in zip(shown["paths"], derived["paths"], strict=True):
        assert printed.pop("probability_floor") <= path.pop("probability_floor") and printed == path


@pytest.mark.parametrize("steps", [1, 2, 3, 5])
def test_the_derived_statements_hold_for_the_exact_chain(steps):
    first = dict.fromkeys(range(4), Fraction(0))  # the probability of a first step and a hit
    for walk in itertools.product(range(4), repeat=steps):
        first[walk[0]] += CHAIN[(0, *walk[:-1]), walk].prod() * (2 in walk)
    facts, hit = derive(by_hand(steps))[0].json(), sum(first.values())
    assert facts["probability"][0] <= hit <= facts["probability"][1] < 1
    assert len(facts["steered_step"]) == (1 if steps == 1 else 3)
    for step in facts["steered_step"]:
        assert 0 < step["probability"][0] <= first[step["token_id"]] / hit <= step["probability"][1]
    assert facts["paths"][0]["probability_floor"] == {1: 1 / 8, 2: 1 / 8}.get(steps, 1 / 16)


@pytest.mark.parametrize("name", ARRAYS)
def test_no_entry_of_an_exact_field_can_move_inward(tmp_path, name):
    archive, path = by_hand(), ("claim", name)
    assert "custom map" in refuted(tmp_path, archive)
    for index in np.ndindex(get(archive, path).shape):
        changed = moved(get(archive, path), index, Fraction(1 if name == "lower" else -1, 2**200))
        assert "Lemma F3" in inconsistent(tmp_path, put(archive, path, changed))


@pytest.mark.parametrize(
    ("name", "index", "amount", "reason"),
    [
        *(
            (name, (-1, -1)[: 1 if name == "misses" else 2], x, "outside [0, 1]")
            for name in ARRAYS
            for x in (-1, 1)
        ),
        ("misses", 0, Fraction(1, 2**200), "c + m ≤ 1"),
        ("floors", (0, 1), Fraction(1, 8) + Fraction(1, 2**200), "c + Σ p ≤ 1"),
    ],
)
def test_bounds_that_no_chain_satisfies(tmp_path, name, index, amount, reason):
    archive, path = by_hand(), ("claim", name)
    assert reason in inconsistent(tmp_path, put(archive, path, moved(get(archive, path), index, amount)))


@pytest.mark.parametrize(
    ("field", "value", "reason"),
    [
        ("goals", [2, 2], "a goal repeats"),
        ("goals", [1], "other than the start is a goal"),
        ("states", [0, 0], "a state repeats"),
        ("labels", ["a", "b", "c"], "exactly with a tokenizer"),
        ("paths", [Path([0, 0, 0, 2], None)], "more than N"),
        ("paths", [Path([0, 1], None)], "does not end at a goal"),
        ("paths", [Path([2, 2], None)], "passes a goal"),
        ("paths", [Path([3, 2], None)], "no state"),
        ("paths", [Path([2], "c")], "without a tokenizer"),
    ],
)
def test_the_form_of_a_claim(tmp_path, field, value, reason):
    assert reason in inconsistent(tmp_path, put(by_hand(), ("claim", field), value))


def test_a_large_claim_is_unpacked_by_rows_and_its_work_is_bounded(tmp_path):
    size, width = 256, 64

    def zeros(*shape):
        return Array(shape, -1200, width, bytes(int(np.prod(shape)) * width))

    arrays = zeros(size, size + 1), zeros(size), zeros(1, size), Array.of(np.ones((1, size), int), 0)
    archive = replace(by_hand(), claim=Reach([size], 1, list(range(size)), None, *arrays, []))
    tracemalloc.start()
    facts = derive(archive)[0].json()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(arrays[0].data) / 4
    assert (facts["probability"], facts["sampler_distance"]) == ([0, 1], None)
    larger = replace(archive.claim, goals=[513], steps=256, states=list(range(513)))
    assert "N·S² exceeds" in inconsistent(tmp_path, replace(archive, claim=larger))


def says_less(path, old, new):
    if path[-1] in ARRAYS:
        return (entries(new) >= entries(old) if path[-1] == "upper" else entries(new) <= entries(old)).all()
    return all(item in old for item in new) if path[-1] == "paths" else (path[-1], new) == ("prompt", None)


@pytest.mark.parametrize("part", ["subject", "claim"])
def test_every_field_and_array(place, honest, part):
    passed, unguarded = survivors(place, honest, (part,))
    assert [mutant for mutant in passed if not says_less(*mutant)] == []
    assert unguarded <= {("subject", "prompt")}


def test_another_temperature(place, honest):
    for factor in 1 + 2**-32, 1 - 2**-32:
        forged = put(honest, ("subject", "temperature"), Dyadic.of(0.7 * factor))
        assert "≤ the probability of" in refuted(place, forged)


def test_another_prompt(place, honest):
    worded = put(honest, ("subject", "prompt", "user"), "ha")
    assert "not those of the prompt" in refuted(place, worded)
    ids = [tiny.TOKENS.index("a") if t == tiny.TOKENS.index("i") else t for t in honest.subject.token_ids]
    assert "≤ the probability of" in refuted(place, put(worded, ("subject", "token_ids"), ids))


def test_another_goal(place, honest):
    goals, labels = honest.claim.goals, honest.claim.labels
    swapped = replace(honest, claim=replace(honest.claim, goals=goals[::-1], paths=[]))
    assert "read" in refuted(place, swapped)
    labelled = put(swapped, ("claim", "labels"), [labels[1], labels[0], *labels[2:]])
    assert "floor ≤ the probability of token" in refuted(place, labelled)
    unbiased = put(labelled, ("subject", "logit_bias"), None)
    outside = put(put(unbiased, ("claim", "goals", 0), 32), ("claim", "labels", 0), "")
    assert "outside the vocabulary" in refuted(place, outside)


def test_a_narrowed_enclosure(place, honest):
    """Mass moves between the goals and the rest, so that F3 gives a better bound on one step."""
    claim, amount = honest.claim, Fraction(1, 2**36)
    lower, upper = np.zeros(claim.lower.shape, int), np.ones(claim.upper.shape, int)
    vacuous = replace(claim, lower=Array.of(lower, 0), upper=Array.of(upper, 0))
    assert audited(place, replace(honest, claim=vacuous)).verdict == "verified"
    for row, (sign, reason) in itertools.product(range(3), [(1, "floor ≤"), (-1, "miss ≤")]):
        floors, misses = (
            moved(claim.floors, (row, 0), sign * amount),
            moved(claim.misses, row, -sign * amount),
        )
        if sign > 0:
            better = {"lower": moved(claim.lower, (0, row), amount / 2)}
        else:
            better = {"upper": moved(claim.upper, (0, row), -amount / 2)}
        forged = replace(honest, claim=replace(vacuous, floors=floors, misses=misses, **better))
        assert f"state {claim.states[row]}: {reason}" in refuted(place, forged)


def test_too_few_bits_are_followed_by_more_within_limits(place, honest, monkeypatch):
    monkeypatch.setattr(forecasts, "LOSS_OUTSIDE", -100)
    assert audited(place, honest).verdict == "verified"
    vast = put(honest, ("subject", "temperature"), Dyadic(1, -1200))
    assert "bits may need" in audited(place, vast, max_memory=2**29).reason
    monkeypatch.setattr(precision, "MAX_BITS", 50)
    assert "is not known to" in audited(place, honest).reason


def test_worker_processes_verify_and_reject(place, honest, monkeypatch):
    monkeypatch.setattr(memory, "SMALL_STATE", 0)
    seen = []
    assert audited(place, honest, progress=lambda *event: seen.append(event)).verdict == "verified"
    assert seen[-1] == ("transitions", 2, 2)
    assert "≤ the probability of" in refuted(place, put(honest, ("subject", "temperature"), Dyadic(1, 0)))


def test_a_lost_task_is_no_pass(place):
    with pytest.raises(audits.Unavailable, match="not confirmed"):
        audits.audit(place / "honest.zip", executor=Forgetful())


def test_a_forecast_has_no_basin(place):
    result = run("basin", place / "honest.zip")
    assert result.exit_code == 1 and "not proved: the archive proves no attracting orbit" in result.stdout
    assert audits.basin(place / "honest.zip", [0.0] * 8).verdict == "not proved"
