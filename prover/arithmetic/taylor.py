"""Truncated power series in τ, whose coefficients are arrays of balls of any kind."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add, mul
from typing import Any

Pairing = Callable[[Any, Any], Any]


class Taylor:
    """Σ terms[j] · τ^j on several lines at once. Axis 0 of a term counts the lines, or is 1 if they agree.

    `shape` leaves that axis out. A constant has one term, and all other series have the same number.
    """

    __array_ufunc__ = None

    def __init__(self, terms: Sequence[Any]) -> None:
        self.terms = list(terms)
        self.shape: tuple[int, ...] = self.terms[0].shape[1:]

    def each(self, linear: Callable[[Any], Any]) -> "Taylor":
        return Taylor([linear(term) for term in self.terms])

    def __getitem__(self, index: Any) -> "Taylor":
        return self.each(lambda term: term[:, *(index if isinstance(index, tuple) else (index,))])

    def reshape(self, *shape: int) -> "Taylor":
        return self.each(lambda term: term.reshape(len(term), *shape))

    def swapaxes(self, first: int, second: int) -> "Taylor":
        """Axes are counted from the last, here and below."""
        return self.each(lambda term: term.swapaxes(first, second))

    def sum(self, axis: int, keepdims: bool) -> "Taylor":
        return self.each(lambda term: term.sum(axis=axis, keepdims=keepdims))

    def __neg__(self) -> "Taylor":
        return self.each(lambda term: -term)

    def __add__(self, other: Any) -> "Taylor":
        if not isinstance(other, Taylor):
            return Taylor([self.terms[0] + other, *self.terms[1:]])
        short, long = sorted((self.terms, other.terms), key=len)
        first, *others = map(add, long, short)
        rest = long[len(short) :]
        if rest and first.shape != long[0].shape:
            rest = [term + short[0] * 0 for term in rest]
        return Taylor([first, *others, *rest])

    def __sub__(self, other: Any) -> "Taylor":
        return self + -other

    def __rsub__(self, other: Any) -> "Taylor":
        return -self + other

    def coefficient(self, other: "Taylor", j: int, pairing: Pairing = mul) -> Any:
        """That of τ^j in a bilinear function of the two."""
        powers = range(max(j + 1 - len(other.terms), 0), min(j + 1, len(self.terms)))
        return reduce(add, (pairing(self.terms[i], other.terms[j - i]) for i in powers))

    def paired(self, other: "Taylor", pairing: Pairing) -> "Taylor":
        count = max(len(self.terms), len(other.terms))
        return Taylor([self.coefficient(other, j, pairing) for j in range(count)])

    def __mul__(self, other: Any) -> "Taylor":
        return self.paired(other, mul) if isinstance(other, Taylor) else self.each(lambda term: term * other)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, number: int) -> "Taylor":
        return self.each(lambda term: term / number)

    def __rtruediv__(self, number: Any) -> "Taylor":
        return self.through(1 / self.terms[0], lambda _, y, dx: (-(y * y), dx)) * number

    def over(self, divisor: "Taylor") -> "Taylor":
        """The quotient by a series whose first term is 1."""
        terms = self.terms[:1]
        for j, term in enumerate(self.terms[1:]):
            terms.append(term + Taylor(terms).coefficient(-Taylor(divisor.terms[1:]), j))
        return Taylor(terms)

    def through(self, value: Any, rate: Callable[..., tuple["Taylor", "Taylor"]]) -> "Taylor":
        """y = f(x), from f at x's first term, and from two factors of y′ in terms of x, y and x′."""
        terms, slopes = [value], [term * j for j, term in enumerate(self.terms[1:], 1)]
        for j in range(1, len(self.terms)):
            left, right = rate(Taylor(self.terms[:j]), Taylor(terms), Taylor(slopes[:j]))
            terms.append(left.coefficient(right, j - 1) / j)
        return Taylor(terms)
