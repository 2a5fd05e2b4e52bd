"""Growing a graph of cells from a saddle, by the detours that add the most entropy for each local model."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, chain, pairwise

import numpy as np

from prover.arithmetic.balls import require
from prover.certify.cells import FINE, Enclosed, Mesh, shape_of
from prover.certify.job import MapJob
from prover.certify.saving import quantized
from prover.premises.local import Axes
from prover.premises.sites import SiteModel
from prover.search.cells import PROFILE, Fit, Site, pushed_frames
from prover.search.detours import GROWTH, Chart, Marks, Offer, Scout
from prover.search.fences import Coding
from prover.search.ovals import Ovals
from prover.search.saddles import Saddle
from prover.search.shooting import FloatStep, scale

# The bend of a well-used site over its size, if the saddle is strong. By whether the frames lack directions.
BENDS = {False: 0.4, True: 0.2}
USED = 0.7  # of a site's size; the rest is for the cells' thickness and their margins
SPARE = 1.25  # the saddle's cells could be so much longer than they are used, which is room for arrivals
HEADROOM = 4  # the most size that a site gets over its used length, if its bend allows that
PACES = {False: 12, True: 96}  # by whether models are costly: the cells for each further detour of a round
PATIENCE, LEAST_GAIN = 6, 2.0**-10  # a graph is full after so many rounds in a row that gain a smaller share


def _site(state: np.ndarray, frame: np.ndarray, size: float, bend: Ovals | None) -> Site:
    return Site(quantized(state, size * FINE), frame, size, bend)


class Seed:
    """A saddle, with its sites at the largest `size` whose bends are bearable. `growth` is its greatest L.

    If models are `costly`, a round takes few detours, and rehearses them in floats.
    """

    def __init__(self, job: MapJob, step: FloatStep, saddle: Saddle, growth: float, costly: bool) -> None:
        self.job, self.step, self.saddle, self.costly = job, step, saddle, costly
        wide, mesh = job.dimension > len(PROFILE), Mesh(job)
        self.bend = BENDS[wide] * min(1, 1.5 * saddle.rise, 1.5 * saddle.decay)
        self.before: list[Ovals | None] = [None] * len(saddle.states)  # the bend of each previous phase
        size = min(2 * self.bend * math.sqrt(job.dimension) / (growth + 1e-100), scale(saddle.states) / 8)
        for trial in range(3):
            self.enclosed, self.size = mesh.enclosed(self.sites(size)), size
            self.before = [x.row().bends for x in self.enclosed[-1:] + self.enclosed[:-1]]
            size = min(min(x.site.size * self.share(x, 4) for x in self.enclosed), scale(saddle.states) / 8)
            if 0.6 < size / self.size < 1.5 and (trial or not wide):
                break
        self.spent = mesh.spent if costly else len(self.enclosed)

    def sites(self, size: float) -> list[Site]:
        phases = zip(self.saddle.states, self.saddle.frames, self.before, strict=True)
        return [_site(state, frame, size, bend) for state, frame, bend in phases]

    def share(self, enclosed: Enclosed, most: float = 1) -> float:
        """By what factor the site should be scaled."""
        room = enclosed.model.room
        return min(self.bend / (enclosed.bend + 1e-100), room if room < 1 else most)


def _ambiguous(fit: Fit) -> set[int]:
    return Coding(fit.sites, fit.cells, fit.links).ambiguous()


class Graph:
    """One graph in progress, whose sites take states within `length` along them."""

    marks: Marks

    def __init__(self, seed: Seed, length: float) -> None:
        self.seed, self.length, self.size = seed, length, min(seed.size, HEADROOM * length)
        self.mesh, period = Mesh(seed.job), len(seed.saddle.states)
        enclosed = seed.enclosed if self.size == seed.size else self.mesh.enclosed(seed.sites(self.size))
        self._take(enclosed, [[period - 1, *range(period), 0]])
        require(
            not self._link([[*range(period), 0]], 0), "the cells about the saddle do not cover each other"
        )
        while not self.mesh.bears(SPARE * self.marks.lengths):
            self.marks.lengths *= 7 / 8
            self.marks.widths *= 7 / 8
            self.length = self.marks.widths.max()
        self.scout = Scout(seed.step, self.marks, seed.saddle.rise, seed.saddle.decay)
        self.wanted: int | None = (
            None  # the sites of the shortest detour that the budget did not allow as the first
        )

    def _take(self, enclosed: Sequence[Enclosed], paths: Sequence[Sequence[int]]) -> None:
        """The new sites are the inner ones of the paths."""
        self.mesh.take(enclosed, following := [i for path in paths for i in path[2:]])
        first = len(self.mesh.sites.sizes) - len(enclosed)
        sites = self.mesh.sites[np.arange(first, first + len(enclosed))]
        widths = np.minimum([USED * x.site.size * self.seed.share(x) for x in enclosed], self.length)
        new = Marks(
            centers=sites.centers,
            frames=np.array([x.site.frame for x in enclosed]),
            readers=sites.readers,
            values=np.array([x.value.floats() for x in enclosed]),
            slopes=sites.slopes,
            lengths=widths.copy(),
            widths=widths,
            following=np.array(following),
            spans=np.zeros((len(widths), 2)),
        )
        self.marks = marks = self.marks + new if first else new
        # A site is no longer than the image of the one before, which has to cross its cell.
        for i, j in [pair for path in paths for pair in pairwise(path[:-1])] * (1 if first else 2):
            marks.lengths[j] = min(marks.lengths[j], marks.lengths[i] * np.linalg.norm(marks.slopes[i]))

    def _link(self, paths: Sequence[Sequence[int]], most: int) -> list[int]:
        failed, links = self.mesh.link(paths, _ambiguous, most), self.mesh.links
        if len(links.paths):
            self.marks.spans = self.mesh.cells.spans
            self.chart = Chart(self.marks, np.column_stack([links.sources, links.targets]))
        return failed

    def _guessed(self, offer: Offer) -> list[Enclosed]:
        """Its sites, with models that prove nothing. But for its frame, each is like the nearest site."""
        way = np.concatenate([self.marks.centers[offer.source, None], offer.states])
        images = pushed_frames(self.seed.step, way, self.marks.frames[offer.source])
        states, found = [*offer.states, offer.arrival], []
        nearest = self.chart.nearest(way)[1][:, 0]
        sites = [
            _site(state, np.linalg.qr(image)[0], self.size, self.mesh.sites.bends[[i]])
            for state, image, i in zip(states, images, nearest, strict=True)
        ]
        for (site, after), image, i in zip(pairwise(sites), images[1:], nearest[1:], strict=True):
            near = self.mesh.enclosures[i]
            jacobian = near.model.jacobian + (image - near.model.jacobian @ site.frame) @ site.frame.T
            bend = Axes(near.model.bend.mid * (self.size / near.site.size) ** 2, 0.0)
            model = SiteModel(value=after.center, value_error=0, jacobian=jacobian, rounding=0, bend=bend)
            found.append(Enclosed(site, shape_of(site), model))
        return found

    def _paths(self, offers: Sequence[Offer]) -> list[list[int]]:
        firsts = accumulate((len(offer.states) for offer in offers), initial=len(self.marks.lengths))
        return [[x.source, *range(*ends), x.target] for x, ends in zip(offers, pairwise(firsts), strict=True)]

    def _rehearse(self, guesses: Sequence[Enclosed], paths: Sequence[Sequence[int]]) -> list[int]:
        """The paths that would fail, or would make more sites too small than they have steps."""

        def judge(fit: Fit) -> set[int]:
            blamed = fit.cells.blamed[fit.oversized()].tolist()
            return _ambiguous(fit) or {k for k in blamed if blamed.count(k) > len(paths[k]) // 3}

        (mesh := self.mesh.copy()).take(guesses, [i for path in paths for i in path[2:]])
        return mesh.fitted(paths, judge)

    def _chosen(self, count: int, spare: int) -> tuple[list[Offer], list[Site]]:
        """The best offers and their sites. One that fails comes back with a closer arrival."""
        while offers := self.scout.choose(self.chart, USED * self.size, count, spare):
            guesses = list(map(self._guessed, offers))
            failed = self._rehearse(list(chain(*guesses)), self._paths(offers)) if self.seed.costly else []
            for offer in offers:
                offer.detour.delay = 2 * offer.detour.delay + 1
            if kept := [k for k in range(len(offers)) if k not in failed]:
                return [offers[k] for k in kept], [x.site for k in kept for x in guesses[k]]
        return [], []

    def _add(
        self, offers: Sequence[Offer], sites: Sequence[Site], direct: Sequence[Sequence[int]], spare: int
    ) -> None:
        most, paths = self.mesh.spent + spare, self._paths(offers)
        if paths:
            self._take(self.mesh.enclosed(sites), paths)
        most = min(most, self.mesh.spent + sum(len(path) - 1 for path in paths))
        for group in filter(None, (paths, direct)):  # apart, so that a link that fails costs no detour
            self._link(group, most)

    @property
    def spent(self) -> int:
        """A model that is not costly only counts if it is kept."""
        return self.mesh.spent if self.seed.costly else len(self.chart.sites) - len(self.seed.enclosed)

    def grow(self, budget: int, advance: Callable[[float], None]) -> bool:
        """Until the budget is spent or its rest buys nothing, or the graph is full, which returns True."""
        idle, longest, pace = 0, USED * self.size, PACES[self.seed.costly]
        while self.spent < budget or not self.chart.entropy:
            spent, count, before = self.spent, 1 + len(self.chart.sites) // pace, self.chart.entropy
            direct = self.scout.search(self.chart, count + idle // 2, GROWTH * 2 ** (idle // 2))
            offers, sites = self._chosen(count, budget - spent)
            self._add(offers, sites, direct, budget - spent)
            advance(self.spent - spent)
            if not (offers or self.chart.entropy) and (rest := self.scout.offers(self.chart, longest)):
                self.wanted = min(len(offer.states) for offer in rest)
                if self.wanted > budget - spent:
                    return False
            idle = 0 if self.chart.entropy > before * (1 + LEAST_GAIN) + 2.0**-20 else idle + 1
            if idle == PATIENCE or (idle == 2 and 4 * (budget - self.spent) < self.spent and before):
                return idle == PATIENCE
        return False


def best_graph(seed: Seed, budget: int, firm: bool, advance: Callable[[float], None]) -> Graph:
    """A graph that is full leaves budget for one of shorter cells. Unless `firm`, it gets a first detour."""
    best = graph = Graph(seed, USED * seed.size)
    while True:
        full = graph.grow(budget, advance)
        if graph.wanted and not (full or firm or best.chart.entropy):
            graph.grow(graph.spent + graph.wanted, advance)
        best, budget = max(best, graph, key=lambda g: g.chart.entropy), budget - graph.spent
        shortest = seed.size * (2.0**-12 if best.chart.entropy else 2.0**-3)
        if not full or budget < 1.5 * graph.spent or graph.length < shortest:
            return best
        # By trial, this power makes the next graph about as large as the budget.
        share = (graph.spent / budget) ** 0.55 if graph.chart.entropy else 1 / 4
        graph = Graph(seed, graph.length * min(2 / 3, share))
