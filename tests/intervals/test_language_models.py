"""Windows, flips and folds of tiny language models agree with proofs at single values."""

import json

import numpy as np
import pytest

import prover
from prover.enclosure.curves import model, prefix
from prover.search.family import problem_at
from tests import cases as models
from tests.commands import run
from tests.intervals import cases


@pytest.mark.parametrize(
    ("name", "vary"),
    [
        ("olmo2", cases.LOG_T),
        ("window", cases.LOG_T),
        ("steering", "alpha"),
        ("steering", "alpha2"),
        ("gpt2", "temperature"),
        ("window", "memory"),
        ("blend", "blend"),
    ],
)
def test_a_window_holds_the_orbits_of_its_ends(tmp_path, name, vary):
    result = cases.window(tmp_path, name, vary)
    (whole,) = result.facts.orbits
    assert result.proved and result.facts.parameter == vary and "varies" in result.hypotheses()
    for value, centers in zip(result.facts.parameter_interval, result.centers(), strict=True):
        problem = problem_at(models.cycling(tmp_path, name), {vary: value})
        single = prover.certify_orbit(problem, centers=[centers])
        (orbit,) = single.facts.orbits
        assert orbit.token_ids == whole.token_ids and orbit.min_margin > whole.min_margin
        assert np.abs(single.centers()[0] - centers).max() < 1e-12


@pytest.mark.parametrize("name", cases.EVENTS)
def test_an_event_is_enclosed(tmp_path, name):
    facts = cases.event(tmp_path, name).facts
    low, high = facts.parameter_interval
    assert high - low < 1e-6 and abs(low - cases.EVENTS[name][-1]) < 1e-5
    assert {orbit.stability for orbit in facts.orbits} == {"attracting", "unstable"}


def test_a_cold_window(tmp_path):
    assert prover.certify_window(
        models.cycling(tmp_path, "steering"), cases.LOG_T, low=-4, high=-3.999
    ).proved


def test_the_commands(folder):
    window = "certify", "window", "p.toml", "--vary", cases.LOG_T, "-o", "a.zip", "--json"
    proved = run(*window, "--from", -0.53, "--to", -0.52)
    report, shown = json.loads(proved.stdout), json.loads(run("show", "a.zip", "--json").stdout)
    assert (proved.exit_code, report["parameter_interval"]) == (0, [-0.53, -0.52])
    assert shown["orbits"] == report["orbits"] and "log10 T varies" in " ".join(shown["hypotheses"])


def test_a_window_stops_at_a_change_of_token_and_keeps_its_archive(tmp_path):
    path, archive = tmp_path / "p.toml", tmp_path / "a.zip"
    models.cycling(tmp_path, "memory")
    path.write_text('model = "model"\nlog10_temperature = -0.58\nmemory = 0.1\n[prompt]\nuser = "hi"\n')
    window = "certify", "window", path, "--vary", cases.LOG_T, "--from", -0.63, "--to", -0.58, "-o", archive
    refusal = run(*window, "--no-partial")
    assert refusal.exit_code == 1 and "the tokens change" in refusal.stdout and not archive.exists()
    part = run(*window, "--json")
    report, shown = json.loads(part.stdout), json.loads(run("show", archive, "--json").stdout)
    assert (part.exit_code, report["verdict"]) == (1, "not proved")
    assert "the tokens change" in report["reason"]
    assert shown["parameter_interval"] == report["parameter_interval"]
    assert -0.617 < report["parameter_interval"][0] < -0.615 and report["orbits"][0]["min_margin"] < 0.01


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("window", "--vary", "blend"), "not `blend`"),
        (("window", "--vary", "memory", "--from", 0, "--to", 1), "below 1"),
        (("window", "--vary", "temperature", "--from", 0, "--to", 1), "positive"),
        (("flip", "--vary", "alpha"), "not `alpha`"),
        (("window", "--vary", cases.LOG_T, "--from", 0), "both ends"),
        (("window", "--vary", cases.LOG_T, "--from", 0, "--to", 1e9), "log10_temperature"),
    ],
)
def test_bad_input_is_one_line(folder, arguments, message):
    result = run("certify", *arguments, "p.toml", "-o", "a.zip")
    assert result.exit_code == 2 and message in result.stderr and not (folder / "a.zip").exists()


def test_a_proof_resumes_within_a_phase_and_keeps_its_moving_prefix(tmp_path, monkeypatch):
    monkeypatch.setenv("ORBITPROOF_CACHE", str(tmp_path / "cache"))
    calls = []

    def interrupt(module, name, at):
        original = getattr(module, name)

        def counted(*arguments):
            calls.append(name)
            if calls.count(name) == at:
                raise KeyboardInterrupt
            return original(*arguments)

        monkeypatch.setattr(module, name, counted)
        monkeypatch.setattr(module, "LEG", 1)

    interrupt(prefix, "_further", 1)
    interrupt(model, "_swept", 3)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            cases.window(tmp_path, "steering", "alpha")
    (orbit,) = cases.window(tmp_path, "steering", "alpha").facts.orbits
    assert (calls.count("_further"), calls.count("_swept")) == (2, 4 * orbit.period + 1)


def test_a_task_of_the_moving_prefix_that_rounds_down_proves_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("ORBITPROOF_CACHE", str(tmp_path / "cache"))
    original = prefix._at_nodes

    def downward(*arguments):
        with monkeypatch.context() as task:
            task.setattr(np, "rint", np.floor)
            return original(*arguments)

    monkeypatch.setattr(prefix, "_at_nodes", downward)
    result = cases.window(tmp_path, "steering", "alpha")
    assert not result.proved and "rounding mode" in result.reason
