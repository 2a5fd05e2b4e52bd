"""The commands in a referee's folder check the proof, and prove the same again."""

import hashlib
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import prover
from prover import BadInput, Problem, publish_archive, show
from prover.statements.remake import COMMANDS
from tests import cases, tiny
from tests.commands import run
from tests.intervals import cases as events
from witnesses.archive import Claim

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests/fixtures/version1"
SAME = "token_ids", "cycle_token_ids", "goal_ids", "forecast", "desirable", "parameter", "steps", "context"


def commands(folder):
    return [shlex.split(line) for line in re.findall("^    orbitproof (.*)", read(folder), re.MULTILINE)]


def read(folder):
    return Path(folder, "README.md").read_text()


def refereed(archive, folder, monkeypatch):
    """The facts of the archive and of the one that the folder's commands remake."""
    publish_archive(archive, folder)
    monkeypatch.chdir(folder)
    done = [run(*words) for words in commands(".")]
    assert [outcome.exit_code for outcome in done] == [0] * 4, [outcome.output for outcome in done]
    assert ": consistent: " in done[0].stdout and ": verified: " in done[1].stdout
    statement = Path("statement.txt").read_text().splitlines()
    assert all(f"    {line}\n" in done[1].stdout for line in statement if line)
    old, new = show("proof.zip"), show("remade.zip")
    assert new.hypotheses() == old.hypotheses() and new.facts.title() == old.facts.title()
    assert {key: new.json().get(key) for key in SAME} == {key: old.json().get(key) for key in SAME}
    return old.facts, new.facts


@pytest.mark.parametrize("name", ["orbit-variants", "tipping", "reach"])
def test_a_point_theorem_is_checked_and_remade(name, tmp_path, monkeypatch):
    old, new = refereed(FIXTURES / f"{name}.zip", tmp_path / "new/folder", monkeypatch)
    if name == "reach":
        assert new.probability == pytest.approx(old.probability, abs=1e-9)


@pytest.mark.parametrize("name", ["window-steering", "flip", "fold", "generic"])
def test_a_theorem_about_a_parameter_is_checked_and_remade(name, tmp_path, monkeypatch):
    given = events.event(tmp_path, "memory fold", True) if name == "generic" else FIXTURES / f"{name}.zip"
    old, new = refereed(given, tmp_path / "folder", monkeypatch)
    assert new.parameter_interval == pytest.approx(old.parameter_interval, abs=1e-6)


@pytest.mark.parametrize(
    "prove",
    [
        lambda problem: prover.certify_decode(problem, 12, context=1),
        lambda problem: prover.certify_reach(problem, [1], 2, growing=True, width=0.1),
        lambda problem: prover.certify_fate(problem, start=np.ones(16) / 3, tolerance=False),
        lambda problem: prover.certify_fate(problem.replace(temperature=0.5)),
    ],
)
def test_a_result_is_checked_and_remade(prove, tmp_path, monkeypatch):
    text = "hi'\"; $(x) \\ é\n"
    problem = Problem(model=tiny.cycling(tmp_path / "model", 2, layers=1), temperature=1, prompt=text)
    refereed(prove(problem), tmp_path / "for review", monkeypatch)
    assert Problem.load("problem.toml").prompt.text == text and "$(x)" not in read(".")


def test_a_graph_is_remade_with_no_less_entropy(tmp_path, monkeypatch):
    result = prover.certify_chaos(Problem.load(FIXTURES / "chaos.toml"), budget=30)
    old, new = refereed(result, tmp_path, monkeypatch)
    assert new.entropy_lower_bound >= old.entropy_lower_bound


def test_a_tolerance_that_was_asked_for_is_remade(folder, monkeypatch):
    result = prover.certify_orbit(Problem.load("p.toml"), state_tolerance=1e-9)
    (old,), (new,) = (facts.orbits for facts in refereed(result, folder / "sent", monkeypatch))
    assert (new.logit_tolerance, new.state_tolerance) == pytest.approx((old.logit_tolerance, 1e-9), rel=0.1)


def test_a_region_is_checked_and_remade(tmp_path, monkeypatch):
    problem = cases.problem(tmp_path, "llama", (), 0, 40.0, width=8)
    sides = [("memory", 0, 0.5), ("temperature", 40, 40.01)]
    prover.certify_region(problem, sides).save(tmp_path / "a.zip")
    old, new = refereed(tmp_path / "a.zip", tmp_path / "folder", monkeypatch)
    assert new.parameter_box == old.parameter_box == [(0, 0.5), (40, 40.01)]
    assert "every memory from 0.0 to 0.5 and every temperature" in show("proof.zip").latex().replace(
        "\n", " "
    )


def test_every_kind_of_claim_has_a_command():
    assert {kind.__struct_config__.tag for kind in Claim.__args__} == set(COMMANDS)


@pytest.mark.real  # for the tokenizer, which the figure reads
def test_an_archive_of_a_hub_model_keeps_its_hash(tmp_path):
    path = ROOT / "certificates/steered-fixed.zip"
    report = json.loads(run("publish", path, "-o", tmp_path, "--json").stdout)
    assert sorted(report["files"]) == sorted(file.name for file in tmp_path.iterdir())
    assert run("show", path, "--figure", tmp_path / "shown.pdf").exit_code == 0
    assert (tmp_path / "figure.pdf").read_bytes() == (tmp_path / "shown.pdf").read_bytes()
    assert (tmp_path / "proof.zip").read_bytes() == path.read_bytes()
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    assert digest in read(tmp_path) and digest in (tmp_path / "theorem.tex").read_text()
    problem, subject = Problem.load(tmp_path / "problem.toml"), show(path).subject()
    assert (problem.model, problem.revision) == (subject["model"], subject["revision"])
    assert np.array_equal(np.load(problem.steering[0].vector), np.load(path.with_name("philosophy.npy")))


def test_a_folder_that_has_travelled_names_no_private_path(tmp_path, monkeypatch):
    problem = cases.problem(tmp_path / "secret", seed=417)  # a model that no other test has saved
    for file in publish_archive(prover.certify_decode(problem, 2), tmp_path / "sent"):
        assert b"secret" not in file.read_bytes()
    shutil.move(problem.model, tmp_path / "received")
    monkeypatch.chdir(tmp_path / "sent")
    _, audit, certify, _ = commands(".")
    assert [run(*words).exit_code for words in (audit, certify)] == [2, 2] and "--model FOLDER" in read(".")
    assert [run(*words, "--model", "../received").exit_code for words in (audit, certify)] == [0, 0]


def test_what_cannot_be_remade_says_so(folder):
    publish_archive(FIXTURES / "custom.zip", "custom")
    assert [words[0] for words in commands("custom")] == ["audit"] and "author's program" in read("custom")
    publish_archive(prover.certify_tipping(Problem.load("p.toml"), [[5, 6]], ["no"], write=0), "ids")
    assert len(commands("ids")) == 2 and "prover.certify_tipping" in read("ids")


def test_nothing_is_replaced_or_left_behind(folder):
    before = sorted(folder.rglob("*"))
    for archive, output in (FIXTURES / "fate.zip", "."), (FIXTURES / "fate.zip", "p.toml"), ("p.toml", "new"):
        with pytest.raises(BadInput):
            publish_archive(archive, output)
    assert sorted(folder.rglob("*")) == before
