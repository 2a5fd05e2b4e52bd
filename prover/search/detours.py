"""Trajectories that leave a graph of sites and come back to it, in floats.

A **shot** starts on the exit line of a site and runs free. Where it passes near a site, a small change of
its start makes it converge to the trajectory of that site. It is then a **detour**. Its states that lie in no
site are what it costs, and the entropy that it would add to the graph is what it is worth.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from prover.search.cells import FLOOR, PROFILE, Table, dots
from prover.search.graphs import adjacency, perron
from prover.search.shooting import FloatStep, scale

SHOTS, REFINED, SAMPLES = 12, 4, 32  # for each unit of effort: shots, detours, and points of exit lines
KEPT = 8  # rounds of shots
GROWTH = 8  # a shot ends when its site's length has been stretched to so many times the states' size
LONGEST = 1024
NEIGHBOURS = 3
SWEEPS = 7
TAIL = 4  # the least steps for which a detour follows the site that its shot passed
WIDTH = 0.3  # how far across a site its states may lie, over how far along it
DEEP = 1 / 8  # of that width, within which a detour ends


@dataclass
class Marks(Table):
    """What the search knows of each site. A state lies in it within `lengths` along it and `widths` across.

    Its center leads to the site `following`, and its cell has the `spans` along it.
    """

    centers: np.ndarray
    frames: np.ndarray
    readers: np.ndarray
    values: np.ndarray
    slopes: np.ndarray
    lengths: np.ndarray
    widths: np.ndarray
    following: np.ndarray
    spans: np.ndarray

    def across(self, offsets: np.ndarray, sites: np.ndarray) -> np.ndarray:
        """The sizes of these offsets from sites, in the sites' shapes, over their widths."""
        along = (offsets[:, None] @ self.frames[sites])[:, 0]
        rest = np.maximum(dots(offsets, offsets) - dots(along, along), 0)
        squares = ((along / PROFILE[: along.shape[1]]) ** 2).sum(axis=1) + rest / FLOOR**2
        return np.sqrt(squares) / (WIDTH * self.widths[sites])


class Chart:
    """A strongly connected graph on some of the marks, and what a new path between two of them is worth."""

    def __init__(self, marks: Marks, links: np.ndarray) -> None:
        self.marks, self.links = marks, set(map(tuple, links.tolist()))
        self.sites, self._codes = np.unique(links), links @ [len(marks.lengths), 1]
        self.tree = KDTree(marks.centers[self.sites])
        matrix = adjacency(len(self.sites), np.searchsorted(self.sites, links))
        (radius, right), (_, left) = perron(matrix), perron(matrix.T)
        self.entropy, (self.left, self.right) = math.log(radius), np.zeros((2, len(marks.lengths)))
        self.left[self.sites], self.right[self.sites] = left, right

    def nearest(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each state, the distances of its nearest sites, and those sites."""
        distances, index = self.tree.query(states, range(1, 1 + min(NEIGHBOURS, len(self.sites))))
        return distances, self.sites[index]

    def locate(self, states: np.ndarray, before: np.ndarray | None = None) -> np.ndarray:
        """The site in which each state lies, or −1. If `before` is given, it must have a link from that."""
        marks, (distances, sites) = self.marks, self.nearest(states)
        close = distances < np.abs(marks.spans[sites]).max(axis=2) + 2 * marks.widths[sites]
        if before is not None:
            close &= np.isin(before[:, None] * len(marks.lengths) + sites, self._codes)
        rows, ranks = np.nonzero(close)
        near = sites[rows, ranks]
        offsets = states[rows] - marks.centers[near]
        along, gauges = dots(marks.readers[near], offsets), np.full(sites.shape, np.inf)
        across = marks.across(offsets - along[:, None] * marks.frames[near, :, 0], near)
        low, high = marks.spans[near].T
        ends = np.maximum(marks.lengths[near], np.where(along < 0, -low, high) + (high - low) / 4)
        gauges[rows, ranks] = np.maximum(np.abs(along) / ends, across)
        return np.where(gauges.min(axis=1) <= 1, sites[np.arange(len(sites)), gauges.argmin(axis=1)], -1)

    def images(self, sources: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """Of points of exit lines."""
        return self.marks.values[sources] + starts[:, None] * self.marks.slopes[sources]

    def leaving(self, sources: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """Whether these points of exit lines follow no link."""
        return self.locate(self.images(sources, starts), sources) < 0

    def worth(self, sources: np.ndarray, targets: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The logarithm of the entropy that paths of so many steps add for each new site, but for a term."""
        weight = np.log(self.left[sources]) + np.log(self.right[targets])
        return weight - max(self.entropy, 1 / 64) * steps - np.log(steps - 0.9)


@dataclass
class Shots(Table):
    """The states of shots, in order, with their derivatives by the start and the largest of those so far."""

    sources: np.ndarray
    starts: np.ndarray
    times: np.ndarray
    states: np.ndarray
    tangents: np.ndarray
    peaks: np.ndarray


@dataclass(eq=False)
class Detour:
    """States from one site deep into others, and by how much each step stretches the exit direction.

    Its first `delay` states that lie in sites again still get sites of their own, so that it arrives closer.
    """

    states: np.ndarray
    stretches: np.ndarray
    delay: int = 0


class Offer(NamedTuple):
    """A path from one site to another, through new sites at `states`. `arrival` is the state after those."""

    detour: Detour
    source: int
    states: np.ndarray
    arrival: np.ndarray
    target: int


class Scout:
    """Keeps its shots and detours, which may become worth more as the graph grows.

    In a typical step, exit directions stretch by exp(`rise`) and the others shrink by exp(−`decay`).
    """

    def __init__(self, step: FloatStep, marks: Marks, rise: float, decay: float) -> None:
        self.step, self.rise, self.decay, self.extent = step, rise, decay, scale(marks.centers)
        self.random = np.random.default_rng(0)
        self.shots: Shots | None = None
        self.detours: list[Detour] = []
        # The starts that were aimed from a source at a site in so many steps.
        self.tried: defaultdict[tuple[int, int, int], list[float]] = defaultdict(list)
        self.offered: set[tuple[int, int, int]] = set()  # a source, a target, and the new sites between

    def _advance(self, states: np.ndarray, tangents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        h = 2.0**-26 * self.extent / (np.linalg.norm(tangents, axis=1, keepdims=True) + 1e-200)
        images, moved = np.split(self.step(np.concatenate([states, states + h * tangents])), 2)
        return images, (moved - images) / h

    def _shoot(self, chart: Chart, sources: np.ndarray, starts: np.ndarray, growth: float) -> None:
        marks = chart.marks
        tangents, most = marks.frames[sources, :, 0], growth * self.extent / marks.lengths[sources]
        states, peaks = marks.centers[sources] + starts[:, None] * tangents, np.ones(len(sources))
        live, numbers, rows = np.arange(len(sources)), [], []
        for time in range(1, min(LONGEST, 16 + math.ceil(3 * math.log(most.max()) / self.rise))):
            states, tangents = self._advance(states, tangents)
            sizes = np.linalg.norm(tangents, axis=1)
            row = Shots(sources[live], starts[live], live * 0 + time, states, tangents, np.fmax(peaks, sizes))
            kept = (np.abs(states).max(axis=1) < 2.0**10 * self.extent) & (sizes > row.peaks * 2.0**-10)
            rows.append(row[kept])
            numbers.append(live[kept])
            kept &= sizes < most[live]
            live, states, tangents, peaks = live[kept], states[kept], tangents[kept], row.peaks[kept]
            if not len(live):
                break
        shots = sum(rows[1:], rows[0])[np.argsort(np.concatenate(numbers), kind="stable")]
        shots = self.shots + shots if self.shots else shots
        self.shots = shots[
            np.arange(
                np.flatnonzero(shots.times == 1)[-KEPT * len(sources) :].min(initial=len(shots.times)),
                len(shots.times),
            )
        ]

    def _promising(self, chart: Chart, shots: Shots) -> Iterator[tuple[int, int, float, int]]:
        """Best first: a state of a shot, a site, the change of the start, and the steps to converge."""
        marks, firsts = chart.marks, np.arange(len(shots.times)) - shots.times + 1
        landed = np.cumsum(inside := chart.locate(shots.states) >= 0)
        free = np.flatnonzero(
            (landed - inside <= landed[firsts]) & chart.leaving(shots.sources, shots.starts)
        )
        sites = chart.nearest(shots.states[free])[1]
        index, sites = np.repeat(free, sites.shape[1]), sites.ravel()
        at, offsets = shots[index], shots.states[index] - marks.centers[sites]
        changes = -dots(marks.readers[sites], offsets) / dots(marks.readers[sites], at.tangents)
        moves = np.abs(changes) * at.peaks
        misses = np.linalg.norm(offsets + changes[:, None] * at.tangents, axis=1) + moves**2 / self.extent
        kept = (np.abs(at.starts + changes) < marks.lengths[at.sources]) & (moves + misses < self.extent / 4)
        kept[kept] = chart.leaving(at.sources[kept], (at.starts + changes)[kept])
        index, sites, changes, at, moves = index[kept], sites[kept], changes[kept], at[kept], moves[kept]
        delays = np.log(np.maximum(misses[kept] / (WIDTH * PROFILE[1] * marks.widths[sites]), 1)) / self.decay
        targets = sites.copy()
        for delay in range(math.ceil(min(delays.max(initial=0), LONGEST))):
            targets = np.where(delays > delay, marks.following[targets], targets)
        worth = chart.worth(at.sources, targets, at.times + delays) - 8 * moves / self.extent
        seen = set()
        for k in np.argsort(-worth, kind="stable").tolist():
            key = int(at.sources[k]), int(sites[k]), int(at.times[k])
            start, doubt = at.starts[k] + changes[k], abs(changes[k]) / 2
            if firsts[index[k]] not in seen and all(abs(start - old) > doubt for old in self.tried[key]):
                self.tried[key].append(start)
                seen.add(firsts[index[k]])
                yield int(index[k]), key[1], float(changes[k]), math.ceil(delays[k])

    def _refine(self, chart: Chart, shots: Shots, chosen: list[tuple[int, int, float, int]]) -> None:
        """Newton's method. A sweep forward slides each state along its tangent, back to where it was or onto
        a site's stable leaf. A sweep backward then moves the states so that no slide is needed."""
        marks, (index, sites, changes, delays) = chart.marks, map(np.array, zip(*chosen, strict=True))
        sources, times = shots.sources[index], shots.times[index]
        limits = np.minimum(
            times + TAIL + 2 * delays + 4 - math.floor(2 * math.log(DEEP) / self.decay), LONGEST
        )
        states = np.zeros((len(index), limits.max() + 1, marks.centers.shape[1]))
        tangents, (slides, stretches) = np.zeros_like(states), np.zeros((2, *states.shape[:2]))
        tangents[:, 0] = marks.frames[sources, :, 0]
        states[:, 0] = marks.centers[sources] + (shots.starts[index] + changes)[:, None] * tangents[:, 0]
        for k, (i, time) in enumerate(zip(index, times, strict=True)):
            rows = slice(i - time + 1, i + 1)
            states[k, 1 : time + 1] = shots.states[rows] + changes[k] * shots.tangents[rows]
        pending, known = np.arange(len(index)), times
        for _ in range(SWEEPS):
            live, guides, ends = pending, sites.copy(), np.zeros(len(index), int)
            for t in range(1, states.shape[1]):
                if not len(live):
                    break
                images, pushed = self._advance(states[live, t - 1], tangents[live, t - 1])
                stretches[live, t] = np.linalg.norm(pushed, axis=1)
                tangents[live, t] = pushed = pushed / stretches[live, t, None]
                guides[live] = guide = np.where(t > times[live], marks.following[guides[live]], guides[live])
                offsets, readers = images - marks.centers[guide], marks.readers[guide]
                onto = -dots(readers, offsets) / dots(readers, pushed)
                arrived = (t >= times[live] + TAIL) & (
                    marks.across(offsets + onto[:, None] * pushed, guide) < DEEP
                )
                back = dots(pushed, states[live, t] - images)
                slides[live, t] = np.where(arrived | (t >= known[live]), onto, back)
                states[live, t], ends[live[arrived]] = images + slides[live, t, None] * pushed, t
                live = live[~arrived & (t < limits[live]) & (np.abs(slides[live, t]) < self.extent / 2)]
            unfinished = []
            for k in pending[ends[pending] > 0]:
                moves = np.zeros(ends[k] + 1)
                for t in range(ends[k], 0, -1):
                    moves[t - 1] = (moves[t] + slides[k, t]) / stretches[k, t]
                states[k, : ends[k] + 1] += moves[:, None] * tangents[k, : ends[k] + 1]
                error = np.abs(moves).max() / self.extent
                if error**2 < 2.0**-12 * marks.lengths[sources[k]] / self.extent:
                    self._keep(
                        chart,
                        sources[k],
                        Detour(states[k, : ends[k] + 1].copy(), stretches[k, 1 : ends[k] + 1]),
                    )
                elif error < 1 / 2:
                    unfinished.append(k)
            pending, known = np.array(unfinished, int), ends

    def _keep(self, chart: Chart, source: int, detour: Detour) -> None:
        self.detours.append(detour)
        start = (detour.states[0] - chart.marks.centers[source]) @ chart.marks.frames[source, :, 0]
        for time, site in enumerate(chart.nearest(detour.states)[1][:, 0].tolist()):
            self.tried[int(source), site, time].append(start)

    def search(self, chart: Chart, effort: int, growth: float = GROWTH) -> list[tuple[int, int]]:
        """Look for more detours. Returns pairs of sites that seem to need no detour, but have no link."""
        weights = chart.left[chart.sites] ** 0.5
        sources = self.random.choice(chart.sites, SAMPLES * effort, p=weights / weights.sum())
        starts = self.random.uniform(-1, 1, len(sources)) * chart.marks.lengths[sources]
        free = chart.leaving(sources, starts)
        sources, starts = sources[free], starts[free]
        if len(sources):
            self._shoot(chart, sources[: SHOTS * effort], starts[: SHOTS * effort], growth)
        if self.shots and len(self.shots.times):
            chosen = [
                x for _, x in zip(range(REFINED * effort), self._promising(chart, self.shots), strict=False)
            ]
            if chosen:
                self._refine(chart, self.shots, chosen)
        targets = chart.locate(chart.images(sources, starts))
        pairs = {(i, j) for i, j in zip(sources.tolist(), targets.tolist(), strict=True) if j >= 0}
        direct = sorted(pair for pair in pairs - chart.links if (*pair, 0) not in self.offered)
        self.offered.update((*pair, 0) for pair in direct)
        return direct

    def offers(self, chart: Chart, longest: float) -> list[Offer]:
        """What the detours add to this graph with cells up to that length, best first. Drops the others."""
        found, worths = [], []
        if not self.detours:
            return []
        ends = np.cumsum([len(detour.states) for detour in self.detours])
        located = chart.locate(states := np.concatenate([detour.states for detour in self.detours]))
        linked = chart.locate(states, np.roll(located, 1))
        for detour, end in zip(self.detours, ends, strict=True):
            sites, staying = located[end - len(detour.states) : end], linked[end - len(detour.states) : end]
            first = 1 + int((staying[1:] < 0).argmax())
            arrivals = first + 1 + np.flatnonzero(sites[first + 1 :] >= 0)[detour.delay :]
            if staying[first] < 0 <= sites[first - 1] and len(arrivals):
                source, target = sites[[first - 1, last := arrivals[0]]].tolist()
                stretches = np.cumprod(detour.stretches[first - 1 : last][::-1])
                fits = np.abs(chart.marks.spans[target]).max() < longest * stretches.min()
                if fits and (source, target, last - first) not in self.offered:
                    found.append(
                        Offer(detour, source, detour.states[first:last], detour.states[last], target)
                    )
                    worths.append(chart.worth(source, target, np.array(last - first + 1)))
        self.detours = [offer.detour for offer in found]
        return [found[k] for k in np.argsort(-np.array(worths), kind="stable")]

    def choose(self, chart: Chart, longest: float, count: int, budget: int) -> list[Offer]:
        """The best offers, up to `count` of them and `budget` new sites, that keep clear of each other."""
        chosen, taken = list[Offer](), np.zeros((0, chart.marks.centers.shape[1]))
        for offer in self.offers(chart, longest):
            affordable = len(chosen) < count and len(taken) + len(offer.states) <= budget
            if affordable and cdist(offer.states, taken).min(initial=np.inf) > chart.marks.widths.max():
                chosen.append(offer)
                taken = np.concatenate([taken, offer.states])
                self.offered.add((offer.source, offer.target, len(offer.states)))
        return chosen
