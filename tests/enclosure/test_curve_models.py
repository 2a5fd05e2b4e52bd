"""Curve models hold between their nodes for the plain method, at accuracies low enough to show a fault."""

from dataclasses import replace
from functools import reduce

import numpy as np
import pytest
from flint import arb, ctx

from prover import Path
from prover.arithmetic.arcs import Rim
from prover.arithmetic.balls import balls, midpoints, point, precise, precision
from prover.enclosure import prefix
from prover.enclosure.curves import head
from prover.enclosure.curves.along import Along
from prover.enclosure.curves.model import _stages, _start, legs
from prover.enclosure.curves.prefix import past_over
from prover.maps.language_family import LanguageFamily
from prover.premises.curves import line
from prover.runtime.errors import NotProved
from prover.search.family import subject_at
from prover.search.floats import FloatMap
from scripts.baseline import plain_enclosure
from tests import cases
from tests.exact import curve_at
from witnesses.numbers import Array

CASES = [(name, (), "log10_temperature") for name in cases.ARCHITECTURES]
CASES += [
    ("qwen2", cases.VARIANTS, "alpha"),
    ("gpt2", cases.VARIANTS, "alpha2"),
    ("olmo2", ("steering",), "alpha"),
    ("gpt_neox", ("steering",), "alpha"),
    ("gemma2", ("window",), "log10_temperature"),
    ("qwen3", (), "log10_temperature"),
    ("llama", ("window",), "memory"),
    ("gpt2", ("blend", "memory"), "blend"),
]
MIDDLE, HALF = 0.0625, 2.0**-9
PLACES = (-1.0, 0.375, 1.0)


@pytest.fixture(scope="module", params=CASES, ids=lambda case: f"{case[0]}-{case[2]}")
def family(request, tmp_path_factory):
    architecture, variants, vary = request.param
    problem = cases.problem(tmp_path_factory.mktemp("case"), architecture, variants, temperature=1.0, width=8)
    return LanguageFamily(problem, vary)


def path_of(family, **changes):
    """A parabola that is no orbit."""
    random, x = np.random.default_rng(0), family.step(family.start[None], np.array([MIDDLE]))[0]
    center = np.stack([x, *(random.normal(size=len(x)) * x.std() * HALF**j for j in (1, 2))])
    parameter, span = Array.of_floats(np.array([MIDDLE, HALF])), (MIDDLE - 2 * HALF, MIDDLE + 2 * HALF)
    fields = {"center": Array.of_floats(center), "value_bits": 64, "jacobian_bits": 24} | changes
    return Path(parameter=parameter, span=span, **fields)


def curve_model(family, path):
    return reduce(lambda state, leg: leg(state), legs(family.setting, family.axes, path), None)


def member(family, value):
    return replace(family.setting, subject=subject_at(family.setting.subject, {family.parameter: value}))


def at(terms, s):
    return curve_at(balls(terms), balls(np.array([s])))[0]


def norm(x):
    return np.linalg.norm(midpoints(x), 2)


@pytest.mark.parametrize("probe", ["direction", "parameter"])
def test_a_curve_model_holds_along_the_curve(family, probe):
    direction = Array.of_floats(np.random.default_rng(1).normal(size=(2, len(family.start))) / 8)
    path = path_of(family, **{"direction": direction} if probe == "direction" else {"free": True})
    model, leads = curve_model(family, path), []
    for s in PLACES:
        with ctx.workprec(400):
            setting, center = member(family, MIDDLE + HALF * s), point(at(path.center, s), 300)
            value, jacobian = plain_enclosure(setting, center, bits=400)
            if probe == "direction":
                derivative = jacobian @ at(direction, s)
            else:
                nearby = (member(family, MIDDLE + HALF * s + side * 2.0**-40) for side in (1, -1))
                derivative = np.subtract(*(plain_enclosure(x, center, bits=400)[0] for x in nearby)) * 2.0**39
            assert norm(value - at(model.value, s)) < model.value_error < 2.0**-45
            assert norm(jacobian - at(model.jacobian, s)) < model.jacobian_error < 2.0**-6
            assert norm(derivative - at(model.probe, s)) < model.probe_error
        logits = FloatMap(setting).logits(center.floats())
        leads.append(logits[model.token] - np.delete(logits, model.token).max())
    assert min(leads) - 1e-3 < model.margin < min(leads)


@pytest.mark.parametrize(
    ("architecture", "variants", "names", "counts"),
    [
        ("qwen2", ("steering", "blend", "window"), ("alpha", "blend"), (3, 2)),
        ("gpt2", (), ("memory", "log10_temperature"), (2, 3)),
        ("llama", ("steering",), ("alpha", "memory"), (3, 1)),
    ],
)
def test_a_curve_model_holds_over_a_box(tmp_path, architecture, variants, names, counts):
    problem = cases.problem(tmp_path, architecture, variants, temperature=1.0, width=8)
    family, half = LanguageFamily(problem, dict.fromkeys(names, ())), HALF / 8
    x = family.step(family.start[None], np.full((1, 2), MIDDLE))[0]
    center = np.random.default_rng(0).normal(size=(*counts, len(x))) * half ** np.indices((*counts, 1)).sum(0)
    center[0, 0], span = x, (MIDDLE - half, MIDDLE + half)
    fields = {"parameter": line(*span), "span": span, "second": span, "center": Array.of_floats(center)}
    model = curve_model(family, path := Path(**fields, value_bits=64, jacobian_bits=24))
    for s, t in (-1.0, 1.0), (0.375, -0.625):
        with ctx.workprec(400):

            def here(terms, s=s, t=t):
                return curve_at(at(terms, s), balls(np.array([t])))[0]

            values = dict(zip(names, (MIDDLE + half * s, MIDDLE + half * t), strict=True))
            setting = replace(family.setting, subject=subject_at(family.setting.subject, values))
            value, jacobian = plain_enclosure(setting, state := point(here(path.center), 300), bits=400)
            assert norm(value - here(model.value)) < model.value_error < 2.0**-45
            assert norm(jacobian - here(model.jacobian)) < model.jacobian_error < 2.0**-6
        logits = FloatMap(setting).logits(state.floats())
        assert 0 < logits[model.token] - np.delete(logits, model.token).max() - model.margin < 0.1


@precise
def test_slopes_bound_the_derivative_on_the_ellipse(family):
    """By the same pass on nearby curves, whose first terms are float values at the arcs' middles."""
    path, network = path_of(family), family.setting.network
    along = Along(
        family.setting, {family.varied: balls(path.parameter)}, past_over(family.setting, family.axes, path)
    )
    node = path.center.floats().reshape(3, family.setting.subject.window, -1)
    nudges = np.eye(node.size)[: node[0].size].reshape(-1, *node.shape) * 1e-7
    for index in range(len(network.blocks)):
        forward = along.on_arcs(index, Rim(4.0, 8), 0)
        block, *moved = (
            along.block(forward, index, Rim(4.0, 8).around(node + u), np.ones(1)) for u in (0, *nudges)
        )
        changes = [
            x.output.terms[0] - block.output.terms[0] - u[0] for x, u in zip(moved, nudges, strict=True)
        ]
        true = np.linalg.norm(np.stack(changes, -1) / 1e-7, 2, (-2, -1))
        assert (true < block.slope).all() and block.slope.max() < 2000 * true.max()


@precision(256)
def test_the_prefix_follows_the_parameter(family, monkeypatch):
    monkeypatch.setattr(prefix, "CHUNK", 2)
    path = path_of(family)
    past = past_over(family.setting, family.axes, path)
    for value in (*path.span, MIDDLE + HALF / 3):
        for layer, true in enumerate(prefix.after_prefix(member(family, value), lambda _, f: f.ops.past)):
            for ours, theirs in zip(
                past.on_digits(layer, {family.varied: np.array(arb(value))}, 6)[layer], true, strict=True
            ):
                assert all(
                    a.overlaps(b) and a.rad() < 2.0 ** (4 - prefix.ACCURACY)
                    for a, b in zip(ours.balls().flat, theirs.balls().flat, strict=True)
                )


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"value_bits": 8}, "no validity ball"),
        ({"jacobian_bits": 1, "value_bits": 8}, "below 1|no validity ball"),
    ],
)
def test_too_low_a_degree_is_refused(family, changes, reason):
    with pytest.raises(NotProved, match=reason):
        curve_model(family, path_of(family, **changes))


def test_a_parameter_outside_the_span_is_refused(family):
    path = path_of(family)
    fields = {name: getattr(path, name) for name in path.__struct_fields__}
    with pytest.raises(NotProved, match="span"):
        curve_model(family, Path(**fields | {"span": (MIDDLE, MIDDLE + HALF)}))


@precise
def test_an_ellipse_may_not_hold_the_temperature_0():
    """Its boundary alone would do for a reciprocal."""
    temperature = np.array([[0.5], [0.125]])
    assert Rim(4.0, 48).around(temperature).off_the_cut()
    assert (1 / Rim(32.0, 48).around(temperature)).size.max() < 1
    with pytest.raises(NotProved, match="analytic"):
        Rim(32.0, 48).around(temperature).off_the_cut()


@precise
def test_a_coarse_head_holds_the_sharp_one(family, monkeypatch):
    monkeypatch.setattr(head, "FEW", 4)
    path = path_of(family)
    stages, index = _stages(family.setting, family.axes, path), len(family.setting.network.blocks)
    nodes = stages.at_nodes(_start(family.setting, family.axes, path)[0], (5,), 5)
    sharp, coarse = (stages._jacobians(index, *nodes, allowed) for allowed in (0.0, 2.0**-8))
    assert all(np.linalg.norm(a.mid - b.mid, 2) < a.rad + b.rad for a, b in zip(sharp, coarse, strict=True))
    assert sharp[0].rad < 2.0**-30 < coarse[0].rad < 2.0**-4
