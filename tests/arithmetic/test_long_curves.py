"""Curves of digits hold the exact ones, at so few places that a lost rounding would show."""

import numpy as np
import pytest
from flint import arb

from prover.arithmetic import chebyshev, long_curves
from prover.arithmetic.balls import balls, length, precision
from prover.arithmetic.digits import BITS, Digits
from tests.exact import curve_at
from witnesses.numbers import Array

PLACES = np.linspace(-1, 1, 9)


@pytest.mark.parametrize("radius", [0, 50])
@precision(256)
def test_an_interpolant_is_near_that_of_any_members(radius, monkeypatch):
    monkeypatch.setattr(long_curves, "PIECE", 30)
    random = np.random.default_rng(radius)
    values = Digits.of(random.normal(size=(7, 2, 5)) * 100, 1).center
    member = values.balls() + (radius * 2.0**-BITS * (-1.0) ** np.arange(7))[:, None, None]
    terms, error = long_curves.interpolant(values.widened(radius), (6,))
    misses = curve_at(chebyshev.interpolant(member)[0] - terms.balls(), balls(PLACES))
    assert max(map(float, map(length, misses))) < error < 30 * max(map(float, map(length, misses)))
    exact = chebyshev.at_nodes(terms.balls(), 4)
    assert all(map(arb.contains, long_curves.at_nodes(terms, (4,), 1).balls().flat, exact.flat))


@precision(256)
def test_an_interpolant_in_two_variables():
    values = Digits.of(np.random.default_rng(0).normal(size=(20, 3)) * 100, 1).center
    member = values.balls() + (50 * 2.0**-BITS * (-1.0) ** np.indices((5, 4)).sum(0)).reshape(20, 1)
    terms, error = long_curves.interpolant(values.widened(50), (4, 3))
    miss = length((chebyshev.interpolant(member, 4, 3)[0] - terms.balls()).sum(axis=(0, 1)))
    assert miss < error < 3 * miss
    exact = chebyshev.at_nodes(terms.balls(), 2, 5)
    assert all(map(arb.contains, long_curves.at_nodes(terms, (2, 5), 1).balls().flat, exact.flat))


@precision(1024)
def test_tiny_terms_keep_their_relative_accuracy():
    integers = np.array([[3 << 800, -(1 << 790) + 1], [-(5 << 300) - 1, 0], [1, -(1 << 21)]], object)
    terms = Array.of(integers, -790)
    floats = long_curves.rounded(long_curves.exactly(terms))
    assert all(abs(x - y) <= abs(x) * 2.0**-50 for x, y in zip(balls(terms).flat, floats.flat, strict=True))
    assert 3072 < long_curves.greatest_length(long_curves.exactly(terms)) < 3073
