import json

import numpy as np
import pytest

from prover import BadInput, MarkovChain, build_edit, certify_orbit, certify_reach, compare_edit, show
from prover.edits import adapters as edits
from prover.edits.damping import loop_directions
from prover.model.setting import resolve
from prover.statements.result import Result
from tests import cases
from tests.commands import run
from tests.decoding.plain import greedy


@pytest.fixture(scope="module")
def looping(tmp_path_factory):
    problem = cases.cycling(tmp_path_factory.mktemp("edits"), "llama")
    return problem, certify_orbit(problem)


def updates(problem, folder):
    denses = resolve(problem.replace(adapter=str(folder))).network.denses()
    assert all(len(d.update.down) == d.update.alpha == 2 for d in denses if d.update)
    return {d.name: (d.weight.astype(float), d.update.up @ d.update.down) for d in denses if d.update}


@pytest.mark.parametrize("name", ["llama", "olmo2", "gpt2", "window"])
def test_the_edit_subtracts_the_directions_and_the_control_leaves_them_alone(tmp_path, name):
    problem = cases.cycling(tmp_path, name)
    loop = certify_orbit(problem)
    built = build_edit(problem, loop, tmp_path / "out", strength=0.25, first_layer=1)
    marks, share = loop_directions(resolve(problem), loop.centers()[0], 1)
    assert np.allclose(marks.T @ marks, np.eye(2)) and 0 < share == built.share <= 1
    edit, control = updates(problem, built.edit), updates(problem, built.control)
    assert edit.keys() == control.keys() and len(edit) == (6 if name == "gpt2" else 7)
    assert all(".1." in module for module in edit)
    for module, (weight, change) in edit.items():
        other = control[module][1]
        if module.endswith(("o_proj", "down_proj", "c_proj")):
            weight, change, other = weight.T, change.T, other.T
        assert np.allclose(change, -0.25 * weight @ marks @ marks.T, atol=1e-6)
        assert np.allclose(other @ marks, 0, atol=1e-6)
    sizes = [sum((change**2).sum() for _, change in adapter.values()) for adapter in (edit, control)]
    assert sizes[0] == pytest.approx(sizes[1], rel=1e-5)


def test_the_commands_build_compare_and_leave_archives_that_pass_the_audit(looping, tmp_path):
    problem, loop = looping
    loop.save(tmp_path / "loop.zip")
    given = "--model", problem.model, "--user", "hi", "--temperature", 0.3, "--loop", tmp_path / "loop.zip"
    out = tmp_path / "out"
    assert (
        json.loads(run("edit", "build", *given, "-o", out, "--strength", 0.01, "--json").stdout)["modules"]
        == 14
    )
    compared = run("edit", "compare", *given, "--edits", out, "--steps", 6, "--json")
    variants = json.loads(compared.stdout)["variants"]
    assert compared.exit_code == 0 and list(variants) == ["base", "edit", "control"]
    assert all(variant["keeps_tokens"] for variant in variants.values())
    assert len({variant["orbit"]["orbits"][0]["multiplier_bound"] for variant in variants.values()}) == 3
    for name, variant in variants.items():
        saved = show(out / f"{name}-fate.zip")
        assert saved.facts.transient_token_ids == variant["fate"]["transient_token_ids"]
        assert (saved.archive.subject.adapter is None) == (name == "base")
        adapter = None if name == "base" else str(out / name)
        assert variant["decode"]["token_ids"] == greedy(problem.replace(adapter=adapter), 6)
        assert show(out / f"{name}-decode.zip").facts.min_margin == variant["decode"]["min_margin"]
    assert len({variant["decode"]["min_margin"] for variant in variants.values()}) == 3
    assert json.loads(run("audit", out / "edit-orbit.zip", "--json").stdout)["verdict"] == "verified"


def test_a_loop_of_a_short_context_is_not_said_of_ordinary_decoding(looping, tmp_path, monkeypatch):
    problem, loop = looping
    for name in "certify_orbit", "certify_fate":
        monkeypatch.setattr(edits, name, lambda *_, **__: Result(None, "skipped"))
    build_edit(problem, loop, tmp_path)
    words = compare_edit(problem, loop, tmp_path, steps=12, context=1).words()
    assert "Greedy decoding with a context of 1 writes" in words and "forever" in words
    assert "Ordinary" not in words


def test_a_failed_proof_never_says_that_the_loop_is_gone(looping, tmp_path, monkeypatch):
    problem, loop = looping
    other = certify_orbit(cases.cycling(tmp_path, "qwen2"))
    failed = Result(None, "no\x1b luck")
    results = iter([loop, failed, other])
    monkeypatch.setattr(edits, "certify_orbit", lambda *_, **__: next(results))
    monkeypatch.setattr(edits, "certify_fate", lambda *_, **__: failed)
    build_edit(problem, loop, tmp_path)
    other.save(tmp_path / "edit-orbit.zip")
    comparison = compare_edit(problem, loop, tmp_path, steps=2)
    assert [comparison.keeps_tokens(variant) for variant in comparison.variants] == [True, None, False]
    assert (
        comparison.json()["verdict"] == "not proved"
        and show(tmp_path / "edit-orbit.zip").facts == other.facts
    )
    assert f"base     {comparison.variants[0].decode.facts.outcome()}, with a margin" in comparison.words()
    assert "does not mean that an orbit is gone" in comparison.words() and "\x1b" not in comparison.words()
    assert comparison.words().splitlines()[2].split() == ["edit", "not", "proved", "-", "-", "not", "proved"]


@pytest.mark.parametrize(
    ("changes", "arguments", "message"),
    [
        ({"temperature": 0.31}, {}, "another problem: its `temperature`"),
        ({"adapter": "lora"}, {}, "do not stack"),
        ({}, {"strength": 0}, "strength"),
        ({}, {"strength": float("nan")}, "strength"),
        ({}, {"first_layer": 2}, "first layer"),
        ({}, {"seed": -1}, "seed"),
        ({}, {"orbit": 2}, "orbit's number"),
        ({}, {"loop": "absent.zip"}, "cannot read"),
        ({}, {"loop": certify_reach(MarkovChain([[1]]), [0], 1)}, "holds an orbit"),
    ],
)
def test_bad_input_is_named(looping, tmp_path, changes, arguments, message):
    problem, loop = looping
    with pytest.raises(BadInput, match=message):
        build_edit(problem.replace(**changes), **{"loop": loop, "folder": tmp_path} | arguments)
    assert not list(tmp_path.iterdir())


def test_comparing_needs_both_adapters(looping, tmp_path):
    with pytest.raises(BadInput, match="`edit build` writes it"):
        compare_edit(*looping, tmp_path)
