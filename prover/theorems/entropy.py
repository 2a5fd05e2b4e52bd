"""The entropy of a graph of cells, and that of the tokens that it writes (Lemma 18)."""

import math
from collections.abc import Sequence

import numpy as np
from flint import arb

from prover.arithmetic.balls import UNIT, ball, balls, ceiling, length, require, up
from prover.arithmetic.matrices import matrix_of, row_norms
from prover.theorems.cells import support
from witnesses.numbers import Dyadic
from witnesses.records.cells import Cell, Fences, Growth, Link, Texts


def growth(successors: Sequence[Sequence[int]], weights: np.ndarray, radius: float) -> Growth:
    """For a guess at the spectral radius and at its eigenvector. No successor of a node counts twice."""
    entropy, exact = math.floor(math.log(radius) * 2**24 - 1) / 2**24, balls(weights)
    factor = arb(entropy).exp()
    grows = (
        0 < own * factor <= exact[list({*after})].sum() for own, after in zip(exact, successors, strict=True)
    )
    require(entropy > 0 and all(grows), "the entropy is not positive")
    return Growth(list(map(Dyadic.of, weights)), Dyadic.of(entropy))


def _farthest(cell: Cell, normal: np.ndarray) -> arb:
    """At least the product of the normal with every point."""
    along = normal @ balls(cell.exit)
    ends = (along * ball(cell.low)).max(along * ball(cell.high))
    return normal @ balls(cell.center) + ends + support(cell.across, normal)


def _reach(cell: Cell) -> float:
    far = abs(ball(cell.low)).max(abs(ball(cell.high))) * length(balls(cell.exit))
    return ceiling(far + length(np.array([matrix_of(cell.across.axes).size, ball(cell.across.floor)])))


def coded(cells: Sequence[Cell], links: Sequence[Link], symbols: Sequence[int], fences: Fences) -> None:
    """A cell's successors have different symbols, and cells with different symbols are disjoint."""
    require(
        len({(x.source, symbols[x.target]) for x in links}) == len(links), "a cell leads to one symbol twice"
    )
    centers, reaches = np.array([cell.center.floats() for cell in cells]), np.array(list(map(_reach, cells)))
    reaches = up(reaches + 2 * UNIT * row_norms(centers))  # with the rounding of the centers
    apart = np.equal.outer(symbols, symbols)
    for i, center in enumerate(centers):
        apart[i] |= np.linalg.norm(centers - center, axis=1) > up(up(reaches + reaches[i]))
    for (i, j), normal in zip(fences.pairs, balls(fences.normals), strict=True):
        apart[i, j] = apart[j, i] = _farthest(cells[i], normal) + _farthest(cells[j], -normal) < 0
        require(bool(apart[i, j]), f"cells {i} and {j} are not proved disjoint")
    require(bool(apart.all()), "two cells are not proved disjoint")


def distinct(texts: Texts, cells: Sequence[Cell], links: Sequence[Link]) -> None:
    """Every path of the groups is followed by a path of cells, and different ones write different tokens."""
    following: list[set[int]] = [set() for _ in cells]
    for link in links:
        following[link.source].add(link.target)
    tokens = [{cells[i].token for i in group} for group in texts.groups]
    require(all(len(own) == 1 and None not in own for own in tokens), "a group does not write one token")
    for group, after in zip(texts.groups, texts.successors, strict=True):
        reached = set().union(*(following[i] for i in group))
        require(
            all(reached.issuperset(texts.groups[k]) for k in after), "a group does not lead to its successor"
        )
        require(len(set().union(*(tokens[k] for k in after))) == len(after), "two successors write one token")
