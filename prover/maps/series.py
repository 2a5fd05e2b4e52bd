"""The numbers on which a user's formula is run for a proof."""

import math
from collections.abc import Sequence
from fractions import Fraction
from numbers import Integral, Rational
from typing import Any, NoReturn

import numpy as np
from flint import acb, acb_series, arb, arb_series

from prover.arithmetic.balls import require

MOST_TERMS = 6
_SINGULAR = "the formula is not smooth within the radius of a center; try a smaller radius"


@Rational.register
class Series:
    """A truncated power series, with finite real or complex balls as coefficients.

    It is immutable and no sequence, so a formula does with it what it does with a float. It cannot be
    compared, so a formula cannot branch on it.
    """

    def __init__(self, terms: arb_series | acb_series) -> None:
        require(all(term.is_finite() for term in terms.coeffs()), _SINGULAR)
        self._terms = terms

    @staticmethod
    def polynomial(terms: Sequence[Any], count: int = MOST_TERMS) -> "Series":
        """Of which `count` terms are kept. A result has as many as the shorter operand."""
        return Series((acb_series if isinstance(terms[0], acb) else arb_series)(list(terms), prec=count))

    @staticmethod
    def of(x: Any) -> "Series":
        if isinstance(x, Series):
            return x
        if isinstance(x, Integral | float):
            return Series.polynomial([arb(float(x) if isinstance(x, float) else int(x))])
        if isinstance(x, Fraction):
            return Series.polynomial([arb(x.numerator) / x.denominator])
        raise TypeError(f"a {type(x).__name__} is no integer, Fraction or float64")

    @property
    def denominator(self) -> NoReturn:
        """Python would round the base of `Fraction ** x`, but first asks a rational x for this."""
        raise TypeError("it raises a Fraction to a power that depends on the state")

    def coefficient(self, order: int) -> arb | acb:
        require(order < self._terms.prec, _SINGULAR)
        return self._terms[order]

    def __add__(self, other: Any) -> Any:
        return NotImplemented if np.ndim(other) else Series(self._terms + Series.of(other)._terms)

    def __mul__(self, other: Any) -> Any:
        return NotImplemented if np.ndim(other) else Series(self._terms * Series.of(other)._terms)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Series":
        return self * -1

    def __pos__(self) -> "Series":
        return self

    def __sub__(self, other: Any) -> "Series":
        return self + -Series.of(other)

    def __rsub__(self, other: Any) -> "Series":
        return -self + other

    def __truediv__(self, other: Any) -> "Series":
        divisor = Series.of(other)
        require(divisor.coefficient(0).abs_lower() > 0, _SINGULAR)
        return Series(self._terms / divisor._terms)

    def __rtruediv__(self, other: Any) -> "Series":
        return Series.of(other) / self

    def __pow__(self, exponent: Any) -> "Series":
        if isinstance(exponent, Series) or exponent != int(exponent):
            return (self.log() * exponent).exp()
        product = math.prod([self] * abs(int(exponent)), start=Series.of(1))  # Arb's own power fails at 0
        return 1 / product if exponent < 0 else product

    def __rpow__(self, base: Any) -> "Series":
        return Series.of(base) ** self

    def _positive(self) -> arb_series | acb_series:
        require(self.coefficient(0).real > 0, _SINGULAR)
        return self._terms

    def exp(self) -> "Series":
        return Series(self._terms.exp())

    def log(self) -> "Series":
        return Series(self._positive().log())

    def sqrt(self) -> "Series":
        return Series(self._positive().sqrt())

    def sin(self) -> "Series":
        return Series(self._terms.sin())

    def cos(self) -> "Series":
        return Series(self._terms.cos())

    def tanh(self) -> "Series":
        return 1 - 2 / ((2 * self).exp() + 1)

    def __bool__(self) -> NoReturn:
        raise TypeError("it branches on the state")

    def __eq__(self, other: object) -> NoReturn:
        raise TypeError("it compares the state")
