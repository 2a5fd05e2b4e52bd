"""Whole proofs on tiny checkpoints, each audited down to the weights."""

import os

import numpy as np
import pytest
from msgspec.structs import replace
from safetensors.numpy import load_file, save_file

import audits
from prover import (
    BadInput,
    Problem,
    Prompt,
    Result,
    certify_fate,
    certify_orbit,
    float_map,
    show,
)
from prover.maps import language
from prover.model.forward import Forward, Values
from prover.model.setting import resolve
from prover.search import floats
from tests import cases, tiny
from witnesses import archive as archives
from witnesses.numbers import Dyadic


def audited(result, folder, **options):
    result.save(folder / "proof.zip")
    return audits.audit(folder / "proof.zip", **options)


def float_run(problem, steps):
    floats = float_map(problem)
    x, tokens = floats.start, []
    for _ in range(steps):
        tokens.append(int(floats.logits(x).argmax()))
        x = floats.step(x)
    return tokens, x


@pytest.mark.parametrize("name", [*cases.ARCHITECTURES, *cases.VARIANTS])
def test_each_architecture_and_variant_has_a_verified_cycle(name, tmp_path):
    problem = cases.cycling(tmp_path, name)
    result = certify_orbit(problem)
    (orbit,) = result.facts.orbits
    assert orbit.period >= 2 and orbit.stability == "attracting"
    tokens, settled = float_run(problem, 120)
    assert orbit.token_ids == tokens[-orbit.period :]
    assert audited(result, tmp_path).verdict == "verified"

    assert audits.basin(tmp_path / "proof.zip", [settled, settled.astype(np.float32)]).verdict == "inside"

    if name in cases.VARIANTS:
        plain = {"steering": [], "memory": Dyadic(0, 0), "window": 1}.get(name)
        forged = replace(result.archive, subject=replace(result.archive.subject, **{name: plain}))
        assert audited(Result(forged), tmp_path).verdict == "rejected"


@pytest.mark.parametrize("name", ["qwen2", "window", "memory"])
def test_fate_gives_the_whole_output(name, tmp_path):
    problem = cases.cycling(tmp_path, name)
    result = certify_fate(problem, tolerance=name == "qwen2")
    output = result.facts.transient_token_ids + 10 * result.facts.cycle_token_ids
    assert output == float_run(problem, len(output))[0]
    assert audited(result, tmp_path).verdict == "verified"


@pytest.mark.parametrize(("architecture", "seed"), [("llama", 10), ("olmo2", 3), ("qwen2", 32)])
def test_a_cold_loop_has_tolerances_that_cover_float32(architecture, seed, tmp_path):
    result = certify_orbit(cases.problem(tmp_path, architecture, seed=seed, temperature=0.008))
    (orbit,) = result.facts.orbits
    assert min(orbit.logit_tolerance, orbit.state_tolerance) > 1e-5
    assert audited(result, tmp_path).verdict == "verified"


def test_the_tolerances_can_be_traded_or_left_out(tmp_path):
    problem = cases.cycling(tmp_path, "gpt2")
    usual, traded, bare = (
        certify_orbit(problem, **options).facts.orbits[0]
        for options in ({}, {"state_tolerance": 1e-8}, {"tolerance": False})
    )
    assert 0.5e-8 <= traded.state_tolerance <= 1e-8 and traded.logit_tolerance > usual.logit_tolerance
    assert (bare.stability, bare.logit_tolerance, bare.state_tolerance) == ("attracting", None, None)
    hopeless = certify_orbit(problem, state_tolerance=1).facts.orbits[0]
    assert hopeless == bare
    for options in {"state_tolerance": 0}, {"state_tolerance": 1e-6, "tolerance": False}:
        with pytest.raises(BadInput, match="state tolerance"):
            certify_orbit(problem, **options)


def test_rough_centers_of_any_float_type(tmp_path):
    problem = cases.cycling(tmp_path, "llama")
    first = certify_orbit(problem)
    np.save(tmp_path / "rough.npy", first.centers()[0].astype(np.float16))
    second = certify_orbit(problem, centers=[tmp_path / "rough.npy"])
    np.testing.assert_allclose(second.centers(), first.centers(), atol=1e-15)


def test_a_tie_between_tokens_is_not_proved(tmp_path):
    model = tiny.checkpoint(tmp_path / "model", dtype="f32")
    tensors = load_file(model / "model.safetensors")
    tensors["model.embed_tokens.weight"][16:] = tensors["model.embed_tokens.weight"][:16]
    save_file(tensors, model / "model.safetensors")
    problem = Problem(model=str(model), temperature=20.0, prompt=Prompt(token_ids=[1, 2, 3]))
    for result in (certify_orbit(problem), certify_fate(problem)):
        assert "tied" in result.reason and result.archive is None


def test_an_archive_holds_no_absolute_path_and_finds_its_model(tmp_path):
    (tmp_path / "proofs").mkdir()
    certify_orbit(cases.cycling(tmp_path, "adapter")).save(tmp_path / "proofs/a.zip")
    assert (
        os.fsencode(tmp_path.name)
        not in archives.encode(archives.read(tmp_path / "proofs/a.zip"))["manifest.json"]
    )
    show(tmp_path / "proofs/a.zip").save(tmp_path / "b.zip")
    assert audits.audit(tmp_path / "b.zip").verdict == "verified"


def dropped_bias(monkeypatch):
    monkeypatch.setattr(
        Values,
        "linear",
        lambda ops, dense, x: ops.product(dense.weight, ops.affine(dense.before, x) if dense.before else x),
    )


def adjacent_pairs(monkeypatch):
    rotate = Values.rotate

    def wrong(ops, rotary, x):
        order = np.arange(x.shape[-1]).reshape(-1, 2).T.ravel()
        return rotate(ops, rotary, x[..., order])[..., order.argsort()]

    monkeypatch.setattr(Values, "rotate", wrong)


def last_position_steering(monkeypatch):
    leave = Forward.leave
    monkeypatch.setattr(
        Forward, "leave", lambda f, i, h, change: leave(f, i, h, change) if f.ops.past else h + change
    )


@pytest.mark.parametrize("plant", [dropped_bias, adjacent_pairs, last_position_steering])
def test_the_auditor_catches_a_bug_in_the_prover_s_model(plant, tmp_path, monkeypatch):
    monkeypatch.setenv("ORBITPROOF_CACHE", str(tmp_path / "cache"))
    plant(monkeypatch)
    result = certify_orbit(cases.problem(tmp_path, "qwen2", ["steering"], temperature=10.0))
    assert audited(result, tmp_path, witnesses_only=True).verdict == "consistent"
    verdict = audited(result, tmp_path)
    assert verdict.verdict == "rejected" and "model" in verdict.reason


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_the_search_of_a_large_model_keeps_no_copy_of_its_weights(architecture, tmp_path, monkeypatch):
    model = tiny.checkpoint(tmp_path, architecture)
    setting = resolve(Problem(model=str(model), temperature=1.0, prompt=Prompt(token_ids=[1, 2, 3])))
    states = np.stack([setting.start, -setting.start])
    with monkeypatch.context() as large:
        large.setattr(language, "MOST_COPIED", 100)
        large.setattr(floats, "BLOCK", 50)
        large.setattr(floats, "widened", None)
        images = language.LanguageMap(setting).step(states)
    assert np.allclose(images, floats.FloatMap(setting).step(states), 1e-12, 1e-14)
