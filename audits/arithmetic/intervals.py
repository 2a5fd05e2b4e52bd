"""Intervals with exact rational ends."""

from collections.abc import Sequence
from dataclasses import dataclass

from gmpy2 import mpq

from audits.outcomes.failures import require


@dataclass(frozen=True)
class Span:
    low: mpq
    high: mpq

    @staticmethod
    def about(middle: mpq, radius: mpq) -> "Span":
        return Span(middle - radius, middle + radius)

    @property
    def most(self) -> mpq:
        """The largest absolute value."""
        return max(-self.low, self.high)

    @property
    def least(self) -> mpq:
        return max(self.low, -self.high, mpq(0))

    def __add__(self, other: "Span") -> "Span":
        return Span(self.low + other.low, self.high + other.high)

    def __neg__(self) -> "Span":
        return Span(-self.high, -self.low)

    def __sub__(self, other: "Span") -> "Span":
        return self + -other

    def __mul__(self, other: "Span | mpq") -> "Span":
        factors = (other.low, other.high) if isinstance(other, Span) else (other,)
        products = [end * factor for end in (self.low, self.high) for factor in factors]
        return Span(min(products), max(products))

    def __truediv__(self, other: "Span") -> "Span":
        require(other.least > 0, "an interval that must not hold 0 does")
        return self * Span(1 / other.high, 1 / other.low)


def determinant(columns: Sequence[Sequence[Span]]) -> Span:
    """Holds that of every matrix with such entries."""
    if len(columns) == 1:
        return columns[0][0]
    total = Span(mpq(0), mpq(0))
    for i, column in enumerate(columns):
        term = column[0] * determinant([other[1:] for k, other in enumerate(columns) if k != i])
        total = total - term if i % 2 else total + term
    return total
