"""What we assume of Arb, and the ways in which its use has gone wrong elsewhere."""

from fractions import Fraction

import mpmath
import numpy as np
import pytest
from flint import arb, ctx, fmpq
from hypothesis import given
from hypothesis import strategies as st

from prover.arithmetic import balls, platform
from prover.enclosure.values import Balls
from prover.model.norms import Norm
from prover.runtime.errors import NotProved
from tests.exact import holds, rational

NAN = arb("nan")
fractions = st.fractions(-50, 50, max_denominator=1000)


def rounded(number):
    return arb(fmpq(number.numerator, number.denominator))


@given(fractions, fractions.filter(bool), st.integers(2, 80))
def test_primitives_contain_the_exact_result(a, b, bits):
    with ctx.workprec(bits), mpmath.workprec(400):
        x, y = rounded(a), rounded(b)
        for ball, exact in [(x + y, a + b), (x - y, a - b), (x * y, a * b), (-x, -a), (x.neg(), -a)]:
            assert holds(ball, exact)
        assert holds(x.max(0).min(1), min(max(a, 0), 1))
        real = mpmath.mpf(a.numerator) / a.denominator
        for name in ("exp", "sin", "cos"):
            reference = Fraction(*mpmath.libmp.to_rational(getattr(mpmath, name)(real)._mpf_))
            assert holds(getattr(x, name)(), reference)


@given(fractions, st.integers(-1300, 900))
def test_exported_floats_bound_the_ball(number, exponent):
    with ctx.workprec(200):
        x = rounded(number) * balls.power(exponent)
        exact = number * Fraction(2) ** exponent
        assert Fraction(balls.floor(x)) <= exact <= Fraction(balls.ceiling(x))
        assert abs(exact) <= Fraction(balls.sizes(np.array([x]))[0])
        assert exact**2 <= rational(balls.length(np.array([x]))) ** 2


def test_the_bounds_on_exp_hold_and_are_close():
    x = np.array([0, 2.0**-60, 2.0**-26, 1e-3, 0.5, 1, 4, 30, 127.9, 128.1, 700, np.inf, np.nan])
    bounds = balls.exp_above(x)
    with ctx.workprec(200):
        assert all(arb(y).exp() <= bound for y, bound in zip(x[:9], bounds, strict=False))
    assert (bounds[:9] < np.exp((x + x * x / 256)[:9]) * 1.001).all() and (bounds[9:] == np.inf).all()


def test_largest_sees_radii_and_refuses_nan():
    assert balls.largest([arb(1), arb(1, 5)]) >= 6
    with pytest.raises(NotProved):
        balls.largest([arb(1), NAN])


@pytest.mark.parametrize("x", [NAN, arb(1, 2), arb("inf"), arb(0, "inf")])
def test_a_gate_refuses_what_is_not_certain(x):
    with pytest.raises(NotProved):
        balls.require(x < 2, "x < 2")


@pytest.mark.parametrize("x", [NAN, arb("inf"), arb((1, 2000))])
def test_what_is_not_finite_cannot_leave(x):
    with pytest.raises(NotProved):
        balls.midpoints(np.array([x]))
    with pytest.raises(NotProved):
        balls.ceiling(x)


@pytest.mark.parametrize("bits", [128, 1024])
def test_a_norm_takes_coordinates_centered_at_zero(bits):
    with ctx.workprec(bits):
        n = Balls().normalize(Norm(0.0), np.array([[arb(0, 1e-30), arb(0), arb(3), arb(4)]]))
    assert all(holds(x, exact) for x, exact in zip(n[0], [0, 0, Fraction(6, 5), Fraction(8, 5)], strict=True))
    assert balls.radii(n).max() < 1e-29


def test_points_round_trip_exactly():
    with ctx.workprec(128):
        saved = balls.point(np.array([arb(1) / 3, arb(-7), arb(0)]))
    with ctx.workprec(10):
        restored = balls.balls(saved)
    assert [rational(x) for x in restored] == [n * Fraction(2) ** saved.exponent for n in saved.integers()]
    assert all(x.is_exact() for x in restored)


def test_the_ambient_precision_is_ignored_and_restored():
    @balls.precise
    def fail():
        raise KeyError(ctx.prec)

    with ctx.workprec(7):
        with pytest.raises(KeyError, match=str(balls.PRECISION)):
            fail()
        assert ctx.prec == 7


def test_a_process_that_flushes_subnormals_proves_nothing(monkeypatch):
    platform.check_platform()
    with monkeypatch.context() as downward, pytest.raises(NotProved, match="rounding mode"):
        downward.setattr(np, "rint", np.floor)
        platform.check_platform()
    monkeypatch.setattr(np, "ones", np.zeros)  # what such a process reads for the smallest float32
    with pytest.raises(NotProved, match="subnormal"):
        platform.check_platform()
