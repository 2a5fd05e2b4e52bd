"""Digits at so few places that a forgotten rounding shows, against Arb at many more."""

import pickle

import numpy as np
import pytest
from flint import arb
from hypothesis import given
from hypothesis import strategies as st

from prover.arithmetic import digits, exact, series
from prover.arithmetic.balls import balls, midpoints, precision, radii
from prover.arithmetic.digits import BASE, LIMIT, Digits, moved
from prover.runtime.errors import NotProved, Widened
from witnesses.numbers import Array

SEEDS, PLACES = st.integers(0, 10**6), st.integers(1, 7)


@pytest.fixture(autouse=True)
def fine():
    with precision(1200):
        yield


def drawn(random, shape, places, top=0, radius=0.0):
    """Digits as large as they may be, and a member at a corner of their ball."""
    extreme = random.choice([-LIMIT, LIMIT], (top + places + 1, *shape))
    numbers = np.where(
        random.random(extreme.shape) < 0.5, extreme, np.rint(extreme * random.random(extreme.shape))
    )
    x = Digits(numbers, top, places, radius)
    terms = (balls(digit) * arb(BASE) ** (top - k) for k, digit in enumerate(numbers))
    return x, sum(terms) + balls(random.choice([-radius, radius], shape)) * arb(BASE) ** -places


def assert_holds(x, true):
    assert x.shape == true.shape and np.abs(x.digits).max() <= LIMIT and (x.digits == np.rint(x.digits)).all()
    misses, unit = x.center.balls() - true, arb(BASE) ** -x.places
    assert all(abs(miss.mid()) <= x.radius * unit + 2.0**-1000 for miss in misses.flat)
    assert all(
        abs(y - near) <= far for y, near, far in zip(true.flat, midpoints(x).flat, radii(x).flat, strict=True)
    )
    assert all(abs(y) <= x.peak for y in true.flat)


@given(
    SEEDS,
    PLACES,
    PLACES,
    st.integers(-1, 2),
    st.sampled_from([0, 3.0, 1e9]),
    st.sampled_from([2, digits.MANY]),
)
def test_arithmetic_holds_its_results(seed, first, second, top, radius, many):
    random = np.random.default_rng(seed)
    (a, x), (b, y) = drawn(random, (3, 4), first, top, radius), drawn(random, (4,), second, 0, radius)
    c, z = drawn(random, (1,), 3, seed % 7 - 2, radius)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(digits, "MANY", many)
        patch.setattr(exact, "TERMS", 2000 if seed % 2 else 5)
        assert_holds(a + b, x + y)
        assert_holds(b - a, y - x)
        assert_holds(a * b, x * y)
        assert_holds(a.times(b, c), x * y + z)
        assert_holds(a / 3, x / 3)
        assert_holds(a.sum(axis=-1, keepdims=True), x.sum(axis=-1, keepdims=True))
        assert_holds(a.at(second), x)
        assert_holds(Digits.concatenate([a, b[None]]), np.concatenate([x, y[None]]))
        assert_holds(exact.matmul(a, b[:, None]), x @ y[:, None])
        assert_holds(exact.matmul(a[None], a.swapaxes(0, 1)), (x @ x.T)[None])
        weight = np.ldexp(random.normal(size=(2, 4)), int(random.integers(-60, 60))).astype(np.float32)
        assert_holds(exact.ExactWeights(weight).apply(a), x @ balls(weight).T)
        assert_holds(pickle.loads(pickle.dumps(a)), x)


@pytest.mark.parametrize("inner", [1, 64, 3 * digits.TERMS])
def test_the_largest_sums_are_exact_and_the_dropped_terms_are_counted(inner):
    a = Digits(np.full((9, 1, inner), LIMIT), 0, 8)
    true, product = a.balls() @ a.balls().T, exact.matmul(a, a.swapaxes(0, 1))
    assert_holds(product, true)
    assert abs(product.center.balls() - true).item() > product.radius * arb(BASE) ** -8 / 4


@given(SEEDS, PLACES, st.integers(-200, 200))
def test_every_kind_of_number_is_enclosed(seed, places, exponent):
    random = np.random.default_rng(seed)
    floats = np.ldexp(random.normal(size=(2, 5)), exponent + random.integers(-70, 1, (2, 5)))
    for given_as in floats, Array.of_floats(floats), balls(floats):
        assert_holds(x := Digits.of(given_as, places), balls(floats))
        assert x.radius < 1.01
    assert_holds(Digits.of(balls(floats) + arb(0, 2.0**-10), places), balls(floats) + 2.0**-10)


@given(
    SEEDS,
    st.sampled_from([2, 3, 4, 5, 9, 24]),
    st.sampled_from([1e-9, 1, 40, 3000, 1e9]),
    st.sampled_from([0, 1e4]),
)
def test_the_exponential_and_its_kin_hold_their_values(seed, places, scale, radius):
    random = np.random.default_rng(seed)
    (noise, shift), floats = drawn(random, (3, 6), places, -1, radius), random.normal(size=(3, 6)) * scale
    a, x, visible = noise + floats, shift + balls(floats), np.tri(3, 6, 2, dtype=bool)
    sigmoid, weights = series.sigmoid(a), np.exp(x) * balls(visible)
    assert_holds(sigmoid, 1 / (1 + np.exp(-x)))
    assert_holds(series.softmax(a, visible), weights / weights.sum(axis=-1, keepdims=True))
    assert sigmoid.radius < 2**10 * (1 + radius)


def test_an_argument_that_is_positive_or_wide_is_refused():
    for x in Digits.of([0.001], 3), Digits.of([-1], 3).widened(moved(2.0**-10, 3)):
        with pytest.raises(Widened):
            series.exp(x)
    with pytest.raises(Widened):
        1 / Digits.of([0], 3)


@pytest.mark.parametrize("number", [np.nan, np.inf, arb("nan"), arb(0, float("inf"))])
def test_what_is_not_finite_is_refused(number):
    with pytest.raises(NotProved):
        Digits.of([number], 3)
