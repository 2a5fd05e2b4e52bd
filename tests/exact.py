"""Balls as exact rationals, for containment tests."""

from fractions import Fraction


def rational(x):
    mantissa, exponent = x.man_exp()
    return int(mantissa) * Fraction(2) ** int(exponent)


def holds(ball, number):
    return ball.is_finite() and abs(rational(ball.mid()) - Fraction(number)) <= rational(ball.rad())
