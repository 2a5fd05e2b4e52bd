"""Power series in τ up to a fixed order, with balls as their terms."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add

import numpy as np
from gmpy2 import mpq

from audits.arithmetic import elementary
from audits.arithmetic.balls import Balls, Shaped


class Series(Shaped):
    """Σ terms[j] · τ^j. Axis 0 of a term counts some lines, and has length 1 if they share the term.

    Indices and shapes are about the other axes, of which two operands have the same number.
    """

    def __init__(self, terms: Sequence[Balls]) -> None:
        self.terms, self.shape, self.bits = list(terms), terms[0].shape[1:], terms[0].bits

    def map(self, linear: Callable[[Balls], Balls]) -> "Series":
        return Series([linear(term) for term in self.terms])

    def arranged(self, move: Callable[[np.ndarray], np.ndarray]) -> "Series":
        return self.map(lambda term: term.arranged(lambda lines: np.stack([move(x) for x in lines])))

    def sum(self) -> "Series":
        return self.map(Balls.sum)

    def __neg__(self) -> "Series":
        return self.map(Balls.__neg__)

    def __add__(self, other: "Series | Balls | mpq | np.ndarray") -> "Series":
        if isinstance(other, Series):
            return Series([a + b for a, b in zip(self.terms, other.terms, strict=True)])
        return Series([self.terms[0] + other, *self.terms[1:]])

    def __sub__(self, other: "Series") -> "Series":
        return self + -other

    def __mul__(self, other: "Series | Balls | mpq | np.ndarray") -> "Series":
        return self.times(other, _times) if isinstance(other, Series) else self.map(lambda term: term * other)

    def times(self, other: "Series | Balls", product: Callable[[Balls, Balls], Balls]) -> "Series":
        """For a bilinear product."""
        if isinstance(other, Balls):
            return self.map(lambda term: product(term, other))
        count = min(len(self.terms), len(other.terms))
        return Series([_convolved(self.terms[: j + 1], other.terms[: j + 1], product) for j in range(count)])

    def integral(self, first: Balls, slope: Callable[["Series"], "Series"]) -> "Series":
        """The y that begins with `first` and has y′ = slope(y) · x′, where x is this series."""
        terms, rates = [first], [term * mpq(j) for j, term in enumerate(self.terms[1:], 1)]
        for j in range(1, len(self.terms)):
            terms.append(_convolved(slope(Series(terms)).terms, rates[:j], _times) * mpq(1, j))
        return Series(terms)

    def reciprocal(self) -> "Series":
        return self.integral(self.terms[0].reciprocal(), lambda y: -(y * y))

    def inverse_root(self) -> "Series":
        return self.integral(self.terms[0].sqrt().reciprocal(), lambda y: y * y * y * mpq(-1, 2))

    def exponential(self, first: Balls) -> "Series":
        """The multiple of exp x that begins with `first`."""
        return self.integral(first, lambda y: y)

    def logistic(self) -> "Series":
        return self.integral(elementary.logistic(self.terms[0]), lambda y: y * (-y + mpq(1)))

    def weights(self) -> "Series":
        """A multiple of the softmax along the last axis."""
        return self.exponential(elementary.softmax(self.terms[0]))

    def softmax(self) -> "Series":
        weights = self.weights()
        return weights * weights.sum().reciprocal()


def _times(a: Balls, b: Balls) -> Balls:
    """The product. Most terms of a bound are balls about 0, which need far less work."""
    zero, other = (b, a) if any(a.mid.flat) else (a, b)
    if a.bits != b.bits or any(zero.mid.flat):
        return a * b
    rad = (zero.rad * (np.abs(other.mid) + other.rad) >> a.bits) + 1
    return Balls(np.zeros(rad.shape, object), rad, a.bits)


def _convolved(
    left: Sequence[Balls], right: Sequence[Balls], product: Callable[[Balls, Balls], Balls]
) -> Balls:
    return reduce(add, (product(a, b) for a, b in zip(left, reversed(right), strict=True)))


def joined(parts: Sequence[Series], axis: int) -> Series:
    """Along an axis that is counted from the last."""
    return Series([Balls.join(terms, axis) for terms in zip(*(part.terms for part in parts), strict=True)])
