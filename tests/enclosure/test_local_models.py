"""Local models and stages hold for an mpmath reference, and are tight."""

import numpy as np
import pytest
from flint import arb, ctx

from prover.arithmetic.balls import balls, midpoints, precise, radii
from prover.baseline.plain import plain_enclosure
from prover.enclosure import prefix, stages
from prover.enclosure.chain import local_model
from prover.enclosure.values import Balls
from prover.enclosure.weights import weight_norms
from prover.errors import NotProved
from prover.model.forward import Forward
from prover.model.setting import resolve
from prover.search.floats import FloatMap
from tests import cases
from tests.enclosure.reference import Reals, first_derivative, mp, norm, reals, reference, second_derivative
from witnesses.numbers import Array

CASES = [(name, ()) for name in cases.ARCHITECTURES] + [("qwen2", cases.VARIANTS), ("gpt2", cases.VARIANTS)]


@pytest.fixture(scope="module", params=CASES, ids=lambda case: "-".join([case[0], *case[1][:1]]))
def case(request, tmp_path_factory):
    setting = resolve(
        cases.problem(tmp_path_factory.mktemp("case"), *request.param, temperature=1.0, width=8)
    )
    floats = FloatMap(setting)
    center = Array.of_floats(floats.step(floats.start))
    return setting, center, local_model(setting, center), reference(setting)


def units(random, count, shape):
    return [reals(v / np.linalg.norm(v) * (1 - 1e-12)) for v in random.normal(size=(count, *shape))]


def jacobian_of(function, x):
    axes = reals(np.eye(x.size).reshape(x.size, *x.shape))
    return np.array([first_derivative(function, x, axis).ravel() for axis in axes]).T


def test_the_local_model_holds_at_the_center_and_across_the_ball(case):
    setting, center, model, exact = case
    c = Reals().constant(center).reshape(setting.subject.window, -1)
    assert norm(exact.step(c).ravel() - Reals().constant(model.value)) <= model.value_error
    for r, direction in zip([0, model.radius], units(np.random.default_rng(0), 2, c.shape), strict=True):
        x = c + direction * r
        miss = (jacobian_of(exact.step, x) - model.matrix()).astype(float)
        assert np.linalg.norm(miss, 2) <= model.jacobian_error + model.growth * r
        assert norm(second_derivative(exact.step, x, direction)) <= model.growth
        logits = exact.last_logits(x)[0]
        assert model.margin <= logits[model.token] - max(np.delete(logits, model.token)) < model.margin + 1e-4


def test_the_local_model_is_tight(case):
    _, _, model, _ = case
    assert model.value_error < 2.0**-30 * np.linalg.norm(model.value.floats())
    assert model.jacobian_error < 2.0**-30 * np.linalg.norm(model.matrix(), 2)
    assert model.radius > 2.0**-36


def test_the_plain_method_agrees(case):
    setting, center, model, _ = case
    value, jacobian = plain_enclosure(setting, center, 2.0**-640)
    assert max(radii(value).max(), radii(jacobian).max()) < 2.0**-500
    with ctx.workprec(200):
        assert np.linalg.norm(midpoints(value - balls(model.value))) <= model.value_error
        assert np.linalg.norm(midpoints(jacobian - balls(model.matrix())), 2) <= model.jacobian_error


@pytest.mark.parametrize("index", [0, 1, "head"])
@precise
def test_each_stage_bounds_its_second_derivative_on_a_large_ball(case, index):
    """One stage is much less overestimated than the chain, so a wrong formula shows here."""
    setting, center, _, exact = case
    ops, radius = Balls(prefix.past(setting)), 2.0**-10
    forward = Forward(ops, setting.network, setting.subject)
    node = center.floats().reshape(setting.subject.window, -1) + 0.1
    if index == "head":
        stage, _ = stages.head_stage(forward, ops, balls(node), arb(radius))
    else:
        stage = stages.block_stage(forward, ops, weight_norms(setting), index, balls(node), arb(radius))

    def function(h):
        return (
            exact.average(exact.probabilities(exact.logits(h[-1:])))
            if index == "head"
            else exact.block(index, h)
        )

    h = reals(node)
    at_node = jacobian_of(function, h)
    assert np.linalg.norm((at_node - stage.jacobian.mid).astype(float), 2) <= float(stage.jacobian.rad)
    # A few rounds of power iteration find a direction of nearly the largest bend.
    direction, worst = units(np.random.default_rng(1), 1, node.shape)[0], 0
    for _ in range(3):
        change = ((jacobian_of(function, h + direction * radius) - at_node) / radius).astype(float)
        _, singular, right = np.linalg.svd(change)
        direction, worst = reals(right[0].reshape(node.shape) * (1 - 1e-12)), max(worst, singular[0])
    assert worst <= float(stage.bend) < worst * 2**14


@pytest.mark.parametrize("chunk", [1, 4, prefix.CHUNK])
def test_the_prefix_holds_the_reference_even_if_the_first_precision_is_too_low(case, chunk, monkeypatch):
    monkeypatch.setattr(prefix, "CHUNK", chunk)
    setting, _, _, exact = case
    monkeypatch.setattr(prefix, "LOSS_PER_BLOCK", -10)
    computed, _ = prefix.enclose_text(setting.network, setting.subject)
    for enclosed in (computed, precise(prefix.past)(setting)):
        for x, true in zip(np.array(enclosed).flat, np.array(exact.ops.past).flat, strict=True):
            assert abs(mp.mpf(x.mid()) - true) <= float(x.rad()) < 2.0**-103


def test_the_ambient_precision_changes_nothing(case):
    setting, center, model, _ = case
    with ctx.workprec(8):
        again = local_model(setting, center)
    assert (again.value, again.growth, again.margin) == (model.value, model.growth, model.margin)


@pytest.mark.parametrize("size", [1e200, 1e308])
def test_overflow_ends_as_not_proved(case, size):
    setting, center, _, _ = case
    with pytest.raises(NotProved):
        local_model(setting, Array.of_floats(np.sign(center.floats()) * size))
