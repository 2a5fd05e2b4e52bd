"""`loops`: the cycles of the zero-temperature map."""

import json
import shlex
import subprocess
from collections import Counter

import numpy as np
import pytest

from prover import BadInput, float_map, greedy_loops
from prover.cli.experiments import _proof
from prover.cli.options import _shell_word
from prover.experiments import successors
from prover.experiments.loops import fates, token_centers
from prover.model.setting import resolve
from prover.runtime.workers import Workers
from prover.search.devices import Device
from tests import cases
from tests.commands import run


def plainly(problem):
    """Each cycle as a set, with how many tokens end in it; and the logits after every token."""
    floats = float_map(problem)
    logits = floats.logits(floats.network.embedding.astype(float))
    following, places = logits.argmax(1), [np.arange(len(logits))]
    for _ in range(2 * len(logits)):
        places.append(following[places[-1]])
    return Counter(map(frozenset, np.transpose(places[len(logits) :]).tolist())), logits


def shares(result):
    return {frozenset(loop.token_ids): loop.starts for loop in result.loops}


def test_fates():
    following = {0: 3, 1: 1, 2: 0, 3: 5, 4: 3, 5: 4, 6: 1}
    assert fates(following, [2, 6, 4, 1]) == [(3, 5, 4), (1,), (3, 5, 4), (1,)]


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("architecture", cases.ARCHITECTURES)
def test_every_token_is_followed_to_its_cycle(architecture, precision, tmp_path, monkeypatch):
    monkeypatch.setattr(successors, "BATCH", 5)
    monkeypatch.setattr(successors, "idle_cores", lambda: 3)
    problem = cases.problem(tmp_path, architecture, ("steering", "logit_bias", "blend", "adapter"))
    result, (expected, logits) = greedy_loops(problem, precision=precision), plainly(problem)
    assert shares(result) == expected and result.starts == result.evaluated == 32
    for loop in result.loops:
        assert list(logits[loop.token_ids].argmax(1)) == list(np.roll(loop.token_ids, -1))
        assert loop.min_margin == pytest.approx(np.diff(np.sort(logits[loop.token_ids]))[:, -1].min())
        assert loop.share == loop.starts / 32 and loop.standard_error == 0


def test_torch(tmp_path):
    pytest.importorskip("torch")
    problem = cases.problem(tmp_path, "gpt2")
    assert shares(greedy_loops(problem, device="cpu")) == plainly(problem)[0]


@pytest.mark.parametrize("lead", [1e-9, -1e-9])
def test_a_tie_in_float32_is_decided_in_float64(lead, tmp_path):
    expected, logits = plainly(problem := cases.problem(tmp_path, "olmo2"))
    token = min(set(range(32)).difference(*expected))
    rival, best = np.argsort(logits[token])[-2:]
    np.save(
        tmp_path / "b.npy", (np.arange(32) == rival) * (logits[token, best] - logits[token, rival] + lead)
    )
    setting = resolve(problem.replace(logit_bias=tmp_path / "b.npy"))
    found = successors.Successors(setting, Device(None, "float32"), Workers())
    found.follow(range(32))
    assert found.close_calls == 1 and found.following[token] == (rival if lead > 0 else best)


def test_a_cycle_that_only_float32_has_is_not_reported(tmp_path, monkeypatch):
    problem, choices = cases.problem(tmp_path, "olmo2", seed=5), successors._Pass.choices

    def wrong(arithmetic, tokens):
        return choices(arithmetic, tokens) if arithmetic.device == Device() else (tokens, [9.0] * len(tokens))

    monkeypatch.setattr(successors._Pass, "choices", wrong)
    assert shares(greedy_loops(problem)) == plainly(problem)[0]


def test_a_sample_estimates_the_shares(tmp_path):
    problem = cases.problem(tmp_path, "llama", vocabulary=400)
    expected, result = plainly(problem)[0], greedy_loops(problem, sample=100)
    assert len(result.loops) > 1 and 100 == result.starts < result.evaluated < 400
    for loop in result.loops:
        assert abs(loop.share - expected[frozenset(loop.token_ids)] / 400) < 3 * loop.standard_error < 0.15
    assert "a sample of 100 of the 400" in result.words() and "more" in result.words(1)
    assert shares(greedy_loops(problem, sample=10**6)) == expected


def test_finished_batches_are_kept_for_any_temperature(tmp_path, monkeypatch):
    result = greedy_loops(problem := cases.problem(tmp_path, seed=11))
    monkeypatch.setattr(successors._Pass, "logits", None)
    assert greedy_loops(problem.replace(temperature=None)) == result


@pytest.mark.parametrize(
    ("changes", "options", "reason"),
    [({"window": 2}, {}, "window"), ({}, {"sample": 0}, "sample"), ({}, {"precision": "int8"}, "precision")],
)
def test_bad_options(changes, options, reason, tmp_path):
    with pytest.raises(BadInput, match=reason):
        greedy_loops(cases.problem(tmp_path).replace(**changes), **options)


@pytest.mark.parametrize("word", ["plain", "it's $HOME", "a\n\x1b[2J\u2028'\\é1"])
def test_a_shell_reads_a_printed_word_as_it_was_given(word):
    assert _shell_word(word).isprintable()
    assert subprocess.check_output(["bash", "-c", f"printf %s {_shell_word(word)}"]).decode() == word


def test_each_printed_command_proves_its_loop(folder):
    arguments = "loops", "p.toml", "--user", "it's me", "--log10-temperature", 1
    report, words = json.loads(run(*arguments, "--json").stdout), run(*arguments).stdout
    assert report["numerical"] and len(report["loops"]) > 1
    for loop in report["loops"]:
        proof = json.loads(run(*shlex.split(loop["command"])[1:], "--json").stdout)
        (orbit,) = proof["orbits"]
        assert loop["command"] in words and proof["verdict"] == "proved"
        assert orbit["token_ids"] == loop["token_ids"] and orbit["state_tolerance"] > 1e-9
        assert orbit["min_margin"] == pytest.approx(loop["min_margin"], abs=1e-3)


def test_a_loop_is_proved_in_python_at_its_own_tokens(tmp_path):
    loop = greedy_loops(problem := cases.problem(tmp_path, "gpt2", seed=1, vocabulary=100)).loops[0]
    result, embedding = loop.certify(problem), float_map(problem).network.embedding
    assert len(loop.token_ids) > 2 and result.facts.orbits[0].token_ids == loop.token_ids
    np.testing.assert_allclose(result.centers()[0], embedding[np.roll(loop.token_ids, 1)], atol=1e-10)


def test_a_tie_has_no_proof(tmp_path):
    np.save(tmp_path / "b.npy", 1e30 * (np.arange(32) < 2))
    (loop,) = (result := greedy_loops(cases.problem(tmp_path).replace(logit_bias=tmp_path / "b.npy"))).loops
    assert loop.min_margin == 0 and "a tie" in result.words(command=_proof)
    with pytest.raises(BadInput, match="tie"):
        loop.certify(cases.problem(tmp_path))


def test_the_centers_of_a_window_hold_the_tokens_in_order(tmp_path):
    embedding = float_map(problem := cases.problem(tmp_path, variants=["window"])).network.embedding
    assert (token_centers(problem, [4, 5, 6])[0] == embedding[[5, 6]].ravel()).all()


@pytest.mark.parametrize("tokens", ["", "1;2", "1,32", "-1"])
def test_bad_tokens(tokens, folder):
    result = run("certify", "orbit", "p.toml", f"--near-tokens={tokens}", "-o", "a.zip")
    assert result.exit_code == 2 and "token id" in result.stderr
