"""Balls of matrices: int64 midpoints on one binary grid, with one radius in the operator norm."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.products import Term, entrywise_terms, log2_above, product_terms, width
from audits.arithmetic.rationals import hypot, magnitude, power, root, up
from audits.outcomes.failures import require

COARSE, MEDIUM, NORMAL, FINE = 21, 28, 43, 58  # bits of a midpoint; a product costs 1, 2, 4 and 8 by BLAS
LONG = 160  # bits of the midpoint of a small matrix, in unbounded integers. Its results are LONG too.
MAX_EXPONENT = 2**17
ZERO = mpq(0)


class Matrix:
    """All real matrices within `radius` of mid · 2^exponent.

    An operation encloses its result for all members of its operands. It works exactly on the midpoints,
    and then rounds to the smaller of the operands' `bits`, or to LONG if one has those.
    """

    def __init__(self, mid: np.ndarray, exponent: int, radius: mpq = ZERO, bits: int = FINE) -> None:
        require(abs(exponent) <= MAX_EXPONENT, f"a matrix leaves the range 2^±{MAX_EXPONENT}")
        self.mid, self.exponent, self.radius, self.bits = mid, exponent, radius, bits
        self.shape = mid.shape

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
        bits = min(block.bits for block in flat)
        grid = max((block.width + block.exponent for block in flat if block.width), default=0) - bits
        moved = [[block.on_grid(grid) for block in row] for row in rows]
        mid = np.block([[block.mid for block in row] for row in moved])
        return Matrix(mid, grid, hypot(block.radius for row in moved for block in row), bits)

    @staticmethod
    def stacked(parts: Iterable["Matrix"]) -> "Matrix":
        return Matrix.blocks([[part] for part in parts])

    @staticmethod
    def diagonal(blocks: Sequence["Matrix"]) -> "Matrix":
        """The blocks along the diagonal, and zeros elsewhere."""
        if len(blocks) == 1:
            return blocks[0]
        bits = min(block.bits for block in blocks)
        grid = max((block.width + block.exponent for block in blocks if block.width), default=0) - bits
        moved = [block.on_grid(grid) for block in blocks]
        mid = np.zeros(np.sum([block.shape for block in moved], axis=0), np.int64)
        row = column = 0
        for block in moved:
            mid[row : (row := row + block.shape[0]), column : (column := column + block.shape[1])] = block.mid
        return Matrix(mid, grid, max(block.radius for block in moved), bits)

    @cached_property
    def width(self) -> int:
        return width(self.mid)

    @property
    def largest(self) -> mpq:
        """The size of the midpoint's largest entry."""
        return int(np.abs(self.mid).max(initial=0)) * power(self.exponent)

    @property
    def center(self) -> "Matrix":
        return self._around(self.mid, ZERO)

    @property
    def T(self) -> "Matrix":
        return self._around(self.mid.T, self.radius)

    def __getitem__(self, index: slice | np.ndarray | tuple[slice, slice]) -> "Matrix":
        """Some rows and columns, each at most once."""
        return self._around(self.mid[index], self.radius)

    def __neg__(self) -> "Matrix":
        return self._around(-self.mid, self.radius)

    def widened(self, radius: mpq) -> "Matrix":
        return self._around(self.mid, up(self.radius + radius))

    def split(self, count: int) -> list["Matrix"]:
        """The rows, in `count` equal parts."""
        size = self.shape[0] // count
        return [self[i * size : (i + 1) * size] for i in range(count)]

    def repeated(self, count: int) -> "Matrix":
        """This row, `count` times."""
        return self._around(np.broadcast_to(self.mid, (count, self.shape[1])), self.radius * root(count))

    def at(self, bits: int) -> "Matrix":
        """An enclosure with a midpoint of `bits` bits, which then limits the precision of results."""
        rounded = self.on_grid(self.exponent + max(self.width - bits, 0))
        mid = rounded.mid.astype(object if bits == LONG else np.int64, copy=False)
        return Matrix(mid, rounded.exponent, rounded.radius, bits)

    def __add__(self, other: "Matrix") -> "Matrix":
        terms = [(self.mid, self.exponent), (other.mid, other.exponent)]
        if self.shape != other.shape:
            raise ValueError(f"cannot add shapes {self.shape} and {other.shape}")
        return _total(terms, 0, self.radius + other.radius, _bits(self, other))

    def __sub__(self, other: "Matrix") -> "Matrix":
        return self + -other

    def __matmul__(self, other: "Matrix") -> "Matrix":
        radius = self.radius * other.norm if self.radius else ZERO
        radius += other.radius * self.norm if other.radius else ZERO
        return self._product(other, np.matmul, product_terms, radius)

    def __mul__(self, factor: "Matrix | mpq") -> "Matrix":
        """Scale by a number, each row by the entries of a column, or each column by those of a row."""
        other = factor if isinstance(factor, Matrix) else Matrix.of(factor, self.bits)
        if other.shape not in ((1, 1), (self.shape[0], 1), (1, self.shape[1])):
            raise ValueError(f"cannot scale shape {self.shape} by shape {other.shape}")
        radius = self.radius * other.largest
        radius += other.radius * self.norm if other.radius else ZERO
        return self._product(other, np.multiply, entrywise_terms, radius)

    def _product(self, other: "Matrix", long: np.ufunc, by_limbs: Callable, radius: mpq) -> "Matrix":
        bits, a, b = _bits(self, other), self.mid, other.mid
        terms = [(long(a, b), 0)] if bits == LONG else by_limbs(a, self.width, b, other.width)
        return _total(terms, self.exponent + other.exponent, radius, bits)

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
        mid = moved.mid + int(multiple // power(moved.exponent)) * np.eye(self.shape[0], dtype=np.int64)
        return Matrix(mid, moved.exponent, up(moved.radius + power(moved.exponent)))

    def row_squares(self) -> Term:
        """Integers and an exponent that bound the squared norm of each row of the midpoint."""
        shift = max(self.width - (62 - log2_above(self.shape[1])) // 2, 0)
        sizes = np.abs(self.mid)
        if shift:
            sizes += (1 << shift) - 1
            sizes >>= shift
        sizes = sizes.astype(np.int64, copy=False)
        return np.einsum("ij,ij->i", sizes, sizes), 2 * (self.exponent + shift)

    @cached_property
    def norm(self) -> mpq:
        """At least the norm of every member: the midpoint's Frobenius norm plus the radius."""
        squares, exponent = self.row_squares()
        return up(root(sum(squares.tolist()) * power(exponent)) + self.radius)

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

    def filled(self) -> "Matrix":
        """The same ball with all of its `bits` in use, so that the highest limb holds as many as it can."""
        return self.on_grid(self.exponent - max(self.bits - self.width, 0))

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

    def on_grid(self, grid: int) -> "Matrix":
        """Round to the nearest multiples of 2^grid, which must fit in 62 bits unless they are LONG."""
        shift = grid - self.exponent
        if shift == 0 or not self.width:
            return Matrix(self.mid, grid, self.radius, self.bits)
        if shift < 0:
            return Matrix(self.mid << -shift, grid, self.radius, self.bits)
        mid = self.mid >> min(shift - 1, max(self.width, 63))
        mid += 1
        mid >>= 1
        return Matrix(mid, grid, up(self.radius + _units(mid.size, grid - 1)), self.bits)


def _bits(first: Matrix, second: Matrix) -> int:
    return LONG if LONG in (first.bits, second.bits) else min(first.bits, second.bits)


def _units(count: int, exponent: int) -> mpq:
    """At least the norm of a matrix with `count` entries of at most 2^exponent."""
    return root(count) * power(exponent)


def _total(terms: list[Term], exponent: int, radius: mpq, bits: int) -> Matrix:
    """The sum of the terms times 2^exponent, added in 62 bits and rounded to `bits`."""
    if bits == LONG:
        grid = min(shift for _, shift in terms)
        exact = sum(integers.astype(object) << shift - grid for integers, shift in terms)
        return Matrix(np.asarray(exact), grid + exponent, up(radius)).at(LONG)
    total = np.zeros(terms[0][0].shape, np.int64)
    sized = [(integers, shift, size) for integers, shift in terms if (size := width(integers))]
    if not sized:
        return Matrix(total, 0, up(radius), bits)
    top = max(shift + size for _, shift, size in sized) + log2_above(len(sized))
    grid = max(top - 62, min(shift for _, shift, _ in sized))
    for integers, shift, _ in sized:
        total += integers << shift - grid if shift >= grid else integers >> min(grid - shift, 63)
    radius += sum(shift < grid for _, shift, _ in sized) * _units(total.size, grid + exponent)
    return Matrix(total, grid + exponent, up(radius)).at(bits)
