"""Known answers, through the map protocol."""

import math
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest

import audits
from prover import BadInput, FormulaMap, LocalModel, certify_fate, certify_orbit
from tests.maps import henon, logistic
from witnesses.numbers import Array


def consistent(result, folder):
    result.save(folder / "proof.zip")
    return audits.audit(folder / "proof.zip", witnesses_only=True).verdict == "consistent"


@pytest.mark.parametrize("r", [3.1, 3.2, 3.44])
def test_the_logistic_two_cycle(r, tmp_path):
    result = certify_orbit(logistic(r))
    (orbit,) = result.facts.orbits
    assert (orbit.period, orbit.stability) == (2, "attracting")
    assert abs(4 + 2 * r - r * r) <= orbit.multiplier_bound <= 2 * abs(4 + 2 * r - r * r)
    root = math.sqrt((r + 1) * (r - 3))
    np.testing.assert_allclose(
        np.sort(result.centers()[0], 0).ravel(), (r + 1 + np.array([-root, root])) / (2 * r)
    )
    assert consistent(result, tmp_path)


@pytest.mark.parametrize(
    ("a", "b", "period", "point", "multiplier"),
    [
        (1.399922051, 0.3, 25, (0.50495598745099179, 0.19209599385418991), 0.96),
        (1.4, 0.2999999774905, 28, (1.2423558683041482, 0.031700611209231254), 0.137),
        (1.3999964733062, 0.3, 39, (0.35247098868782345, -0.13980337302081869), 0.1),
    ],
)
def test_sinks_beside_the_classical_henon_map(a, b, period, point, multiplier, tmp_path):
    map_, centers = henon(a, b), [np.array([point])]
    while len(centers) < period:
        centers.append(map_.step(centers[-1]))
    result = certify_orbit(map_, centers=[np.concatenate(centers)])
    (orbit,) = result.facts.orbits
    assert (orbit.period, orbit.stability) == (period, "attracting")
    assert multiplier <= orbit.multiplier_bound < 1 and consistent(result, tmp_path)


@pytest.mark.parametrize(("rate", "shear"), [(0.1, 1e3), (0.1, 1e6), (0.99, 100), (0, 1e3), (0.9999, 0)])
def test_a_linear_map_attracts_however_far_it_first_stretches(rate, shear, tmp_path):
    map_ = FormulaMap(lambda x, y: [rate * x + shear * y, rate * y], [1, 1], "shear")
    result = certify_orbit(map_, centers=[np.zeros((1, 2))])
    (orbit,) = result.facts.orbits
    assert orbit.stability == "attracting" and rate <= orbit.multiplier_bound < 1
    assert consistent(result, tmp_path)


def test_a_start_that_is_no_float_is_refused():
    with pytest.raises(BadInput, match="start"):
        FormulaMap(lambda x: [x / 2], [Fraction(1, 10)], "half")


def test_a_repeller_with_complex_multipliers(tmp_path):
    spiral = FormulaMap(lambda x, y, z: [x - y + z * z, x + y, 0.2 * z + np.sin(x)], [0, 0, 0], "spiral")
    result = certify_orbit(spiral, centers=[[[1e-3, 0, 0]]])
    (orbit,) = result.facts.orbits
    assert orbit.stability == "unstable"
    assert 1 < orbit.multiplier_floor <= 2**0.5 <= orbit.multiplier_bound
    assert consistent(result, tmp_path)


def test_a_multiplier_on_the_unit_circle_is_undecided(tmp_path):
    result = certify_orbit(FormulaMap(lambda x: [-x + x * x], [0], "flip"))
    assert result.facts.orbits[0].stability == "undecided"
    assert consistent(result, tmp_path)


def test_points_of_the_basin_balls_do_converge():
    map_ = henon(1.0)
    result = certify_orbit(map_)
    (centers,), (claim,) = result.centers(), result.archive.claim.orbits
    angles = np.linspace(0, 7, 50)
    for center, radius in zip(centers, claim.stability.radii, strict=True):
        x = center + float(radius) * np.stack([np.cos(angles), np.sin(angles)], 1)
        for _ in range(100 * len(centers)):
            x = map_.step(x)
        assert np.abs(x - center).max() < 1e-12


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"period": 3}, "wrong"),
        ({"period": 4}, "not primitive"),
        ({"centers": [[[0.51], [0.8], [0.51], [0.8]]]}, "not primitive"),
        ({"centers": [[[0.51], [0.8]], [[0.8], [0.51]]]}, "same orbit"),
        ({"centers": [[[0.1], [0.3], [0.9]]]}, "period 3"),
    ],
)
def test_false_claims_about_an_orbit(arguments, reason):
    result = certify_orbit(logistic(3.2), **arguments)
    assert (result.proved, result.archive) == (False, None)
    assert reason in result.reason


def test_no_orbit_and_no_fate_in_chaos_or_at_infinity():
    assert "chaotic" in certify_orbit(henon(1.4)).reason
    assert "chaotic" in certify_fate(henon(1.4)).reason
    assert "infinity" in certify_fate(henon(1.0), start=[9, 9]).reason
    assert "not attract" in certify_fate(logistic(3.2), start=[0]).reason


def test_fate(tmp_path):
    result = certify_fate(logistic(3.2), start=[0.01])
    x = np.array([[0.01]])
    for _ in range(len(result.facts.transient_token_ids) + 200):
        x = logistic(3.2).step(x)
    assert x[0] == pytest.approx(result.centers()[0][result.archive.claim.phase])
    assert consistent(result, tmp_path)


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: [np.sqrt(x * x + 1e-9) / 2],
        lambda x: [1e-12 / (x + 1e-4)],
        lambda x: [x / 2 + 0 * np.log(x + 1e-6)],
    ],
)
def test_a_singularity_in_the_ball_is_not_proved(formula):
    assert not certify_orbit(FormulaMap(formula, [1e-6], "singular")).proved


@pytest.mark.parametrize(
    "centers", [[[[np.nan]]], [[[1, 2]]], [np.zeros((0, 1))], [[["a"]]], np.ones((2, 1))]
)
def test_bad_centers(centers):
    with pytest.raises(BadInput, match="centers"):
        certify_orbit(logistic(3.2), centers=centers)


def test_a_formula_may_assign_in_place():
    def euler(x, v):
        old = x
        x += 0.5 * v
        v -= 0.5 * (old + 0.25 * v)
        return [x, v]

    (orbit,) = certify_orbit(FormulaMap(euler, [0, 0], "Euler")).facts.orbits
    assert orbit.stability == "unstable" and orbit.multiplier_floor <= 1.125**0.5 <= orbit.multiplier_bound


def test_a_fraction_is_exact_and_tanh_is_enclosed():
    """With the float 0.1 the value would be 1e-17 away."""
    model = FormulaMap(lambda x: [Fraction(1, 10) * x + np.tanh(x - 2)], [2.0], "tanh").local_model(
        Array.of_floats(np.array([2.0]))
    )
    value = Fraction(int(model.value.integers()[0])) * Fraction(2) ** model.value.exponent
    assert abs(value - Fraction(1, 5)) <= model.value_error < 1e-25
    assert abs(model.jacobian.item() - 1.1) < 1e-15


def test_a_formula_may_use_matrices_and_powers():
    def layer(*x):
        h = np.array([[0.5, 0.1], [-0.2, 0.3]]) @ x + x[0] * np.array([0.1, 0.2])
        return 1 / (1 + np.exp(-h)) + 0.1 * np.cos(x) * (2 + x[1]) ** -1.5 - 2 ** x[0] / 9

    map_ = FormulaMap(layer, [0, 0], "layer")
    (center,) = certify_orbit(map_).centers()
    np.testing.assert_allclose(map_.step(center), center, atol=1e-15)


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: [np.where(x == 5, 1.0, x / 2)],
        lambda x: [x / 2 if x else 0],
        lambda x: [x / 2 if x != 0 else 0],
        lambda x: [abs(x) / 2],
        lambda x: [math.sin(x) / 2],
        lambda x: [np.arctan(x) / 2],
        lambda x: [Fraction(1, 3) ** x],
    ],
)
def test_a_formula_that_branches_or_leaves_the_balls_is_refused(formula):
    with pytest.raises(BadInput, match="may only use"):
        certify_orbit(FormulaMap(formula, [1.0], "branching"))


class Carousel:
    """Near unit vector k, an affine map of rank one that takes it to the next of the first `period`."""

    name, start = "carousel", np.eye(256)[0]

    def __init__(self, period, slope):
        self.following, self.slope = np.roll(np.eye(period, 256), -1, axis=0), slope

    def step(self, x):
        images = self.following[x.argmax(axis=1)]
        images[:, -1] = self.slope * x[:, -1]
        return images

    def value(self, center):
        return Array.of_floats(self.step(center.floats()[None])[0])

    def local_model(self, center):
        jacobian = np.diag([0.0] * 255 + [self.slope])
        bounds = {"radius": 0.25, "value_error": 0.0, "jacobian_error": 0.0, "growth": 0.0}
        return LocalModel(center=center, value=self.value(center), jacobian=jacobian, **bounds)


@pytest.mark.parametrize(("slope", "stability"), [(0.5, "attracting"), (1.125, "unstable")])
def test_a_phase_costs_little_more_memory_than_its_jacobian(slope, stability):
    def peak(period):
        tracemalloc.start()
        try:
            (orbit,) = certify_orbit(Carousel(period, slope)).facts.orbits
            assert (orbit.period, orbit.stability) == (period, stability)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    short = peak(4)
    assert peak(12) - short < 8 * 2 * 8 * 256**2
