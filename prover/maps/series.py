"""The numbers on which a formula's program is run for a proof."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from flint import acb, acb_series, arb, arb_series

from prover.arithmetic.balls import require

MOST_TERMS = 6
_SINGULAR = "the formula is not smooth within the radius of a center; try a smaller radius"


class Series:
    """A truncated power series, with finite real or complex balls as coefficients."""

    def __init__(self, terms: arb_series | acb_series) -> None:
        require(all(term.is_finite() for term in terms.coeffs()), _SINGULAR)
        self._terms = terms

    @staticmethod
    def polynomial(terms: Sequence[Any], count: int = MOST_TERMS) -> "Series":
        """Of which `count` terms are kept. A result has as many as the shorter operand."""
        return Series((acb_series if isinstance(terms[0], acb) else arb_series)(list(terms), prec=count))

    @staticmethod
    def of(x: Fraction | int) -> "Series":
        return Series.polynomial([arb(x.numerator) / x.denominator])

    def coefficient(self, order: int) -> arb | acb:
        require(order < self._terms.prec, _SINGULAR)
        return self._terms[order]

    def __add__(self, other: "Series") -> "Series":
        return Series(self._terms + other._terms)

    def __sub__(self, other: "Series") -> "Series":
        return Series(self._terms - other._terms)

    def __neg__(self) -> "Series":
        return Series(-self._terms)

    def __mul__(self, other: "Series") -> "Series":
        return Series(self._terms * other._terms)

    def __truediv__(self, other: "Series") -> "Series":
        require(other.coefficient(0).abs_lower() > 0, _SINGULAR)
        return Series(self._terms / other._terms)

    def __pow__(self, exponent: int) -> "Series":
        product = math.prod([self] * abs(exponent), start=Series.of(1))  # Arb's own power fails at 0
        return Series.of(1) / product if exponent < 0 else product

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
        if self.coefficient(0).real > 0:  # so that the exponential is small
            return -(-self).tanh()
        return Series.of(1) - Series.of(2) / ((self + self).exp() + Series.of(1))
