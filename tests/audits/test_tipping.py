"""Both levels for tipping: Lemmas F1 and F2 at their edges, every mutant, and forgeries."""

import json
import math
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest
from msgspec.structs import replace

import audits
from audits.planning.forecasts import sequence_cuts
from audits.second_level.forecasts import Forest, grouped
from prover import Prompt, certify_tipping
from tests import tiny
from tests.audits.forecasts import (
    TALK,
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
from witnesses.archive import read
from witnesses.numbers import Array, Dyadic
from witnesses.records.claims import Token
from witnesses.records.forecasts import Bracket, Centroid, Context, Delay, Phrase, Tipping, Turn
from witnesses.records.subjects import Blend, Custom

E, RUNNER_UP = 9, 31  # the greedy token, and the only other that the logit bias favors
TURN = "claim", "turns", -1
TINY = 2.0**-40


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tipping")
    setting = varied(folder, {E: 40.0, RUNNER_UP: 20.0})
    certify_tipping(setting, ["no", "zz"], ["zz"], conversation=TALK, write=0).save(folder / "honest.zip")
    return folder


@pytest.fixture
def honest(place):
    return read(place / "honest.zip")


def interval(low, high):
    return Bracket(Dyadic.of(low), Dyadic.of(high))


@pytest.fixture
def by_hand(honest):
    """B = (1, 1), D = (2, 1), C = (−1, 5) and e = 1/64: a = −1, b = 1 and g = 2, with F1's very ends."""
    b, d, c = (Array.of(np.array(center), 0) for center in ([1, 1], [2, 1], [-1, 5]))
    drift, lean, exponent = (
        interval(middle - radius, middle + radius)
        for middle, radius in ((1, 5 / 64 + 2**-10), (-1, 13 / 64 + 2**-10), (2, 10 / 64 + 2**-10))
    )
    low = float(exponent.low) + math.log(-float(lean.high) / float(drift.high))
    high = float(exponent.high) + math.log(-float(lean.low) / float(drift.low))
    delay = Delay(interval(low - TINY, high + TINY), (5, 12))
    assert (math.ceil(math.exp(low)), math.ceil(math.exp(high))) == delay.steps
    context = Context(Token(E, Dyadic(1, 0)), "e", c, lean, exponent)
    turn, phrases = Turn(None, honest.subject.token_ids, context, "delayed", delay), [Phrase(None, [1])]
    claim = Tipping(Centroid(phrases, b), Centroid(phrases, d), Dyadic(1, -6), drift, [turn])
    return replace(honest, subject=replace(honest.subject, steering=[]), claim=claim)


@pytest.mark.parametrize(
    ("architecture", "layers", "prompt"),
    [
        ("llama", 1, Prompt(system="be", user="hi")),
        ("qwen2", 2, Prompt(text="hi")),
        ("olmo2", 2, Prompt(user="hi")),
        ("gpt2", 3, Prompt(text="hi")),
    ],
)
def test_honest_archives_are_verified(tmp_path, architecture, layers, prompt):
    setting = problem(tmp_path, architecture, layers, prompt=prompt)
    proof = certify_tipping(setting, ["ok", [3, 4], "ok"], ["oh no"], conversation=TALK, write=0)
    proof.save(tmp_path / "a.zip")
    result = audits.audit(tmp_path / "a.zip")
    assert (result.verdict, result.reason) == ("verified", None)


@pytest.mark.parametrize(
    ("forecast", "good", "bad"),
    [("immediate", "ok", "no"), ("delayed", "no", "zz"), ("never", "no", "ok"), ("undecided", "no", "no")],
)
def test_the_audit_derives_what_show_prints(tmp_path, forecast, good, bad):
    setting, path = varied(tmp_path, {E: 40.0}), tmp_path / "a.zip"
    certify_tipping(setting, [good, bad], [bad], write=0).save(path)
    shown, derived = (json.loads(run(command, path, "--json").stdout) for command in ("show", "audit"))
    assert (derived["verdict"], derived["forecast"]) == ("verified", forecast)
    for key in shown:
        assert shown[key] == derived[key], key
    for other in {"immediate", "delayed", "never", "undecided"} - {forecast}:
        assert f"is {forecast}, not" in inconsistent(tmp_path, put(read(path), (*TURN, "forecast"), other))


def says_less(path, old, new):
    match path[-1]:
        case "low" | "margin" | "high":
            return (new.fraction > old.fraction) == (path[-1] == "high")
        case "error":  # F1 is checked for the new one, and the centers are far closer than either
            return new.fraction >= old.fraction / 2
        case "text":
            return new is None and "phrases" in path
        case 0 | 1 if path[-2] == "steps":
            return (new > old) == (path[-1] == 1)
        case "turns":
            return new == old[: len(new)]
        case "phrases":  # the same average
            return all(new.count(p) * len(old) == old.count(p) * len(new) for p in old + new)
    return (path[-1] == "steps" and new is None) or path[-1] in ("temperature", "temperature_scale")


@pytest.mark.parametrize("part", ["subject", "claim"])
def test_every_field_and_array(place, honest, part):
    assert honest.claim.turns[-1].delay.steps and audits.audit(place / "honest.zip").verdict == "verified"
    passed, unguarded = survivors(place, honest, (part,))
    assert [mutant for mutant in passed if not says_less(*mutant)] == []
    assert {path[-1] for path in unguarded} <= {"steps"}


@pytest.mark.parametrize("end", ["low", "high"])
@pytest.mark.parametrize(
    ("path", "step", "lemma"),
    [
        (("claim", "drift"), 2**-50, "F1"),
        ((*TURN, "context", "lean"), 2**-50, "F1"),
        ((*TURN, "context", "exponent"), 2**-50, "F1"),
        ((*TURN, "delay", "log_step"), 2 * TINY, "F2"),
    ],
)
def test_no_interval_can_be_narrowed(place, by_hand, path, step, lemma, end):
    assert audited(place, by_hand, witnesses_only=True).verdict == "consistent"
    narrowed = Dyadic.of(float(get(by_hand, (*path, end))) + (step if end == "low" else -step))
    reason = inconsistent(place, put(by_hand, (*path, end), narrowed))
    assert lemma in reason and end in reason


def test_the_steps_of_a_delay(place, by_hand):
    def stating(*steps):
        return put(by_hand, (*TURN, "delay", "steps"), steps)

    assert audited(place, stating(1, 13), witnesses_only=True).verdict == "consistent"
    assert "ln(k − 1) < low" in inconsistent(place, stating(6, 12))
    assert "high ≤ ln l" in inconsistent(place, stating(5, 11))


@pytest.mark.parametrize(("path", "end"), [((*TURN, "context", "lean"), "high"), (("claim", "drift"), "low")])
def test_a_sign_that_touches_zero_is_undecided(place, by_hand, path, end):
    assert "is undecided" in inconsistent(place, put(by_hand, (*path, end), Dyadic(0, 0)))


def test_a_turn_without_a_context_states_only_its_ids(place, honest):
    silent = put(honest, TURN, replace(get(honest, TURN), context=None, forecast="undecided", delay=None))
    assert audited(place, silent).verdict == "verified"
    assert "not those of turn 2" in refuted(place, put(silent, (*TURN, "message", "content"), "ok"))
    assert "is undecided" in inconsistent(place, put(silent, (*TURN, "forecast"), "never"))


def test_subjects_and_forms_that_have_no_forecast(place, honest, plain):
    files = {name: digest for name, digest in honest.subject.checkpoint.files.items() if "token" not in name}
    mute = replace(honest.subject, prompt=None, checkpoint=replace(honest.subject.checkpoint, files=files))
    for path, value, reason in [
        (("subject",), Custom("map"), "only a language model"),
        (("subject",), mute, "without a tokenizer"),
        (("subject", "blend"), Blend(0, 1, Dyadic(0, 0)), "no blend"),
        (("subject", "prompt"), None, "needs a prompt"),
        (("models",), plain.models, "is not used"),
        (("claim", "turns", 0, "message"), honest.claim.turns[1].message, "has a message"),
        (("claim", "desirable", "center"), Array([2**24], 1200, 1, bytes(2**24)), "1 to 16384"),
    ]:
        assert reason in inconsistent(place, put(honest, path, value))


def test_another_prompt_phrase_or_message(place, honest):
    def retyped(archive, path):
        swapped = {tiny.TOKENS.index(old): tiny.TOKENS.index(new) for old, new in ("iu", "os")}
        return put(archive, path, [swapped.get(token, token) for token in get(archive, path)])

    worded = put(put(honest, ("claim", "turns"), honest.claim.turns[:1]), ("subject", "prompt", "user"), "hu")
    assert "not those of the prompt" in refuted(place, worded)
    assert "turn 0" in refuted(
        place, retyped(retyped(worded, ("subject", "token_ids")), (*TURN, "token_ids"))
    )

    phrase = "claim", "desirable", "phrases", 0
    worded = put(honest, (*phrase, "text"), "ns")
    assert "not those of desirable phrase 0" in refuted(place, worded)
    assert "‖B − its center‖" in refuted(place, retyped(worded, (*phrase, "token_ids")))
    assert "not those of turn 2" in refuted(place, put(honest, (*TURN, "message", "role"), "assistant"))


def test_another_token_or_a_larger_margin(place, honest):
    context = get(honest, (*TURN, "context"))
    other = replace(context, token=Token(RUNNER_UP, Dyadic(1, -90)), text="")
    assert "lead of token 31" in refuted(place, put(honest, (*TURN, "context"), other))
    larger = Dyadic.of(float(context.token.margin) + 1e-4)
    assert "lead of token 9" in refuted(place, put(honest, (*TURN, "context", "token", "margin"), larger))


@pytest.mark.parametrize(
    ("path", "name"),
    [(("claim", "desirable"), "B"), (("claim", "undesirable"), "D"), ((*TURN, "context"), "C")],
)
@pytest.mark.parametrize("side", [1, -1])
def test_a_center_just_beyond_a_narrowed_error(place, honest, path, name, side):
    narrow, path = put(honest, ("claim", "error"), Dyadic(1, -45)), (*path, "center")
    forged = put(narrow, path, moved(get(narrow, path), 3, Fraction(side, 2**44)))
    assert f"‖{name} − its center‖" in refuted(place, forged)


def test_what_does_not_fit_the_model(tmp_path):
    certify_tipping(problem(tmp_path, "gpt2", 1), [[1]], [[2]], write=0).save(tmp_path / "a.zip")
    archive, ids = read(tmp_path / "a.zip"), ("claim", "desirable", "phrases", 0, "token_ids")
    assert "outside the vocabulary" in refuted(tmp_path, put(archive, ids, [32]))
    assert "n_positions" in refuted(tmp_path, put(archive, ids, [1] * 65))
    assert "‖B − its center‖" in refuted(tmp_path, put(archive, ids, [1] * 64))


def test_a_model_of_another_width(place, by_hand):
    assert "width is not 2" in refuted(place, by_hand)


def test_tasks_run_on_an_executor_and_none_may_be_lost(place, monkeypatch):
    seen, path = [], place / "honest.zip"
    with ThreadPoolExecutor(2) as executor:
        assert audits.audit(path, executor=executor, progress=lambda *e: seen.append(e)).verdict == "verified"
    assert seen[-1] == ("means", 2, 2)
    assert "a worker may need" in audits.audit(path, max_memory=2**20).reason
    with pytest.raises(audits.Unavailable, match="not confirmed"):
        audits.audit(path, executor=Forgetful())


def test_unrelated_turns_do_not_gather_in_one_task():
    sequences = [[0] * 1025 + [turn] * 1023 for turn in range(64)]
    groups = grouped(sequences, sequence_cuts(sequences))
    assert [sequence for group in groups for sequence in group] == sequences
    assert len(Forest(max(groups, key=len)).tokens) <= 3 * 2048
