"""Saved curve models as balls, and the cells on which the theorems about intervals look at them."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from flint import arb, arb_mat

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
    """Its first side, and in a region its `second`."""

    low: float
    high: float
    second: tuple[float, float] | None = None

    @staticmethod
    def of(sides: Sequence[tuple[float, float]]) -> "Cell":
        return Cell(*sides[0], *sides[1:])

    @property
    def sides(self) -> list[tuple[float, float]]:
        return [(self.low, self.high), *([self.second] if self.second else [])]

    def halves(self, axis: int) -> list["Cell"]:
        (low, high), sides = self.sides[axis], self.sides
        parts = (low, (low + high) / 2), ((low + high) / 2, high)
        return [Cell.of([*sides[:axis], part, *sides[axis + 1 :]]) for part in parts]

    def restrictions(self, counts: Sequence[int]) -> list[arb_mat]:
        return [chebyshev.restriction(*side, count) for side, count in zip(self.sides, counts, strict=True)]

    def restricted(self, curve: MatrixCurve) -> list[Matrix]:
        """The terms of the restriction of an exact curve, the constant one first."""
        return curve.transformed(self.restrictions(curve.counts))


def cover(prove: Callable[[Cell], T], speeds: Sequence[float] = (1.0,)) -> list[tuple[float, T]]:
    """The ends and results of cells that fill [−1, 1] on each axis. A cell is halved unless its middle fails
    too, across the side that is longest when each is multiplied by its axis's speed."""
    found: list[tuple[float, T]] = []
    waiting = [whole := Cell.of([(-1.0, 1.0)] * len(speeds))]
    while waiting:
        cell = waiting.pop()
        try:
            found.append((cell.high, prove(cell)))
        except NotProved:
            corners = itertools.product(*cell.sides) if cell == whole else ()
            for place in [(low + high) / 2 for low, high in cell.sides], *corners:
                prove(Cell.of([(s, s) for s in place]))
            widths = np.diff(cell.sides).ravel()
            if widths[axis := int((widths * speeds).argmax())] <= 2 / MAX_CELLS:
                raise
            require(len(found) + len(waiting) + 2 <= MAX_CELLS, f"more than {MAX_CELLS} cells are needed")
            waiting += cell.halves(axis)[::-1]
    return found


def exact_curve(terms: Array) -> MatrixCurve:
    """A curve of matrices, or in one variable of vectors as columns, whose entries are floats."""
    require(terms.width < 7 and -900 < terms.exponent < 900, "a saved curve's entries are not floats")
    return MatrixCurve(terms.floats() if len(terms.shape) > 2 else terms.floats()[..., None])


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
        terms = chebyshev.difference(phases[0].center, phases[shorter].center, len(cell.sides))
        terms = chebyshev.applied(cell.restrictions(terms.shape[:-1]), terms).reshape(-1, terms.shape[-1])
        apart = least_length(terms[0]) - chebyshev.greatest_length(terms[1:])
        require(apart > 0, f"period {len(phases)} is not primitive: phases 0 and {shorter} are not apart")
        least = least.min(apart)
    return least.lower()


def least_length(x: np.ndarray) -> arb:
    return (x * x).sum().abs_lower().sqrt().lower()
