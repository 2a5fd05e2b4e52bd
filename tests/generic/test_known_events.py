"""Generic flips, folds and cusps whose answers are known, and events that are not generic."""

from fractions import Fraction

import numpy as np
import pytest
from flint import arb

from prover import (
    BadInput,
    FormulaFamily,
    FormulaMap,
    certify_cusp,
    certify_flip,
    certify_fold,
    certify_orbit,
)
from prover.arithmetic.balls import power, precision
from prover.certify import generic
from prover.certify.job import Job
from prover.certify.saving import Saver
from prover.maps.unfoldings import FormulaUnfolding
from prover.runtime.errors import Imprecise
from tests.intervals.cases import logistic


def holds(interval, number):
    return arb(interval[0]) < number < arb(interval[1]) and interval[1] - interval[0] < 1e-9 * abs(number)


def encloses(facts, **true):
    return facts.coefficients.keys() == true.keys() and all(
        holds(facts.coefficients[k], true[k]) for k in true
    )


def line(formula, x, value):
    return FormulaFamily(lambda r, x: [formula(r, x)], [x], "line", value)


def henon(a):
    return FormulaFamily(lambda a, x, y: [1 - a * x**2 + y, Fraction(3, 10) * x], [0.1, 0.1], "Hénon", a)


def gallas(a=0.7, b=0.72):
    return FormulaFamily(lambda a, b, x: [(a - x * x) ** 2 - b], [-0.4], "Gallas", {"a": a, "b": b})


def test_the_logistic_flips():
    first, second = (certify_flip(logistic(value)) for value in (2.9, 3.4))
    assert holds(first.facts.parameter_interval, 3) and encloses(first.facts, speed=1, c=9)
    assert "Just above it, an attracting orbit of primitive period 2" in first.words()
    low, high = map(Fraction, second.facts.branch_interval)
    assert (low - 1) ** 2 < 6 < (high - 1) ** 2 and holds(
        second.facts.coefficients["speed"], 2 * arb(6).sqrt()
    )
    assert [orbit.stability for orbit in second.facts.orbits] == ["attracting", "unstable"]


def test_the_doubled_orbit_is_where_the_normal_form_says():
    """Its half-amplitude is √(β / c), and its multiplier 1 − 4β."""
    (speed, _), (c, _) = certify_flip(logistic(2.9)).facts.coefficients.values()
    beta, doubled = speed / 1024, FormulaMap(lambda x: [(3 + 2**-10) * x * (1 - x)], [0.3], "doubled")
    result = certify_orbit(doubled, centers=[2 / 3 + np.array([[-1], [1]]) * (beta / c) ** 0.5])
    (orbit,), points = result.facts.orbits, result.centers()[0].ravel()
    assert (orbit.period, orbit.stability) == (2, "attracting")
    assert np.ptp(points) / 2 == pytest.approx((beta / c) ** 0.5, rel=1e-3)
    assert 1 - np.prod((3 + 2**-10) * (1 - 2 * points)) == pytest.approx(4 * beta, rel=1e-3)


def test_memory_moves_a_flip_to_where_the_multiplier_says():
    """The multiplier is (1 − β)(2 − r) + β, here with r = 3.5."""
    facts = certify_flip(line(lambda m, x: (1 - m) * 3.5 * x * (1 - x) + m * x, 0.6, 0.25)).facts
    assert holds(facts.parameter_interval, arb(1) / 5) and holds(facts.coefficients["speed"], -2.5)


def test_a_flip_that_gives_birth_to_an_unstable_orbit():
    result = certify_flip(line(lambda r, x: (2 * r - 1) * x + x**2 - 3 * x**3, 0.01, 0.02))
    assert encloses(result.facts, speed=-2, c=-2)
    assert "unstable just below that value" in result.words() and "above it, an unstable" in result.words()


def test_the_logistic_fold():
    facts = certify_fold(logistic(3.835), period=3).facts
    low, high = map(Fraction, facts.parameter_interval)
    assert (low - 1) ** 2 < 8 < (high - 1) ** 2 and high - low < 1e-13 and facts.turn == "least"
    assert facts.coefficients and facts.orbits[0].period == 3


def test_the_henon_flip_and_fold():
    """At the fold x = 2 / (1 − b), with the vectors (1, b) and (1, 1) / (1 + b)."""
    b = arb(3) / 10
    a, x, length = -((1 - b) ** 2) / 4, 2 / (1 - b), (1 + b * b).sqrt()
    fold, flip = certify_fold(henon(-0.05)).facts, certify_flip(henon(0.3)).facts
    assert holds(fold.parameter_interval, a) and holds(flip.parameter_interval, -3 * a)
    assert encloses(fold, a=-x * x * length / (1 + b), b=-a / (1 + b) / length)
    assert holds(flip.coefficients["speed"], 1 / (1 - b * b)) and 0.3 <= fold.other_multipliers_bound < 1


@pytest.mark.parametrize("seed", range(3))
def test_a_flip_in_space_has_the_coefficients_of_its_definition(seed):
    """F = Mx + r (d + Nx) + B[x, x] / 2 + C[x, x, x] / 6 flips at r = 0, where M is triangular."""
    random = np.random.default_rng(seed)
    d, n, b, c = (random.integers(-8, 9, (3,) * k) / 8 for k in range(1, 5))
    m, b = np.tril(random.integers(-4, 5, (3, 3)) / 4, -1) + np.diag([0.5, -1, -0.25]), b + b.mT

    def formula(r, *x):
        return list(m @ x + (d + n @ x) * r + b @ x @ x / 2 + c @ x @ x @ x / 6)

    multipliers, vectors = np.linalg.eig(m)
    q, left = vectors[:, multipliers.argmin()], np.linalg.inv(vectors)[multipliers.argmin()]
    h, moved = (np.linalg.solve(np.eye(3) - m, y) for y in (b @ q @ q, d))
    true = {"speed": -left @ (n + b @ moved) @ q, "c": left @ (c @ q @ q @ q / 6 + b @ q @ h / 2)}
    family = FormulaFamily(formula, [0.0] * 3, "cubic", 2.0**-12)
    assert encloses(certify_flip(family, centers=[np.zeros((1, 3))], generic=True).facts, **true)


def test_the_toy_of_the_paper():
    def toy(coldness, u):
        return (1 + np.tanh(coldness * (10 * u * (1 - u) - 1) / 2)) / 2

    flip, fold = certify_flip(line(toy, 0.7, 1.05)).facts, certify_fold(line(toy, 0.01, 4.9)).facts
    assert flip.parameter_interval == pytest.approx([1.0898925] * 2, abs=1e-7) and flip.coefficients
    assert fold.parameter_interval == pytest.approx([4.8346801] * 2, abs=1e-7) and fold.coefficients


@pytest.mark.parametrize(
    ("slope", "offset", "true"), [(6, -2.5, [0.9638430]), (-6, 3, [0.0707202, 0.9292798])]
)
def test_the_orbits_of_the_toy(slope, offset, true):
    result = certify_orbit(FormulaMap(lambda u: [(1 + np.tanh((slope * u + offset) / 2)) / 2], [0.9], "toy"))
    assert result.facts.orbits[0].stability == "attracting"
    assert sorted(result.centers()[0].ravel()) == pytest.approx(true, abs=1e-7)


def test_the_cusp_of_gallas():
    result = certify_cusp(gallas())
    assert all(holds(ends, 0.75) for ends in result.facts.parameter_box)
    assert encloses(result.facts, c=-2, determinant=2) and result.centers()[0].item() == -0.5
    assert "two attracting and one unstable" in result.words()
    assert encloses(certify_cusp(gallas(), ["b", "a"]).facts, c=-2, determinant=-2)


def test_events_far_from_the_origin():
    """The first corrections of the jets are small beside such a state, and yet they are all of the jets."""
    flip = certify_flip(line(lambda r, x: r * (x - 4096) * (4097 - x) + 4096, 4096.3, 2.9), generic=True)
    fold = certify_fold(line(lambda r, x: x + r - (x - 4096) ** 2, 4096.1, 0.01), generic=True)
    assert encloses(flip.facts, speed=1, c=9) and encloses(fold.facts, a=1, b=-1)


def test_a_fold_of_one_of_two_parameters():
    assert certify_fold(gallas(0.8, 0.8), "b", generic=True).proved


@pytest.mark.parametrize(("index", "order"), [(0, 1), (0, 2), (0, 3), (1, 2), (2, 3)])
def test_rough_jets_still_enclose_the_truth(index, order, bits=72):
    """Lemma G5, with one term of the Hénon flip's jets displaced and its errors measured anew."""
    family = FormulaUnfolding(henon(0.3))
    with precision(600):
        cycle = certify_flip(henon(0.3), generic=True).centers()[0]
        proof = generic._Proof(Job(family, None, False), family, "flip", cycle, [0.3675])
        germ, goals = proof.germ, np.full((3, 4), 280)
        proof.refine("", goals + 20)
        proof.bound()
        true, lines = germ.reduced.copy(), slice(None) if order == 1 else index
        germ.states[0, lines, order, 1] += power(-bits)
        germ.reduced[lines, order] += power(-bits)
        proof.lines = germ.lines(germ.bits)
        errors = generic._powers(proof._measured(goals))
        step = Saver(proof.local_models(-280)[0]).step(0.0)
        found = proof.reduction([step])[2].enclosure(errors, max(errors[:, 0]))
        assert all(ball.contains(x) for ball, x in zip(found.flat, true.flat, strict=True))
        assert found[index, order].rad() < power(28 - bits)
        errors[index, -1] = power(1)
        with pytest.raises(Imprecise, match="below 1"):
            proof.reduction([step])[2].enclosure(errors, max(errors[:, 0]))


@pytest.mark.parametrize(
    ("certify", "formula", "value"),
    [
        (certify_flip, lambda r, x: -r * x, 0.95),
        (certify_flip, lambda r, x: -r * x + x**2 - x**3, 0.95),  # whose two cubic terms cancel
        (certify_flip, lambda r, x: -(1 + (r - 1) ** 3) * x + x**3, 0.95),  # at no speed
        (certify_fold, lambda r, x: r * x - x**3, 0.95),  # a pitchfork, from both sides
        (certify_fold, lambda r, x: r * x - x**3, 1.05),
        (certify_fold, lambda r, x: r * x - x**2, 1.05),  # transcritical
        (certify_fold, lambda r, x: x + r - x**4, 0.01),
    ],
)
def test_a_degenerate_event_is_not_generic(certify, formula, value):
    family = line(formula, 0.1, value)
    assert not certify(family, generic=True).proved
    weaker = certify(family)
    assert not weaker.proved or (weaker.facts.coefficients is None and "not proved generic" in weaker.words())


def test_the_weaker_flip_stands_in():
    assert certify_flip(line(lambda r, x: -r * x, 0.1, 0.95)).proved


@pytest.mark.parametrize(
    "formula",
    [
        lambda a, b, x: [x + a + b - x * x],  # a straight fold
        lambda a, b, x: [x + a + b * x - x**5],
        lambda a, b, x: [x + a + b**3 * x - x**3],
    ],
)
def test_what_is_no_generic_cusp_is_not_proved(formula):
    assert not certify_cusp(FormulaFamily(formula, [0.1], "flat", {"a": 0.001, "b": 0.02})).proved


@pytest.mark.parametrize("vary", [["a"], "a", ["a", "a"], ["a", "c"]])
def test_a_cusp_needs_two_parameters(vary):
    with pytest.raises(BadInput, match="vary"):
        certify_cusp(gallas(), vary)
