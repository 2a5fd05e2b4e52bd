"""Interpolation errors, restrictions and matrix curves hold, and are tight."""

from unittest.mock import patch

import numpy as np
import pytest
from flint import acb, arb
from gmpy2 import mpq
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial.chebyshev import chebgrid2d, chebvander

from audits.arithmetic import chebyshev as their_chebyshev
from audits.planning import curves as plans
from prover.arithmetic import chebyshev
from prover.arithmetic.balls import as_array, balls, length, midpoints, precise
from prover.arithmetic.matrices import Matrix
from prover.arithmetic.matrix_curves import MatrixCurve, aliasing
from prover.runtime.errors import NotProved
from tests.exact import curve_at
from witnesses.records.intervals import MAX_DEGREE

SEEDS = st.integers(0, 2**32)
PLACES = np.linspace(-1, 1, 101)


def decaying(seed, count, *shape):
    terms = np.random.default_rng(seed).normal(size=(count, *shape))
    return (terms.T / 3.0 ** np.arange(count)).T


def sampled(terms):
    return np.tensordot(chebvander(PLACES, len(terms) - 1), terms, 1)


@pytest.mark.parametrize("degree", [1, 5, 30])
@precise
def test_the_truncation_holds_for_a_pole_just_outside_the_ellipse(degree):
    pole, ellipse = arb(2), 3.5  # which reaches 1.893
    size = 1 / (pole - (arb(ellipse) + 1 / arb(ellipse)) / 2)
    nodes = chebyshev.at_nodes(balls(np.array([0.0, 1.0])), degree)
    terms, rounding = chebyshev.interpolant(1 / (pole - nodes))
    miss = max(float(abs(x)) for x in curve_at(terms, balls(PLACES)) - 1 / (pole - balls(PLACES)))
    assert miss < size * chebyshev.truncation([ellipse], [degree]) + rounding < 1000 * miss
    assert acb(rounding).abs_upper() < 2.0**-110


@given(st.floats(1.25, 2.0**24), st.integers(1, 48))
@precise
def test_the_degree_is_the_least_that_reaches_the_accuracy(ellipse, bits):
    degree = chebyshev.degree_for(ellipse, bits)
    assert chebyshev.truncation([ellipse], [degree]) < 2.0**-bits * 1.001
    assert degree == 1 or chebyshev.truncation([ellipse], [degree - 1]) > 2.0**-bits * 0.999


@precise
def test_the_lebesgue_bound_holds_for_our_nodes_at_every_degree_in_use():
    """The Lebesgue function of these nodes is largest at ±1, where it is a mean of cotangents."""

    def at_one(count):
        return np.mean(1 / np.tan((2 * np.arange(count) + 1) * np.pi / (4 * count)))

    for degree in 0, 1, 2, 7, 40, MAX_DEGREE:
        basis = chebvander(np.cos(np.linspace(0, np.pi, 16 * degree + 17)), degree)
        function = np.abs(basis @ midpoints(as_array(chebyshev.analysis(degree)))).sum(1)
        assert function.max() == pytest.approx(at_one(degree + 1), 1e-10)
    assert chebyshev.lebesgue(0) >= 1 and their_chebyshev.lebesgue(1) >= 1
    for count in range(2, max(MAX_DEGREE + 1, plans.NESTING * plans.MAX_NODES, plans.MAX_PREFIX_NODES) + 1):
        for bound in chebyshev.lebesgue(count - 1), their_chebyshev.lebesgue(count):
            assert 0.02 < float(bound) - at_one(count) < 0.04


def test_too_high_a_degree_is_refused():
    with pytest.raises(NotProved, match="degree"):
        chebyshev.degree_for(1.25, 100)


@precise
def test_an_interpolant_answers_for_the_radii_of_its_values():
    terms, rounding = chebyshev.interpolant(np.full((9, 2), arb(0, 1)))
    worst, _ = chebyshev.interpolant(balls(np.outer((-1.0) ** np.arange(9), [1, 1])))
    assert length(terms).is_zero() and rounding > length(worst.sum(axis=0)) > 3


@given(SEEDS, st.integers(1, 12), st.floats(-1, 1), st.floats(-1, 1))
@precise
def test_a_restriction_is_the_same_function(seed, count, low, high):
    terms = balls(decaying(seed, count))
    part = chebyshev.transformed(chebyshev.restriction(low, high, count), terms)
    (inside,) = curve_at(part, balls(np.array([0.5])))
    (outside,) = curve_at(terms, np.array([(arb(low) + 3 * arb(high)) / 4]))
    assert inside.overlaps(outside) and inside.rad() < 2.0**-90


@given(SEEDS, st.integers(1, 12), st.sampled_from([3, 8, 128]))
@precise
def test_the_least_value_is_a_lower_bound(seed, count, grid):
    terms = decaying(seed, count, 3)
    with patch.dict(chebyshev.GRIDS, {1: grid}):
        least, true = chebyshev.least(Matrix(terms, 0.01), (count,)), sampled(terms).min()
    assert least < true - 0.01
    assert grid < 128 or least > true - 0.04


@given(SEEDS, st.integers(0, 9))
@precise
def test_a_product_through_the_nodes_holds_between_them(seed, degree):
    a, b = MatrixCurve(decaying(seed, 5, 3, 4)), MatrixCurve(decaying(seed + 1, 4, 4, 2))
    degree, error = aliasing([a, b], arb(2.0 ** -(seed % 8)), (degree,))
    values = [x @ y for x, y in zip(a.at_nodes(degree), b.at_nodes(degree), strict=True)]
    product = MatrixCurve.through(values, degree, error)
    miss = np.linalg.norm(sampled(a.terms) @ sampled(b.terms) - sampled(product.terms), 2, (1, 2)).max()
    assert miss < product.rad < 100 * miss + 1e-12


@precise
def test_a_curve_answers_for_the_radii_of_its_values():
    worst, _ = chebyshev.interpolant(balls((-1.0) ** np.arange(9)))
    assert MatrixCurve.through([Matrix(np.zeros((1, 1)), 1.0)] * 9, (8,)).rad > midpoints(worst).sum() > 2


def sheet(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape) / 3.0 ** np.indices(shape)[:2].sum(0)


def on_grid(terms):
    return np.moveaxis(chebgrid2d(PLACES[::4], PLACES[::4], terms), (-2, -1), (0, 1))


@pytest.mark.parametrize("degrees", [(2, 12), (12, 2), (6, 4)])
@precise
def test_the_truncation_holds_in_two_variables(degrees):
    """For 1 / (4 − s − 2t), whose pole is just outside both faces."""
    ellipses, size = (3.5, 2.5), 1 / (3 - (2.5 + 1 / 2.5))
    values = 1 / (4 - chebyshev.at_nodes(balls(np.array([[0.0, 2.0], [1.0, 0.0]])), *degrees))
    terms, rounding = chebyshev.interpolant(values, *degrees)
    miss = np.abs(on_grid(midpoints(terms)) - 1 / (4 - PLACES[::4, None] - 2 * PLACES[::4])).max()
    own = chebyshev.truncation(ellipses, degrees)
    assert miss < size * own + rounding < 5000 * miss
    theirs = their_chebyshev.tau(list(map(mpq, ellipses)), chebyshev.counts_of(degrees))
    first, second = (float(chebyshev.truncation([x], [n])) for x, n in zip(ellipses, degrees, strict=True))
    for bound in own, theirs:
        assert float(bound) == pytest.approx(first + (1 + 2 / np.pi * np.log(degrees[0] + 1)) * second)


@pytest.mark.parametrize("seed", range(4))
@precise
def test_the_least_value_in_two_variables(seed, monkeypatch):
    terms = sheet(seed, 5, 4, 6) * 3
    terms[0, 0] /= 30
    true = chebgrid2d(PLACES, PLACES, terms).min()
    assert true - 0.02 < chebyshev.least(Matrix(terms.reshape(20, 6)), (5, 4)) < true
    monkeypatch.setitem(chebyshev.GRIDS, 2, 3)
    assert chebyshev.least(Matrix(terms.reshape(20, 6)), (5, 4)) < true


@pytest.mark.parametrize("most", [(1, 9), (9, 1), (3, 2), (9, 9)])
@precise
def test_a_product_through_a_grid_holds_between_its_nodes(most):
    a, b = MatrixCurve(sheet(0, 5, 3, 3, 4)), MatrixCurve(sheet(1, 2, 4, 4, 2))
    degrees, error = aliasing([a, b], arb(2.0**-6), most)
    values = [x @ y for x, y in zip(a.at_nodes(degrees), b.at_nodes(degrees), strict=True)]
    product = MatrixCurve.through(values, degrees, error)
    miss = np.linalg.norm(on_grid(a.terms) @ on_grid(b.terms) - on_grid(product.terms), 2, (2, 3)).max()
    assert miss < product.rad < 100 * miss + 1e-11
