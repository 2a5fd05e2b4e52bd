"""The enclosures of Lemma 20, in int64: complex polynomials of degree 2 in ε and ξ, and a radius."""

import itertools
from collections.abc import Callable, Sequence
from functools import cache, cached_property

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.balls import Balls, Shaped
from audits.arithmetic.matrices import Matrix
from audits.arithmetic.products import log2_above, product_terms
from audits.arithmetic.rationals import magnitude, power
from audits.outcomes.failures import Imprecise, Unavailable, require

BITS = 30
WEIGHT_BITS = 24
RANGE = 4096  # a bound is read as a number from 2^-RANGE to 2^RANGE
HUGE = 2**62
POWERS = (0, 0), (1, 0), (2, 0), (0, 1), (1, 1), (0, 2)  # of ε and ξ in each term

_bit_length = np.frompyfunc(lambda integer: integer.bit_length(), 1, 1)


class Arcs(Shaped):
    """Arrays of functions of ε and ξ in [−1, 1], each within rad of a polynomial.

    Its term with the POWERS[k] is parts[2k] + i · parts[2k+1].
    Each entry has its own unit 2^exponent. Its parts and its radius add up to at most 2^30 + 32 in size, so
    a product fits in int64. Missing parts are 0. With no parts it is a disc about 0, which is how upper
    bounds are held: sums and products of discs bound sums and products. An operation encloses its result
    for all members of its operands.
    """

    def __init__(self, parts: Sequence[np.ndarray], rad: np.ndarray, exponent: np.ndarray) -> None:
        self.rad, self.exponent, *self.parts = np.broadcast_arrays(rad, exponent, *parts)
        self.shape = self.rad.shape

    @staticmethod
    def rounded(parts: Sequence[np.ndarray], rad: np.ndarray, exponent: np.ndarray) -> "Arcs":
        """From parts and a radius that add up to less than 2^63 in size."""
        size = sum(map(np.abs, parts), rad) >> 10
        shift = np.maximum(np.frexp(size.astype(np.float64))[1] + (10 - BITS), 0).astype(np.int64)
        return Arcs([part >> shift for part in parts], (rad >> shift) + (len(parts) + 1), exponent + shift)

    @staticmethod
    def of(x: "Arcs | Balls | mpq") -> "Arcs":
        """Real constants. A rational becomes an array of length 1."""
        if isinstance(x, Arcs):
            return x
        if not isinstance(x, Balls):
            x = Balls.of(x, max(64 - magnitude(mpq(x)), 128))
        length = _bit_length(np.abs(x.mid) + x.rad)
        mid, rad = (((array << BITS) >> length).astype(np.int64) for array in (x.mid, x.rad))
        return Arcs([mid], rad + 2, length.astype(np.int64) - BITS - x.bits)

    @staticmethod
    def near(guess: np.ndarray, exponent: np.ndarray | int = 0) -> "Arcs":
        """Exact constants near guess · 2^exponent, real if the guess is. Nothing else is promised."""
        guess = np.nan_to_num(guess)
        shift = BITS - 1 - np.frexp(np.abs(guess))[1]
        floats = (guess.real, guess.imag) if np.iscomplexobj(guess) else (guess,)
        parts = [
            np.ldexp(x, shift).clip(-(2 ** (BITS - 1)), 2 ** (BITS - 1)).astype(np.int64) for x in floats
        ]
        return Arcs(parts, np.zeros(guess.shape, np.int64), exponent - shift.astype(np.int64))

    @staticmethod
    def join(arrays: Sequence["Arcs"], axis: int) -> "Arcs":
        """Along `axis`. A first axis of length 1 is repeated to match the others."""
        count, rows = max(len(x.parts) for x in arrays), max(x.shape[0] for x in arrays)
        fields = [[x.rad, x.exponent, *x.parts] + [x.rad * 0] * (count - len(x.parts)) for x in arrays]
        rad, exponent, *parts = (
            np.concatenate([np.broadcast_to(x, (rows, *x.shape[1:])) for x in column], axis)
            for column in zip(*fields, strict=True)
        )
        return Arcs(parts, rad, exponent)

    def arranged(self, move: Callable[[np.ndarray], np.ndarray]) -> "Arcs":
        """The result of a function that only selects and moves entries."""
        return Arcs([move(part) for part in self.parts], move(self.rad), move(self.exponent))

    def scaled(self, exponent: np.ndarray | int) -> "Arcs":
        """Times 2^exponent."""
        return Arcs(self.parts, self.rad, self.exponent + exponent)

    def signed(self, signs: np.ndarray | int) -> "Arcs":
        """Times numbers that are 1 or −1."""
        return Arcs([part * signs for part in self.parts], self.rad, self.exponent)

    def conjugate(self) -> "Arcs":
        return Arcs([-part if k % 2 else part for k, part in enumerate(self.parts)], self.rad, self.exponent)

    def part(self, index: int) -> np.ndarray:
        return self.parts[index] if index < len(self.parts) else np.zeros(self.shape, np.int64)

    def swing(self, side: int) -> np.ndarray:
        """The most units by which the real (side 0) or imaginary part (1) leaves its constant term."""
        return sum(map(np.abs, self.parts[2 + side :: 2]), self.rad)

    def __add__(self, other: "Arcs | Balls | mpq") -> "Arcs":
        other = Arcs.of(other)
        grid = np.maximum(self.exponent, other.exponent) - BITS
        (a, a_rad), (b, b_rad) = self._on_grid(grid, BITS), other._on_grid(grid, BITS)
        parts = [x + y for x, y in zip(a, b, strict=False)] + a[len(b) :] + b[len(a) :]
        return Arcs.rounded(parts, a_rad + b_rad, grid)

    def __sub__(self, other: "Arcs | Balls | mpq") -> "Arcs":
        return self + Arcs.of(other).signed(-1)

    def __mul__(self, other: "Arcs | Balls | mpq") -> "Arcs":
        return self._product(Arcs.of(other), np.multiply)

    def __matmul__(self, other: "Arcs") -> "Arcs":
        bits = (2 * BITS - log2_above(self.shape[-1])) // 2
        return self.aligned(-1, bits)._product(other.aligned(-2, bits), np.matmul)

    def sum(self, axis: int = -1) -> "Arcs":
        """The sums along an axis, which is kept."""
        x = self.aligned(axis, 2 * BITS - log2_above(self.shape[axis]))
        rad, *parts = (array.sum(axis, keepdims=True) for array in (x.rad, *x.parts))
        return Arcs.rounded(parts, rad, x.exponent.take([0], axis))

    def aligned(self, axis: int, bits: int) -> "Arcs":
        """An operand with one unit along an axis, and with sizes of about 2^bits at most in place of 2^30."""
        grid = self.exponent.max(axis, keepdims=True) + (BITS - bits)
        return Arcs(*self._on_grid(grid, max(bits - BITS, 0)), grid)

    @cached_property
    def moduli(self) -> list[np.ndarray]:
        """At least the modulus of each term, in units."""
        pairs = (self.parts[k : k + 2] for k in range(0, len(self.parts), 2))
        return [_root(x[0] * x[0] + x[1] * x[1]) if len(x) == 2 else np.abs(x[0]) for x in pairs]

    def __abs__(self) -> "Arcs":
        """A disc that holds every member."""
        return Arcs([], sum(self.moduli, self.rad), self.exponent)

    def norm(self) -> "Arcs":
        """A bound on the Euclidean norms along the last axis, which is kept."""
        sizes = abs(self)
        squares = (sizes * sizes).sum()
        lift = BITS - (squares.exponent & 1)
        return Arcs.rounded([], _root(squares.rad << lift), squares.exponent - lift >> 1)

    def largest(self, axis: int = -1) -> "Arcs":
        """A bound on the moduli along an axis, which is kept."""
        sizes = abs(self).aligned(axis, BITS)
        return Arcs.rounded([], sizes.rad.max(axis, keepdims=True), sizes.exponent.take([0], axis))

    def least(self, other: "Arcs") -> "Arcs":
        """The better of two bounds, entry by entry."""
        sizes = Arcs.join([abs(self)[..., None], abs(other)[..., None]], -1).aligned(-1, 2 * BITS)
        return Arcs.rounded([], sizes.rad.min(-1), sizes.exponent[..., 0])

    def units(self, bits: int) -> np.ndarray:
        """Integers that bound the moduli times 2^bits, or HUGE where that might not fit."""
        sizes, shift = abs(self).rad, self.exponent + bits
        fitting = (sizes << shift.clip(0, BITS) >> (-shift).clip(0, 63)) + 1
        return np.where(shift > BITS, HUGE, fitting)

    def upper(self) -> mpq:
        """At least the modulus of every entry of every member."""
        size = self.reshape(-1).largest()
        require(size.exponent[0] <= RANGE, f"a bound on an ellipse exceeds 2^{RANGE}", Imprecise)
        return int(size.rad[0]) * power(max(int(size.exponent[0]), -RANGE))

    def _on_grid(self, grid: np.ndarray, lift: int) -> tuple[list[np.ndarray], np.ndarray]:
        """The parts and the radius in units of 2^grid, for grid ≥ exponent − lift."""
        shift = np.minimum(grid + lift - self.exponent, 63)
        rad, *parts = ((array << lift if lift else array) >> shift for array in (self.rad, *self.parts))
        return parts, rad + (len(parts) + 1)

    def _product(self, other: "Arcs", times: np.ufunc) -> "Arcs":
        """Terms above degree 2 go to the radius."""
        sums: dict[int, np.ndarray] = {}
        for (j, x), (k, y) in itertools.product(enumerate(self.parts), enumerate(other.parts)):
            if (place := _place(j // 2, k // 2)) is not None:
                index, term = 2 * place + ((j ^ k) & 1), times(x, y)
                total = sums.get(index, 0)
                sums[index] = total - term if j & k & 1 else total + term
        rad = times(self.rad, abs(other).rad)
        for j, x in enumerate(self.moduli):
            beyond = (y for k, y in enumerate(other.moduli) if _place(j, k) is None)
            rad = rad + times(x, sum(beyond, other.rad))
        if times is np.matmul:
            exponent = self.exponent[..., :1] + other.exponent[..., :1, :]
        else:
            exponent = self.exponent + other.exponent
        return Arcs.rounded([sums[index] for index in range(len(sums))], rad, exponent)


class Operator:
    """Applies every member of a real matrix along the last axis. Radii pass through its absolute values."""

    def __init__(self, matrix: Matrix) -> None:
        rounded = matrix.center.at(WEIGHT_BITS)
        self.columns, self.exponent = rounded.mid.T, rounded.exponent
        self.sizes = np.abs(self.columns)
        self.error = abs(Arcs.of(matrix.radius + (power(self.exponent - 1) if rounded.radius else 0)))

    def __call__(self, x: Arcs) -> Arcs:
        bits = min(2 * BITS + 1 - WEIGHT_BITS - log2_above(x.shape[-1]), BITS)
        y = x.aligned(-1, bits)

        def times(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
            terms = product_terms(rows.reshape(-1, x.shape[-1]), bits + 1, columns, WEIGHT_BITS + 1)
            return np.reshape(sum(term << shift for term, shift in terms), (*rows.shape[:-1], -1))

        parts, rad = times(np.array(y.parts), self.columns), times(y.rad, self.sizes)
        exponent = y.exponent[..., :1] + self.exponent
        return Arcs.rounded(list(parts), rad, exponent) + abs(x).sum() * self.error


@cache
def _place(first: int, second: int) -> int | None:
    """Of the product of two terms, unless its degree is above 2."""
    powers = POWERS[first][0] + POWERS[second][0], POWERS[first][1] + POWERS[second][1]
    return POWERS.index(powers) if sum(powers) <= 2 else None


def _root(squares: np.ndarray) -> np.ndarray:
    """Integers that are at least the roots. Floats guess them, and integers confirm the guess."""
    roots = np.sqrt(squares).astype(np.int64) + 1
    if (roots * roots < squares).any():
        raise Unavailable("this machine returned a wrong square root")
    return roots
