"""Polynomials in Chebyshev's basis, as arrays with a leading axis for each variable (Lemmas 19 and 19a).

Values at nodes have one leading axis, along which the last variable runs fastest.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from flint import arb, arb_mat, ctx, fmpq

from prover.arithmetic.balls import UNIT, as_array, as_matrix, length, objects, require, up
from prover.arithmetic.matrices import Matrix
from witnesses.records.intervals import MAX_DEGREE

GRIDS = {1: 128, 2: 64}  # nodes on each axis at which a least value is looked for, by the number of axes
VALUES = 2**22  # on such a grid at a time

Index = tuple[int, ...]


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


def transformed(matrix: arb_mat, x: np.ndarray, axis: int = 0) -> np.ndarray:
    """The matrix applied along one axis of an array of balls."""
    x = x.swapaxes(0, axis)
    return as_array(matrix * as_matrix(x.reshape(len(x), -1))).reshape(-1, *x.shape[1:]).swapaxes(0, axis)


def applied(matrices: Iterable[arb_mat], x: np.ndarray) -> np.ndarray:
    """Each matrix along its own axis."""
    for axis, matrix in enumerate(matrices):
        x = transformed(matrix, x, axis)
    return x


def float_matrix(matrices: Iterable[arb_mat]) -> Matrix:
    """The Kronecker product, which does the work of `applied` on rows."""

    def kronecker(a: Matrix, b: Matrix) -> Matrix:
        return Matrix(np.kron(a.mid, b.mid), a.rad * b.size + a.size * (b.rad + UNIT * b.size))

    return functools.reduce(kronecker, (Matrix.of(as_array(matrix)) for matrix in matrices))


def counts_of(degrees: Iterable[int]) -> Index:
    return tuple(degree + 1 for degree in degrees)


def degrees_of(counts: Iterable[int]) -> Index:
    return tuple(count - 1 for count in counts)


def at_nodes(terms: np.ndarray, *degrees: int) -> np.ndarray:
    return applied(map(synthesis, degrees, terms.shape), terms).reshape(-1, *terms.shape[len(degrees) :])


def interpolant(values: np.ndarray, *degrees: int) -> tuple[np.ndarray, arb]:
    """Exact terms, and their greatest Euclidean distance from an interpolant of points of the balls."""
    degrees = degrees or (len(values) - 1,)
    terms = applied(map(analysis, degrees), values.reshape(*counts_of(degrees), *values.shape[1:]))
    spread = objects(map(arb.rad, terms.flat), values.shape).sum(axis=0, keepdims=True)
    return objects(map(arb.mid, terms.flat), terms.shape), length(spread)


def laid(terms: np.ndarray, axis: int, axes: int) -> np.ndarray:
    """A scalar polynomial in one variable, as one in all."""
    return terms.reshape([-1 if own == axis else 1 for own in range(axes)])


def indexed(terms: np.ndarray) -> dict[Index, np.ndarray]:
    """The terms of a polynomial whose values are vectors."""
    return {index: terms[index] for index in np.ndindex(terms.shape[:-1])}


def stacked(terms: Mapping[Index, np.ndarray]) -> np.ndarray:
    flat = np.stack([terms[index] for index in sorted(terms)])
    return flat.reshape(*counts_of(max(terms)), *flat.shape[1:])


def product(scalars: np.ndarray, terms: Mapping[Index, Any]) -> dict[Index, Any]:
    """The terms of a scalar polynomial times another, whose terms are arrays of balls or matrices."""
    found: dict[Index, Any] = {}
    for (own, scalar), (other, term) in itertools.product(np.ndenumerate(scalars), terms.items()):
        places = list(itertools.product(*({i + j, abs(i - j)} for i, j in zip(own, other, strict=True))))
        part = term * (scalar / len(places))
        for k in places:
            found[k] = found[k] + part if k in found else part
    return found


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


def difference(a: np.ndarray, b: np.ndarray, axes: int = 1) -> np.ndarray:
    return padded(a, *b.shape[:axes]) - padded(b, *a.shape[:axes])


def padded(terms: np.ndarray, *counts: int) -> np.ndarray:
    """With zero terms appended, up to these counts."""
    whole = np.full((*map(max, counts, terms.shape), *terms.shape[len(counts) :]), arb(0), object)
    whole[tuple(map(slice, terms.shape))] = terms
    return whole


def greatest_length(terms: np.ndarray) -> arb:
    """⟦a⟧, for a polynomial whose values are vectors."""
    return sum(map(length, terms.reshape(-1, terms.shape[-1])), arb(0)).upper()


def truncation(ellipses: Sequence[float], degrees: Sequence[int]) -> arb:
    """τ: the error of interpolation, for a function that is at most 1 on the face of each ellipse."""
    errors = (4 / (arb(x) ** degree * (arb(x) - 1)) for x, degree in zip(ellipses, degrees, strict=True))
    return sum((lebesgue(*degrees[:axis]) * error for axis, error in enumerate(errors)), arb(0)).upper()


def degree_for(ellipse: float, bits: float) -> int:
    """The least positive degree whose truncation is about 2^-bits or less."""
    degree = max(1, math.ceil((bits + 2 - math.log2(ellipse - 1)) / math.log2(ellipse)))
    require(degree <= MAX_DEGREE, f"the polynomials need degree {degree}, more than {MAX_DEGREE}")
    return degree


def degrees_for(ellipses: Sequence[float], bits: float, most: int) -> Index:
    """That degree for each ellipse, if they make at most so many nodes."""
    degrees = tuple(degree_for(ellipse, bits) for ellipse in ellipses)
    count = math.prod(counts_of(degrees))
    require(count <= most, f"the polynomials need {count} nodes, more than {most}")
    return degrees


def lebesgue(*degrees: int) -> arb:
    """How much larger than its values at the nodes a polynomial can be."""
    return math.prod((1 + 2 / arb.pi() * arb(degree + 1).log() for degree in degrees), start=arb(1))


def least(terms: Matrix, counts: Index) -> arb:
    """A lower bound on all the polynomials whose terms are the columns.

    Only those that may be the least are looked at on a grid. With two axes the sag is doubled, as room for
    an auditor.
    """
    require(terms.size.is_finite(), "a polynomial is not finite")
    grid, first, swings = GRIDS[len(counts)], terms.mid[0], up(np.abs(terms.mid[1:]).sum(axis=0))
    floors = Matrix(first[None]) - Matrix(swings[None])
    close = floors.mid[0] <= (first + swings).min()
    own, squares = terms.mid[:, close], (np.indices(counts, float) ** 2).sum(axis=0).reshape(1, -1)
    waves = float_matrix(synthesis(grid - 1, count) for count in counts)
    sags = Matrix(squares) @ Matrix(np.abs(own)) * (len(counts) * arb.pi() * arb.pi() / (8 * grid * grid))
    parts = np.array_split(own, 1 + own.shape[1] * len(waves.mid) // VALUES, axis=1)
    values = (waves @ Matrix(part) for part in parts)
    lowest = Matrix.stack([Matrix(x.mid.min(axis=0, keepdims=True), x.rad) for x in values], 1) - sags
    bound = min(float(lowest.mid.min()), float(floors.mid[0, ~close].min(initial=np.inf)))
    return (arb(bound) - lowest.rad - floors.rad - terms.rad * arb(len(terms.mid)).sqrt()).lower()
