"""Records of cells, of the links between them, and of the theorem about chaos that rests on them."""

from typing import Annotated

import msgspec

from witnesses.numbers import Array, Dyadic
from witnesses.records.base import MAX_STEPS, Index, Record, Steps, Text
from witnesses.records.claims import Indices, Orbit, Scalars

MAX_CELLS = MAX_STEPS
MAX_LINKS = 2**15

Shares = tuple[Dyadic, Dyadic, Dyadic]


class Oval(Record, frozen=True):
    """The ellipsoid about the origin with the matrix axes · axesᵀ + floor² · I."""

    axes: Array
    floor: Dyadic


class Cell(Record, frozen=True):
    """The points center + u · exit + w, for low ≤ u ≤ high and w in `across`, and their model (Lemma 17).

    F takes such a point into value + u · slope + `spread`, and there the logit of any `token` is the largest.
    """

    center: Array
    exit: Array
    reader: Array
    low: Dyadic
    high: Dyadic
    across: Oval
    value: Array
    slope: Array
    spread: Oval
    shares: Shares
    token: Index | None


class Link(Record, frozen=True):
    """The cell `source` covers the cell `target`."""

    source: Index
    target: Index
    shares: Shares


Cells = Annotated[list[Cell], Steps]
Links = Annotated[list[Link], msgspec.Meta(min_length=1, max_length=MAX_LINKS)]


class Fences(Record, frozen=True):
    """For pairs of cells that are close, one row of `normals` that separates them."""

    pairs: Annotated[list[tuple[Index, Index]], msgspec.Meta(max_length=4 * MAX_LINKS)]
    normals: Array


class Growth(Record, frozen=True):
    """A weight for each node of a graph, of which its successors together have exp(entropy) times as much."""

    weights: Scalars
    entropy: Dyadic


class Texts(Record, frozen=True):
    """A graph in which different paths write different tokens. Each node is a group of cells."""

    groups: Annotated[list[Indices], Steps]
    successors: Annotated[list[Indices], Steps]
    growth: Growth


class Graph(Record, frozen=True, tag_field="kind", tag="graph"):
    """Lemma 18. Cells with different `symbols` are disjoint. The closed path `loop` writes `text`."""

    orbit: Orbit
    cells: Cells
    links: Links
    symbols: Indices
    fences: Fences
    growth: Growth
    texts: Texts | None
    loop: Indices
    text: Text | None
