"""Each command that takes a device gives what numpy gives. The cases for CUDA run where there is a GPU."""

import numpy as np
import pytest

import prover
from prover import Axis, Problem, Prompt
from tests import tiny
from tests.scan.helpers import plain

torch = pytest.importorskip("torch")
GPU = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))
pytestmark = pytest.mark.parametrize("device", ["cpu", GPU])


@pytest.fixture
def flipping(tmp_path):
    model = tiny.checkpoint(tmp_path / "flip", "gpt2", 3, dtype="f32", tokenizer=True)
    return Problem(model=str(model), temperature=0.37, prompt=Prompt(user="hi"))


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_a_scans_centers_go_through_the_same_proof(tmp_path, device, precision):
    problem, axes = plain(tmp_path), [Axis("log10_temperature", 0.05, 0.4, 2)]
    options = {"device": device, "precision": precision, "certify": True}
    scan = prover.scan_parameters(problem, axes, tmp_path / "out", **options)
    assert [label.period for label in scan.labels] == [3, 2]
    assert sorted(scan.certified) == [0, 1]
    (proved,) = prover.certify_orbit(problem.replace(log10_temperature=0.05)).facts.orbits
    assert list(scan.labels[0].token_ids) == proved.token_ids


def test_follow_and_trace_find_the_same_flips(flipping, device):
    def found(name):
        (event,) = prover.follow_orbit(flipping, "temperature", 0.3, first_event=True, device=name).events
        box = [("temperature", 0.3, 0.45), ("memory", 0, 0.01)]
        return event.value, *prover.trace_curve(flipping, "flip", box, strides=2, device=name).points[-1]

    np.testing.assert_allclose(found(device), found(None), atol=1e-7)


def test_the_exponents_are_the_same(tmp_path, device):
    options = {"count": 2, "transient": 40, "measured": 40}
    problem = plain(tmp_path).replace(log10_temperature=0.4)
    there, here = (prover.lyapunov_spectrum(problem, device=name, **options) for name in (device, None))
    np.testing.assert_allclose(there.exponents, here.exponents, atol=1e-9)


def test_the_greedy_loops_are_the_same(flipping, device):
    there, here = (prover.greedy_loops(flipping, device=name).json() for name in (device, None))
    assert there == here


def test_float32_in_transformers_is_close_to_the_proved_orbit(tmp_path, device):
    replay = prover.replay_archive(
        prover.certify_orbit(plain(tmp_path).replace(temperature=1.2)), device=device
    )
    assert replay.tokens_agree
    assert 0 < replay.logit_error < 1e-3
