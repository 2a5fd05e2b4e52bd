"""From sites and paths between them to proved cells and links."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import pairwise
from operator import add
from typing import NamedTuple

import numpy as np

from prover.arithmetic.balls import balls, midpoints, on_grid
from prover.certify.job import MapJob
from prover.certify.saving import MARGIN_SLACK, quantized, require_finite
from prover.maps.sites import site_model
from prover.premises.local import Shape
from prover.premises.sites import SiteModel
from prover.runtime.errors import TRY_NEARBY, NotProved
from prover.runtime.shelf import Shelf
from prover.search.cells import Cells, Fit, Links, Site, Sites
from prover.search.ovals import Ovals
from prover.theorems import cells as theorems
from witnesses.numbers import Array, Dyadic
from witnesses.records.cells import Cell, Link, Oval, Shares

FINE = 2.0**-22  # the grid of a unit vector, and that of a point over its site's size
LEAST_ROUNDING = 2.0**-16  # over a site's size. It also covers those grids.
SHRINKINGS = 1, 2.0**-3, 2.0**-8, 2.0**-16  # of a site on which the map has no bound
MOST_BEND = 64  # over a site's size: with more, a smaller site has a better model
KEPT, REGROWN = 0.6, 1.3  # a site that is enclosed again holds these multiples of itself and of its cell

Judge = Callable[[Fit], set[int]]  # blames further new paths


def shape_of(site: Site) -> Shape:
    oval = site.oval()
    return Shape(quantized(oval.axes[0], site.size * FINE), float(oval.floors[0]))


def _saved(ovals: Ovals, index: int) -> Oval:
    axes, floor = ovals.axes[index], float(ovals.floors[index])
    return Oval(quantized(axes, floor * 2.0**-9 / math.sqrt(len(axes))), Dyadic.of(floor))


def _shares(shares: np.ndarray) -> Shares:
    first, second, third = (Dyadic.of(math.floor(share * 2**20) / 2**20) for share in shares * (1 - 2.0**-30))
    return first, second, third


class Enclosed(NamedTuple):
    site: Site
    shape: Shape
    model: SiteModel

    @property
    def bend(self) -> float:
        """How far the bend takes an image from its linear part, over the site's size."""
        return float(np.linalg.norm(self.model.bend.mid)) / 2 / self.site.size

    @property
    def value(self) -> Array:
        return on_grid(balls(self.model.value), math.frexp(self.site.size * FINE / 64)[1])

    def row(self) -> Sites:
        (site, shape, model), value = self, self.value
        exit_, axes = np.rint(site.frame[:, 0] / FINE) * FINE, shape.axes.floats()
        return Sites(
            centers=site.center.floats()[None],
            exits=exit_[None],
            readers=exit_[None].copy(),
            slopes=np.rint(model.jacobian @ exit_ / FINE)[None] * FINE,
            sizes=np.array([site.size]),
            rooms=np.array([model.room]),
            shapes=Ovals(axes[None], np.array([shape.floor])).cut(),
            responses=Ovals(model.jacobian[None], np.zeros(1)).cut(),
            bends=Ovals(model.bend.mid[None], np.zeros(1)).cut(),
            errors=np.array([model.value_error + math.sqrt(len(exit_)) * 2.0**value.exponent]),
            roundings=np.array([model.rounding + model.bend.rad + site.size * LEAST_ROUNDING]),
        )


class Mesh:
    """Sites with their models, and cells about them with which all the links so far hold.

    The tables exist once a site has been added.
    """

    sites: Sites
    cells: Cells

    def __init__(self, job: MapJob) -> None:
        self.job, self._asked = job, set[int]()
        self.links = Links.of([], np.zeros((0, job.dimension)), [])
        self._ends: list[tuple[Array, Array]] = []  # each center, and its image
        self.enclosures, self._jacobians = Shelf[Enclosed](), Shelf[np.ndarray]()

    @property
    def spent(self) -> int:
        """How many different enclosures were asked for. A detour that is tried again repeats most."""
        return len(self._asked)

    def _models(self, sites: Sequence[Site], shapes: Sequence[Shape]) -> Iterator[Enclosed | None]:
        """None where the map has no useful bound."""
        self.job.await_preparation()
        requests = [(site.center, shape) for site, shape in zip(sites, shapes, strict=True)]
        self._asked.update(hash((center.data, shape.axes.data, shape.floor)) for center, shape in requests)
        models = self.job.workers.each("Local models", partial(site_model, self.job.map), requests)
        for site, shape, model in zip(sites, shapes, models, strict=True):
            if model:
                require_finite(model.jacobian, model.value_error, model.rounding, model.margin_gain)
            yield found if model and (found := Enclosed(site, shape, model)).bend < MOST_BEND else None

    def enclosed(self, sites: Sequence[Site]) -> list[Enclosed]:
        """A site on which the map has no useful bound is made smaller."""
        found: dict[int, Enclosed] = {}
        for share in SHRINKINGS:
            trials = {i: s._replace(size=s.size * share) for i, s in enumerate(sites) if i not in found}
            models = self._models([*trials.values()], [*map(shape_of, trials.values())])
            found |= {i: model for i, model in zip(trials, models, strict=True) if model}
            if len(found) == len(sites):
                return [found[i] for i in range(len(sites))]
        raise NotProved(f"the map has no useful bound about a state of the path; {TRY_NEARBY}")

    def take(self, enclosed: Sequence[Enclosed], following: Sequence[int]) -> None:
        """`following` gives the index of the site that each leads to, among all sites."""
        first, table = len(self._ends), reduce(add, (x.row() for x in enclosed))
        self.sites = self.sites + table if first else table
        self.cells = self.cells + Cells.least(table) if first else Cells.least(table)
        for x in enclosed:
            self._ends.append((x.site.center, x.value))
            self.enclosures.append(x)
            self._jacobians.append(x.model.jacobian)
        # A reader is pulled back from the next one. Round a cycle that takes some turns.
        readers, order = self.sites.readers, list(enumerate(following, first))[::-1]
        for i, after in order * (24 if any(first <= after <= i for i, after in order) else 1):
            pulled = readers[after] @ self._jacobians[i]
            if abs(pairing := pulled @ self.sites.exits[i]) > np.linalg.norm(pulled) * 2.0**-10:
                readers[i] = pulled / pairing
        readers[first:] = np.rint(readers[first:] / FINE) * FINE

    def copy(self) -> "Mesh":
        """One that can take more sites, and leaves this as it is."""
        other = copy.copy(self)
        other._ends, other.enclosures, other._jacobians = (
            self._ends[:],
            self.enclosures[:],
            self._jacobians[:],
        )
        return other

    def fitted(self, paths: Sequence[Sequence[int]], judge: Judge) -> list[int]:
        """The paths to leave out, so that the cells for the others are found and the judge blames none."""
        pairs = [pair for path in paths for pair in pairwise(path)]
        gaps = [midpoints(balls(self._ends[i][1]) - balls(self._ends[j][0])) for i, j in pairs]
        new = Links.of(pairs, np.array(gaps), [k for k, path in enumerate(paths) for _ in path[1:]])
        failed: set[int] = set()
        while len(new.paths):
            fit = Fit(self.sites, self._jacobians, self.cells, self.links + new)
            if not (blamed := fit.failed or judge(fit)):
                break
            failed |= (blamed & set(new.paths.tolist())) or {int(new.paths[-1])}
            new = new[~np.isin(new.paths, list(failed))]
        return sorted(failed)

    def bears(self, lengths: np.ndarray) -> bool:
        """Whether the links can hold with cells that reach so far to both sides."""
        low, high = self.cells.spans.T
        cells = replace(self.cells, spans=np.column_stack([np.fmin(low, -lengths), np.fmax(high, lengths)]))
        return not Fit(self.sites, self._jacobians, cells, self.links, range(len(lengths))).failed

    def link(self, paths: Sequence[Sequence[int]], veto: Judge, most: int) -> list[int]:
        """Join the sites of each path in order. Returns the paths that cannot be had, which are left out.

        Sites that are too small for their cells are enclosed again, until `most` enclosures are spent.
        """
        return self.fitted(paths, lambda fit: veto(fit) or self._adopt(fit, veto, most))

    def _adopt(self, fit: Fit, veto: Judge, most: int) -> set[int]:
        """Take these cells, with new models for the sites that they outgrow. Or else blame some paths."""
        if len(over := fit.oversized()):
            blamed = set(fit.cells.blamed[over].tolist())
            if self.spent + len(over) > most:
                return blamed
            ovals = (self.sites.shapes[over] * KEPT).holding(
                fit.cells[over].hulls(self.sites[over]) * REGROWN
            )
            saved = (_saved(ovals, k) for k in range(len(over)))
            shapes = [Shape(oval.axes, float(oval.floor)) for oval in saved]
            found = [x for x in self._models([self.enclosures[i].site for i in over], shapes) if x]
            if len(found) < len(over):
                return blamed
            sites, rows = copy.deepcopy(self.sites), reduce(add, (x.row() for x in found))
            sites[over] = replace(rows, readers=sites.readers[over], slopes=sites.slopes[over])
            fit = Fit(sites, self._jacobians, fit.cells, fit.links, over.tolist())
            if again := fit.failed or set(fit.cells.blamed[fit.oversized()].tolist()) or veto(fit):
                return again
            for i, x in zip(over, found, strict=True):
                self.enclosures[i] = x
        self.sites, self.cells, self.links = fit.sites, fit.cells, fit.links
        self.links.paths[:] = self.cells.blamed[:] = -1
        return set()

    def linked(self) -> np.ndarray:
        """The sites that have a link."""
        return np.union1d(self.links.sources, self.links.targets)

    def _cell(self, i: int) -> Cell:
        sites, cells, (_, shape, model), scale = (
            self.sites,
            self.cells,
            self.enclosures[i],
            float(self.cells.scales[i]),
        )
        leads = model.margin + (1 - 1.25 * scale) * model.margin_gain > MARGIN_SLACK
        cell = Cell(
            center=self._ends[i][0],
            exit=quantized(sites.exits[i], FINE),
            reader=quantized(sites.readers[i], FINE),
            low=Dyadic.of(cells.spans[i, 0]),
            high=Dyadic.of(cells.spans[i, 1]),
            across=_saved(cells.across, i),
            value=self._ends[i][1],
            slope=quantized(sites.slopes[i], FINE),
            spread=_saved(cells.spreads, i),
            shares=_shares(cells.shares[i]),
            token=model.token if leads else None,
        )
        theorems.modelled(cell, shape, model, scale)
        return cell

    def proved(self) -> tuple[list[Cell], list[Link]]:
        """The cells of the `linked` sites, in order, and the links by those positions."""
        kept, track = self.linked(), self.job.workers.track
        cells = [self._cell(i) for i in track("Proving the cells", kept.tolist(), len(kept))]
        ends: Iterable[list[int]] = np.searchsorted(kept, [self.links.sources, self.links.targets]).T.tolist()
        links = [Link(i, j, _shares(shares)) for (i, j), shares in zip(ends, self.links.shares, strict=True)]
        for link in track("Proving the coverings", links, len(links)):
            theorems.covers(link, cells)
        return cells, links
