"""Arrays of unbounded integers as bytes and as short limbs."""

import gmpy2
import numpy as np
from gmpy2 import mpz

from audits.arithmetic.products import width

LIMB = 16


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
    """Σ_l sums[i·count + l, j] · 2^(16 l) for each i and j, given sums of at most 2^53 in size.

    Raised by 2^54, every fourth sum fills its own 64-bit word, so four long additions do all carries.
    """
    rows, columns, words = len(sums) // count, sums.shape[1], (count + 3) // 4 + 1
    raised = sums.reshape(rows, count, columns).swapaxes(1, 2) + 2**54
    total = mpz(0)
    for phase in range(4):
        part = raised[..., phase::4]
        fields = np.zeros((rows, columns, words), "<i8")
        fields[..., : part.shape[2]] = part
        total += mpz.from_bytes(fields.tobytes(), "little") << LIMB * phase
    excess = sum(mpz(2**54) << LIMB * limb for limb in range(count))
    return np.fromiter(gmpy2.unpack(total, 64 * words), object).reshape(rows, columns) - excess
