"""The numbers on which a formula is run: a polynomial in up to two variables, with a radius (Lemma P1)."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from gmpy2 import mpq, mpz, pack, unpack

from audits.arithmetic.rationals import magnitude, power
from audits.outcomes.failures import Imprecise, require

LARGEST = 2048  # bits before the point, of any value
REDUCED = 8  # a series is summed at an argument below 2^-REDUCED
NEWTON_STEPS = 100
DUST = 16  # units of the grid, up to which the outermost terms go to the radius

# One integer, or a matrix of them with odd sides, whose middle is the constant term.
Terms = Any


class Grid(NamedTuple):
    """Terms are multiples of 2^-bits, and those past `degree` go to the radius."""

    bits: int
    degree: int = 0

    def number(self, middle: mpq | int, radius: mpq | int = 0) -> "Wave":
        whole, rest = divmod(mpq(middle) * power(self.bits), 1)
        return Wave(mpz(whole), mpz(rest > 0), self).widened(radius)

    def curve(self, terms: np.ndarray) -> "Wave":
        """From the rational Chebyshev terms, with an axis for each variable."""
        if terms.size == 1:
            return self.number(terms.flat[0])
        terms = terms.reshape(len(terms), -1)
        rows, columns = (np.abs(np.arange(1 - n, n)) for n in terms.shape)
        shared = np.outer(1 + (rows > 0), 1 + (columns > 0)).astype(object)
        scaled = terms[np.ix_(rows, columns)] * power(self.bits) / shared
        return Wave(whole := scaled // 1, mpz(int((whole != scaled).sum())), self)


class Wave:
    """All real functions within `radius` of Σ terms[j, k] · cos(jθ) cos(kφ), in units of the grid.

    The sum runs over j and k of both signs, and the terms are symmetric in each. With s = (cos θ, cos φ) this
    is a curve in Chebyshev's basis, and with one term it is a ball. An operation holds its result at every s.
    """

    __slots__ = "grid", "radius", "terms"

    def __init__(self, terms: Terms, radius: mpz, grid: Grid) -> None:
        self.terms, self.radius, self.grid = terms, radius, grid

    @property
    def center(self) -> "Wave":
        return Wave(self.terms, mpz(0), self.grid)

    @property
    def mean(self) -> mpq:
        """The constant term."""
        middle = self.terms.flat[self.terms.size // 2] if _long(self.terms) else self.terms
        return middle * power(-self.grid.bits)

    @property
    def spread(self) -> mpq:
        return self.radius * power(-self.grid.bits)

    @property
    def most(self) -> mpq:
        """At least the absolute value of every member."""
        return (_total(self.terms) + self.radius) * power(-self.grid.bits)

    def widened(self, radius: mpq | int) -> "Wave":
        return Wave(self.terms, self.radius - (-radius * power(self.grid.bits) // 1), self.grid)

    def __neg__(self) -> "Wave":
        return Wave(-self.terms, self.radius, self.grid)

    def __add__(self, other: "Wave") -> "Wave":
        a, b = self.terms, other.terms
        if _long(a) or _long(b):
            a, b = aligned([a, b])
        return Wave(a + b, self.radius + other.radius, self.grid)

    def __sub__(self, other: "Wave") -> "Wave":
        return self + -other

    def __mul__(self, other: "Wave") -> "Wave":
        a, b, grid = _total(self.terms), _total(other.terms), self.grid
        radius = a * other.radius + (b + other.radius) * self.radius
        require(
            (a * b + radius).bit_length() <= LARGEST + 2 * grid.bits,
            f"a value exceeds 2^{LARGEST}",
            Imprecise,
        )
        both = _long(self.terms) and _long(other.terms)
        return _rounded(
            _convolved(self.terms, other.terms) if both else self.terms * other.terms, radius, grid.bits, grid
        )

    def over(self, divisor: int) -> "Wave":
        """Divided by a positive integer."""
        kept = (2 * self.terms + divisor) // (2 * divisor)
        return Wave(kept, -(-(self.radius + _total(self.terms - kept * divisor)) // divisor), self.grid)

    def on(self, grid: Grid) -> "Wave":
        shift = grid.bits - self.grid.bits
        if shift < 0:
            return _rounded(self.terms, self.radius, -shift, grid)
        return Wave(self.terms << shift, self.radius << shift, grid)

    def _series(self) -> tuple[list["Wave"], int]:
        """The terms of exp(x / 2^n), whose last one holds all the rest in its radius, and n."""
        require(self.most <= 2**64, "the argument of exp, sin or cos exceeds 2^64", Imprecise)
        halvings = max(magnitude(self.most) + REDUCED, 0) if self.most else 0
        grid = self.grid._replace(bits=self.grid.bits + 2 * halvings + 16)
        small, terms = self.on(grid).over(1 << halvings), [grid.number(1)]
        while terms[-1].most > power(12 - grid.bits) and len(terms) < grid.bits:
            terms.append((terms[-1] * small).over(len(terms)))
        return [*terms[:-1], terms[-1].widened(terms[-1].most)], halvings

    def exp(self) -> "Wave":
        (first, *terms), halvings = self._series()
        total = sum(terms, first)
        for _ in range(halvings):
            total *= total
        return total.on(self.grid)

    def cos_sin(self) -> tuple["Wave", "Wave"]:
        terms, halvings = self.center._series()
        rest = terms[0].grid.number(0, terms[-1].most)
        signed = [-term if k % 4 > 1 else term for k, term in enumerate(terms)]
        cos, sin = sum(signed[::2], rest), sum(signed[1::2], rest)
        for _ in range(halvings):
            cos, sin = cos * cos - sin * sin, (cos + cos) * sin
        cos, sin, r = cos.on(self.grid), sin.on(self.grid), self.spread
        return cos.widened(r * min(sin.most + r / 2, 1)), sin.widened(r * min(cos.most + r / 2, 1))

    def _solved(
        self, guess: mpq, ratio: Callable[["Wave"], "Wave"], step: Callable[..., "Wave"], what: str
    ) -> tuple["Wave", mpq]:
        """By Newton's method, a y with x · ratio(y) = 1 + δ, and a bound on |δ| / (1 − |δ|)."""
        one, y, last = self.grid.number(1), self.grid.number(guess).center, mpq(1)
        for _ in range(NEWTON_STEPS):
            factor = ratio(y)
            miss = (self.center * factor - one).center
            if not power(8 - self.grid.bits) < miss.most < 32 or last / 2 <= miss.most <= mpq(1, 8):
                break
            y, last = step(y, miss).center, miss.most
        else:
            factor = ratio(y)
        miss_most = (self * factor - one).most
        require(miss_most < 1, f"{what} may be 0", Imprecise)
        return y, miss_most / (1 - miss_most)

    def reciprocal(self) -> "Wave":
        require(self.mean != 0, "a divisor may be 0", Imprecise)
        guess = (1 if self.mean > 0 else -1) / self.center.most
        y, error = self._solved(guess, lambda y: y, lambda y, miss: y - y * miss, "a divisor")
        return y.widened(y.most * error)

    def log(self) -> "Wave":
        what, size = "the argument of a logarithm or a root", self.center.most
        require(self.mean > 0, f"{what} may be negative or 0", Imprecise)
        guess = mpq(math.log(int(size.numerator)) - math.log(int(size.denominator)))
        y, error = self._solved(guess, lambda y: (-y).exp(), Wave.__add__, what)
        return y.widened(error)


def aligned(parts: Iterable[Terms]) -> list[np.ndarray]:
    """As matrices of one shape."""
    matrices = [part if _long(part) else np.fromiter([part], object)[None] for part in parts]
    shape, padded = np.max([x.shape for x in matrices], axis=0), []
    for x in matrices:
        top, left = (shape - x.shape) // 2
        padded.append(np.full(shape, mpz(0), object))
        padded[-1][top : top + x.shape[0], left : left + x.shape[1]] = x
    return padded


def _long(terms: Terms) -> bool:
    return isinstance(terms, np.ndarray)


def _total(terms: Terms) -> mpz:
    return np.abs(terms).sum() if _long(terms) else abs(terms)


def _rounded(terms: Terms, radius: mpz, shift: int, grid: Grid) -> Wave:
    """Divided by 2^shift, and without outer terms that are dust or past the degree."""
    kept = terms + (mpz(1) << shift - 1) >> shift
    radius = -(-(radius + _total(terms - (kept << shift))) >> shift)
    if _long(kept):
        whole, used = _total(kept), np.abs(kept) > DUST
        for axis in 0, 1:
            middle = kept.shape[axis] // 2
            degree = min(middle - np.flatnonzero(used.any(1 - axis)).min(initial=middle), grid.degree)
            kept = kept.take(range(middle - degree, middle + degree + 1), axis)
        radius, kept = radius + whole - _total(kept), kept if kept.size > 1 else kept[0, 0]
    return Wave(kept, radius, grid)


def _convolved(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The terms of a product, exactly: each factor is written as the digits of one long integer."""
    rows, columns = (m + n - 1 for m, n in zip(a.shape, b.shape, strict=True))
    width = ((_total(a) + 1) * (_total(b) + 1)).bit_length() + 1

    def packed(x: np.ndarray) -> mpz:
        digits = np.hstack([x, np.zeros((len(x), columns - x.shape[1]), object)]).ravel()
        return pack(np.maximum(digits, 0).tolist(), width) - pack(np.maximum(-digits, 0).tolist(), width)

    half = mpz(1) << width - 1
    digits = unpack(packed(a) * packed(b) + pack([half] * (rows * columns), width), width)
    return np.fromiter(digits, object).reshape(rows, columns) - half
