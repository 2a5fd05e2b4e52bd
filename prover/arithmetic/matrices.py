"""Balls of matrices in the 2-norm (Lemmas 1 and 2).

Midpoints are float64. A small matrix may have Arb numbers instead, and passes them on to its results.
"""

import contextlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from flint import arb

from prover.arithmetic.balls import (
    TINY,
    UNIT,
    Rounded,
    as_array,
    as_matrix,
    balls,
    largest,
    length,
    midpoints,
    objects,
    radii,
    up,
)
from witnesses.numbers import Array


def frobenius(x: np.ndarray) -> arb:
    """An upper bound on the Frobenius norm of a float array. Infinite or NaN if an entry is."""
    if x.dtype == object:
        return (length(x) + TINY).upper() if x.size else arb(TINY)
    flat = x.ravel("K")
    return arb(up(float(np.sqrt(flat @ flat))))


def row_norms(x: np.ndarray) -> np.ndarray:
    """Upper bounds on the Euclidean norms along the last axis."""
    return up(np.sqrt(np.einsum("...j,...j->...", x, x)))


def sum_norms(a: np.ndarray, b: np.ndarray, dots: np.ndarray) -> np.ndarray:
    """Upper bounds on ‖x + y‖ from bounds a, b ≥ τ on ‖x‖ and ‖y‖, and from the float x·y (Lemma 1)."""
    return up(np.sqrt(up((a * a + b * b) * (1 + 2.0**-26)) + 2 * dots))


def distances(x: np.ndarray | Rounded, y: np.ndarray | Rounded) -> np.ndarray:
    """Upper bounds on the distance between each row of the balls x and each row of the balls y."""
    first, second = midpoints(x), midpoints(y)
    a, b = row_norms(first)[..., None], row_norms(second)[..., None, :]
    apart = sum_norms(a, b, -(first @ second.swapaxes(-1, -2)))
    own, other = (row_norms(radii(z)) + UNIT * row_norms(mid) for z, mid in ((x, first), (y, second)))
    return up(apart + own[..., None] + other[..., None, :])


def _unit(result: np.ndarray) -> float:
    """u of Lemma 1. Arb keeps its rounding errors in its balls."""
    return 0.0 if result.dtype == object else UNIT


class Matrix:
    """All matrices within `rad` of `mid` in the 2-norm. Each operation encloses its exact results."""

    def __init__(self, mid: np.ndarray, rad: arb | float = 0.0) -> None:
        if mid.dtype == object:
            entries = list(map(arb, mid.flat))
            rad = frobenius(objects(map(arb.rad, entries), mid.shape)) + rad
            mid = objects(map(arb.mid, entries), mid.shape)
        self.mid, self.rad = mid, arb(rad).upper()

    @staticmethod
    def of(x: np.ndarray | Rounded) -> "Matrix":
        """The enclosure of a two-dimensional array of balls."""
        mid = midpoints(x)
        return Matrix(mid, frobenius(radii(x)) + UNIT * frobenius(mid))

    @staticmethod
    def stack(parts: Sequence["Matrix"], axis: int = 0) -> "Matrix":
        if len(parts) == 1:
            return parts[0]
        squares = sum(part.rad * part.rad for part in parts)
        return Matrix(np.concatenate([part.mid for part in parts], axis), arb(squares).upper().sqrt())

    @staticmethod
    def diagonal(parts: Sequence["Matrix"]) -> "Matrix":
        """The block-diagonal matrix of float blocks of one shape."""
        count, (rows, columns) = len(parts), parts[0].mid.shape
        mid = np.zeros((count, rows, count, columns))
        mid[range(count), :, range(count)] = [part.mid for part in parts]
        return Matrix(mid.reshape(count * rows, -1), largest(part.rad for part in parts))

    @cached_property
    def _frobenius(self) -> arb:
        return frobenius(self.mid)

    @property
    def size(self) -> arb:
        """A quick upper bound on the 2-norm."""
        return self._frobenius + self.rad

    def norm(self, squarings: int = 0) -> arb:
        """An upper bound on the 2-norm, sharper with each squaring of the Gram matrix (Lemma 2)."""
        # Scaling by a power of two keeps the powers of a small matrix clear of the underflow terms.
        scale = power_near(self._frobenius) if squarings else arb(1)
        mid = Matrix(self.mid) * (1 / scale) if squarings else Matrix(self.mid)
        gram = mid.T @ mid if self.mid.shape[0] >= self.mid.shape[1] else mid @ mid.T
        for _ in range(squarings):
            gram = gram.T @ gram
        return (scale * gram.size.upper().root(2 << squarings) + self.rad).upper()

    def inverse_guess(self) -> "Matrix":
        """Some matrix, which is near the inverse of the midpoint if that has one."""
        with contextlib.suppress(np.linalg.LinAlgError, ZeroDivisionError):
            if self.mid.dtype == object:
                return Matrix(Matrix(as_array(as_matrix(self.mid).inv())).mid)
            return Matrix(np.linalg.inv(self.mid))
        return Matrix(np.eye(len(self.mid)))

    def row_norms(self) -> np.ndarray:
        """Floats that bound the norm of each row."""
        return up(row_norms(self.mid) + float(self.rad))

    @property
    def T(self) -> "Matrix":
        result = Matrix(self.mid.T, self.rad)
        if "_frobenius" in vars(self):
            result._frobenius = self._frobenius
        return result

    def __getitem__(self, index: Any) -> "Matrix":
        """A submatrix. No row or column may be taken twice."""
        return Matrix(self.mid[index], self.rad)

    def __add__(self, other: "Matrix") -> "Matrix":
        return self._summed(other, self.mid + other.mid)

    def __sub__(self, other: "Matrix") -> "Matrix":
        return self._summed(other, self.mid - other.mid)

    def _summed(self, other: "Matrix", mid: np.ndarray) -> "Matrix":
        if self.mid.shape != other.mid.shape:
            raise ValueError("matrices do not broadcast")
        return Matrix(mid, self.rad + other.rad + _unit(mid) * (self._frobenius + other._frobenius))

    def __matmul__(self, other: "Matrix") -> "Matrix":
        mid = self.mid @ other.mid
        terms = arb(self.mid.shape[1]) * _unit(mid)
        rounding = (terms / (1 - terms) + _unit(mid)) * self._frobenius * other._frobenius
        return Matrix(mid, rounding + self.size * other.rad + self.rad * other._frobenius)

    def __mul__(self, factor: arb) -> "Matrix":
        return self.scale_rows(np.array([arb(factor)], object))

    def scale_rows(self, factors: Any) -> "Matrix":
        """diag(factors) · self, for balls of either kind or exact floats."""
        exact = not isinstance(factors, Rounded) and factors.dtype != object
        if self.mid.dtype == object:
            return Matrix(factors[:, None] * self.mid, frobenius(factors) * self.rad)
        mid = factors.astype(float) if exact else midpoints(factors)
        top = arb(up(float(np.abs(mid).max())))
        error = arb(0) if exact else arb(up(float(radii(factors).max()))) + UNIT * top
        rounding = (error + 2 * UNIT * top) * self._frobenius
        return Matrix(mid[:, None] * self.mid, rounding + (top + error) * self.rad)

    def scale_columns(self, factors: np.ndarray) -> "Matrix":
        return self.T.scale_rows(factors).T

    def minus_row(self, row: "Matrix") -> "Matrix":
        """Subtract a one-row matrix from every row."""
        root = arb(len(self.mid)).sqrt()
        rounding = UNIT * (self._frobenius + root * row._frobenius)
        return Matrix(self.mid - row.mid[0], self.rad + root * row.rad + rounding)

    def plus_identity(self, multiple: float = 1.0) -> "Matrix":
        mid = self.mid.copy()
        np.einsum("ii->i", mid)[:] += multiple
        return Matrix(mid, self.rad + _unit(mid) * (self._frobenius + abs(multiple)))


def matrix_of(array: Array, fine: bool = False) -> Matrix:
    """With Arb numbers as midpoints if `fine`."""
    if fine:
        return Matrix(balls(array))
    mid = array.floats()
    return Matrix(mid, UNIT * frobenius(mid))


def power_near(x: arb) -> arb:
    """A power of two near a positive number."""
    return arb((1, int(np.frexp(float(x))[1])))
