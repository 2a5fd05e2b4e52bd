"""Arrays of long fixed-point balls, held as digits in float64 so that no number is an object (Lemma 3b)."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from flint import arb

from prover.arithmetic.balls import UNIT, Rounded, ceiling, floor_integers, objects, power, require, up
from prover.runtime.errors import Widened
from witnesses.numbers import Array

BITS = 22
BASE = 2.0**BITS
LIMIT = BASE / 2 + 2**12  # of a digit's size
TERMS = 2000  # products of two digits that add up exactly
TAIL = 0.51  # bounds what lies below a digit, in units of that digit
DROPPED = 0.26  # the same below the next digit, for each product of two digits there
ROOM = 2  # leading digits that a sum below 2^53 carries into
MANY = 2**11  # entries, from which on a carry goes one digit at a time
LEADING = 7  # digits that make a float


def places_for(bits: int) -> int:
    return -(-bits // BITS)


def moved(x: Any, places: int) -> Any:
    """x · BASE^places."""
    return np.ldexp(x, BITS * places)


def split(integers: np.ndarray) -> np.ndarray:
    """Takes the nearest multiple of BASE out of each entry, and returns those multiples over BASE."""
    high = integers * (1 / BASE)
    np.rint(high, out=high)
    integers -= high * BASE
    return high


class Digits(Rounded):
    """All arrays within `radius` of Σ digits[k] · BASE^(top − k) in each entry.

    The unit of errors is BASE^-places, and no digit counts less. If there are `known` errors, they bound the
    Euclidean error of each row along the last axis. Results have the fewer places of their operands.
    """

    __array_ufunc__ = None

    def __init__(
        self, digits: np.ndarray, top: int, places: int, radius: float = 0.0, known: np.ndarray | None = None
    ) -> None:
        self.digits, self.top, self.places, self.radius, self.known = digits, top, places, radius, known
        self.shape: tuple[int, ...] = digits.shape[1:]
        self.ndim, self.size = len(self.shape), math.prod(self.shape)

    @staticmethod
    def carried(
        sums: np.ndarray, top: int, places: int, radius: float, most: float = 0.99 * 2**53
    ) -> "Digits":
        """From integers of size up to `most`, which begin with enough zeros and may go below the places."""
        if sums[0].size >= MANY:
            for k in range(len(sums) - 1, 0, -1):
                sums[k - 1] += split(sums[k])
        while sums[0].size < MANY and most > LIMIT:  # all digits at once, in fewer calls
            sums[:-1] += split(sums[1:])
            most = BASE / 2 + most / BASE + 1
        if (first := next((k for k, digit in enumerate(sums) if digit.any()), None)) is None:
            return Digits(sums[:1], -places, places, radius)
        return Digits(sums[first:], top - first, places, radius)._cut()

    @staticmethod
    def of(x: Any, places: int) -> "Digits":
        """Encloses a number, a dyadic array, or an array of floats or of balls."""
        if isinstance(x, Digits):
            return x.at(places)
        if isinstance(x, Array):
            top, shift = divmod(x.exponent, BITS)
            return of_integers((x.integers().astype(object) << shift).ravel().tolist(), x.shape, top, places)
        if (x := np.asarray(x)).dtype != object:
            return _of_floats(x.astype(float), places)
        require(all(map(arb.is_finite, x.flat)), "a value is not finite")
        radius = up(ceiling(max(map(arb.rad, x.flat)) * power(BITS * places)) + 1)
        return of_integers(floor_integers(x, -BITS * places), x.shape, -places, places).widened(radius)

    def integers(self) -> tuple[list[int], int]:
        """The midpoints as integers, and the power of two that multiplies them."""
        count = len(self.digits)
        words = np.zeros((BITS * count // 16 + 2, self.size), np.int64)
        for k, digit in enumerate(self.digits.reshape(count, -1)[::-1].astype(np.int64)):
            words[BITS * k // 16] += digit << BITS * k % 16
        for place in range(len(words) - 1):
            words[place + 1] += words[place] >> 16
        entries = np.ascontiguousarray(words.astype("<u2").T).view(f"V{2 * len(words)}").ravel().tolist()
        return [int.from_bytes(n, "little", signed=True) for n in entries], BITS * (self.top + 1 - count)

    def balls(self) -> np.ndarray:
        (integers, exponent), radius = self.integers(), arb(self.radius) * power(-BITS * self.places)
        return objects((arb((n, exponent), radius) for n in integers), self.shape)

    @cached_property
    def floats(self) -> np.ndarray:
        return self.summed(LEADING)

    def summed(self, count: int) -> np.ndarray:
        """The first digits, added from the least up, so that only two roundings count."""
        leading = reversed(range(min(count, len(self.digits))))
        return np.asarray(sum(self.digits[k] * moved(1.0, self.top - k) for k in leading))

    @cached_property
    def radii(self) -> np.ndarray:
        tail = moved(TAIL, self.top + 1 - LEADING) if len(self.digits) > LEADING else 0.0
        return up(3 * UNIT * np.abs(self.floats) + tail + moved(self.radius, -self.places))

    @cached_property
    def peak(self) -> float:
        """At least the size of every entry of every member."""
        first = max(self.digits[0].max(), -self.digits[0].min())
        return up(moved(first + TAIL, self.top) + moved(self.radius, -self.places))

    @property
    def errors(self) -> np.ndarray:
        """For each row, a bound on its Euclidean error."""
        if self.known is None:
            return np.full((*self.shape[:-1], 1), up(self.radius * math.sqrt(self.shape[-1])))
        return self.known

    @property
    def center(self) -> "Digits":
        return Digits(self.digits, self.top, self.places)

    def widened(self, radius: float) -> "Digits":
        return Digits(self.digits, self.top, self.places, up(self.radius + radius))

    def within(self, errors: np.ndarray, places: int) -> "Digits":
        """All arrays whose rows are within `errors` · BASE^-places of those of a member."""
        x = self.at(places)
        known = up(x.errors + errors)
        return Digits(x.digits, x.top, places, known.max(), known)

    def shifted(self, places: int) -> "Digits":
        """Times BASE^places."""
        return Digits(self.digits, self.top + places, self.places - places, self.radius)

    def at(self, places: int) -> "Digits":
        if not (more := places - self.places):
            return self
        known = None if self.known is None else up(moved(self.known, more))
        return Digits(self.digits, self.top, places, up(moved(self.radius, more)), known)._cut()

    def _cut(self) -> "Digits":
        if (count := self.top + self.places + 1) >= len(self.digits):
            return self
        digits, top = (self.digits[:count], self.top) if count > 0 else (self.digits[:1] * 0, -self.places)
        known = None if self.known is None else up(self.known + TAIL * math.sqrt(self.shape[-1]))
        return Digits(digits, top, self.places, up(self.radius + TAIL), known)

    def arranged(self, move: Callable[[np.ndarray], np.ndarray]) -> "Digits":
        """The result of a function that only selects, moves, negates and zeroes entries behind axis 0."""
        return Digits(move(self.digits), self.top, self.places, self.radius)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> "Digits":
        """An array in the index must not be parted from another, or from an integer, by a slice."""
        index = index if isinstance(index, tuple) else (index,)
        return self.arranged(lambda digits: digits[:, *index])

    def take(self, indices: np.ndarray) -> "Digits":
        """Of a vector. Unlike an index, this leaves each digit's numbers together in memory."""
        return self.arranged(lambda digits: digits.take(indices, axis=1))

    def rows(self, rows: slice | np.ndarray) -> "Digits":
        """Some rows, along the last axis but one, with what is known of them."""
        return self.center[..., rows, :].within(self.errors[..., rows, :], self.places)

    def reshape(self, *shape: int) -> "Digits":
        return self.arranged(lambda digits: digits.reshape(len(digits), *shape))

    def ravel(self) -> "Digits":
        return self.reshape(-1)

    def swapaxes(self, first: int, second: int) -> "Digits":
        return self.arranged(lambda digits: digits.swapaxes(first % self.ndim + 1, second % self.ndim + 1))

    @staticmethod
    def concatenate(parts: Sequence["Digits"], axis: int = 0) -> "Digits":
        places, axis = min(part.places for part in parts), axis % parts[0].ndim
        parts = [part.at(places) for part in parts]
        top, bottom = max(part.top for part in parts), min(part.top - len(part.digits) for part in parts)
        ends = np.cumsum([part.shape[axis] for part in parts])
        digits = np.zeros((top - bottom, *parts[0].shape[:axis], ends[-1], *parts[0].shape[axis + 1 :]))
        for part, target in zip(parts, np.split(digits, ends[:-1], axis + 1), strict=True):
            target[top - part.top :][: len(part.digits)] = part.digits
        rows = axis < parts[0].ndim - 1 and all(part.known is not None for part in parts)
        known = np.concatenate([part.errors for part in parts], axis) if rows else None
        return Digits(digits, top, places, np.max([part.radius for part in parts]), known)

    def paired(self, other: Any) -> tuple["Digits", "Digits"]:
        """Both with the same places and the same number of axes."""
        places = min(self.places, other.places) if isinstance(other, Digits) else self.places
        a, b = self.at(places), Digits.of(other, places)
        more = (1,) * abs(a.ndim - b.ndim)
        if a.ndim < b.ndim:
            return a.reshape(*more, *a.shape), b
        return a, b.reshape(*more, *b.shape) if more else b

    def __neg__(self) -> "Digits":
        return self.arranged(np.negative)

    def __add__(self, other: Any) -> "Digits":
        parts = a, b = self.paired(other)
        top, bottom = max(a.top, b.top) + 1, min(x.top - len(x.digits) for x in parts)
        sums = np.zeros((top - bottom, *np.broadcast_shapes(a.shape, b.shape)))
        for x in parts:
            sums[top - x.top :][: len(x.digits)] += x.digits
        total = Digits.carried(sums, top, a.places, up(a.radius + b.radius), 2 * LIMIT)
        if (a.known is None and b.known is None) or a.shape[-1] != b.shape[-1]:
            return total
        return total.center.within(a.errors + b.errors, a.places)

    def __sub__(self, other: Any) -> "Digits":
        return self + -other

    def __rsub__(self, other: Any) -> "Digits":
        return -self + other

    def times(self, other: Any, plus: "Digits | None" = None) -> "Digits":
        """The product. One number `plus` is added before the carry, which is most of the cost of a sum."""
        a, b = self.paired(other)
        pairs, top, radius = spans(a, b), a.top + b.top, product_radius(a, b)
        room, below = ROOM, 0
        if plus is not None:
            plus = plus.at(a.places)
            room, radius = max(ROOM, plus.top + 1 - top), up(radius + plus.radius)
            below = top - plus.top + len(plus.digits)
        sums = np.zeros((room + max(len(pairs), below), *np.broadcast_shapes(a.shape, b.shape)))
        for k, (left, right) in enumerate(pairs, room):
            np.einsum("k...,k...->...", a.digits[left], b.digits[::-1][right], out=sums[k, ...])
        if plus is not None:
            sums[room + top - plus.top : room + below] += plus.digits.reshape(-1, *[1] * a.ndim)
        return Digits.carried(sums, top + room, a.places, radius)

    __radd__, __mul__, __rmul__ = __add__, times, times

    def __truediv__(self, number: int) -> "Digits":
        return self * (1 / arb(number))

    def __rtruediv__(self, number: int) -> "Digits":
        return self.by_arb(lambda x: number / x)

    def by_arb(self, function: Callable[[np.ndarray], np.ndarray]) -> "Digits":
        """A function of Arb's balls. Each number then is an object, so this suits few of them."""
        values = function(self.balls())
        if not all(map(arb.is_finite, values.flat)):
            raise Widened
        return Digits.of(values, self.places)

    def sum(self, axis: int, keepdims: bool = False) -> "Digits":
        sums = self.digits.sum(axis % self.ndim + 1, keepdims=keepdims)
        sums = np.concatenate([np.zeros((ROOM, *sums.shape[1:])), sums])
        return Digits.carried(sums, self.top + ROOM, self.places, up(self.radius * self.shape[axis]))

    Packed = tuple[np.ndarray, int, int, float, list[np.ndarray]]

    def __reduce__(self) -> tuple[Any, ...]:
        return Digits.unpacked, self.packed()

    def packed(self) -> Packed:
        known = [] if self.known is None else [self.known]
        return self.digits.astype(np.int32), self.top, self.places, float(self.radius), known

    @staticmethod
    def unpacked(
        digits: np.ndarray, top: int, places: int, radius: float, known: list[np.ndarray]
    ) -> "Digits":
        return Digits(digits.astype(float), top, places, radius, *known)


def spans(a: Digits, b: Digits) -> list[tuple[slice, slice]]:
    """For each digit of a product, down to one below the places: the digits of a, and of b reversed."""
    left, right = len(a.digits), len(b.digits)
    require(min(left, right) <= TERMS, "a number has too many digits")
    count = min(left + right - 1, a.top + b.top + a.places + 2)
    ends = ((max(k + 1 - right, 0), min(k + 1, left), right - 1 - k) for k in range(count))
    return [(slice(low, high), slice(low + shift, high + shift)) for low, high, shift in ends]


def product_radius(a: Digits, b: Digits) -> float:
    """Of the product of two entries, before its digit below the places is cut."""
    return up(a.peak * b.radius + b.peak * a.radius + DROPPED * min(len(a.digits), len(b.digits)))


def _of_floats(rest: np.ndarray, places: int) -> Digits:
    require(bool((largest := np.abs(rest).max()) < 2.0**900), "a value is not finite")
    top, digits = max(math.frexp(largest)[1] // BITS, -places), []
    for place in range(top, -places - 1, -1):
        digits.append(np.rint(moved(rest, -place)))
        if not (rest := rest - moved(digits[-1], place)).any():
            break
    return Digits(np.array(digits), top, places, TAIL * bool(rest.any()))


def of_integers(integers: list[int], shape: tuple[int, ...], lowest: int, places: int) -> Digits:
    """The integers times BASE^lowest."""
    count = max(map(int.bit_length, integers)) // BITS + 1
    size, starts = BITS * count // 8 + 4, BITS * np.arange(count)[::-1]
    packed = b"".join([n.to_bytes(size, "little", signed=True) for n in integers])
    words = np.ndarray((size - 3, len(integers)), "<i4", packed, strides=(1, size))[starts // 8]
    words >>= (starts % 8).astype(np.int32)[:, None]
    words[1:] &= (1 << BITS) - 1  # the first keeps its sign
    sums = np.concatenate([np.zeros((1, len(integers))), words]).reshape(count + 1, *shape)
    return Digits.carried(sums, lowest + count, places, 0.0, BASE)
