"""Polynomials Σ a_j T_j(s) on [−1, 1], as arrays whose first axis is j (Lemma 19)."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from flint import arb, arb_mat, ctx, fmpq

from prover.arithmetic.balls import as_array, as_matrix, length, objects, require
from prover.arithmetic.matrices import Matrix
from witnesses.records.intervals import MAX_DEGREE


@functools.lru_cache(32)
def _synthesis(degree: int, terms: int, precision: int) -> arb_mat:
    count = degree + 1
    table = objects((arb.cos_pi_fmpq(fmpq(k, 2 * count)) for k in range(4 * count)), (4 * count,))
    return as_matrix(table[np.outer(2 * np.arange(count) + 1, np.arange(terms)) % (4 * count)])


def synthesis(degree: int, terms: int) -> arb_mat:
    """Row i holds T_0, T_1, … at node i of `degree`."""
    return _synthesis(degree, terms, ctx.prec)


def analysis(degree: int) -> arb_mat:
    """The inverse of the square synthesis."""
    matrix = synthesis(degree, degree + 1).transpose() * (arb(2) / (degree + 1))
    for i in range(degree + 1):
        matrix[0, i] /= 2
    return matrix


def transformed(matrix: arb_mat, x: np.ndarray) -> np.ndarray:
    """The matrix applied along the first axis of an array of balls."""
    return as_array(matrix * as_matrix(x.reshape(len(x), -1))).reshape(-1, *x.shape[1:])


def float_matrix(matrix: arb_mat) -> Matrix:
    return Matrix.of(as_array(matrix))


def at_nodes(terms: np.ndarray, degree: int) -> np.ndarray:
    return transformed(synthesis(degree, len(terms)), terms)


def interpolant(values: np.ndarray) -> tuple[np.ndarray, arb]:
    """Exact terms, and their greatest Euclidean distance from an interpolant of points of the balls."""
    terms = transformed(analysis(len(values) - 1), values)
    spread = objects(map(arb.rad, terms.flat), terms.shape).sum(axis=0, keepdims=True)
    return objects(map(arb.mid, terms.flat), terms.shape), length(spread)


def product(scalars: np.ndarray, terms: Sequence[Any]) -> list[Any]:
    """The terms of a scalar polynomial times another, whose terms are arrays of balls or matrices."""
    found: dict[int, Any] = {}
    for (i, scalar), (j, term) in itertools.product(enumerate(scalars), enumerate(terms)):
        for k in (i + j, abs(i - j)) if i and j else (i + j,):
            part = term * (scalar / 2 if i and j else scalar)
            found[k] = found[k] + part if k in found else part
    return [found[k] for k in sorted(found)]


def basis(places: np.ndarray, terms: int) -> arb_mat:
    """Row i holds T_0, T_1, … at place i."""
    return arb_mat([[place.chebyshev_t(j) for j in range(terms)] for place in places])


def restriction(low: float, high: float, terms: int) -> arb_mat:
    """Takes the terms of a polynomial to those of its part from `low` to `high`, stretched to [−1, 1]."""
    nodes = as_array(synthesis(terms - 1, 2))[:, 1]
    return analysis(terms - 1) * basis((nodes * (arb(high) - low) + high + low) / 2, terms)


def line(low: float, high: float) -> np.ndarray:
    """The terms of the line that runs from `low` to `high`."""
    return np.array([(arb(high) + low) / 2, (arb(high) - low) / 2])


def difference(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return padded(a, len(b)) - padded(b, len(a))


def padded(terms: np.ndarray, count: int) -> np.ndarray:
    """With zero terms appended, up to `count`."""
    zeros = np.full((max(0, count - len(terms)), *terms.shape[1:]), arb(0), object)
    return np.concatenate([terms, zeros])


def greatest_length(terms: np.ndarray) -> arb:
    return sum(map(length, terms), arb(0)).upper()


def truncation(ellipse: float, degree: int) -> arb:
    """The error of interpolation, for a function that is at most 1 on the ellipse."""
    return (4 / (arb(ellipse) ** degree * (arb(ellipse) - 1))).upper()


def degree_for(ellipse: float, bits: float) -> int:
    """The least positive degree whose truncation is about 2^-bits or less."""
    degree = max(1, math.ceil((bits + 2 - math.log2(ellipse - 1)) / math.log2(ellipse)))
    require(degree <= MAX_DEGREE, f"the polynomials need degree {degree}, more than {MAX_DEGREE}")
    return degree


def lebesgue(degree: int) -> arb:
    """How much larger than its values at the nodes a polynomial can be."""
    return 1 + 2 / arb.pi() * arb(degree + 1).log()


def least(terms: Matrix, grid: int = 128) -> arb:
    """A lower bound on all the polynomials whose terms are the columns."""
    count = len(terms.mid)
    values = float_matrix(synthesis(grid - 1, count)) @ Matrix(terms.mid)
    require(values.size.is_finite(), "a polynomial is not finite")
    bends = Matrix(np.arange(count, dtype=float)[None] ** 2) @ Matrix(np.abs(terms.mid))
    sags = bends * (arb.pi() * arb.pi() / (8 * grid * grid))
    lowest = Matrix(values.mid.min(axis=0, keepdims=True)) - sags
    error = values.rad + lowest.rad + terms.rad * arb(count).sqrt()
    return (arb(float(lowest.mid.min())) - error).lower()
