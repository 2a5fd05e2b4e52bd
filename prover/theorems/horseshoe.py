"""Covering relations, and the entropy of two loops of them (Lemmas 17 and 18)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from flint import arb
from scipy.optimize import brentq
from scipy.spatial.distance import cdist

from prover.arithmetic.balls import ceiling, floor, midpoints, require, shown
from prover.arithmetic.forms import Form
from prover.arithmetic.matrices import Matrix
from prover.theorems.frames import SLACK, Frame, Passage
from prover.theorems.norms import CycleNorms, pull_back
from prover.theorems.steps import Step


@dataclass(frozen=True)
class Station:
    """Where a set is: its local model and its frame."""

    step: Step
    frame: Frame


@dataclass(frozen=True)
class Sizes:
    """a and b of Lemma 17."""

    exit: float
    entry: float

    def reach(self, station: Station) -> arb:
        """r = ηa + b."""
        return station.frame.exits.size * SLACK * self.exit + self.entry


class Crossing:
    """One step between stations. `form` is the next station's."""

    def __init__(self, here: Station, there: Station, rate: arb, form: Form) -> None:
        self.here, self.rate = here, rate
        self.passage = Passage.of(here.step, here.frame, there.frame, form)
        miss = Matrix.of((here.step.value - there.step.center)[:, None])
        room = miss.size * 2.0**-15
        self.exit_miss = (there.frame.readers.T @ miss).size * SLACK + room
        self.entry_miss = there.frame.across(form, miss) * SLACK + room

    def comfortable_width(self) -> float:
        """A guess at the widest set for which this step's curvature hardly matters."""
        p, step = self.passage, self.here.step
        curvature = ceiling((p.gain + p.reader) * step.growth) + 2.0**-500
        return min(floor(step.radius) / 8, min(floor(p.stretch), 1) / (4 * curvature))

    def image(self, sizes: Sizes) -> tuple[arb, arb]:
        """The set covers any next set with a′ below the first bound and b′ above the second."""
        p, a, b = self.passage, arb(sizes.exit), arb(sizes.entry)
        remainder = self.here.step.remainder(sizes.reach(self.here))
        return (
            p.stretch * a - p.leak * b - p.reader * remainder - self.exit_miss,
            p.tilt * a + self.rate * b + p.gain * remainder + self.entry_miss,
        )

    def covers(self, sizes: Sizes, following: Sizes, where: str) -> None:
        """Lemma 17."""
        width, height = self.image(sizes)
        require(
            following.exit > 0 and width > following.exit,
            f"{where}, the image reaches {shown(width)} along the exit, not past {following.exit:.3g}",
        )
        require(
            height < following.entry,
            f"{where}, the image spreads {shown(height)} across the exit, not below {following.entry:.3g}",
        )


def short_loop(stations: Sequence[Station], norms: CycleNorms, sizes: Sequence[Sizes]) -> None:
    """Each set about the orbit covers the next."""
    for t, form in norms.arrivals():
        after = (t + 1) % len(stations)
        crossing = Crossing(stations[t], stations[after], arb(norms.rates[t]), form)
        crossing.covers(sizes[t], sizes[after], f"at phase {t} of the saddle")


def long_loop(
    stations: Sequence[Station], rates: Sequence[float], home: Sizes, home_form: Form, widest: Sequence[float]
) -> list[Sizes]:
    """Sets at positions 1 to L − 1 that lead from the set `home` back to it, no wider than `widest`."""
    crossings, caps, form = [], [home.exit], home_form
    for t in reversed(range(len(stations))):
        earlier = pull_back(stations[t].step, form, rates[t], stations[t].frame)
        rate = arb(rates[t]) if t else earlier.gain * SLACK * rates[t]
        crossings.append(Crossing(stations[t], stations[(t + 1) % len(stations)], rate, form))
        # A set's entry size only shrinks at the rate, so the sets narrow well ahead of a curved step.
        caps.append(min(widest[t], crossings[-1].comfortable_width(), caps[-1] / rates[t]))
        form = earlier

    sizes = [home]
    for t, crossing in enumerate(reversed(crossings)):
        width, height = crossing.image(sizes[-1])
        fitted = Sizes(min(floor(width / SLACK), caps[-2 - t]), ceiling(height * SLACK))
        sizes.append(fitted if t + 1 < len(stations) else home)
        crossing.covers(sizes[-2], sizes[-1], f"at step {t} of the long loop")
    return sizes[1:-1]


def separator(long: Sequence[tuple[Station, Sizes]], short: Sequence[tuple[Station, Sizes]]) -> int:
    """The index of a set of `long` that misses every other set."""
    everything = [*long, *short]
    centers = np.array([midpoints(station.step.center) for station, _ in everything])
    index = int(np.sort(cdist(centers[: len(long)], centers))[:, 1].argmax())
    station, sizes = long[index]
    require(
        all(
            station.step.apart(other.step, sizes.reach(station) + other_sizes.reach(other))
            for i, (other, other_sizes) in enumerate(everything)
            if i != index
        ),
        "no set of the long loop is proved disjoint from all the others",
    )
    return index


def entropy(short: int, long: int) -> float:
    """An h > 0 with exp(−h · short) + exp(−h · long) ≥ 1."""
    root = brentq(lambda h: math.exp(-h * short) + math.exp(-h * long) - 1, 0, 1)
    h = math.floor(root * 2**24 - 1) / 2**24
    require(h > 0 and (-arb(h) * short).exp() + (-arb(h) * long).exp() >= 1, "the entropy is not positive")
    return h
