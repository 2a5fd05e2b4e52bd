"""Arb balls, alone and in numpy arrays of objects, and the exact ways into and out of them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from flint import arb, arb_mat, ctx

from prover.runtime.errors import NotProved
from witnesses.numbers import Array, Dyadic

PRECISION = 128  # bits of the working precision
POINT_BITS = 104  # bits kept of a center or a saved value
UNIT = 2.0**-52  # u of Lemma 1
TINY = 2.0**-200  # τ of Lemma 1


@contextmanager
def precision(bits: int) -> Iterator[None]:
    """Work at this precision, and restore the caller's afterward. Overflow is left to the gates."""
    with ctx.workprec(bits), np.errstate(all="ignore"):
        yield


precise = precision(PRECISION)  # the decorator of every entry point, which may meet any precision


class Rounded(ABC):
    """Balls of another kind, which lie within `radii` of their `floats`."""

    @property
    @abstractmethod
    def floats(self) -> np.ndarray: ...

    @property
    @abstractmethod
    def radii(self) -> np.ndarray: ...


def require(holds: bool, inequality: str) -> None:
    """A gate. Arb's comparisons are true only when certain, so `holds` must never be a negation."""
    if not holds:
        raise NotProved(inequality)


def power(exponent: int) -> arb:
    return arb((1, exponent))


def ball(number: Dyadic) -> arb:
    return arb((number.mantissa, number.exponent))


def objects(entries: Iterable[Any], shape: tuple[int, ...]) -> np.ndarray:
    return np.fromiter(entries, object, math.prod(shape)).reshape(shape)


def balls(array: Array | np.ndarray) -> np.ndarray:
    """The entries of a dyadic or floating-point array, as exact balls."""
    if isinstance(array, Array):
        return objects((arb((n, array.exponent)) for n in array.integers().ravel().tolist()), array.shape)
    return objects(map(arb, array.astype(float).ravel().tolist()), array.shape)


def as_matrix(x: np.ndarray) -> arb_mat:
    return arb_mat(*x.shape, x.ravel().tolist())


def as_array(matrix: arb_mat) -> np.ndarray:
    return objects(matrix.entries(), (matrix.nrows(), matrix.ncols()))


def midpoints(x: np.ndarray | Rounded) -> np.ndarray:
    """The midpoints, each rounded to a neighbouring float."""
    floats = x.floats if isinstance(x, Rounded) else x.astype(float)
    require(bool(np.isfinite(floats).all()), "a value is not finite")
    return floats


def radii(x: np.ndarray | Rounded) -> np.ndarray:
    """The radii as floats: exact, since they have 30 bits, unless they underflow."""
    if isinstance(x, Rounded):
        return x.radii
    return np.fromiter(map(float, map(arb.rad, x.flat)), float, x.size).reshape(x.shape)


def nearly(x: np.ndarray | Rounded) -> np.ndarray:
    """Arb's balls that hold floats, or balls of either kind, to about the precision of a float."""
    if isinstance(x, Rounded):
        return objects(map(arb, midpoints(x).ravel().tolist(), x.radii.ravel().tolist()), x.radii.shape)
    return x if x.dtype == object else balls(x)


def up(x: Any) -> Any:
    """An upper bound on a nonnegative expression from its float value (Lemma 1)."""
    return x * (1 + 2.0**-19) + 2 * TINY


def exp_above(x: np.ndarray) -> np.ndarray:
    """Upper bounds on exp x for x ≥ 0, from exp y ≤ 1 + y + y² for y ≤ 1. They may be infinite.

    They are about exp(x + x²/256), which leaves room for a checker whose large x is a little larger.
    """
    y = up(x / 128)
    bound = np.where(y <= 1, 1 + y + y * y, np.inf)
    for _ in range(7):
        bound = bound * bound
    return up(bound)


def sizes(x: np.ndarray | Rounded) -> np.ndarray:
    """Floats that bound the absolute values."""
    return up(np.abs(midpoints(x)) + radii(x))


def floors(x: np.ndarray | Rounded) -> np.ndarray:
    """Floats that are at most every point of the balls."""
    mids = midpoints(x)
    return mids - up(radii(x) + 4 * UNIT * np.abs(mids))  # with the rounding of the midpoint and of this


def length(x: np.ndarray) -> arb:
    """An upper bound on the Euclidean norm."""
    return (x * x).sum().abs_upper().sqrt().upper()


def magnitude(x: np.ndarray | Rounded) -> int:
    """An exponent e with every midpoint below 2^e in size."""
    return math.frexp(up(float(np.abs(midpoints(x)).max())))[1]


def floor_integers(x: np.ndarray, grid: int) -> list[int]:
    """⌊midpoint / 2^grid⌋ for each entry."""
    pairs = [entry.mid().man_exp() for entry in x.flat]
    return [int(m << e - grid) if e >= grid else int(m) >> int(grid - e) for m, e in pairs]


def on_grid(x: np.ndarray, grid: int) -> Array:
    """The midpoints, rounded down to multiples of 2^grid."""
    return Array.of(objects(floor_integers(x, grid), x.shape), grid)


def point(x: np.ndarray, bits: int = POINT_BITS) -> Array:
    """An exact point next to the midpoints."""
    return on_grid(x, magnitude(x) - bits)


def ceiling(x: arb) -> float:
    """A float that is at least every point of the ball, and is zero or normal."""
    top = x.upper()
    result = float(top)
    require(x.is_finite() and abs(result) < 2.0**1000, "a bound is not finite")
    if abs(result) < 2.0**-1000:
        return 0.0 if top <= 0 else 2.0**-1000
    return result if top <= result else math.nextafter(result, math.inf)


def floor(x: arb) -> float:
    """A float that is at most every point of the ball."""
    return -ceiling(-x)


def bound(x: arb) -> float:
    """A float upper bound that is fit for the products of Lemma 1."""
    return up(ceiling(x))


def peak(x: np.ndarray) -> arb:
    """An upper bound on the entries of a nonnegative float expression."""
    return arb(up(float(x.max())))


def largest(bounds: Iterable[arb]) -> arb:
    """An upper bound on all the balls. The built-in max is unsound on balls."""
    return arb(max(ceiling(bound) for bound in bounds))


def shown(x: arb) -> str:
    """A rough value, for messages."""
    return f"{float(x):.3g}"


def exponent_above(x: arb) -> int:
    """An n with |x| < 2^n on the whole ball, however far beyond the range of floats."""
    require(x.is_finite(), "a bound is not finite")
    mantissa, exponent = (x.abs_upper() + power(-4096)).upper().man_exp()
    return int(exponent + mantissa.bit_length())
