import hashlib
from fractions import Fraction

import numpy as np
from click.testing import CliRunner

from prover.model.problem import Problem
from prover.statements.result import show
from scripts import paper
from tests import tiny


def test_each_problem_file_is_used_and_coexisting_orbits_share_a_map():
    names = [name for group in paper.ARCHIVES.values() for name in group]
    assert sorted(names) == sorted(paper.EXPECTED) == sorted(p.stem for p in paper.PROBLEMS.glob("*.toml"))
    assert Problem.load(paper.PROBLEMS / "period-2.toml") == Problem.load(paper.PROBLEMS / "period-3.toml")


def test_a_text_matches_from_any_phase():
    assert paper.is_expected("period-2", 2, " it is") and paper.is_expected("cascade-3", 3, "anything")
    assert not any(paper.is_expected("period-2", *found) for found in [(4, " is it"), (2, " is"), (2, None)])


def test_the_script_proves_and_audits_the_orbits_of_a_tiny_model(tmp_path):
    model = tiny.checkpoint(tmp_path / "model", "qwen2", seed=2, tokenizer=True)
    arguments = ["-o", str(tmp_path), "--model", str(model), "--layer", "0", "--starts", "0"]
    result = CliRunner().invoke(paper.main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert result.output.count("verified; not as in the paper") == 3
    assert "differs in the vector and the model's files and the prefix and the layer" in result.output
    assert "These 2 orbits are different" in result.output
    assert {path.stem for path in tmp_path.glob("*.zip")} == set(paper.ARCHIVES)


def test_the_constants_are_those_of_the_authors_record():
    problem = Problem.load(paper.PROBLEMS / "period-8.toml")
    assert Fraction(problem.steering[0].alpha) == Fraction(5164655995074447, 2**56)
    assert Fraction(problem.log10_temperature) == Fraction(-8286623314361713, 2**56)
    assert len(paper.PREFIX.split()) == 37 and problem.steering[0].layer == paper.LAYER
    assert {Problem.load(path).revision[:8] for path in paper.PROBLEMS.glob("*.toml")} == {"7ae55760"}


def test_a_published_vector_is_used_as_it_is_stored(tmp_path, monkeypatch):
    model = tiny.checkpoint(tmp_path / "model", "qwen2", seed=2, tokenizer=True)
    vector = np.random.RandomState(0).normal(size=16).astype("f4")
    np.savez(vectors := tmp_path / "vectors.npz", gratitude=-vector, philosophy=vector)
    monkeypatch.setattr(paper, "ARCHIVES", {"period-8": ["period-8"]})
    arguments = ["-o", tmp_path, "--model", model, "--vectors", vectors, "--layer", 0, "--starts", 0]
    result = CliRunner().invoke(paper.main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0 and "differs in the vector" in result.output, result.output
    subject = show(tmp_path / "period-8.zip").archive.subject
    assert subject.steering[0].vector.floats().tolist() == vector.tolist()
    monkeypatch.setattr(paper, "VECTORS", hashlib.sha256(vectors.read_bytes()).hexdigest())
    assert paper.differences(subject, vectors) == ["the model's files", "the prefix", "the layer"]
