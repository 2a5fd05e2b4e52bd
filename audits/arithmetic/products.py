"""Exact products of integer matrices by float64 BLAS (Lemma 3), and unbounded integers as bytes and limbs."""

import itertools
import math
from functools import cache

import gmpy2
import numpy as np
from gmpy2 import mpz

from audits.outcomes.failures import Unavailable

LARGE, SPARSE = 2**16, 64  # a large limb with fewer than one nonzero entry in SPARSE needs no BLAS

Term = tuple[np.ndarray, int]  # integers, and the power of two that multiplies them
LIMB = 16


def width(integers: np.ndarray) -> int:
    """The least a such that every entry is below 2^a in size."""
    return max(int(integers.max(initial=0)), -int(integers.min(initial=0))).bit_length()


def log2_above(count: int) -> int:
    return max(count - 1, 0).bit_length()


def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """a @ b for int64 matrices whose partial sums are all at most 2^53 in size."""
    return products([(a, 0)], [(b, 0)])[0][0]


def gram(a: np.ndarray) -> np.ndarray:
    """a @ aᵀ likewise, at half the cost."""
    rows, u, v = a.astype(np.float64), _odd(len(a)), _odd(len(a))
    return _checked(_blas(rows, rows.T), u, v, np.einsum("i,ij", u, a), np.einsum("i,ij", v, a))


def product_terms(a: np.ndarray, a_width: int, b: np.ndarray, b_width: int) -> list[Term]:
    """Terms that add up to a @ b exactly."""
    a_count, b_count = _limb_counts(a_width, b_width, 53 - log2_above(a.shape[1]))
    return products(_limbs(a, a_width, a_count), _limbs(b, b_width, b_count))


def cost(a_width: int, b_width: int, inner: int) -> int:
    """The number of those terms."""
    return math.prod(_limb_counts(a_width, b_width, 53 - log2_above(inner)))


def entrywise_terms(a: np.ndarray, a_width: int, b: np.ndarray, b_width: int) -> list[Term]:
    """Terms that add up to a * b exactly."""
    a_count, b_count = _limb_counts(a_width, b_width, 61)
    pairs = itertools.product(_limbs(a, a_width, a_count), _limbs(b, b_width, b_count))
    return [(x * y, s + t) for (x, s), (y, t) in pairs]


@cache
def _limb_counts(a_width: int, b_width: int, room: int) -> tuple[int, int]:
    """The cheapest way to cut both factors so that a product of two limbs is at most 2^room."""
    counts = itertools.product(range(1, 9), repeat=2)
    fitting = [(m, n) for m, n in counts if a_width // m + b_width // n <= room]
    return min(fitting, key=lambda pair: pair[0] * pair[1])


def _limbs(integers: np.ndarray, size: int, count: int) -> list[Term]:
    """Cut integers below 2^size into `count` signed limbs, each at most 2^(size // count)."""
    step = size // count + 1
    limbs = []
    for index in range(count - 1):
        high = (integers + (1 << step - 1)) >> step
        limbs.append((integers - (high << step), index * step))
        integers = high
    return [*limbs, (integers, (count - 1) * step)]


def _odd(count: int) -> np.ndarray:
    return _random.integers(2**63, size=count) | 1


def products(lefts: list[Term], rights: list[Term], depth: int = 16) -> list[Term]:
    """That of left i and right j, for i + j < `depth`. Each must pass uᵀ(AB)v = (uᵀA)(Bv) modulo 2^64."""
    u, v = _odd(lefts[0][0].shape[0]), _odd(rights[0][0].shape[1])
    columns, terms = [(b, b.astype(np.float64), np.einsum("ij,j", b, v), shift) for b, shift in rights], []
    for i, (a, a_shift) in enumerate(lefts):
        if a.size >= LARGE and len(lefts) > 1 and np.count_nonzero(a) * SPARSE < a.size:
            terms += [(_sparse_product(a, b), a_shift + shift) for b, _, _, shift in columns[: depth - i]]
            continue
        rows, ua = a.astype(np.float64), np.einsum("i,ij", u, a)
        for _, b, bv, shift in columns[: depth - i]:
            terms.append((_checked(_blas(rows, b), u, v, ua, bv), a_shift + shift))
    return terms


def _checked(floats: np.ndarray, u: np.ndarray, v: np.ndarray, ua: np.ndarray, bv: np.ndarray) -> np.ndarray:
    result = floats.astype(np.int64)
    if np.einsum("i,i", u, np.einsum("ij,j", result, v)) != np.einsum("i,i", ua, bv):
        raise Unavailable("this machine's BLAS returned a wrong matrix product")
    return result


def _sparse_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """a @ b in integers, by the nonzero entries of a. The low limb of 16-bit weights has few."""
    rows, columns = np.divmod(np.flatnonzero(a != 0), a.shape[1])
    places = np.arange(len(rows)) - np.searchsorted(rows, rows)  # within each row
    result, b = np.zeros((len(a), b.shape[1]), np.int64), np.ascontiguousarray(b)
    for place in range(places.max(initial=-1) + 1):
        i, j = rows[places == place], columns[places == place]
        result[i] += a[i, j, None] * b[j]
    return result


_blas = np.matmul
_random = np.random.default_rng()


def pack(integers: np.ndarray) -> tuple[bytes, int]:
    """The entries as little-endian fields of n bits, each raised by 2^(n−1), and n, a multiple of 16."""
    size = (width(integers) // LIMB + 1) * LIMB
    fields = (integers.ravel() + (mpz(1) << size - 1)).tolist()
    return gmpy2.pack(fields, size).to_bytes(integers.size * size // 8, "little"), size


def unpack(data: bytes, size: int, shape: tuple[int, ...]) -> np.ndarray:
    fields = gmpy2.unpack(mpz.from_bytes(data, "little"), size)
    return np.fromiter(fields, object).reshape(shape) - (mpz(1) << size - 1)


def split(integers: np.ndarray) -> np.ndarray:
    """Limbs below 2^16 in size, with the shape (rows, limbs, columns) and the lowest limb first."""
    limbs = np.frombuffer(pack(integers)[0], "<u2").reshape(*integers.shape, -1).astype(np.int64)
    limbs[..., -1] -= 1 << LIMB - 1
    return limbs.swapaxes(1, 2)


def joined(sums: np.ndarray, count: int) -> np.ndarray:
    """Σ_l sums[i·count + l, j] · 2^(16 l) for each i and j, given sums up to 2^60, the last up to 2^53.

    The carries go through all entries at once. The last is raised by 2^40, so that each field is positive.
    """
    rows, columns = len(sums) // count, sums.shape[1]
    limbs, carry = np.empty((count + 3, rows, columns), "<u2"), np.zeros((rows, columns), np.int64)
    for limb in range(count + 3):
        carry += sums[limb::count] if limb < count else 2**40 * (limb == count)
        limbs[limb] = carry
        carry >>= LIMB
    fields = gmpy2.unpack(mpz.from_bytes(limbs.transpose(1, 2, 0).tobytes(), "little"), LIMB * (count + 3))
    return np.fromiter(fields, object).reshape(rows, columns) - (mpz(2**40) << LIMB * count)


def long_product(a: np.ndarray, b: np.ndarray, bits: int) -> np.ndarray:
    """a @ bᵀ / 2^bits within 2, for unbounded integers.

    Limb l of the result is one product, with the pairs of limbs i + j = l side by side. It is at most
    2^(32 + room), so the limbs below `first` add up to less than 2^bits.
    """
    left, right = np.ascontiguousarray(split(a)), np.ascontiguousarray(split(b)[:, ::-1])
    m, n = left.shape[1], right.shape[1]
    if (room := log2_above(a.shape[1] * min(m, n))) > 53 - 2 * LIMB:
        return a @ b.T >> bits
    first = min(max((bits - room - LIMB - 1) // LIMB, 0), m + n - 2)
    u, v, sums = _odd(len(a)), _odd(len(b)), []
    parts = (
        (np.einsum("i,ijk", u, left), left.astype(float)),
        (np.einsum("i,ijk", v, right), right.astype(float)),
    )
    for limb in range(first, m + n - 1):
        low, high = max(limb + 1 - n, 0), min(limb + 1, m)
        (ua, rows), (bv, columns) = (
            (probe[low + shift : high + shift].ravel(), x[:, low + shift : high + shift].reshape(len(x), -1))
            for (probe, x), shift in zip(parts, (0, n - 1 - limb), strict=True)
        )
        sums.append(_checked(_blas(rows, columns.T), u, v, ua, bv))
    return joined(np.stack(sums, 1).reshape(-1, len(b)), len(sums)) >> bits - LIMB * first
