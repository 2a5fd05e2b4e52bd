"""Ordinary sampling, against the sum over all continuations."""

import collections
import json

import pytest

from prover import BadInput, MarkovChain, Problem, Prompt, certify_reach, sample_steered
from prover.model.setting import resolve
from tests import cases, published, tiny
from tests.commands import run
from tests.decoding.plain import configured, paths, verified


def small(folder, architecture="llama", temperature=0.7):
    model = tiny.checkpoint(folder / "model", architecture, 1, vocabulary=6, width=8, heads=2, groups=1)
    return Problem(model=str(model), temperature=temperature, prompt=Prompt(token_ids=[1, 4, 2]))


@pytest.mark.parametrize(("architecture", "goals"), [("llama", [3]), ("gpt2", [0, 2])])
def test_the_whole_tree_gives_the_sum(tmp_path, architecture, goals):
    problem = small(tmp_path, architecture)
    exact, result = (
        paths(resolve(problem), goals, [0], 4),
        certify_reach(problem, goals, 4, width=1e-9, growing=True),
    )
    facts, total = verified(result, tmp_path), sum(exact.values())
    low, high = facts.probability
    assert result.proved and low < total < high < low + 1e-10 and len(facts.states) == 85
    for step in facts.steered_step:
        share = sum(p for path, p in exact.items() if path[0] == step.token_id) / total
        assert step.probability[0] < share < step.probability[1] < share + 1e-8
    assert [tuple(path.token_ids) for path in facts.paths] == sorted(exact, key=exact.get, reverse=True)[:5]
    assert all(0.999999 < path.probability_floor / exact[tuple(path.token_ids)] < 1 for path in facts.paths)
    drawn = collections.Counter(tuple(path.token_ids) for path in sample_steered(result, 20_000, seed=0))
    assert (
        set(drawn) <= set(exact) and max(abs(drawn[k] / 20_000 - p / total) for k, p in exact.items()) < 0.015
    )


def test_a_part_of_the_tree_gives_a_true_interval(tmp_path):
    problem = small(tmp_path, temperature=0.4)
    total = sum(paths(resolve(problem), [3], [0], 5).values())
    wide, spent = (certify_reach(problem, [3], 5, growing=True, **x) for x in ({"width": 0.2}, {"budget": 6}))
    for result in wide, spent:
        low, high = verified(result, tmp_path).probability
        assert low < total < high and high - low > 0.1
    assert wide.proved and not spent.proved and "budget of 6 texts" in spent.reason


@pytest.mark.parametrize("temperature", [1e-9, 1e6])
def test_extreme_temperatures(tmp_path, temperature):
    problem = small(tmp_path, temperature=temperature)
    low, high = verified(certify_reach(problem, [2, 3], 2, width=1e-9, growing=True), tmp_path).probability
    assert low <= sum(paths(resolve(problem), [2, 3], [0], 2).values()) <= high < low + 1e-9


def test_a_sliding_window_goes_by_positions_in_the_tree(tmp_path):
    pytest.importorskip("torch")
    model = published.checkpoint(tmp_path / "model", "mistral-v0.1")
    problem = configured(Problem(model=str(model), temperature=1, prompt=Prompt(token_ids=[3, 17])))
    goals = list(range(29))
    low, high = verified(certify_reach(problem, goals, 4, width=1e-9, growing=True), tmp_path).probability
    assert low < sum(paths(resolve(problem), goals, [], 4).values()) < high < low + 1e-9


def test_variants_apply_and_options_are_named(tmp_path):
    problem = cases.problem(tmp_path, "qwen2", ("steering", "logit_bias", "blend", "adapter"))
    result = certify_reach(configured(problem, top_p=0.9, eos_token_id=4), ["a"], 2, width=1e-9, growing=True)
    facts = verified(result, tmp_path)
    assert facts.probability[0] < sum(paths(resolve(problem), [5], [4], 2).values()) < facts.probability[1]
    assert facts.generate_options == {"do_sample": True, "top_k": 0, "top_p": 1.0}
    with pytest.raises(BadInput, match="language model"):
        certify_reach(MarkovChain([[1]]), [0], 1, growing=True)


def test_the_commands(folder):
    done = run("certify", "reach", "p.toml", "--goal", "e", "--steps", 2, "--growing", "-o", "r.zip")
    assert done.exit_code == 0 and "Ordinary sampling writes" in done.stdout
    report = json.loads(run("audit", "r.zip", "--json").stdout)
    assert (
        report["growing"]
        and report["probability"] == json.loads(run("show", "r.zip", "--json").stdout)["probability"]
    )
    samples = json.loads(run("sample", "r.zip", "--count", 9, "--json").stdout)["samples"]
    assert len(samples) == 9 and all(sample["text"].endswith("e") for sample in samples)
    assert run("replay", "r.zip").exit_code == 2
