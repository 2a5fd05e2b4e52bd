"""Rebuilt stages and local models hold against exact differences of the forward pass, and are tight."""

import numpy as np
import pytest
from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.matrices import FINE, NORMAL
from audits.arithmetic.rationals import power
from audits.arithmetic.weights import as_rationals
from audits.enclosure import head
from audits.enclosure.constants import BITS
from audits.enclosure.rebuild import rebuild
from audits.enclosure.stages import block_stage, head_stage
from audits.verification import prepare
from audits.workers import Workers
from tests import tiny
from tests.audits.networks import every_variant, network, step

STEP = power(-50)


@pytest.fixture(scope="module", params=[(a, v) for a in tiny.ARCHITECTURES for v in (False, True)], ids=str)
def shared(request, tmp_path_factory):
    (architecture, varied), folder = request.param, tmp_path_factory.mktemp("enclosure")
    model = tiny.checkpoint(folder, architecture, tied=not varied)
    adapter = tiny.adapter(folder / "lora", model, rslora=True) if varied else None
    return prepare(network(model, adapter, **(every_variant() if varied else {})), Workers())


def floats(balls):
    return (balls.mid * power(-balls.bits)).astype(float)


def applied(matrix, direction):
    return matrix.mid.astype(object) @ direction.ravel() * power(matrix.exponent)


def inside_unit_ball(vector):
    return as_rationals(vector / np.linalg.norm(vector) * (1 - 1e-9))


def second_derivative(function, x, direction):
    ends = function(x + direction * STEP) + function(x - direction * STEP)
    return np.linalg.norm(floats((ends - function(x) * 2) * STEP**-2))


@pytest.mark.parametrize("bits", [12, NORMAL])
def test_stages(shared, bits):
    """At 12 bits the Jacobian's radius is far above the difference's error, and must cover the rounding."""
    net, rng, radius = shared.network, np.random.default_rng(0), power(-12)
    node = net.state_inputs(Balls.of(net.fixed_start(), BITS))
    stages = []
    for block, past, norms in zip(net.blocks, shared.prefix, shared.norms, strict=True):
        trace = block(node, past)
        stage = block_stage(block, trace, norms, radius, bits)
        stages.append((stage, node, lambda x, block=block, past=past: block(x, past).out))
        node = trace.out.center
    stages.append((head_stage(net, net.head(node), radius, bits)[0], node, lambda x: net.head(x).out))
    for stage, node, function in stages:
        steepest = np.linalg.svd(stage.jacobian.mid.astype(float))[2][0]
        for vector in steepest, rng.normal(size=node.mid.size):
            v = inside_unit_ball(vector).reshape(node.shape)
            slope = (function(node + v * STEP) - function(node - v * STEP)).reshape(-1) * (1 / (2 * STEP))
            assert (slope - applied(stage.jacobian, v)).norm() <= stage.jacobian.radius
            assert second_derivative(function, node + v * radius, v) <= stage.bend
        assert stage.defect < 2**-110 and (bits < NORMAL or stage.jacobian.radius < 2**-22)


def test_a_local_model_holds_across_its_ball(shared, monkeypatch):
    monkeypatch.setattr(head, "ROWS", 8)
    net, radius = shared.network, power(-36)
    center = Balls.of(net.fixed_start(), BITS)
    model = rebuild(shared, center, radius, FINE)
    value = step(net, center, shared.prefix)
    assert (value - model.value).norm() < 2**-90 and model.value_error < 2**-100
    rng = np.random.default_rng(1)
    for r in radius, radius / 2**10:
        x = inside_unit_ball(rng.normal(size=center.shape)) * r
        miss = (step(net, center + x, shared.prefix) - value - applied(model.jacobian, x)).norm()
        assert miss <= (model.jacobian_error + model.jacobian.radius) * r + model.growth * r * r / 2
    assert model.growth < 2**24 and model.logit_drift < mpq(1, 2**20)
