"""Balls as exact rationals, for containment tests."""

from fractions import Fraction

import numpy as np

from prover.arithmetic import chebyshev

as_fractions = np.vectorize(lambda x: Fraction(float(x)), otypes=[object])


def rational(x):
    mantissa, exponent = x.man_exp()
    return int(mantissa) * Fraction(2) ** int(exponent)


def holds(ball, number):
    return ball.is_finite() and abs(rational(ball.mid()) - Fraction(number)) <= rational(ball.rad())


def curve_at(terms, places):
    """The values of a polynomial of balls."""
    return chebyshev.transformed(chebyshev.basis(places, len(terms)), terms)
