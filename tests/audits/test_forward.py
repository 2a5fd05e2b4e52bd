"""The auditor's own forward pass agrees with transformers and PEFT, run in true float64."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from audits.arithmetic.balls import Balls
from audits.network import tensors
from audits.network.tensors import as_balls
from audits.planning import precision
from audits.second_level.sequences import compute_prefix
from audits.second_level.workers import Workers
from tests import tiny
from tests.audits.networks import every_variant, head, network, step
from tests.fixtures import cases

REFERENCE = json.loads(Path(cases.__file__).with_name("reference.json").read_text())
BITS = 176


@pytest.mark.parametrize("name", cases.TINY)
def test_logits(name, tmp_path):
    net = network(*cases.write(name, tmp_path))
    state = as_balls(net.embedding.read(list(cases.SOFT)).mean(axis=0), BITS)
    logits = head(net, state, compute_prefix(net, BITS, 120, Workers())).logits
    assert (logits - as_balls(np.array(REFERENCE["tiny"][name]), BITS)).norm() < 1e-10


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_a_step_with_every_variant(architecture, tmp_path, monkeypatch):
    monkeypatch.setattr(tensors, "ROWS", 5)
    net = network(tiny.checkpoint(tmp_path, architecture, tied=False), **every_variant())
    image = step(net, as_balls(cases.VARIANTS["state"], BITS), compute_prefix(net, BITS, 120, Workers()))
    assert (image - as_balls(np.array(REFERENCE["variants"][architecture]), BITS)).norm() < 1e-10


def test_the_prefix_is_the_same_in_any_chunks_and_after_too_low_a_guess(tmp_path, monkeypatch):
    net = network(tiny.checkpoint(tmp_path, layers=6))
    first = compute_prefix(net, BITS, 120, Workers())
    monkeypatch.setattr(precision, "CHUNK", 2)
    monkeypatch.setattr(precision, "loss", lambda _: 6)
    with ThreadPoolExecutor(1) as executor:
        second = compute_prefix(net, BITS, 120, Workers(executor))
    for one, other in zip(first[::2], second[::2], strict=True):
        difference = Balls.join(one) - Balls.join(other)
        assert (np.abs(difference.mid) <= difference.rad).all()
        assert difference.accuracy() >= 119
