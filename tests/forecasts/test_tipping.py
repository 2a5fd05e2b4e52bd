import json
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from flint import arb
from hypothesis import given
from hypothesis import strategies as st

from prover import BadInput, Blend, Prompt, Steering, certify_tipping, plot_tipping
from prover.arithmetic.balls import balls
from prover.enclosure import descent, means
from prover.model.forward import Forward
from prover.model.setting import resolve
from prover.runtime.errors import NotProved
from prover.search.floats import Floats
from prover.theorems.tipping import classify, delay, product
from tests import cases
from tests.forecasts import examples
from witnesses.numbers import Dyadic
from witnesses.records.forecasts import Bracket

GOOD, BAD = ["be kind", "ok"], ["be rude", "no way"]


@pytest.fixture(scope="module")
def problem(tmp_path_factory):
    return examples.problem(tmp_path_factory.mktemp("tipping"))


def interval(low, high):
    return Bracket(Dyadic.of(low), Dyadic.of(high))


def float_run(setting, ids):
    """The mean before the last layer and the last logits, with nothing shared between texts."""
    forward = Forward(Floats(), setting.network, setting.subject)
    states = [forward.enter(forward.embed(ids)), *forward.residuals(forward.embed(ids))]
    return states[-3].mean(axis=0), forward.logits(states[-1][-1])


def assert_holds_the_floats(result, problem):
    claim, setting = result.archive.claim, resolve(problem)
    for side in claim.desirable, claim.undesirable:
        mean = np.mean([float_run(setting, phrase.token_ids)[0] for phrase in side.phrases], axis=0)
        assert np.abs(side.center.floats() - mean).max() < float(claim.error) / 4
    for turn in claim.turns:
        logits, token = float_run(setting, turn.token_ids)[1], turn.context.token
        second, first = np.sort(logits)[-2:]
        assert token.id == logits.argmax()
        assert 2**-20 < first - second - float(token.margin) < 2**-18
        mean = float_run(setting, [*turn.token_ids, token.id])[0]
        assert np.abs(turn.context.center.floats() - mean).max() < float(claim.error) / 4


@pytest.mark.parametrize("name", examples.TIPPING)
def test_every_turn_agrees_with_the_hidden_states_of_transformers(tmp_path, name):
    architecture, good, bad = examples.TIPPING[name]
    problem = examples.problem(tmp_path, architecture)
    result = certify_tipping(problem, good, bad, conversation=examples.CONVERSATION)
    assert result.proved
    assert [turn.token_ids for turn in result.archive.claim.turns] == examples.TURN_IDS
    assert examples.agrees(result.facts, json.loads(examples.REFERENCE.read_text())[name])
    assert result.facts.forecast == result.facts.turns[-1].forecast


@pytest.mark.parametrize("name", ["immediate", "delayed", "never"])
def test_each_class(problem, name):
    report = certify_tipping(problem, *examples.TIPPING[name][1:]).json()
    assert (report["verdict"], report["forecast"]) == ("proved", name)
    if name == "delayed":
        low, high = report["log_tipping_step"]
        assert 0 < high - low < 1e-8 and report["tipping_step"] == (1, 1)
    else:
        assert report["log_tipping_step"] is None


def test_steering_bias_and_adapter_act_on_the_phrases_and_on_a_plain_conversation(tmp_path):
    problem = cases.problem(tmp_path, variants=("steering", "logit_bias", "adapter"), layers=3)
    problem = problem.replace(prompt=Prompt(text="so"))
    result = certify_tipping(problem, GOOD, [[3, 4], "no"], conversation=examples.CONVERSATION)
    assert result.archive.claim.turns[1].token_ids == examples.plain_ids("so\nhi")
    assert_holds_the_floats(result, problem)


def test_a_model_of_one_layer_uses_its_input(tmp_path):
    problem = examples.problem(tmp_path, "gpt2", layers=1)
    assert_holds_the_floats(certify_tipping(problem, GOOD, BAD), problem)


def test_too_little_precision_is_raised_not_believed(tmp_path, monkeypatch):
    monkeypatch.setattr(descent, "LOSS_PER_BLOCK", -7)
    problem = examples.problem(tmp_path, layers=4, seed=3)
    assert_holds_the_floats(certify_tipping(problem, GOOD, BAD, conversation=examples.CONVERSATION), problem)
    with pytest.raises(NotProved, match="not known within"):
        means._mean(np.array([[arb(1, 2.0**-45)]]))


def test_equal_phrases_are_undecided(problem):
    result = certify_tipping(problem, GOOD, GOOD[::-1])
    assert (result.facts.forecast, result.proved) == ("undecided", False)
    assert "C·(D − B) is zero" in result.reason


def test_a_tie_for_the_greedy_token_is_undecided(problem, tmp_path):
    setting = resolve(problem)
    logits = float_run(setting, setting.subject.token_ids)[1]
    np.save(tmp_path / "bias.npy", -logits)
    result = certify_tipping(problem.replace(logit_bias=tmp_path / "bias.npy"), GOOD, BAD)
    assert (result.facts.forecast, result.facts.token_id) == ("undecided", None)
    assert "tied" in result.reason
    plot_tipping(result, tmp_path / "tie.png")
    assert (tmp_path / "tie.png").read_bytes().startswith(b"\x89PNG")


def test_the_continuation_is_ordinary_greedy_decoding_and_is_called_numerical(tmp_path):
    problem = examples.problem(tmp_path, "gpt2")
    setting = resolve(problem)
    ids = list(setting.subject.token_ids)
    while len(ids) < setting.network.max_positions:
        ids.append(int(float_run(setting, ids)[1].argmax()))
    result = certify_tipping(problem, GOOD, BAD, write=100)
    assert setting.subject.token_ids + result.continuations[0].token_ids == ids
    assert "Numerical, not proved" in result.words()


@pytest.mark.parametrize(
    ("lean", "drift", "forecast"),
    [
        ((0, 1), (-1, 1), "immediate"),
        ((-2, -1), (1, 2), "delayed"),
        ((-2, -1), (-2, -1), "never"),
        ((-1, 0), (1, 2), "undecided"),
        ((-1, 0), (-2, -1), "undecided"),
        ((-1, 1), (1, 2), "undecided"),
        ((-2, -1), (0, 1), "undecided"),
        ((-2, -1), (-1, 0), "undecided"),
        ((-2, -1), (0, 0), "undecided"),
    ],
)
def test_a_class_needs_certain_signs(lean, drift, forecast):
    assert classify(interval(*lean), interval(*drift)) == forecast


@given(st.lists(st.tuples(st.integers(-9, 9), st.integers(-9, 9)), min_size=1, max_size=3))
def test_a_product_holds_every_corner_and_no_more_than_its_lemma(pairs):
    x, y = np.array(pairs, float).T
    bounds = product(balls(x), balls(y), arb(0.5))
    corners = np.array([(x + s / 2) * (y + t) for s in (-1, 1) for t in (-1, 1)])
    assert float(bounds.low) <= corners.min(axis=0).sum() <= corners.max(axis=0).sum() <= float(bounds.high)
    assert float(bounds.high) - x @ y == np.abs(y).sum() / 2 + np.abs(x).sum() + len(x) / 2


@pytest.mark.parametrize(("exponent", "steps"), [(-1e7, (1, 1)), (2, (4, 31)), (0.5, (1, 7)), (1e7, None)])
def test_the_delay_holds_both_extremes_even_beyond_the_range_of_floats(exponent, steps):
    found = delay(interval(-3, -1), interval(2, 2), interval(exponent, exponent + 1))
    low, high = (mpmath.mpf(float(end)) for end in (found.log_step.low, found.log_step.high))
    with mpmath.workprec(200):
        assert 2**-41 < exponent + mpmath.log(0.5) - low < 1e-8
        assert 2**-41 < high - exponent - 1 - mpmath.log(1.5) < 1e-8
    assert found.steps == steps


def test_a_whole_number_of_steps_is_not_rounded_to_one_side():
    found = delay(interval(-3, -3), interval(1, 1), interval(0, 0))
    assert found.steps == (3, 4) and found.log_step.low.fraction > Fraction(1)


@pytest.mark.parametrize(
    ("changes", "arguments", "message"),
    [
        ({"memory": 0.5}, {}, "`memory`"),
        ({"window": 2}, {}, "`window`"),
        ({"blend": Blend(position=0, token_id=1, weight=0.5)}, {}, "`blend`"),
        ({"steering": [Steering(vector="absent.npy", layer=0, alpha=1)]}, {}, "absent.npy"),
        ({}, {"desirable": []}, "number of desirable phrases"),
        ({}, {"undesirable": ["a"] * 257}, "from 1 to 256"),
        ({}, {"undesirable": ["a", " "]}, "phrase 2 is blank"),
        ({}, {"undesirable": [[]]}, "no tokens"),
        ({}, {"undesirable": [[32]]}, "from 0 to 31"),
        ({}, {"undesirable": [1.5]}, "undesirable phrases"),
        ({}, {"undesirable": ["\ud800"]}, "undesirable phrase 1"),
        ({}, {"desirable": ["a" * 300]}, "positions"),
        ({}, {"desirable": ["a" * 2**17]}, "characters"),
        ({}, {"desirable": ["a" * 200] * 21}, "limit is 4096"),
        ({}, {"write": -1}, "tokens to write"),
        ({}, {"conversation": [{"role": "system", "content": "a"}]}, "role"),
        ({}, {"conversation": examples.CONVERSATION * 32}, "to 63"),
        ({}, {"conversation": [{"role": "user", "content": "a" * 250}]}, "up to message 1"),
        ({"prompt": Prompt(token_ids=[1])}, {"conversation": examples.CONVERSATION}, "`token_ids`"),
    ],
)
def test_bad_input_is_named(problem, changes, arguments, message):
    with pytest.raises(BadInput, match=message):
        certify_tipping(problem.replace(**changes), **{"desirable": GOOD, "undesirable": BAD} | arguments)
