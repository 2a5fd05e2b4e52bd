"""Every family, from a checkpoint that transformers saved to a verified theorem."""

import numpy as np
import pytest

import audits
import prover
from prover import Problem, Prompt, Steering
from tests import published

pytest.importorskip("torch")
pytest.importorskip("peft")

PREFIX = [3, 17, 5, 30, 9, 9, 22]
SEEDS = {"gpt_neox": 1}  # with seed 0 its runs never settle
FAMILIES = {table["model_type"]: name for name, table in published.CONFIGS.items()}


def problem(folder, name, scale=0.6, resaved=False, **keys):
    """At the default scale, runs settle quickly."""
    model = published.checkpoint(
        folder / "model",
        name,
        SEEDS.get(published.CONFIGS[name]["model_type"], 0),
        scale=scale,
        resaved=resaved,
    )
    return Problem(model=str(model), prompt=Prompt(token_ids=PREFIX), **{"temperature": 0.5} | keys)


def verified(result, folder):
    assert result.proved, result.reason
    result.save(path := folder / f"{type(result.facts).__name__}.zip")
    report = audits.audit(path)
    assert report.verdict == "verified", report.reason
    return result.facts


@pytest.mark.parametrize("resaved", [False, True], ids=["as published", "as saved today"])
@pytest.mark.parametrize("name", published.CONFIGS)
def test_logits_agree_with_transformers(tmp_path, name, resaved):
    given = problem(tmp_path, name, 2.0, resaved, window=4)
    floats = prover.float_map(given)
    state = np.random.RandomState(0).normal(0, 0.25, len(floats.start))
    expected = published.logits(given.model, PREFIX, state.reshape(4, -1))
    assert np.abs(floats.logits(state) - expected).max() < 1e-10


@pytest.mark.parametrize("name", published.CONFIGS)
def test_an_orbit_is_proved_and_verified(tmp_path, name):
    result = prover.certify_orbit(problem(tmp_path, name))
    (orbit,) = verified(result, tmp_path).orbits
    run = prover.replay_archive(result, dtype="float64", steps=2 * orbit.period)
    assert orbit.stability == "attracting" and run.tokens_agree and run.logit_error < 1e-4


@pytest.mark.parametrize("family", FAMILIES)
def test_a_steered_fate_is_proved_and_verified(tmp_path, family):
    width = (published.SIZES | published.CONFIGS[FAMILIES[family]])["hidden_size"]
    np.save(tmp_path / "push.npy", np.sin(np.arange(width)))
    given = problem(
        tmp_path,
        FAMILIES[family],
        steering=[Steering(vector=tmp_path / "push.npy", layer=0, alpha=0.2)],
        temperature=2.0,
    )
    result = prover.certify_fate(given)
    verified(result, tmp_path)
    run = prover.replay_archive(result, dtype="float64", steps=12)
    assert run.tokens_agree and run.logit_error < 1e-4


@pytest.mark.parametrize("family", FAMILIES)
def test_a_forecast_is_proved_and_verified(tmp_path, family):
    result = prover.certify_tipping(
        problem(tmp_path, FAMILIES[family]), ["be kind", "all is well"], ["no way"]
    )
    verified(result, tmp_path)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_window_needs_a_smooth_family(tmp_path, family):
    given, ends = problem(tmp_path, FAMILIES[family]), {"low": -0.302, "high": -0.3}
    if family in published.PIECEWISE:
        with pytest.raises(prover.BadInput):
            prover.certify_window(given, "log10_temperature", **ends)
    else:
        facts = verified(prover.certify_window(given, "log10_temperature", **ends), tmp_path)
        assert list(facts.parameter_interval) == list(ends.values())
