"""Balls of matrices: int64 midpoints on one binary grid, with one radius in the operator norm."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache, reduce
from typing import Any

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.products import Term, cost, entrywise_terms, log2_above, product_terms, products, width
from audits.arithmetic.rationals import hypot, magnitude, power, root, up
from audits.outcomes.failures import require

COARSE, MEDIUM, NORMAL, FINE = 21, 28, 43, 58  # bits of a midpoint; a product costs 1, 2, 3 and 6 by BLAS
SHORT = 26  # bits of the norm of a row, up to which a product is a single one by BLAS (Lemma 3)
SPARE = 8  # bits above NORMAL that still make a product cost 3
LONG = 160  # bits of the midpoint of a small matrix, in unbounded integers. Its results are LONG too.
MAX_EXPONENT = 2**17
ZERO = mpq(0)


class Matrix:
    """All real matrices within `radius` of mid · 2^exponent.

    An operation encloses its result for all members of its operands. It works exactly on the midpoints,
    and then rounds to the smaller of the operands' `bits`, or to LONG if one has those. With SHORT bits the
    rounding is left to the next product. A midpoint never changes, so balls that share one share its `facts`.
    """

    def __init__(self, mid: np.ndarray, exponent: int, radius: mpq = ZERO, bits: int = FINE) -> None:
        require(abs(exponent) <= MAX_EXPONENT, "a matrix leaves the range 2^±131072")
        self.mid, self.exponent, self.radius, self.bits = mid, exponent, radius, bits
        self.shape, self.facts, self.transposed = mid.shape, dict[Any, Any](), False

    @staticmethod
    def of_integers(integers: np.ndarray, exponent: int, radius: mpq = ZERO) -> "Matrix":
        """Enclose integers of any size, times 2^exponent."""
        shift = max(width(integers) - FINE, 0)
        if shift:
            integers = integers >> shift
            radius = up(radius + _units(integers.size, exponent + shift))
        mid = integers.astype(np.int64, copy=False)
        common = int(np.bitwise_or.reduce(mid, axis=None))
        zeros = max((common & -common).bit_length() - 1, 0)
        return Matrix(mid >> zeros, exponent + shift + zeros, radius)

    @staticmethod
    def of(rationals: np.ndarray | mpq, bits: int = FINE) -> "Matrix":
        """Enclose a matrix of rationals, or one rational as a 1 × 1 matrix."""
        numbers = np.array(rationals, object, ndmin=2)
        exponent = magnitude(np.abs(numbers).max(initial=0)) - max(bits, FINE)
        scaled = numbers * power(-exponent)
        integers = scaled // 1
        radius = _units(int((integers != scaled).sum()), exponent)
        if bits == LONG:
            return Matrix(integers, exponent, radius, LONG)
        return Matrix.of_integers(integers, exponent, radius)

    @staticmethod
    def identity(size: int, shift: int = 0) -> "Matrix":
        return Matrix(np.eye(size, k=min(shift, size), dtype=np.int64), 0)

    @staticmethod
    def zeros(rows: int, columns: int) -> "Matrix":
        return Matrix(np.zeros((rows, columns), np.int64), 0)

    @staticmethod
    def blocks(rows: Sequence[Sequence["Matrix"]]) -> "Matrix":
        flat = [block for row in rows for block in row]
        if len(flat) == 1:
            return flat[0]
        bits, grid = _common(flat)
        moved = [[block.on_grid(grid) for block in row] for row in rows]
        mid = np.block([[block.mid.astype(_kind(bits), copy=False) for block in row] for row in moved])
        return Matrix(mid, grid, hypot(block.radius for row in moved for block in row), bits)

    @staticmethod
    def stacked(parts: Iterable["Matrix"]) -> "Matrix":
        return Matrix.blocks([[part] for part in parts])

    @staticmethod
    def diagonal(blocks: Sequence["Matrix"]) -> "Matrix":
        """The blocks along the diagonal, and zeros elsewhere."""
        if len(blocks) == 1:
            return blocks[0]
        bits, grid = _common(blocks)
        moved = [block.on_grid(grid) for block in blocks]
        mid = np.zeros(np.sum([block.shape for block in moved], axis=0), _kind(bits))
        row = column = 0
        for block in moved:
            mid[row : (row := row + block.shape[0]), column : (column := column + block.shape[1])] = block.mid
        return Matrix(mid, grid, max(block.radius for block in moved), bits)

    @property
    def top(self) -> int:
        """At least the size of each integer of the midpoint."""
        if "top" not in self.facts:
            self.facts["top"] = max(int(self.mid.max(initial=0)), -int(self.mid.min(initial=0)))
        return self.facts["top"]

    @property
    def width(self) -> int:
        return self.top.bit_length()

    @property
    def largest(self) -> mpq:
        """At least the size of the midpoint's largest entry."""
        return self.top * power(self.exponent)

    @property
    def center(self) -> "Matrix":
        return self._same(ZERO, self.bits)

    @property
    def T(self) -> "Matrix":
        return self._same(self.radius, self.bits, turned=True)

    def __getitem__(self, index: slice | np.ndarray | tuple[slice, slice]) -> "Matrix":
        """Some rows and columns, each at most once."""
        return self._around(self.mid[index], self.radius)

    def __neg__(self) -> "Matrix":
        return self._around(-self.mid, self.radius)

    def widened(self, radius: mpq) -> "Matrix":
        return self._same(up(self.radius + radius), self.bits)

    def split(self, count: int) -> list["Matrix"]:
        """The rows, in `count` equal parts."""
        size = self.shape[0] // count
        return [self[i * size : (i + 1) * size] for i in range(count)] if count > 1 else [self]

    def repeated(self, count: int) -> "Matrix":
        """This row, `count` times."""
        return self._around(np.broadcast_to(self.mid, (count, self.shape[1])), self.radius * root(count))

    def at(self, bits: int) -> "Matrix":
        """An enclosure with a midpoint of `bits` bits, which then limits the precision of results."""
        waits = bits == SHORT and self.bits != LONG
        rounded = self if waits else self.on_grid(self.exponent + max(self.width - bits, 0))
        if LONG not in (bits, self.bits):
            return rounded._same(rounded.radius, bits)
        return Matrix(rounded.mid.astype(_kind(bits), copy=False), rounded.exponent, rounded.radius, bits)

    def __add__(self, other: "Matrix") -> "Matrix":
        if self.shape != other.shape:
            raise ValueError(f"cannot add shapes {self.shape} and {other.shape}")
        return _total([self, other], self.radius + other.radius, _bits(self, other))

    def __sub__(self, other: "Matrix") -> "Matrix":
        return self + -other

    def __matmul__(self, other: "Matrix") -> "Matrix":
        """Exactly by limbs or, if that is cheaper, by the slices i and j with i + j < depth."""
        bits, radius, exponent = _bits(self, other), ZERO, self.exponent + other.exponent
        depth = 1 + (bits > SHORT) + (bits > NORMAL + SPARE)
        if bits == LONG:
            terms = [(self.mid @ other.mid, 0)]
        elif cost(self.width, other.width, self.shape[1]) <= depth * (depth + 1) // 2:
            terms = product_terms(self.mid, self.width, other.mid, other.width)
        else:
            lefts, rights = self._slices(depth), other.T._slices(depth)
            radius, before = lefts[-1].radius * other.center.norm, self.center.norm
            for i, left in enumerate(lefts):
                radius, before = radius + (before + left.radius) * rights[: depth - i][-1].radius, left.radius
            factors = [(x.mid, x.exponent) for x in lefts], [(x.mid.T, x.exponent) for x in rights]
            terms, exponent = products(*factors, depth), 0
        radius += self.radius * other.norm if self.radius else ZERO
        radius += other.radius * self.norm if other.radius else ZERO
        return _total([Matrix(mid, exponent + shift) for mid, shift in terms], radius, bits)

    def shortened(self) -> "Matrix":
        """An enclosure whose rows have squared norms of at most 2^53. The 1/256 is room for the rounding."""
        if 2 * self.width + log2_above(self.shape[1]) <= 53:
            return self
        squares, exponent = self.row_squares()
        grid = ((int(squares.max()) * 257 >> 8).bit_length() + exponent) // 2 - SHORT
        return self.on_grid(max(grid, self.exponent))

    def _slices(self, most: int) -> list["Matrix"]:
        """Short parts of the midpoint. The radius of each bounds what it and those before it leave out."""
        part = self.center.shortened()
        if most == 1 or not part.radius:
            return [part]
        rest = self.mid - (part.mid << part.exponent - self.exponent)
        return [part, *Matrix(rest, self.exponent)._slices(most - 1)]

    def __mul__(self, factor: "Matrix | mpq") -> "Matrix":
        """Scale by a number, each row by the entries of a column, or each column by those of a row."""
        other = factor if isinstance(factor, Matrix) else Matrix.of(factor, self.bits)
        if other.shape not in ((1, 1), (self.shape[0], 1), (1, self.shape[1])):
            raise ValueError(f"cannot scale shape {self.shape} by shape {other.shape}")
        bits = _bits(self, other)
        a = self.at(31) if bits <= SHORT else self
        b = other.center.at(min(max(bits + 4, 30), max(bits, FINE)))
        blur = other.radius + (power(b.exponent - 1) if b.radius else ZERO)  # of each factor
        terms = [(a.mid * b.mid, 0)] if bits == LONG else entrywise_terms(a.mid, a.width, b.mid, b.width)
        radius = a.radius * b.largest + (blur * self.norm if blur else ZERO)
        return _total([Matrix(mid, a.exponent + b.exponent + shift) for mid, shift in terms], radius, bits)

    def times(self, factor: mpq) -> "Matrix":
        """`*` for a dyadic number of few bits: quicker, and good to the bits that it leaves."""
        zeros = max((factor.numerator & -factor.numerator).bit_length() - 1, 0)
        odd, exponent = int(factor.numerator >> zeros), zeros + 1 - factor.denominator.bit_length()
        require(odd * power(exponent) == factor and odd.bit_length() < 24, "a factor is not short")
        short = self.at(FINE - odd.bit_length())
        return Matrix(short.mid * odd, short.exponent + exponent, up(short.radius * abs(factor)))

    def plus_identity(self, multiple: mpq) -> "Matrix":
        """A square matrix plus a multiple of I."""
        top = max(magnitude(multiple), self.width + self.exponent if self.width else -MAX_EXPONENT // 2)
        moved = self.on_grid(top + 1 - FINE)
        mid = moved.mid + np.diag(np.full(self.shape[0], int(multiple // power(moved.exponent))))
        return Matrix(mid, moved.exponent, up(moved.radius + power(moved.exponent)))

    def row_squares(self) -> Term:
        """Integers and an exponent that bound the squared norm of each row of the midpoint."""
        count, side = self.shape[1], self.transposed
        shift = max(self.width - (62 - log2_above(count)) // 2, 0)
        if side not in self.facts:
            cut = (self.mid >> shift if shift else self.mid).astype(np.int64, copy=False)
            squares = np.einsum("ij,ij->i", cut, cut)
            if shift:  # an entry is below |s| + 1, and 2|s| ≤ s² / 2^k + 2^k for any k
                k = np.searchsorted(count * 4 ** np.arange((62 - log2_above(count)) // 2), squares)
                squares += (squares >> k) + (count << k) + count + 1
            self.facts[side] = squares, 2 * shift
            self.facts["sum"] = root(sum(squares.tolist())) * power(shift)
        return self.facts[side][0], self.facts[side][1] + 2 * self.exponent

    @cached_property
    def norm(self) -> mpq:
        """At least the norm of every member: the midpoint's Frobenius norm plus the radius."""
        if "sum" not in self.facts:
            self.row_squares()
        return up(self.facts["sum"] * power(self.exponent) + self.radius)

    def sharp_norm(self, squarings: int) -> mpq:
        """At least the norm of every member, by Lemma 2."""
        coarse = self.at(COARSE)
        tall = coarse.center if self.shape[0] >= self.shape[1] else coarse.center.T
        gram = tall.T @ tall
        for _ in range(squarings):
            gram = gram @ gram
        bound = gram.norm
        for _ in range(squarings + 1):
            bound = root(bound)
        return up(bound + coarse.radius)

    def stowed(self) -> Callable[[], "Matrix"]:
        """What returns this ball, and until then takes half the memory if it can."""
        mid, rest = self.mid.astype(np.int32) if self.width < 32 else self.mid, (self.exponent, self.radius)
        return lambda: Matrix(mid.astype(np.int64), *rest)

    def ceiling(self) -> "Matrix":
        """One exact matrix X with xᵀXx ≥ xᵀMx for every member M and vector x."""
        if not self.radius:
            return self
        top = magnitude(self.radius)
        moved = self.on_grid(max(top, self.width + self.exponent if self.width else top) + 1 - self.bits)
        lift = int(-(-moved.radius // power(moved.exponent)))
        return moved._around(moved.mid + lift * np.eye(self.shape[0], dtype=moved.mid.dtype), ZERO)

    def _around(self, mid: np.ndarray, radius: mpq) -> "Matrix":
        return Matrix(mid, self.exponent, radius, self.bits)

    def _same(self, radius: mpq, bits: int, turned: bool = False) -> "Matrix":
        other = Matrix(self.mid.T if turned else self.mid, self.exponent, radius, bits)
        other.facts, other.transposed = self.facts, self.transposed != turned
        return other

    def on_grid(self, grid: int) -> "Matrix":
        """Round to the nearest multiples of 2^grid, which must fit in 62 bits unless they are LONG."""
        shift = grid - self.exponent
        if shift == 0:
            return self
        if shift < 0 or not self.width:
            return Matrix(self.mid << max(-shift, 0) * bool(self.width), grid, self.radius, self.bits)
        shift = min(shift, self.width + 1)  # from here on the result is 0
        mid = self.mid + (1 << shift - 1)
        mid >>= shift
        rounded = Matrix(mid, grid, up(self.radius + _units(mid.size, grid - 1)), self.bits)
        rounded.facts["top"] = self.top + (1 << shift - 1) >> shift
        return rounded


def _bits(first: Matrix, second: Matrix) -> int:
    return LONG if LONG in (first.bits, second.bits) else min(first.bits, second.bits)


def _kind(bits: int) -> np.dtype:
    return np.dtype(object if bits == LONG else np.int64)


def _common(blocks: Sequence[Matrix]) -> tuple[int, int]:
    """The bits and the grid of a matrix that is made of these."""
    bits = min(block.bits for block in blocks)
    top = max((block.width + block.exponent for block in blocks if block.width), default=0)
    return bits, top - (NORMAL if bits == SHORT else bits)


@lru_cache(4096)
def _units(count: int, exponent: int) -> mpq:
    """At least the norm of a matrix with `count` entries of at most 2^exponent."""
    return root(count) * power(exponent)


def _total(terms: list[Matrix], radius: mpq, bits: int) -> Matrix:
    """The sum of the midpoints, added in 61 bits and rounded to `bits`, with that radius."""
    if bits == LONG:
        grid = min(term.exponent for term in terms)
        exact = sum(term.mid.astype(object) << term.exponent - grid for term in terms)
        return Matrix(np.asarray(exact), grid, up(radius), LONG).at(LONG)
    terms = [term for term in terms if term.width] or [Matrix.zeros(*terms[0].shape)]
    if len(terms) == 1:
        return terms[0]._same(up(radius), bits).at(bits)
    top = max(term.exponent + term.width for term in terms) + log2_above(len(terms))
    grid = max(top - 61, min(term.exponent for term in terms))
    shifts = [term.exponent - grid for term in terms]
    pairs = zip(terms, shifts, strict=True)
    total = reduce(np.add, (x.mid << n if n > 0 else x.mid >> min(-n, 63) if n else x.mid for x, n in pairs))
    return Matrix(total, grid, up(radius + sum(n < 0 for n in shifts) * _units(total.size, grid))).at(bits)
