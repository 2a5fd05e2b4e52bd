"""Matrix curves, held as their exact values at the nodes."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.chebyshev import interpolator, lebesgue
from audits.arithmetic.matrices import FINE, Matrix
from audits.arithmetic.rationals import hypot, magnitude, power, up

BATCH = 2**16  # entries at a time, so that they stay in the processor's cache


def sharpened(matrix: Matrix) -> Matrix:
    """The same ball with a better `norm`, by Lemma 2."""
    copy = matrix[:]
    copy.norm = min(matrix.norm, matrix.sharp_norm(1))
    return copy


class Samples:
    """The curve whose value at node i is exactly mid[i] · 2^exponent, with integers of at most 2^bits."""

    def __init__(self, mid: np.ndarray, exponent: int, bits: int) -> None:
        self.mid, self.exponent, self.bits = mid, exponent, bits

    @staticmethod
    def near(values: Sequence[Matrix], bits: int, top: int | None = None) -> tuple["Samples", mpq]:
        """A curve, and at least its distance for real s from the interpolant of any members.

        Its grid also has room for 2^top.
        """
        tops = [value.width + value.exponent for value in values if value.width]
        grid = max(tops + ([] if top is None else [top]), default=0) - bits
        mid, radius = np.empty((len(values), *values[0].shape), np.int64), mpq(0)
        for i, value in enumerate(values):
            moved = value.on_grid(grid)
            mid[i], radius = moved.mid, max(radius, moved.radius)
        return Samples(mid, grid, bits), up(lebesgue(len(values)) * radius)

    @staticmethod
    def above(values: Sequence[Matrix], floor: mpq, bits: int) -> "Samples":
        """A curve that is above floor · I plus the interpolant of any members, as a quadratic form."""
        worst = floor + lebesgue(len(values)) * max(value.radius for value in values)
        curve, error = Samples.near(values, bits - 1, magnitude(worst))
        diagonal = np.arange(curve.mid.shape[1])
        curve.mid[:, diagonal, diagonal] += int(-(-(floor + error) // power(curve.exponent)))
        return Samples(curve.mid, curve.exponent, bits)

    def __getitem__(self, node: int) -> Matrix:
        return Matrix(self.mid[node], self.exponent, bits=self.bits)

    def terms(self) -> list[Matrix]:
        count = len(self.mid)
        rounded = interpolator(count, 128).matrix().at(min(self.bits + 7, FINE))
        transform = Matrix(rounded.mid, rounded.exponent, rounded.radius)
        flat, step, radii = self.mid.reshape(count, -1), BATCH // count + 1, []
        terms, grid = np.empty_like(flat), self.exponent + self.bits + 3 - FINE
        for start in range(0, flat.shape[1], step):
            part = (transform @ Matrix(flat[:, start : start + step].copy(), self.exponent)).on_grid(grid)
            terms[:, start : start + step] = part.mid
            radii.append(part.radius)
        radius = hypot(radii)  # of all terms as rows, and so of each in the Frobenius norm
        return [Matrix(term.reshape(self.mid.shape[1:]), grid, radius) for term in terms]

    @cached_property
    def sizes(self) -> list[mpq]:
        """At least the norm of each term: the first by Lemma 2, and the others by Frobenius's."""
        first, *others = self.terms()
        return [term.norm for term in (sharpened(first), *others)]
