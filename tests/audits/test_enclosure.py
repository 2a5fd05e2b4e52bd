"""The auditor's Jacobians hold for an mpmath reference, and it confirms a local model only if that is true.

Its bends are tested beside the prover's, in tests/enclosure.
"""

import numpy as np
import pytest
from gmpy2 import mpq
from msgspec.structs import replace

from audits.arithmetic.ellipsoids import Ellipsoid
from audits.arithmetic.matrices import FINE, NORMAL, Matrix
from audits.arithmetic.rationals import power
from audits.first_level.evidence import Local
from audits.first_level.orbits import Passage, Shape
from audits.network.tensors import as_rationals
from audits.outcomes.failures import Rejected
from audits.planning import precision
from audits.second_level.points import jets, models
from audits.second_level.points.models import confirm_model, evaluate, expand
from prover.arithmetic.balls import precise
from prover.certify.saving import Saver
from prover.enclosure.chain import local_model
from prover.model.setting import resolve
from prover.search.floats import FloatMap
from tests import cases, tiny
from tests.enclosure import handmade
from tests.enclosure.reference import first_derivative, mp, norm, reals, reference
from tests.enclosure.sides import Auditor, Set, Truth, middle, value_of
from witnesses.numbers import Array, Dyadic
from witnesses.records.claims import Token


@pytest.mark.parametrize("variants", [(), cases.VARIANTS], ids=["plain", "varied"])
@pytest.mark.parametrize("name", tiny.ARCHITECTURES)
def test_the_value_and_the_jacobian_hold(name, variants, tmp_path, monkeypatch):
    """At 18 bits the rounding is far above that of the comparison, and must be covered."""
    monkeypatch.setattr(precision, "ROWS", 8)
    setting = resolve(cases.problem(tmp_path, name, variants, width=8, layers=2, inner=6, tied=not variants))
    exact, x, radius = reference(setting), FloatMap(setting).start, power(-30)
    ball, point = Ellipsoid(Matrix.identity(len(x)) * radius**2), reals(x).reshape(setting.subject.window, -1)
    v = np.random.default_rng(0).normal(size=len(x))
    v /= np.linalg.norm(v)
    slope = first_derivative(lambda y: value_of(exact, "whole", y), point, reals(v).reshape(point.shape))[0]
    network, prefix = Auditor(setting).shared
    values = evaluate(network, prefix, as_rationals(x), 100)
    for bits in 18, NORMAL:
        own = expand(network, values, [ball], bits)
        assert norm(slope - reals(middle(own.jacobian)) @ reals(v)) <= float(own.sets[0].rounding / radius)
    assert own.sets[0].rounding / radius < 2.0**-16 and values.value.accuracy() > 100
    miss = exact.step(point).ravel() * mp.ldexp(1, values.value.bits) - [int(n) for n in values.value.mid]
    assert (np.abs(miss) <= [int(n) for n in values.value.rad]).all()


@pytest.fixture(scope="module")
@precise
def attained(tmp_path_factory):
    """A local model at 0 of x ↦ x/4 + (3/4) p(x) e₀, with p = σ(2x₀ − 8), and the truth about it."""
    weights = {"embed_tokens.weight": {(1, 0): 1}, "lm_head.weight": {(1, 0): 1}}
    keys = {"temperature": 0.5, "logit_bias": [0, -4, -99, -99], "memory": 0.25}
    setting = resolve(handmade.problem(tmp_path_factory.mktemp("attained"), "llama", weights, **keys))
    model, p = local_model(setting, Array.of_floats(np.zeros(4))), 1 / (1 + np.exp(8))
    return Auditor(setting).shared, model, Saver(model).step(0.0).record, 3 * p * (1 - p) * (1 - 2 * p)


def confirmed(shared, record, floor=None):
    """With a `floor`, from the ball of that radius as a section, which leads into a vast one."""
    passage = None
    if floor:
        here, there = (Shape(Set(np.zeros(4), np.eye(4, 0), x).section(), 4) for x in (floor, 1.0))
        passage = Passage(here, there, mpq(0), [mpq(1, 4)] * 4, power(-60), power(-60))
    try:
        confirm_model(*shared, Local(record, 4), passage, 0, 100)
    except Rejected:
        return False
    return True


def test_the_growth_is_nearly_attained_on_both_sides(attained):
    shared, model, record, true = attained
    assert true <= model.growth < 1.2 * true
    assert confirmed(shared, replace(record, growth=Dyadic.of(1.2 * true)))
    assert not confirmed(shared, replace(record, growth=Dyadic.of(0.999 * true)))


@pytest.mark.parametrize(("share", "holds"), [(1.05, True), (0.999, False)])
def test_the_other_bounds_of_a_local_model_are_confirmed_just_where_they_are_true(attained, share, holds):
    shared, _, record, _ = attained
    miss = 2.0**-20
    value, left = (x.floats() for x in (record.value, record.left))
    value[1], left[2, 3] = miss, miss
    token = Token(0, Dyadic.of(4 - share * miss))
    for changes in [
        {"value": Array.of_floats(value), "value_error": Dyadic.of(share * miss)},
        {"left": Array.of_floats(left), "jacobian_error": Dyadic.of(share * miss)},
        {"token": token, "radius": Dyadic.of(miss)},
    ]:
        assert confirmed(shared, replace(record, **changes)) == holds


@pytest.mark.parametrize(("share", "holds"), [(1.2, True), (0.999, False)])
def test_a_section_confirms_its_ball_just_where_the_bounds_are_true(attained, share, holds, monkeypatch):
    (shared, _, record, true), miss, floor = attained, 2.0**-20, 2.0**-16
    monkeypatch.setattr(models.plan, "one_set", lambda *_: True)
    monkeypatch.setattr(models.plan, "MATRIX_BITS", [NORMAL])
    record, left = replace(record, growth=Dyadic.of(1.2 * true), radius=Dyadic.of(miss)), record.left.floats()
    record = replace(record, token=Token(0, Dyadic.of(3)))
    left[2, 3] = miss
    for changes in [
        {"growth": Dyadic.of(share * true)},
        {"left": Array.of_floats(left), "jacobian_error": Dyadic.of(share * miss)},
        {"token": Token(0, Dyadic.of(4 - share * miss))},
        {"radius": Dyadic.of(floor / share)},
    ]:
        assert confirmed(shared, replace(record, **changes), floor) == holds


@pytest.mark.parametrize("blurred", ["block", "head"])
def test_the_radius_of_a_stage_s_jacobian_counts(attained, blurred, monkeypatch):
    """Real radii are far above the true errors, so a large one is planted."""
    (shared, _, record, _), blur = attained, power(-10)

    def branches(*arguments):
        jet = exact_branches(*arguments)
        jet.jacobian.radius += blur * (blurred == "block")
        return jet

    def by_residual(*arguments):
        jacobian = jets.by_residual(*arguments)
        jacobian.radius += blur * (blurred == "head")
        return jacobian

    exact_branches = jets.Jets.branches
    monkeypatch.setattr(jets.Jets, "branches", branches)
    monkeypatch.setattr(models, "by_residual", by_residual)
    worst = float(blur) * (0.75 if blurred == "head" else 2 * record.left.floats()[0, 0])
    for share, holds in (2, True), (0.999, False):
        assert confirmed(shared, replace(record, jacobian_error=Dyadic.of(share * worst))) == holds


def test_the_reach_of_the_neurons_keeps_the_radius_of_every_rounding(tmp_path, monkeypatch):
    """Every shortening is made coarse."""

    def halved(matrix):
        short = shortened(matrix)
        return Matrix(short.mid, short.exponent - 1, short.radius + short.center.norm / 2)

    shortened = Matrix.shortened
    monkeypatch.setattr(Matrix, "shortened", halved)
    weights = {"gate_proj.weight": {(0, 0): 1}, "up_proj.bias": {0: 1}, "down_proj.weight": {(3, 0): 1}}
    setting = resolve(handmade.problem(tmp_path, "llama", weights))
    around = Set(np.zeros((1, 4)), np.eye(4, 1) / 128, 2.0**-30)
    assert Truth(setting).bend(1, around, Auditor(setting, FINE).bounds(1, around).bend) <= 1
