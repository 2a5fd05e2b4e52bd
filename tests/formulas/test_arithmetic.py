"""The auditor's evaluator of formulas (Lemmas P1 to P3) against mpmath. With few bits, a mistake shows."""

import mpmath
import numpy as np
import pytest
from gmpy2 import mpq

from audits.arithmetic.waves import Grid
from audits.outcomes.failures import Rejected
from audits.second_level.formulas.bounds import Evaluator, norm, require_near
from audits.second_level.formulas.taylor import expand
from prover import FormulaMap

# Each is written once, for numpy and for mpmath.
FUNCTIONS = {
    "polynomial": lambda m, x: (x - 3) * x**3 / 7 - x,
    "reciprocal": lambda m, x: 1 / (x - 4) + x**-2,
    "exp": lambda m, x: m.exp(2 * x) + m.exp(-9 * x),
    "log": lambda m, x: m.log(x),
    "sqrt": lambda m, x: m.sqrt(x),
    "power": lambda m, x: x**x,
    "sin": lambda m, x: m.sin(x),
    "cos": lambda m, x: m.cos(3 * x),
    "tanh": lambda m, x: m.tanh(x - 1) - m.tanh(-x),
}
each_function = pytest.mark.parametrize("name", FUNCTIONS)


@pytest.fixture(autouse=True)
def precise():
    with mpmath.workprec(200):
        yield


def record(formula, size=1):
    return FormulaMap(formula, [1.0] * size, "").formula.subject("")


def pair(name):
    return record(lambda x: [FUNCTIONS[name](np, x)]), lambda x: FUNCTIONS[name](mpmath, x)


def real(x):
    return mpmath.mpf(int(x.numerator)) / int(x.denominator)


def at(wave, theta=0, phi=0):
    terms = np.array(wave.terms, object, ndmin=2)
    middle = np.array(terms.shape) // 2
    waves = (mpmath.cos(j * theta) * mpmath.cos(k * phi) for j, k in np.argwhere(terms == terms) - middle)
    return mpmath.ldexp(mpmath.fdot(map(int, terms.flat), waves), -wave.grid.bits)


@each_function
@pytest.mark.parametrize("bits", [14, 100])
def test_the_terms_of_a_series_are_enclosed_and_sharp(name, bits):
    (formula, function), grid = pair(name), Grid(bits)
    for x in mpq(5, 7), mpq(1), mpq(9, 5):
        found = expand(formula, [[grid.number(x), grid.number(1), grid.number(mpq(1, 3))]], 4)
        true = mpmath.taylor(lambda t, x=x: function(real(x) + t + t * t / 3), 0, 4)
        for (wave,), term in zip(found, true, strict=True):
            assert abs(at(wave) - term) <= real(wave.spread) + 1e-50
            assert wave.spread < 2.0 ** (14 - bits)


@each_function
def test_a_ball_holds_the_image_of_a_ball_and_little_more(name):
    (formula, function), middle, radius = pair(name), mpq(5, 4), mpq(1, 64)
    ((wave,),) = expand(formula, [[Grid(60).number(middle, radius)]], 0)
    farthest = max(abs(function(real(middle + side * radius)) - at(wave)) for side in (-1, 1))
    assert farthest <= real(wave.spread) < farthest * (1.04 if name not in ("polynomial", "tanh") else 4)


@each_function
@pytest.mark.parametrize(("bits", "degree", "most"), [(24, 3, 2.0), (60, 40, 2.0**-36)])
def test_a_curve_in_two_variables_is_enclosed_everywhere(name, bits, degree, most):
    terms = np.array([[mpq(5, 4), mpq(-1, 9)], [mpq(1, 7), mpq(1, 50)], [mpq(1, 30), mpq(0)]], object)
    formula, function = pair(name)
    ((wave,),) = expand(formula, [[Grid(bits, degree).curve(terms)]], 0)
    for theta, phi in (0, 3), (2, 1):
        x = sum(real(a) * mpmath.cos(j * theta) * mpmath.cos(k * phi) for (j, k), a in np.ndenumerate(terms))
        assert abs(at(wave, theta, phi) - function(x)) <= real(wave.spread) < most


@pytest.mark.parametrize("formula", [lambda x: [1 / x], lambda x: [np.log(x)], lambda x: [0 * np.sqrt(x)]])
def test_a_singular_point_is_refused(formula):
    grid = Grid(64, 8)
    crossing = grid.curve(np.array([mpq(1), mpq(1001, 1000)], object))
    for x in grid.number(0), grid.number(1, 1), crossing:
        with pytest.raises(Rejected, match="0"):
            expand(record(formula), [[x]], 0)


@pytest.mark.parametrize("formula", [lambda x: [(x**1000) ** 1000], lambda x: [np.exp(np.exp(np.exp(x)))]])
def test_numbers_cannot_grow_without_limit(formula):
    with np.errstate(all="ignore"), pytest.raises(Rejected, match="exceeds 2"):
        expand(record(formula), [[Grid(64).number(5)]], 0)


def test_halving_a_box_brings_a_bound_down_to_the_truth():
    formula, box = record(lambda x: [np.sin(x) * np.cos(x)]), [(mpq(0), mpq(1))]
    coarse, fine = (Evaluator(formula, Grid(64), halvings).bend(box) for halvings in (0, 6))
    assert coarse > 3 and 2 <= fine < 2.1


def test_the_norms_of_vectors_and_matrices_are_nearly_attained():
    own = Evaluator(None, Grid(64, 8), 0)
    assert 15 <= norm(own.curve(np.array([[3, 4], [6, 8]], object) * mpq(1))) < 15.001
    assert 5 <= norm([own.grid.number(0, 3), own.grid.number(0, 4)]) < 5.001
    turn, zero = [own.point([3, 4]), own.point([-4, 3])], [own.point([0, 0])] * 2
    require_near(turn, zero, mpq(53, 10), "")
    with pytest.raises(Rejected):
        require_near(turn, zero, mpq(499, 100), "")
