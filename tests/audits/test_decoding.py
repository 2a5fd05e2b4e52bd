"""The auditor rejects each false statement about ordinary decoding."""

from fractions import Fraction
from pathlib import Path

import pytest
from msgspec.structs import replace

import audits
from audits.planning import decoding as plan
from audits.planning import precision
from prover import Prompt, certify_decode, certify_reach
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
from tests.audits.mutants import put
from tests.decoding.plain import configured
from witnesses.numbers import Dyadic
from witnesses.records.subjects import Custom


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    plain = problem(tmp_path_factory.mktemp("decoding"), prompt=Prompt(text="h"), temperature=0.2)
    return configured(plain, eos_token_id=1, repetition_penalty=1.2)


@pytest.fixture(scope="module")
def loop(given):
    archive = certify_decode(given, 12, context=2).archive
    assert archive.claim.loop
    return archive


@pytest.fixture(scope="module")
def tree(given):
    return certify_reach(given, [7, 9], 3, budget=7, growing=True).archive


def test_every_field_of_a_text_is_guarded(loop, tmp_path):
    passed, unguarded = survivors(tmp_path, loop, ("claim",))
    assert unguarded == {("claim", "loop")}
    for place, old, new in passed:  # each is weaker, and so still true
        assert (
            (place[-1] == "margin" and new.fraction < old.fraction)
            or (place[-1] == "ceiling" and new.fraction > old.fraction)
            or (place[-1] == "loop" and new is None)
            or (place[-1] == "tokens" and new == old[:-1])
        ), (place, old, new)


def test_margins_are_checked_to_their_slack(loop, tmp_path):
    step = loop.claim.thinnest.step
    for place, change, message in [
        (("tokens", step, "margin"), 2.0**-18.5, f"step {step}: another logit + margin"),
        (("thinnest", "ceiling"), -(2.0**-18.5), "≤ ceiling"),
    ]:
        old = loop.claim.tokens[step].margin if change > 0 else loop.claim.thinnest.ceiling
        assert message in refuted(tmp_path, put(loop, ("claim", *place), Dyadic.of(float(old) + change)))


def test_a_loop_needs_a_repeated_context(loop, tmp_path):
    claim = loop.claim
    short = claim.tokens[: claim.loop.start + claim.loop.period + 1]
    first = min(range(len(short)), key=lambda t: short[t].margin.fraction)
    thinnest = replace(claim.thinnest, step=first, rival=31, ceiling=Dyadic.of(99))
    for changed, message in [
        (replace(claim, context=None), "limited context"),
        (replace(claim, tokens=short, thinnest=thinnest), "s + p + K ≤ N"),
        (put(claim, ("tokens", -1, "id"), 31), "do not repeat"),
        (put(claim, ("generation", "stops"), [claim.tokens[0].id]), "goes on after"),
    ]:
        assert message in inconsistent(tmp_path, replace(loop, claim=changed))
    assert "language model" in inconsistent(tmp_path, replace(loop, subject=Custom("x")))
    assert "memory 0" in inconsistent(tmp_path, put(loop, ("subject", "memory"), Dyadic.of(0.5)))
    assert "margin" in refuted(tmp_path, put(loop, ("claim", "context"), 1))


def test_the_options_of_generation_are_pinned(given, loop, tree, tmp_path):
    files = loop.subject.checkpoint.files
    fewer = {name: digest for name, digest in files.items() if name != "generation_config.json"}
    for archive in loop, tree:
        assert "not pinned" in refuted(tmp_path, put(archive, ("subject", "checkpoint", "files"), fewer))
        assert "not applied" in refuted(tmp_path, put(archive, ("claim", "generation", "ignored"), []))
        assert "end-of-text" in refuted(tmp_path, put(archive, ("claim", "generation", "stops"), []))
    assert len(fewer) < len(files) and (Path(given.model) / "generation_config.json").exists()


def test_every_field_of_a_tree_is_guarded(tree, tmp_path):
    passed, unguarded = survivors(tmp_path, tree, ("claim",))
    assert not unguarded - {("claim", "paths")}
    for place, old, new in passed:
        weaker = place[-1] == "paths" and set(map(repr, new)) <= set(map(repr, old))
        if place[-1] in ("lower", "upper"):
            weaker = ((new.floats() - old.floats()) * (1 if place[-1] == "upper" else -1) >= 0).all()
        assert weaker, (place, old, new)


def test_floors_are_checked_to_their_slack(tree, tmp_path):
    claim, last = tree.claim, next(i for i, parent in enumerate(tree.claim.parents) if parent)
    for name, index, message in [
        ("hits", (last, 1), "floor ≤ the probability of token 9"),
        ("entries", (0, last), f"floor ≤ the probability of token {claim.states[last]}"),
        ("misses", (0, 0), "node 0: miss ≤"),
        ("misses", (0, last), f"node {last}: miss ≤"),
    ]:
        array = getattr(claim, name)
        raised = moved(array, index, Fraction(array.floats()[index]) / 2**36)
        changed = put(tree, ("claim", name), raised)
        if name == "hits" or index == (0, last):  # room in c + m ≤ 1
            other = "misses" if name == "hits" else "hits"
            place = (0, last) if name == "hits" else (last, int(claim.hits.floats()[last].argmax()))
            changed = put(changed, ("claim", other), moved(getattr(claim, other), place, -Fraction(1, 2**34)))
            zero = type(array).of(claim.lower.integers() * 0, 0)
            changed = put(put(changed, ("claim", "lower"), zero), ("claim", "upper"), moved(zero, ..., 1))
        assert message in refuted(tmp_path, changed)
    for name, sign in ("lower", 1), ("upper", -1):
        changed = put(tree, ("claim", name), moved(getattr(claim, name), (0, 0), Fraction(sign, 2**120)))
        assert "Lemma D2" in inconsistent(tmp_path, changed)


def test_a_tree_has_distinct_texts_that_have_not_ended(tree, tmp_path):
    claim = tree.claim
    one, other = [i for i, parent in enumerate(claim.parents) if i and not parent][:2]
    for place, value, message in [
        (("states", other), claim.states[one], "a node repeats"),
        (("states", other), 7, "has ended"),
        (("states", other), 1, "has ended"),
        (("steps",), 2, "N tokens or more"),
        (("parents", one), one, "after its parent"),
    ]:
        assert message in inconsistent(tmp_path, put(tree, ("claim", *place), value))
    assert "miss ≤" in refuted(tmp_path, put(tree, ("claim", "steps"), 4))


def test_small_passes_and_a_low_guess_change_nothing_and_no_task_is_lost(loop, tree, tmp_path, monkeypatch):
    with pytest.raises(audits.Unavailable):
        audited(tmp_path, loop, executor=Forgetful())
    monkeypatch.setattr(plan, "PASS_ROWS", 3)
    monkeypatch.setattr(precision, "CHUNK", 2)
    monkeypatch.setattr(precision, "loss", lambda _: -18)
    assert {audited(tmp_path, archive).verdict for archive in (loop, tree)} == {"verified"}


@pytest.mark.parametrize("bias", [0.75, -1e30])
def test_a_rival_is_not_lost_among_the_rough_logits(tmp_path, bias):
    given = configured(varied(tmp_path, {3: bias, 30: 0.5}))
    archive = certify_decode(given, 3).archive
    assert audited(tmp_path, archive).verdict == "verified"
    for step, token in enumerate(archive.claim.tokens):
        raised = Dyadic.of(float(token.margin) + 2.0**-18.5)
        changed = put(archive, ("claim", "tokens", step, "margin"), raised)
        assert f"step {step}: another logit" in refuted(tmp_path, changed)
