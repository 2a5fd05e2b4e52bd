"""On a checkpoint of every published kind, the prover's bounds hold in the worst directions found."""

import numpy as np
import pytest

from prover import Problem, Prompt
from prover.arithmetic.balls import balls, point
from prover.enclosure.chain import local_model
from prover.model.setting import resolve
from tests import published
from tests.enclosure.reference import first_derivative, norm, reals
from tests.enclosure.sides import Prover, Set, Truth

pytest.importorskip("torch")

PREFIX = [3, 17, 5, 30]
CASES = {
    "pythia": {},
    "qwen3": {},
    "mistral-v0.1": {"sliding_window": 2},
    "gemma-2": {"attn_logit_softcapping": 1.5, "final_logit_softcapping": 0.75},
    "gemma-3-4b": {},
    "phi-1.5": {"qk_layernorm": True},
    "phi-4-mini": {},
    "opt-350m": {},
    "olmoe": {},
    "qwen3-moe": {},
}


@pytest.mark.parametrize("name", CASES)
def test_the_map_agrees_with_transformers_and_its_bounds_hold(name, tmp_path):
    model = published.checkpoint(tmp_path, name, **CASES[name])
    setting = resolve(Problem(model=str(model), prompt=Prompt(token_ids=PREFIX), temperature=0.5, window=3))
    truth, random = Truth(setting), np.random.default_rng(0)
    x = random.normal(0, 0.25, (3, setting.network.width))
    assert np.abs(truth.floats.logits(x.ravel()) - published.logits(model, PREFIX, x)).max() < 1e-10

    found, direction = local_model(setting, point(balls(x.ravel()))), random.normal(size=x.shape)
    slope = first_derivative(truth.exact.step, reals(x), reals(direction)).ravel()
    assert norm(slope - found.matrix() @ direction.ravel()) < found.jacobian_error * np.linalg.norm(direction)
    assert found.jacobian_error < 1e-6

    around = Set(x, random.normal(size=(x.size, 1)) * 2.0**-22, 2.0**-32)
    bounds = Prover(setting).bounds("whole", around)
    assert 1e-4 < truth.bend("whole", around, bounds.bend) <= 1
    assert bounds.lead <= truth.lead("whole", around)[1]
