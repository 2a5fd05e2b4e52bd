"""The auditor's rules for the exact GELU, caps, ReLUs, experts and scaled entries hold, and are tight."""

import random
from functools import partial

import mpmath
import numpy as np
import pytest
from gmpy2 import mpq
from numpy.polynomial.chebyshev import chebval

import audits
from audits.arithmetic.analytic import disc
from audits.arithmetic.arcs import Arcs
from audits.arithmetic.balls import Balls
from audits.arithmetic.ellipsoids import Ellipsoid
from audits.arithmetic.gaussian import density, distribution
from audits.arithmetic.matrices import FINE, Matrix
from audits.arithmetic.rationals import power
from audits.arithmetic.sizes import Sizes
from audits.network.activations import named
from audits.network.caps import Cap
from audits.network.tensors import as_balls, as_rationals
from audits.network.values import Values
from audits.outcomes.failures import Imprecise, Rejected
from audits.second_level.curves import caps, rebuild
from audits.second_level.curves.slopes import Sloped, Slopes
from audits.second_level.curves.varying import Varying
from audits.second_level.matrices import BITS, weights
from audits.second_level.points.jets import Jets
from audits.second_level.points.models import evaluate, expand
from audits.second_level.sequences import compute_prefix
from audits.second_level.workers import Workers
from prover import Problem, Prompt, certify_orbit, certify_window
from prover.model.setting import resolve
from tests import published
from tests.audits.mutants import put
from tests.audits.networks import network, step
from tests.audits.test_arithmetic import ball_and_member, holds, oracle
from tests.audits.test_curve_arithmetic import exactly, middle
from tests.audits.test_interval_models import length, true_map
from tests.enclosure import test_architectures as architectures
from tests.enclosure import test_rules as cases
from tests.enclosure.sides import Auditor, Set, Truth
from tests.model.helpers import editing_tensors
from witnesses.archive import write
from witnesses.numbers import Dyadic


def floats(x):
    return (x.mid * power(-x.bits)).astype(float)


@pytest.mark.parametrize("bits", [4, 39, 40, 176, 600])
def test_the_normal_distribution(bits):
    for size in -2, 1, 3, 6:
        a, x = ball_and_member(random.Random(bits), (20,), bits, size, spread=size % 2)
        assert holds(distribution(a), oracle(mpmath.ncdf, x, bits))
        assert distribution(a).accuracy() >= bits - 3
        assert bits < 30 or holds(density(a), oracle(mpmath.npdf, x, bits))


@pytest.mark.parametrize(
    ("name", "f"), [("gelu", lambda x: x * cases.phi(x)), ("gelu_fast", cases.fast_gelu)]
)
def test_the_derivatives_of_a_neuron(name, f):
    rule, g, drift = named(name), np.array([-8, -4, -1, 0, 0.5, 2, 8]), 1 / 16
    switch = rule.switch(x := as_balls(g, BITS))
    second, third = rule.second(x, switch), rule.third(x, switch, Sizes(g * 0 + drift), None)
    for order, found in enumerate([x * switch, rule.first(x, switch), second]):
        np.testing.assert_allclose(floats(found), cases.derivatives(f, g, order).real, 1e-12, 1e-40)
    true = np.abs(cases.derivatives(f, g + np.linspace(-drift, drift, 3)[:, None], 3)).max(0)
    assert 0.7 < (true / third.floats).max() <= 1


@pytest.mark.parametrize(
    ("rule", "value", "f"),
    [
        (named("gelu"), cases.phi, lambda x: x * cases.phi(x)),
        (Cap(mpq(2)), *[lambda x: 2 * mpmath.tanh(x / 2)] * 2),
    ],
    ids=["GELU", "cap"],
)
def test_values_and_slopes_on_arcs(rule, value, f):
    centers, radius = np.array([0, 0.05j, 1 + 0.5j, -3 - 1j, 2 + 2j, 100 + 1j]), 1 / 64
    found, slope = rule.on_arcs(Arcs.near(centers) + disc(mpq(radius)))
    points = centers + 0.999 * radius * np.exp(2j * np.pi * np.arange(8) / 8)[:, None]
    center, spread = middle(found, 0)
    assert 0.8 < (np.abs(cases.derivatives(value, points, 0) - center) / spread).max() <= 1
    assert 0.9 < (np.abs(cases.derivatives(f, points, 1)) / middle(abs(slope), 0)[1]).max() <= 1


@pytest.mark.parametrize(("rule", "z"), [(named("gelu"), 600j), (Cap(mpq(1)), 2j)])
def test_arcs_far_from_the_real_line_are_refused(rule, z):
    with pytest.raises(Imprecise, match="Lemma 20"):
        rule.on_arcs(Arcs.near(np.array([z])))


def test_a_relu_of_a_ball_about_zero_holds_both_sides():
    g = Balls(np.array([1, -1, 8, -8], object) << 40, np.array([4] * 4, object) << 40, 42)
    for side in -1, 1:
        assert holds(g * named("relu").switch(g), np.maximum(g.mid + side * g.rad, 0) * power(-42))


@pytest.mark.parametrize("name", cases.BENDS)
def test_a_bend_is_nearly_attained(name, tmp_path):
    (kind, entries, *rest), part, x, along, least = cases.BENDS[name]
    entries = entries | {"embed_tokens.weight": {(..., 2): 1}} if "moe" in kind else entries
    setting = resolve(cases.problem(tmp_path, kind, entries, *rest))
    around = Set(np.array([x], float), np.array([along], float).T, 2.0**-30)
    own = 0 if kind == "opt-350m" else part  # here the norm after a sum belongs to its block
    assert least < Truth(setting).bend(part, around, Auditor(setting, FINE).bounds(own, around).bend) <= 1


def test_the_lead_of_capped_logits_is_nearly_attained(tmp_path):
    config = {"final_logit_softcapping": 1.0}
    setting = resolve(cases.problem(tmp_path, "gemma-2", cases.HEAD, config, [0, -5, -30, -30]))
    around = Set(np.array([[-0.66, 0, 0, 0]]), np.array([[0.125, 0, 0, 0]]).T, 2.0**-30)
    central, least = Truth(setting).lead("head", around)
    assert 0.85 < (central - least) / (central - Auditor(setting).bounds("head", around).lead) <= 1


@pytest.mark.parametrize("name", architectures.CASES)
def test_the_jacobian_and_the_bend_hold_at_three_positions(name, tmp_path):
    model = published.checkpoint(tmp_path, name, **architectures.CASES[name])
    setting = resolve(Problem(model=model, prompt=Prompt(token_ids=[3, 17, 5]), temperature=0.5, window=3))
    auditor, rng, tiny = Auditor(setting), np.random.default_rng(0), power(-60)
    net, prefix = auditor.shared
    x, v = as_rationals(rng.normal(0, 0.25, (2, net.dimension)))
    own = expand(net, evaluate(net, prefix, x, 100), [Ellipsoid(Matrix.identity(len(x)) * power(-60))], FINE)
    moved, central = (step(net, Balls.of(point, BITS), prefix) for point in (x + v * tiny, x))
    slope = floats((moved - central)[-net.width :] * 2**60)
    assert np.abs(slope - (exactly(own.jacobian) @ v).astype(float)).max() < 1e-10

    around = Set(x.astype(float).reshape(3, -1), rng.normal(size=(len(x), 1)) * 2.0**-22, 2.0**-32)
    assert 1e-4 < Truth(setting).bend("whole", around, auditor.bounds("whole", around).bend) <= 1


@pytest.mark.parametrize("name", ["pythia", "qwen3", "mistral-v0.1", "gemma-2", "phi-1.5", "phi-4-mini"])
def test_blocks_on_real_arcs_hold_their_values_and_slopes(name, tmp_path):
    net = network(published.checkpoint(tmp_path, name, **architectures.CASES[name]), window=3)
    h, fine = (
        as_balls(np.random.default_rng(0).normal(size=(3, net.hidden)), BITS),
        partial(weights, bits=FINE),
    )
    inputs = [Sloped(Arcs.of(h[i : i + 1]), disc(mpq(1))) for i in range(3)]
    for block, cache in zip(net.blocks, compute_prefix(net, BITS, 120, Workers()), strict=True):
        values = Values(net.state_paths, cache)
        outputs, jets = values.block(block, h), Jets(values.traces, slice(0, 3), fine, FINE, [])
        body = exactly(jets.block(block, jets.input).jacobian).astype(float) - np.eye(3 * net.hidden)
        past = [Arcs.of(part)[None] for part in cache or ()]
        for i, out in enumerate(Slopes(fine, past).block(block, inputs)):
            center, spread = middle(out.value, 0)
            assert (np.abs(center - floats(outputs[i])) <= spread).all() and spread.max() < 0.05
            true = np.linalg.norm(np.split(body, 3)[i], 2)
            assert true <= out.whole.upper() < 2048 * true


def test_a_capped_lead_that_dips_inside(tmp_path):
    net = network(published.checkpoint(tmp_path, "gemma-2", final_logit_softcapping=2.0))
    rows, terms = net.output.weight.read(), np.random.default_rng(0).normal(size=(6, net.width)) / 4
    terms[0] += 4 * rows[3]
    logits = 2 * np.tanh(chebval(np.linspace(-1, 1, 20001), terms @ rows.T) / 2)
    true, curve = (logits[3] - np.delete(logits, 3, 0)).min(), as_balls(terms, 100)
    assert true - 2**-14 < caps.lead(net, curve, 3, mpq(true)) <= true
    assert caps.lead(net, curve, 3, mpq(-1000)) <= true


def test_a_curve_model_with_a_scaled_entry_and_caps_holds(tmp_path, monkeypatch):
    caps = {"attn_logit_softcapping": 4.0, "final_logit_softcapping": 2.0}
    model = published.checkpoint(tmp_path / "model", "gemma-2", 1, scale=0.5, **caps)
    given = Problem(model=model, prompt=Prompt(token_ids=[3, 17, 5]), temperature=1.0)
    result, calls, exact = (
        certify_window(given, "log10_temperature", low=0, high=2.0**-8),
        [],
        rebuild.closed,
    )
    result.save(tmp_path / "window.zip")
    monkeypatch.setattr(rebuild, "closed", lambda *x: calls.append((*x[:4], exact(*x))) or calls[-1][-1])
    assert audits.audit(tmp_path / "window.zip").reason is None
    maps, parameters, saved, _, own = calls[0]
    s, tiny, v = mpq(3, 8), power(-100), as_rationals(np.random.default_rng(0).normal(size=saved.dimension))
    f, c = true_map(maps, {None: chebval(s, parameters[None])}), chebval(s, saved.center())
    assert length(f(c) - chebval(s, own.value.mid * power(-own.value.bits))) <= own.bounds.value_error
    a = chebval(s, np.array([exactly(term) for _, term in sorted(own.jacobian.items())]))
    error = own.bounds.jacobian_error + sum(term.radius for term in own.jacobian.values())
    assert length((f(c + v * tiny) - f(c)) / tiny - a @ v) <= error * length(v) < 2**-16


@pytest.mark.parametrize(("name", "reason"), [("opt-125m", "ReLU"), ("olmoe", "router")])
def test_what_is_not_analytic_has_no_curve_models(name, reason, tmp_path):
    net = network(published.checkpoint(tmp_path, name))
    h = [Sloped(Arcs.of(as_balls(np.sin(np.arange(16.0))[None], BITS)), disc(mpq(1)))]
    with pytest.raises(Rejected, match=f"layer 0: a {reason}.* not analytic"):
        Slopes(partial(weights, bits=FINE)).block(net.blocks[1], h)


def test_a_norm_after_a_sum_has_no_curve_models(tmp_path):
    model = published.checkpoint(tmp_path, "opt-350m", activation_function="gelu", word_embed_proj_dim=16)
    with pytest.raises(Rejected, match="no curve models"):
        Varying.of(network(model), None)


@pytest.mark.parametrize(
    ("name", "words"), [("opt-125m", "layer 0: neuron 1"), ("olmoe", "layer 0: the router")]
)
def test_a_set_is_confirmed_just_while_it_holds_no_tie(name, words, tmp_path):
    shared, d = Auditor(resolve(cases.problem(tmp_path, name, cases.MARGINS[name][0]))).shared, 2.0**-30
    distance = d / 2**0.5 if name == "opt-125m" else d

    def on_ball(d, radius):
        ball = Ellipsoid(Matrix.identity(4) * mpq(radius) ** 2)
        return expand(shared[0], evaluate(*shared, as_rationals(np.array([d, 0, 1, 0.0])), 100), [ball], FINE)

    assert on_ball(d, 0.99 * distance).sets
    for center, radius in (d, 1.001 * distance), (-d, 1.001 * distance), (0.0, 2.0**-60):
        with pytest.raises(Rejected, match=words):
            on_ball(center, radius)


def test_a_tie_in_the_prefix_names_the_layer(tmp_path):
    with editing_tensors(published.checkpoint(tmp_path, "olmoe") / "model.safetensors") as tensors:
        tensors["model.layers.0.mlp.gate.weight"][:] = 0
    with pytest.raises(Rejected, match="layer 0: the router may tie"):
        compute_prefix(network(tmp_path, token_ids=[1]), BITS, 120, Workers())


@pytest.mark.parametrize(("name", "words"), [("opt-125m", "neuron 1"), ("olmoe", "the router's choice")])
def test_a_local_model_whose_ball_reaches_a_tie_is_rejected(name, words, tmp_path):
    """Every embedding lies near the tie. The other neurons are pruned, and may sit on their kinks."""
    entries = cases.MARGINS[name][0] | {"embed_tokens.weight": {(..., 0): 2.0**-12, (..., 2): 1}}
    archive = certify_orbit(
        cases.problem(tmp_path, name, entries, bias=[3, 0, 0, 0]), tolerance=False
    ).archive
    reasons = []
    for radius in archive.models[0].radius, Dyadic(1, -11):
        write(put(archive, ("models", 0, "radius"), radius), tmp_path / "orbit.zip")
        reasons.append(audits.audit(tmp_path / "orbit.zip", model=tmp_path / "model").reason)
    assert reasons[0] is None and f"local model 0: layer 0: {words}" in reasons[1]
