"""The float evaluator agrees with transformers and PEFT, run in true float64 (scripts/make_fixtures.py)."""

import json
from pathlib import Path

import numpy as np
import pytest

from prover.model.problem import Blend, Prompt, Steering
from prover.search.floats import FloatMap
from tests import tiny
from tests.fixtures import cases
from tests.model.helpers import setting

REFERENCE = json.loads(Path(cases.__file__).with_name("reference.json").read_text())


def soft_logits(resolved):
    return FloatMap(resolved).logits(resolved.network.embedding[list(cases.SOFT)].astype(float).mean(axis=0))


@pytest.mark.parametrize("name", cases.TINY)
def test_tiny_logits(name, tmp_path):
    model, adapter = cases.write(name, tmp_path)
    resolved = setting(model, adapter=adapter, prompt=Prompt(token_ids=cases.PREFIX))
    assert np.abs(soft_logits(resolved) - REFERENCE["tiny"][name]).max() < 1e-10


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_a_step_with_every_variant_feeds_back_through_the_input_embedding(architecture, tmp_path):
    given = cases.VARIANTS
    np.save(tmp_path / "bias.npy", given["logit_bias"])
    steering = []
    for layer, alpha, vector in given["steering"]:
        np.save(tmp_path / f"{layer}.npy", vector)
        steering.append(Steering(vector=tmp_path / f"{layer}.npy", layer=layer, alpha=alpha))
    resolved = setting(
        tiny.checkpoint(tmp_path / "model", architecture, tied=False),
        prompt=Prompt(token_ids=cases.PREFIX),
        steering=steering,
        logit_bias=tmp_path / "bias.npy",
        blend=Blend(**given["blend"]),
        **{key: given[key] for key in ("temperature", "memory", "window")},
    )
    assert np.abs(FloatMap(resolved).step(given["state"]) - REFERENCE["variants"][architecture]).max() < 1e-10


@pytest.mark.real
@pytest.mark.parametrize("name", cases.REAL)
def test_real_tokens_and_logits(name):
    resolved, expected = setting(name, prompt=Prompt(**cases.REAL[name])), REFERENCE["real"][name]
    assert resolved.subject.token_ids == expected["token_ids"]
    assert np.abs(soft_logits(resolved)[:: cases.STRIDE] - expected["logits"]).max() < 1e-10
