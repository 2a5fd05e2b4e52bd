"""`twins`: two runs that differ in one thing."""

import json
import math
import sys

import numpy as np
import pytest

from prover import BadInput, NotProved, Prompt, float_map, lyapunov_spectrum, plot_twins, twin_runs
from prover.experiments.programs import Program
from tests import cases
from tests.commands import run

SOFT = ("steering", "logit_bias", "blend", "adapter")  # the variants that a growing context has


@pytest.fixture(scope="module")
def chaotic(tmp_path_factory):
    return cases.problem(tmp_path_factory.mktemp("chaos"), "gpt2", seed=3, temperature=0.1, dtype="bf16")


def test_chaotic_runs_part_near_the_forecast(chaotic):
    exponent = lyapunov_spectrum(chaotic, count=1).exponents[0]
    far, near = (twin_runs(chaotic, displacement=d) for d in (1e-4, 1e-13))
    for twins, d in (far, 1e-4), (near, 1e-13):
        assert twins.initial_distance == pytest.approx(d, rel=0.01) == twins.distances[0]
        assert twins.exponent == pytest.approx(exponent, abs=0.2)
        assert twins.forecast_step == pytest.approx(math.log(1e-2 / d) / twins.exponent, rel=0.01)
        assert abs(twins.separation_step - twins.forecast_step) < 15
        step, (first, second) = twins.first_difference, (own.token_ids for own in twins.runs)
        assert first[:step] == second[:step] and first[step] != second[step]
        assert max(twins.distances[: twins.separation_step]) <= 1e-2 < twins.distances[twins.separation_step]
    assert near.separation_step - far.separation_step == pytest.approx(math.log(1e9) / exponent, abs=10)


@pytest.mark.parametrize("options", [{}, {"batch": 5}])
def test_periodic_runs_stay_together(options, tmp_path):
    twins = twin_runs(cases.cycling(tmp_path, "llama"), **options)
    assert twins.exponent < 0 and twins.distances[-1] < 1e-12
    assert twins.forecast_step is twins.separation_step is twins.first_difference is None
    assert "Both write" in twins.words()


def test_the_first_run_is_the_map_from_the_given_start(tmp_path):
    floats = float_map(problem := cases.problem(tmp_path, "qwen2", cases.VARIANTS))
    twins = twin_runs(problem, start=(x := floats.start[::-1]), steps=20, batch=3)
    for token in twins.runs[0].token_ids:
        assert token == floats.logits(x).argmax()
        x = floats.step(x)


@pytest.mark.parametrize("ids", [[5], [5, 9, 7]])
def test_soft_thinking_with_one_token_is_greedy_decoding(ids, tmp_path):
    problem = cases.problem(tmp_path, "llama", ("steering",))
    twins = twin_runs(problem.replace(prompt=Prompt(token_ids=ids)), growing=True, top=1, steps=20)
    text = [*ids, *twins.runs[0].token_ids]
    for end in range(len(ids) + 1, len(text)):
        floats = float_map(problem.replace(prompt=Prompt(token_ids=text[: end - 1])))
        assert floats.logits(floats.network.embedding[text[end - 1]].astype(float)).argmax() == text[end]
    assert twins.distances[1:] == twins.forecast_distances[1:] == [0] * 19


@pytest.mark.parametrize("top", [None, 0])
@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_tangents_forecast_a_growing_context(architecture, top, tmp_path):
    twins = twin_runs(cases.problem(tmp_path, architecture, SOFT), growing=True, top=top, steps=24)
    assert twins.top == (15 if top is None else None) and twins.exponent is None
    np.testing.assert_allclose(twins.forecast_distances, twins.distances, rtol=0.01, atol=1e-13)


def test_the_forecast_step_of_a_growing_context(tmp_path):
    problem = cases.problem(tmp_path, "llama", temperature=0.3)
    twins = twin_runs(problem, growing=True, top=0, steps=40, displacement=1e-4)
    assert twins.separation_step > 0 and twins.forecast_step == pytest.approx(twins.separation_step, abs=1)


@pytest.mark.parametrize(("growing", "top"), [(False, None), (True, None), (True, 0)])
@pytest.mark.parametrize("architecture", ["llama3", "gpt2", "gemma2"])
def test_transformers_runs_the_same_loop(architecture, growing, top, tmp_path):
    pytest.importorskip("peft")
    variants = [
        name
        for name in (SOFT if growing else cases.VARIANTS)
        if architecture != "gemma2" or name != "adapter"
    ]
    problem, options = cases.problem(tmp_path, architecture, variants, temperature=2.0), {"growing": growing}
    options |= {"top": top, "steps": 12, "displacement": 1e-2}
    ours, theirs = twin_runs(problem, **options), twin_runs(problem, dtype="float64", **options)
    assert [own.token_ids for own in ours.runs] == [own.token_ids for own in theirs.runs]
    np.testing.assert_allclose(theirs.distances, ours.distances, rtol=1e-3, atol=1e-5)


def test_the_rounding_of_transformers(chaotic):
    pytest.importorskip("torch")
    twins = twin_runs(chaotic, dtype="float64", other_dtype="float32", steps=64)
    assert 1e-8 < twins.initial_distance < 1e-4 and abs(twins.separation_step - twins.forecast_step) < 15
    coarse = twin_runs(chaotic, dtype="float32", other_dtype="bfloat16", steps=16, growing=True)
    assert coarse.initial_distance > 1e-3 and coarse.runs[1].program == "transformers in bfloat16, alone"
    batched = twin_runs(chaotic, dtype="float32", batch=4, steps=16)
    assert batched.initial_distance < 1e-4 and batched.runs[1].program.endswith("in a batch of 4")


def test_a_run_resumes_only_if_it_rounds_in_the_same_way(chaotic, monkeypatch):
    whole, begin, calls, error = twin_runs(chaotic, steps=50, seed=7), Program.begin, [], 0

    def watched(program):
        step = begin(program)
        return lambda x: (calls.append(x), step(x * (1 + error)))[1]

    monkeypatch.setattr(Program, "begin", watched)
    assert twin_runs(chaotic, steps=50, seed=7) == whole and len(calls) == 2 * 16
    error = 1e-15
    assert twin_runs(chaotic, steps=50, seed=7) != whole and len(calls) == 2 * 16 + 2 * 50


def test_overflow(tmp_path):
    pytest.importorskip("torch")
    problem = cases.problem(tmp_path, "llama", temperature=1e-9)
    with pytest.raises(NotProved, match="overflows in transformers in float16"):
        twin_runs(problem, dtype="float32", other_dtype="float16", steps=2)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"batch": 2, "displacement": 1e-3}, "exactly one"),
        ({"dtype": "float32"}, "exactly one"),
        ({"other_dtype": "float32"}, "different dtype"),
        ({"dtype": "float32", "other_dtype": "float32"}, "different dtype"),
        ({"dtype": "int8", "batch": 2}, "int8"),
        ({"dtype": "float32", "displacement": 1e-10}, "spacing of float32"),
        ({"displacement": math.nan}, "number"),
        ({"batch": 1}, "batch"),
        ({"steps": 10**6}, "steps"),
        ({"top": 3}, "growing"),
        ({"top": -1, "growing": True}, "top"),
        ({"growing": True, "steps": 100}, "positions"),
        ({"device": "cuda"}, "dtype"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_options(chaotic, options, reason):
    with pytest.raises(BadInput, match=reason):
        twin_runs(chaotic, **options)


def test_what_cannot_be_run(chaotic, monkeypatch):
    with pytest.raises(BadInput, match="memory"):
        twin_runs(chaotic.replace(memory=0.5), growing=True)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(BadInput, match="extra"):
        twin_runs(chaotic, dtype="float32", batch=2)


def test_the_command(chaotic, folder):
    arguments = "twins", "--model", chaotic.model, "--user", "hi", "--temperature", 0.1, "--steps", 64
    words = run(*arguments, "--plot", "twins.svg").stdout
    report = json.loads(run(*arguments, "--json").stdout)
    assert report["numerical"] and f"The texts part at step {report['first_difference']}" in words
    assert f"first different token: step {report['first_difference']}" in (folder / "twins.svg").read_text()
    (folder / "notes.png").write_text("mine")
    refused = run(*arguments, "--plot", "notes.png")
    assert refused.exit_code == 2 and not refused.stdout and (folder / "notes.png").read_text() == "mine"


def test_runs_that_become_equal_are_drawn(tmp_path):
    twins = twin_runs(cases.problem(tmp_path, temperature=1e-9), steps=8)
    plot_twins(twins, tmp_path / "equal.svg")
    assert twins.distances[-1] == 0 and "equal in every bit" in (tmp_path / "equal.svg").read_text()
