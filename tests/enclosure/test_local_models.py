"""The prover's local models, set models and prefixes hold for an mpmath reference, and are tight."""

from dataclasses import replace

import numpy as np
import pytest
from flint import ctx

from prover import Path, Prompt
from prover.arithmetic.balls import balls, midpoints, radii
from prover.arithmetic.digits import moved
from prover.arithmetic.matrices import Matrix
from prover.enclosure import chain, descent, long, prefix
from prover.enclosure.chain import local_model
from prover.enclosure.curves.prefix import stored_past
from prover.model.setting import resolve
from prover.premises.local import Shape
from prover.runtime.errors import NotProved
from prover.search.floats import FloatMap
from scripts.baseline import plain_enclosure
from tests import cases
from tests.enclosure import handmade
from tests.enclosure.reference import Reals, first_derivative, jacobian_of, mp, norm, reals, reference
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


def matrix_of(model):
    """A, without rounding."""
    size, carry = len(model.jacobian), mp.mpf(model.carry)
    moved = reals(np.eye(size, k=model.shift or size))
    return reals(model.jacobian) + reals(np.eye(size)) * carry + moved * (1 - carry)


def miss_of(model, exact, x):
    return (jacobian_of(exact.step, x) - matrix_of(model)).astype(float)


def lead_of(token, exact, x):
    logits = exact.last_logits(x)[0]
    return logits[token] - max(np.delete(logits, token))


def test_the_local_model_holds_at_the_center_and_across_the_ball(case):
    setting, center, model, exact = case
    c = Reals().constant(center).reshape(setting.subject.window, -1)
    assert norm(exact.step(c).ravel() - Reals().constant(model.value)) <= model.value_error
    assert np.linalg.norm(miss_of(model, exact, c), 2) <= model.jacobian_error
    steepest = reals(np.linalg.svd(model.jacobian)[2][0].reshape(c.shape) * (1 - 1e-12)) * model.radius
    assert np.linalg.norm(miss_of(model, exact, c + steepest), 2) <= model.growth * model.radius
    for s in -1, -0.5, 0, 0.5, 1:
        least = model.margin + (1 - abs(s)) * model.margin_gain
        assert least <= lead_of(model.token, exact, c + steepest * s) < least + 2 * model.margin_gain


def test_the_local_model_is_tight(case):
    _, _, model, _ = case
    assert model.value_error < 2.0**-30 * np.linalg.norm(model.value.floats())
    assert model.jacobian_error < 2.0**-30 * np.linalg.norm(model.matrix(), 2)
    assert model.radius >= 2.0**-26


def test_the_plain_method_agrees(case):
    setting, center, model, _ = case
    value, jacobian = plain_enclosure(setting, center, 2.0**-640)
    assert max(radii(value).max(), radii(jacobian).max()) < 2.0**-500
    with ctx.workprec(200):
        assert np.linalg.norm(midpoints(value - balls(model.value))) <= model.value_error
        assert np.linalg.norm(midpoints(jacobian - balls(model.matrix())), 2) <= model.jacobian_error


def test_a_set_model_holds_for_the_whole_state(case):
    """What the window and the memory do to the image, the bend and the noise."""
    setting, center, _, exact = case
    c, error = Reals().constant(center).reshape(setting.subject.window, -1), 2.0**-10
    thin = np.random.default_rng(0).normal(size=(c.size, 1)) * 2.0**-17
    model = chain.set_model(setting, center, Shape(Array.of_floats(thin), 2.0**-40), error)
    y, new = reals(thin.reshape(c.shape)), slice(-setting.network.width, None)
    forth, back, central = (exact.step(c + y * s).ravel() for s in (1, -1, 0))
    odd = ((forth - back) / 2).astype(float)
    assert np.linalg.norm(odd - model.image.mid[:, 0] * np.sign(thin[0])) < np.linalg.norm(model.bend.mid)
    logits = exact.last_logits(c + y)
    signs = np.sign(setting.network.embedding[:, 0].astype(float))
    noisy = exact.advance(c + y, exact.average(exact.probabilities(logits + reals(signs * error)))).ravel()
    for axes, point in (model.bend, forth + back - central * 2), (model.noise, (noisy - forth) / error):
        assert not axes.mid[: new.start].any() and norm(point[: new.start]) < 2.0**-250
        assert np.linalg.norm(np.linalg.solve(axes.mid[new], point[new].astype(float))) <= 1


@pytest.mark.parametrize("blurred", ["block_stage", "Head"])
def test_the_radius_of_a_stage_s_jacobian_reaches_the_models(blurred, tmp_path, monkeypatch):
    """Real radii are far above the true errors, so this one is planted: large, and used up."""

    def blur(stage):
        error = np.zeros((4, 4))
        error[0, 0] = 2.0**-10
        return replace(stage, jacobian=Matrix(stage.jacobian.mid + error, stage.jacobian.rad + error[0, 0]))

    def head(*arguments):
        result = exact_stage(*arguments)
        result.stage = blur(result.stage)
        return result

    exact_stage = getattr(chain, blurred)
    monkeypatch.setattr(chain, blurred, head if blurred == "Head" else lambda *x: blur(exact_stage(*x)))
    weights = {"embed_tokens.weight": {(1, 0): 1}, "lm_head.weight": {(1, 0): 1}}
    setting = resolve(handmade.problem(tmp_path, "llama", weights, memory=0.25))
    center, exact = Array.of_floats(np.zeros(4)), reference(setting)
    model, true = local_model(setting, center), jacobian_of(exact.step, reals(np.zeros((1, 4))))
    assert 0.65 < np.linalg.norm((true - matrix_of(model)).astype(float), 2) / model.jacobian_error <= 1
    image = chain.set_model(setting, center, Shape(Array.of_floats(np.eye(4, 1) / 1024), 2.0**-30), 1.0).image
    assert 0.9 < abs(true[0, 0] / 1024 - image.mid[0, 0]) / image.rad <= 1


@pytest.mark.parametrize(("chunk", "few"), [(1, long.FEW), (4, 0), (prefix.CHUNK, long.FEW)])
def test_the_prefix_holds_the_reference_even_if_the_first_precision_is_too_low(
    case, chunk, few, monkeypatch, tmp_path
):
    monkeypatch.setenv("ORBITPROOF_CACHE", str(tmp_path))
    monkeypatch.setattr(prefix, "CHUNK", chunk)
    monkeypatch.setattr(long, "FEW", few)
    monkeypatch.setattr(descent, "LOSS_PER_BLOCK", -10)
    setting, _, _, exact = case
    for _ in "computed", "read from the cache":
        prefix._latest.clear()
        for pair, truths in zip(prefix.stored_prefix(setting)[1], exact.ops.past, strict=True):
            for x, true in zip(pair, truths, strict=True):
                misses = (np.frompyfunc(lambda y: mp.mpf(y.mid()), 1, 1)(x.balls()) - true).astype(float)
                errors = moved(x.errors[..., 0], -x.places)
                assert (
                    np.linalg.norm(misses, axis=-1) <= errors
                ).all() and errors.max() < 2.0**-prefix.ACCURACY


@pytest.mark.parametrize("guess", [-13, -11, -9])
def test_the_prefix_of_a_curve_keeps_its_accuracy_when_the_precision_barely_suffices(
    guess, tmp_path, monkeypatch
):
    monkeypatch.setenv("ORBITPROOF_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(prefix, "CHUNK", 1)
    monkeypatch.setattr(descent, "GUARD", 12)
    monkeypatch.setattr(descent, "LOSS_PER_BLOCK", guess)
    weights = {"embed_tokens.weight": {1: [1, 2, 3, 4]}, "k_proj.weight": {...: 3}, "v_proj.weight": {...: 3}}
    problem = handmade.problem(tmp_path, "llama", weights, flat=False)
    setting = resolve(problem.replace(prompt=Prompt(token_ids=[1] * 24)))
    nowhere = Array.of_floats(np.zeros((1, 4)))
    path = Path(parameter=nowhere, span=(0, 1), center=nowhere, value_bits=64, jacobian_bits=24)
    (stored,), (true,) = stored_past(setting, [None], path), reference(setting).ops.past
    assert (
        np.abs(np.frompyfunc(mp.mpf, 1, 1)(stored.center.balls())[0] - np.array(true)).max()
        <= 2.0**-prefix.ACCURACY
    )


def test_the_ambient_precision_changes_nothing(case):
    setting, center, model, _ = case
    with ctx.workprec(8):
        again = local_model(setting, center)
    assert (again.value, again.growth, again.margin) == (model.value, model.growth, model.margin)


@pytest.mark.parametrize("size", [1e200, 1e308])
def test_a_huge_center_gives_a_true_model_or_none(case, size):
    """A norm makes the soft token all but constant out there, so a model may well exist."""
    setting, center, _, _ = case
    far = Array.of_floats(np.sign(center.floats()) * size)
    try:
        model = local_model(setting, far)
    except NotProved:
        return
    with mp.workprec(1400):
        exact, c = reference(setting), Reals().constant(far).reshape(setting.subject.window, -1)
        assert norm(exact.step(c).ravel() - Reals().constant(model.value)) <= model.value_error
        last = reals(np.eye(c.size)[-1].reshape(c.shape))
        column = first_derivative(exact.step, c + last * model.radius, last).ravel()
        assert norm(column - matrix_of(model)[:, -1]) <= model.jacobian_error + model.growth * model.radius
        assert model.margin <= lead_of(model.token, exact, c)
