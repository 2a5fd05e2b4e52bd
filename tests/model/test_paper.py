from click.testing import CliRunner

from prover.model.problem import Problem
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
    assert "These 2 orbits are different" in result.output
    assert {path.stem for path in tmp_path.glob("*.zip")} == set(paper.ARCHIVES)
