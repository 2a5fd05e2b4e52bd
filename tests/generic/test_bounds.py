"""Lemmas G2 and G2a on both sides, where they are nearly attained, and the balls in floats that G2 uses."""

from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
from flint import arb
from gmpy2 import mpq
from hypothesis import given, settings
from hypothesis import strategies as st

from audits.arithmetic.balls import Balls
from audits.arithmetic.matrices import FINE
from audits.arithmetic.matrices import Matrix as Exact
from audits.families import read_network
from audits.outcomes.handling import Departures
from audits.second_level.generic import bounds
from prover.arithmetic.balls import exponent_above, power, precise, sizes
from prover.arithmetic.digits import Digits
from prover.arithmetic.matrices import Matrix, frobenius
from prover.arithmetic.rough import Rough
from prover.enclosure import smooth
from prover.enclosure.lines import moved_prefix
from prover.model.setting import resolve
from prover.runtime.errors import NotProved
from tests import cases, tiny
from witnesses.numbers import Dyadic

GAIN, BEND, RADIUS = 2**6, 2**10, 2**-60
STAGES = [(GAIN, 0), (1, BEND), (1, 0)]  # each is h ↦ gain · h + bend · h²
LINE = SimpleNamespace(subject=SimpleNamespace(window=1), hidden=1, stretch=1, project_in=None)


@precise
def by_the_prover():
    sweep, zero = smooth._Sweep(None, 1, arb(RADIUS), 3), Digits.of(np.zeros((1, 1)), 7)
    for gain, bend in STAGES:
        box = sweep.box(zero)
        sweep.block(Matrix(np.full((1, 1), float(gain))), box * gain + box * box * bend, arb(0))
    return float(sweep.gram.gain), [float(x) for x in sweep.forcing.coeffs()], float(sweep.error)


def by_the_auditor():
    sweep, zero = bounds._Sweep(LINE, mpq(RADIUS), 3, FINE), Balls.of(np.zeros((1, 1), int), 176)
    for gain, bend in STAGES:
        box = sweep.box(zero)
        sweep.block(Exact.of(mpq(gain)), box * mpq(gain) + box * box * mpq(bend), mpq(0))
    return float(sweep.gram.norm) ** 0.5, list(map(float, sweep.forcing)), float(sweep.error)


@pytest.mark.parametrize("side", [by_the_prover, by_the_auditor])
def test_a_chain_nearly_attains_its_bounds(side):
    """The line that shares its length between the state and the entry's disturbance has y = √2 g τ + …

    The lemma gives away √2 in each order, by adding those two parts. In a bend it gives away 4 for the box,
    and lets it pass through the gain before it.
    """
    (gain, forcing, error), g = side(), GAIN
    first, second = 2**0.5 * g, BEND * 2 * g * g
    assert first <= gain * forcing[1] <= 1.001 * 2**0.5 * first
    assert second * 8 <= forcing[2] <= 1.001 * second * 8
    drift = g * 2 * BEND * first * RADIUS  # of the Jacobian, at the end of that line
    assert drift * 4 * g * 2**0.5 <= error <= 1.001 * drift * 4 * g * 2**0.5 + 1e-9


@pytest.mark.parametrize("names", [(0,), (0, "blend")])
@precise
def test_a_moving_prefix_is_held_at_the_edge_of_its_ball(tmp_path, names, bits=64):
    """With one parameter the direction 2 attains each bound."""
    setting = resolve(cases.problem(tmp_path, "llama", ("steering", "blend")))
    values = dict(zip(names, (arb(0.1), arb(0.3)), strict=False))
    lines = {name: (x + power(-bits) * 0.7, [(2, -1.3)[i]]) for i, (name, x) in enumerate(values.items())}
    true = moved_prefix(setting, lines, 3, 1, 128)[1][-1][0].terms
    own = smooth._moving(setting, values, 3, bits)[1][-1][0].terms

    network = read_network(setting.subject, tiny.pinned(tmp_path / "model"), None, Departures(2))
    claim = SimpleNamespace(varied=names, radius=Dyadic(1, -bits), bounds=[None] * 3)
    audited = bounds.moving_pasts(claim, network, 0)[-2][0].terms
    for j, (exact, ball, other) in enumerate(zip(true, own, audited, strict=True)):
        exact, ball = (x[0, 0].swapaxes(0, 1) for x in (exact, ball))
        integers = (x.ravel().tolist() for x in (other.mid, other.rad))
        other = [arb(int(mid), int(rad)) * power(-other.bits) for mid, rad in zip(*integers, strict=True)]
        for found in ball.ravel(), np.array(other):
            assert all(map(arb.contains, found, exact.flat))
            if j and len(names) == 1:
                assert sizes(found) == pytest.approx(sizes(exact.ravel()), rel=1e-5, abs=1e-9)


def test_the_auditors_box_covers_the_rounding_of_its_gram_matrix():
    sweep = bounds._Sweep(LINE, mpq(RADIUS), 3, FINE)
    sweep.gram = Exact.of(mpq(4)).widened(mpq(5))
    assert sweep.box(Balls.of(np.zeros((1, 1), int), 176)).terms[1].upper() >= 3 * bounds.REACH


@pytest.mark.parametrize("exponents", [(-30, 30), (-560, -500), (-1074, 500)])
@given(seed=st.integers(0, 2**32 - 1))
@settings(max_examples=12, derandomize=True, deadline=None)
def test_rough_balls_hold_every_corner(exponents, seed):
    """In the last two ranges, products underflow."""
    random, fractions = np.random.default_rng(seed), np.frompyfunc(Fraction, 1, 1)

    def drawn():
        mid = random.normal(size=(3, 3)) * 2.0 ** random.integers(*exponents, (3, 3))
        rough = Rough.of(mid).widened(np.abs(mid) * random.choice([0, 2**-50, 4]))
        return rough, fractions(mid) + fractions(rough.rad * random.choice([-1, 1], (3, 3)))

    (a, x), (b, y), weight = drawn(), drawn(), random.normal(size=(3, 3)).astype(np.float32)
    for found, true in (
        (a + -b, x - y),
        (a * b, x * y),
        (a @ b, x @ y),
        (a.sum(-1), x.sum(-1)),
        (a / 3, x / 3),
        (a.through(weight), x @ fractions(weight.astype(float))),
    ):
        assert (abs(true - fractions(found.mid)) <= fractions(found.rad)).all()


@pytest.mark.parametrize("later", [lambda x: x, lambda x: x * 0, lambda x: x + -x, lambda x: 1 / x])
@pytest.mark.parametrize("mid, rad", [(2.0**520, 0), (1, 2.0**520), (1, np.nan)])
@precise
def test_an_overflow_of_rough_balls_never_becomes_a_bound(mid, rad, later):
    """In the first case the square's midpoint overflows, while its radius is finite."""
    x = Rough.of(np.array([mid])).widened(rad)
    with pytest.raises(NotProved):
        exponent_above(frobenius(later(x * x).sizes))
