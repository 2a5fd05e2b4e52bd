"""Cells, and the links between them: Lemma 17. The model of each cell is left for the second level."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.ellipsoids import require_positive
from audits.arithmetic.matrices import Matrix
from audits.arithmetic.rationals import at_most, entries, exact, less, power, root
from audits.first_level.evidence import Evidence, check_ids, positive
from audits.outcomes.failures import require, within
from audits.planning.precision import SMALL_STATE
from witnesses.records import cells as records


def read_shares(saved: records.Shares) -> list[mpq]:
    shares = positive(list(saved), 3, "shares")
    at_most(sum(shares), 1, "the sum of the shares ≤ 1 (Lemma 3a)")
    return shares


class Oval:
    """The ellipsoid with the matrix axes · axesᵀ + floor² · I. Its axes are unpacked only while needed."""

    def __init__(self, saved: records.Oval, dimension: int) -> None:
        shape, self.saved, self.floor = saved.axes.shape, saved, exact(saved.floor)
        require(len(shape) == 2 and dimension == shape[0] >= shape[1], "the axes do not have shape (D, rank)")
        less(0, self.floor, "0 < the floor")

    def axes(self) -> np.ndarray:
        return entries(self.saved.axes)

    def support(self, normal: np.ndarray) -> mpq:
        """At least the product of the normal with every point."""
        along = normal @ self.axes()
        return root(along @ along + normal @ normal * self.floor**2)


class Cell:
    """A well-formed cell."""

    def __init__(self, saved: records.Cell, dimension: int) -> None:
        vectors = saved.center, saved.exit, saved.reader, saved.value, saved.slope
        require(all(x.shape == (dimension,) for x in vectors), f"a vector does not have shape ({dimension},)")
        self.saved, self.low, self.high = saved, exact(saved.low), exact(saved.high)
        less(self.low, self.high, "low < high")
        self.across, self.spread = Oval(saved.across, dimension), Oval(saved.spread, dimension)
        self.far, self.shares = max(-self.low, self.high), read_shares(saved.shares)

    def center(self) -> np.ndarray:
        return entries(self.saved.center)

    @cached_property
    def reach(self) -> mpq:
        """At least the distance of every point from the center."""
        exit_, axes = entries(self.saved.exit), self.across.saved.axes
        squares = (axes.integers().astype(object) ** 2).sum() * power(2 * axes.exponent)
        return self.far * root(exit_ @ exit_) + root(squares + self.across.floor**2)

    def support(self, normal: np.ndarray) -> mpq:
        """At least the product of the normal with every point."""
        along = normal @ entries(self.saved.exit)
        return normal @ self.center() + max(along * self.low, along * self.high) + self.across.support(normal)


def _require_positive(columns: np.ndarray, weights: np.ndarray, diagonal: mpq, inequality: str) -> None:
    """The matrix columns · diag(weights) · columnsᵀ + diagonal · I is positive semidefinite."""
    if len(columns) > SMALL_STATE:
        square = Matrix.of(columns * weights) @ Matrix.of(columns).T
        require_positive(square.plus_identity(diagonal), inequality)
        return
    rest = (columns * weights) @ columns.T + np.diag([diagonal] * len(columns))
    while len(rest):  # a positive pivot, and then its Schur complement
        require(rest[0, 0] > 0, f"{inequality} fails")
        rest = rest[1:, 1:] - np.outer(rest[1:, 0], rest[0, 1:] / rest[0, 0])


def _covers(source: Cell, target: Cell, shares: list[mpq]) -> None:
    reader, slope = entries(target.saved.reader), entries(source.saved.slope)
    gap, drift = entries(source.saved.value) - target.center(), source.spread.support(reader)
    offset, stretch = reader @ gap, reader @ slope
    ends = offset + stretch * source.low, offset + stretch * source.high
    less(min(ends) + drift, target.low, "the image's lower end < the next cell's (Lemma 17)")
    less(target.high, max(ends) - drift, "the next cell's upper end < the image's (Lemma 17)")

    along, spread, square = slope / stretch, source.spread.axes(), reader @ reader
    tilt, floor = along - entries(target.saved.exit), source.spread.floor**2 / shares[2]
    terms = [  # the last two, with the diagonal, are P Pᵀ times the floor's part
        (target.across.axes(), mpq(1)),
        (gap - along * offset + tilt * ((target.low + target.high) / 2), -1 / shares[0]),
        (tilt * ((target.high - target.low) / 2), -1 / shares[1]),
        (spread - np.outer(along, reader @ spread), -1 / shares[2]),
        ((along - reader / square) * source.spread.floor, -square / shares[2]),
        (reader * source.spread.floor, 1 / (square * shares[2])),
    ]
    weights = np.array([weight for part, weight in terms for _ in range(part.size // len(gap))])
    columns = np.column_stack([part for part, _ in terms])
    _require_positive(
        columns, weights, target.across.floor**2 - floor, "the image across ⊂ the next cell (Lemma 17)"
    )


def check_links(
    saved: Sequence[records.Cell], links: Sequence[records.Link], evidence: Evidence
) -> list[Cell]:
    """Each link is a covering, given the models of the cells."""
    evidence.budget.admit_first_level()
    dimension, cells = evidence.dimension, evidence.cells
    if tokens := [cell.token for cell in saved if cell.token is not None]:
        evidence.checks.append(lambda network: check_ids(tokens, network.vocabulary))
    for index, cell in enumerate(saved):
        with within(f"cell {index}"):
            cells.append(Cell(cell, dimension))
    for link in links:
        with within(f"the link from cell {link.source} to cell {link.target}"):
            require(max(link.source, link.target) < len(cells), "there is no such cell")
            _covers(cells[link.source], cells[link.target], read_shares(link.shares))
    return cells
