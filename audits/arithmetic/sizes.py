"""Arrays of upper bounds with 26 significant bits, which is all that the bend of a set needs.

They are held in float64, where the product of two is exact. Each is rounded up on its bits, as an integer.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.balls import Balls, Shaped
from audits.arithmetic.matrices import FINE, Matrix
from audits.arithmetic.rationals import magnitude, power
from audits.outcomes.failures import Unavailable, require

RANGE = 400  # every size is at least 2^-RANGE, and at most about 2^RANGE
DROPPED = 2**27 - 1  # the lowest bits of a float64


class Sizes(Shaped):
    """Each entry is at least the size of some number. So is that of a sum or a product."""

    def __init__(self, floats: np.ndarray) -> None:
        self.floats = (np.maximum(floats, 2.0**-RANGE).view(np.int64) + DROPPED & ~DROPPED).view(np.float64)
        require(self.floats.max() <= 2.0 ** (RANGE + 1), f"a bound on a set exceeds 2^{RANGE}")

    @staticmethod
    def of(x: Any) -> "Sizes":
        """Of balls, or of integers or rationals, which Python and GMP turn into one of two nearest floats."""
        if isinstance(x, Sizes):
            return x
        x, bits = (np.abs(x.mid) + x.rad, x.bits) if isinstance(x, Balls) else (abs(x), 0)
        floats = np.minimum(np.array(x, object, ndmin=1), 2**1000).astype(float)
        assert bits < 999 - RANGE
        return Sizes((floats.view(np.int64) + 1).view(np.float64) * 2.0**-bits)

    @staticmethod
    def row_norms(matrix: Matrix) -> "Sizes":
        """Of every member. If ab is at least the square, the larger of a and b is at least the norm."""
        squares, exponent = matrix.row_squares()
        roots = np.maximum(*(x.floats for x in Sizes.of(squares).balanced(Sizes.of(1))))
        return Sizes(roots) * power(exponent // 2) + matrix.radius

    def arranged(self, move: Callable[[np.ndarray], np.ndarray]) -> "Sizes":
        return Sizes(move(self.floats))

    def __mul__(self, other: Any) -> "Sizes":
        return Sizes(self.floats * Sizes.of(other).floats)

    def __add__(self, other: Any) -> "Sizes":
        """The smaller term is raised to 2^-26 of the larger, so that the sum has at most 53 bits."""
        a, b = self.floats, Sizes.of(other).floats
        return Sizes(np.maximum(a, b * 2.0**-26) + np.maximum(b, a * 2.0**-26))

    def upper(self) -> mpq:
        return mpq(self.floats.max())

    def sum(self) -> mpq:
        row = self.matrix()
        return sum(row.mid[0].tolist()) * power(row.exponent)

    def capped(self, most: float) -> "Sizes":
        return Sizes(np.minimum(self.floats, most))

    def rise(self, x: "Sizes") -> "Sizes":
        """The smaller of 1 and self · (exp x − 1), by exp y − 1 ≤ y + (y² + y³)/2 up to y = 1.

        exp 2y − 1 is m (m + 2) for m = exp y − 1. From 2^RANGE on, its product with any size is at least 1.
        """
        halvings = max(magnitude((x := x.capped(RANGE)).upper()) * 3 // 2 + 3, 0)
        y = x * power(-halvings)
        m = y + y * y * (y + 1) * mpq(1, 2)
        for _ in range(halvings):
            m = Sizes(np.minimum(m.floats * (m + 2).floats, 2.0**RANGE))
        return Sizes(np.minimum(self.floats * m.floats, 1.0))

    def balanced(self, other: "Sizes") -> tuple["Sizes", "Sizes"]:
        """a and b whose product is at least this. Floats guess them, with a² near self / other."""
        a = Sizes(np.sqrt(self.floats / np.maximum(other.floats, other.floats.max() * 2.0**-20)))
        b = Sizes(self.floats / a.floats * (1 + 2.0**-30))
        if (a.floats * b.floats < self.floats).any():
            raise Unavailable("this machine returned a wrong quotient")
        return a, b

    def matrix(self) -> Matrix:
        """An exact row of numbers that are at least these."""
        exponent = magnitude(self.upper()) - FINE
        return Matrix(np.ceil(self.floats * 2.0**-exponent).astype(np.int64).reshape(1, -1), exponent)

    def balls(self, bits: int) -> Balls:
        """Exact numbers that are at least these, for fewer than 600 bits."""
        return Balls.points(np.frompyfunc(int, 1, 1)(np.ceil(self.floats * 2.0**bits)), bits)
