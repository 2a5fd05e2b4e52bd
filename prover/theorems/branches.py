"""Saved curve models as balls, and the cells on which the theorems about an interval look at them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from flint import arb

from prover.arithmetic import chebyshev
from prover.arithmetic.balls import ball, balls, require
from prover.arithmetic.matrices import Matrix, matrix_of
from prover.arithmetic.matrix_curves import MatrixCurve
from prover.runtime.errors import NotProved
from prover.theorems.frames import SLACK
from prover.theorems.orbits import divisors
from prover.theorems.steps import Linear, SavedJacobian
from witnesses.numbers import Array
from witnesses.records.intervals import MAX_CELLS, CurveModel

T = TypeVar("T")


@dataclass(frozen=True)
class Cell:
    low: float
    high: float

    def restricted(self, curve: MatrixCurve) -> list[Matrix]:
        """The terms of the restriction of an exact curve."""
        return curve.transformed(chebyshev.restriction(self.low, self.high, len(curve.terms)))


def cover(prove: Callable[[Cell], T], cell: Cell = Cell(-1.0, 1.0)) -> list[tuple[float, T]]:
    """The ends and results of cells that fill `cell`. A cell is halved unless its middle fails too."""
    try:
        return [(cell.high, prove(cell))]
    except NotProved:
        middle = (cell.low + cell.high) / 2
        for place in (middle, cell.low, cell.high)[: 3 if cell.high - cell.low > 1 else 1]:
            prove(Cell(place, place))
        if cell.high - cell.low <= 2 / MAX_CELLS:
            raise
    return cover(prove, Cell(cell.low, middle)) + cover(prove, Cell(middle, cell.high))


def exact_curve(terms: Array) -> MatrixCurve:
    """A curve of matrices, or of vectors as columns, whose entries are floats."""
    require(terms.width < 7 and -900 < terms.exponent < 900, "a saved curve's entries are not floats")
    return MatrixCurve(terms.floats().reshape(*terms.shape[:2], -1))


def at_end(terms: np.ndarray, side: int) -> np.ndarray:
    """The value at s = 1 or s = −1."""
    return terms[::2].sum(axis=0) + side * terms[1::2].sum(axis=0)


def stretch(factor: Matrix) -> arb:
    """ν(U)."""
    gram = factor.T @ factor - Matrix(np.eye(factor.mid.shape[1]))
    return (1 + gram.size).sqrt().upper()


class Phase:
    """Lemma 21."""

    def __init__(self, record: CurveModel) -> None:
        self.record, self.center, self.gap = record, balls(record.center), ball(record.gap)
        self.left, self.right = matrix_of(record.left), matrix_of(record.right)
        self.core = exact_curve(record.core)
        self.left_stretch, self.right_stretch = stretch(self.left), stretch(self.right)

    def frozen(self, cell: Cell) -> Linear:
        """Lemma 27."""
        first, *others = cell.restricted(self.core)
        moving = sum((term.size for term in others), arb(0)) * self.left_stretch * self.right_stretch
        return self.linear(self.left @ first, moving * SLACK**3)

    def linear(self, left: Matrix, extra: arb | int = 0) -> Linear:
        record = self.record
        error = ball(record.jacobian_error) + extra
        return Linear(SavedJacobian(left, self.right), error, ball(record.growth), ball(record.radius))


def separation(phases: Sequence[Phase], cell: Cell) -> arb:
    """A lower bound, over the cell, on the distances between centers that Lemma 11 needs."""
    least = arb(2.0**500)
    for shorter in divisors(len(phases)):
        terms = chebyshev.difference(phases[0].center, phases[shorter].center)
        terms = chebyshev.transformed(chebyshev.restriction(cell.low, cell.high, len(terms)), terms)
        apart = least_length(terms[0]) - chebyshev.greatest_length(terms[1:])
        require(apart > 0, f"period {len(phases)} is not primitive: phases 0 and {shorter} are not apart")
        least = least.min(apart)
    return least.lower()


def least_length(x: np.ndarray) -> arb:
    return (x * x).sum().abs_lower().sqrt().lower()
