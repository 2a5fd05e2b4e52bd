"""Sites, and the least cells about them with which given links hold, in floats.

A cell must be long enough to cross the cells after it, and wide enough for the images of those before it.
Each demand raises the other, so cells grow from almost nothing until all are met or one outgrows its site.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import numpy as np

from prover.runtime.shelf import Shelf
from prover.search.ovals import RANK, Ovals
from prover.search.shooting import FloatStep, push
from witnesses.numbers import Array

# The axes of a site's shape along its frame, and its floor, over its size. Images and bends decay like this.
PROFILE, FLOOR = np.array([1, 0.35, 0.3, 0.25, 0.18, 0.15, 0.12, 0.1, 0.08, 0.07, 0.06, 0.05]), 1 / 24
BEND_ROOM = 1.25  # the root of the trace of the bend that a site's shape holds, over its size
SHORTEST, THINNEST = 2.0**-13, 2.0**-20  # a cell, over its site's size
SLACK = 1 + 2.0**-7  # for rounding, on each set that must lie in another
BEND_SLACK, ROUNDING_SLACK = 1.125, 16  # room for an auditor's own bounds
STRIDE = 1.04  # a cell that grows goes this far beyond the demand, so that the growth ends
OVERSIZE = 2  # the scale up to which a cell is fitted, as if its site's model went on beyond the site
MOST_SWEEPS = 4096


class Site(NamedTuple):
    """Where the map is enclosed. The first of the orthonormal columns of `frame` is the exit direction.

    `bend` is a guess at that of the site before it. It fills the cell, in directions that the frame lacks.
    """

    center: Array
    frame: np.ndarray
    size: float
    bend: Ovals | None = None

    def oval(self) -> Ovals:
        dimension, rank = self.frame.shape
        shape = Ovals(self.frame[None] * np.sqrt(PROFILE[:rank] ** 2 - FLOOR**2), np.array([FLOOR]))
        if self.bend and rank < dimension:
            shape = shape.holding(self.bend * (BEND_ROOM / (self.bend.sizes + 1e-100)))
        return shape * self.size


def pushed_frames(step: FloatStep, states: np.ndarray, frame: np.ndarray) -> list[np.ndarray]:
    """The image of a frame at each state, where each later frame is the last image, orthonormalized."""
    images = []
    for x, image in zip(states, step(states), strict=True):
        images.append(push(step, x, image, frame.T).T)
        frame = np.linalg.qr(images[-1])[0]
    return images


def dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("...d,...d->...", a, b)


@dataclass
class Table:
    """Arrays, or stacks of ellipsoids, with one entry for each row."""

    def _columns(self) -> list[Any]:
        return [getattr(self, field.name) for field in fields(self)]

    def __setitem__(self, index: np.ndarray, other: Self) -> None:
        for column, new in zip(self._columns(), other._columns(), strict=True):
            column[index] = new

    def __add__(self, other: Self) -> Self:
        def joined(a: Any, b: Any) -> Any:
            if isinstance(a, Ovals):
                return Ovals(joined(a.axes, b.axes), joined(a.floors, b.floors))
            return np.concatenate([a, b])

        return type(self)(*map(joined, self._columns(), other._columns()))

    def __getitem__(self, index: np.ndarray) -> Self:
        return type(self)(*(column[index] for column in self._columns()))


@dataclass
class Sites(Table):
    """The site models, in floats. `responses` hold the images of the unit ball."""

    centers: np.ndarray
    exits: np.ndarray
    readers: np.ndarray
    slopes: np.ndarray
    sizes: np.ndarray
    rooms: np.ndarray
    shapes: Ovals
    responses: Ovals
    bends: Ovals
    errors: np.ndarray
    roundings: np.ndarray


@dataclass
class Cells(Table):
    """`scales` are the multiples of the sites' shapes that hold the cells."""

    spans: np.ndarray
    across: Ovals
    scales: np.ndarray
    spreads: Ovals
    shares: np.ndarray
    blamed: np.ndarray  # the new path that last made each cell grow, or −1

    @staticmethod
    def least(sites: Sites) -> "Cells":
        count, dimension = sites.centers.shape
        across, spreads = (Ovals.balls(dimension, sites.sizes * THINNEST, min(RANK, dimension)) for _ in "ab")
        spans = np.outer(sites.sizes, [-SHORTEST, SHORTEST])
        return Cells(spans, across, np.zeros(count), spreads, np.zeros((count, 3)), np.full(count, -1))

    def hulls(self, sites: Sites) -> Ovals:
        """About their centers."""
        lengths = np.abs(self.spans).max(axis=1, keepdims=True)
        return Ovals.sum([Ovals.segments(sites.exits * lengths), self.across], 0)[0]


@dataclass
class Links(Table):
    """A gap leads from the target's center to the image of the source's."""

    sources: np.ndarray
    targets: np.ndarray
    gaps: np.ndarray
    paths: np.ndarray  # the new path that each belongs to, or −1
    shares: np.ndarray

    @staticmethod
    def of(pairs: Sequence[tuple[int, int]], gaps: np.ndarray, paths: Sequence[int]) -> "Links":
        sources, targets = np.array(pairs, int).reshape(-1, 2).T
        return Links(sources, targets, gaps, np.array(paths, int), np.zeros((len(pairs), 3)))


class Fit:
    """Grows a copy of `cells` until the links hold. `failed` names the new paths that they cannot serve.

    The sites `renewed` have other models than those that the cells were fitted to.
    """

    def __init__(
        self,
        sites: Sites,
        jacobians: Shelf[np.ndarray],
        cells: Cells,
        links: Links,
        renewed: Sequence[int] = (),
    ) -> None:
        self.sites, self.jacobians, self.cells, self.links = sites, jacobians, copy.deepcopy(cells), links
        self.failed: set[int] = set()
        self._burst, new = np.zeros(len(sites.sizes), bool), links.paths >= 0
        self._readers = sites.readers[links.targets]
        self._offsets = dots(self._readers, links.gaps)
        self._stretches = dots(self._readers, sites.slopes[links.sources])
        grown = self._burst.copy()
        for ends in links.sources[new], links.targets[new]:
            grown[ends], self.cells.blamed[ends] = True, links.paths[new]
        grown[list(renewed)] = True
        for _ in range(MOST_SWEEPS):
            self._enclose(np.flatnonzero(grown & ~self._burst))
            live = np.flatnonzero(~(self._burst[links.sources] | self._burst[links.targets]))
            longer = self._lengthen(live)
            grown = longer | self._widen(live[grown[links.sources[live]] | longer[links.targets[live]]])
            if not grown.any():
                return
        self._fail(np.flatnonzero(grown))

    def oversized(self) -> np.ndarray:
        """The cells that do not lie in their sites."""
        return np.flatnonzero(self.cells.scales > self.sites.rooms)

    def _fail(self, index: np.ndarray) -> None:
        self._burst[index] = True
        self.failed.update(self.cells.blamed[index].tolist())

    def _blame(self, links: np.ndarray, ends: np.ndarray, others: np.ndarray) -> None:
        """These links have made their `ends` grow."""
        blamed = self.cells.blamed
        cause = np.where(self.links.paths[links] >= 0, self.links.paths[links], blamed[others[links]])
        blamed[ends[links][cause >= 0]] = cause[cause >= 0]

    def _enclose(self, index: np.ndarray) -> None:
        """The scales of these cells, and the spreads of their images."""
        sites, cells = self.sites[index], self.cells[index]
        if not len(index):
            return
        self.cells.scales[index] = scales = sites.shapes.gauges(cells.hulls(sites)) * SLACK
        axes = np.array([self.jacobians[i] @ a for i, a in zip(index, cells.across.axes, strict=True)])
        linear = (sites.responses * cells.across.floors).beside(axes)
        rest = Ovals.balls(axes.shape[1], ROUNDING_SLACK * (sites.errors + scales * sites.roundings))
        spreads, self.cells.shares[index] = Ovals.sum(
            [linear, sites.bends * (BEND_SLACK * scales**2 / 2), rest]
        )
        fitting = scales <= np.where(sites.rooms < 1, sites.rooms, OVERSIZE)
        self.cells.spreads[index[fitting]] = (spreads[fitting] * SLACK).cut()
        self._fail(index[~fitting])

    def _lengthen(self, live: np.ndarray) -> np.ndarray:
        """Until each cell reaches past the ends of those after it. Returns which have grown."""
        links, spans, longer = self.links, self.cells.spans, np.zeros(len(self._burst), bool)
        drifts = np.zeros(len(links.paths))
        drifts[live] = self.cells.spreads[links.sources[live]].supports(self._readers[live]) * SLACK
        while len(live):
            ends = spans[links.targets[live]]
            margins = drifts[live] + (SLACK - 1) * (ends[:, 1] - ends[:, 0]) / 4
            needs = ends + np.outer(margins, [-1, 1]) - self._offsets[live, None]
            needs = np.sort(needs / self._stretches[live, None], axis=1)
            own = spans[links.sources[live]]
            short = ~((own[:, 0] <= needs[:, 0]) & (needs[:, 1] <= own[:, 1]))
            if not short.any():
                break
            sources, needs = links.sources[live[short]], needs[short]
            extra = np.minimum(margins[short] / np.abs(self._stretches[live[short]]), np.ptp(needs, axis=1))
            np.minimum.at(spans[:, 0], sources, needs[:, 0] - extra * 4 * (STRIDE - 1))
            np.maximum.at(spans[:, 1], sources, needs[:, 1] + extra * 4 * (STRIDE - 1))
            longer[sources] = True
            self._blame(live[short], links.sources, links.targets)
            self._fail(
                sources[~(np.abs(spans[sources]).max(axis=1) < 4 * OVERSIZE * self.sites.sizes[sources])]
            )
            live = live[~(self._burst[links.sources[live]] | self._burst[links.targets[live]])]
        return longer

    def _widen(self, index: np.ndarray) -> np.ndarray:
        """Until the targets of these links hold what their sources put across them. Returns which grew."""
        wider, across = np.zeros(len(self._burst), bool), self.cells.across
        index = index[~(self._burst[self.links.sources[index]] | self._burst[self.links.targets[index]])]
        if not len(index):
            return wider
        links, readers = self.links[index], self._readers[index]
        along = self.sites.slopes[links.sources] / self._stretches[index, None]
        tilts, (low, high) = (
            along - self.sites.exits[links.targets],
            self.cells.spans[links.targets].T[..., None],
        )
        offsets = links.gaps - along * self._offsets[index, None] + tilts * (low + high) / 2
        spreads, norms = self.cells.spreads[links.sources], np.linalg.norm(readers, axis=1, keepdims=True)
        axes = spreads.axes - along[..., None] * (readers[:, None] @ spreads.axes)
        sheared = (along * norms - readers / norms) * spreads.floors[:, None]
        parts = Ovals.segments(offsets), Ovals.segments(tilts * (high - low) / 2), Ovals(axes, spreads.floors)
        needs, self.links.shares[index] = Ovals.sum([*parts[:2], parts[2].beside(sheared[..., None])])
        pending = np.flatnonzero(across[links.targets].gauges(needs) * SLACK > 1)
        self._blame(index[pending], self.links.targets, self.links.sources)
        while len(pending):
            targets, first = np.unique(links.targets[pending], return_index=True)
            across[targets], wider[targets] = across[targets].holding(needs[pending[first]] * STRIDE), True
            pending = np.delete(pending, first)
        return wider
