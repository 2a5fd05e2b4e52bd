"""Following an exact trajectory at the precision that it needs, and proving it leg by leg."""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np
from flint import arb

from prover.arithmetic.balls import balls, midpoints, on_grid, precision
from prover.certify.job import MapJob
from prover.enclosure.legs import GUARD
from prover.enclosure.prefix import stored_prefix
from prover.maps.flows import Flow, FormulaFlow, LanguageFlow
from prover.maps.formula import FormulaMap
from prover.maps.language import LanguageMap
from prover.premises.legs import Leg
from prover.runtime.errors import Imprecise, NotProved
from prover.search.growth import Stretches, ahead
from prover.search.orbits import bounded
from prover.theorems.legs import chained
from witnesses.numbers import Array
from witnesses.records import claims

BASE = 112  # bits of a leg after which nothing expands
TRIAL = 256  # bits with which a trajectory of unknown length is first followed


class Pace(NamedTuple):
    steps: int  # the most of one leg
    spare: int  # bits by which a leg may expand some error more than a tangent that is carried along
    slack: float  # the factor for each step that is left to a checker with rougher Jacobians


FORMULA, NETWORK = Pace(32, 4, 1), Pace(10, 12, 2)


class Followed(NamedTuple):
    legs: list[claims.Leg]
    arrival: arb  # how far from the end the trajectory is after the last step
    distances: list[float]  # of each image from a run


def can_follow(job: MapJob) -> bool:
    return isinstance(job.map, FormulaMap | LanguageMap)


def flow_of(job: MapJob, bits: int) -> Flow:
    """For passes of up to so many bits."""
    if isinstance(job.map, FormulaMap):
        return FormulaFlow(job.map)
    assert isinstance(job.map, LanguageMap)
    accuracy = 64 * math.ceil((bits + GUARD) / 64)
    stored_prefix(job.map.setting, accuracy, job.workers)
    return LanguageFlow(job.map, accuracy)


def too_long(step: int) -> NotProved:
    return NotProved(
        f"by step {step} errors grow so much that the trajectory would need more than "
        f"{claims.MAX_BITS} bits; try fewer steps or a later start"
    )


class Trajectory:
    """The exact trajectory of a start, rounded to floats but not proved, with the stretches of its steps.

    Whenever errors have used up the precision, it is followed again from the start with twice as much.
    """

    def __init__(self, job: MapJob, start: Array) -> None:
        self.job, self.start, self.stretches = job, start, Stretches(job.map.step, job.dimension)
        self._states, self._last, self._bits = [start.floats()], start, TRIAL
        self._flows = functools.cache(functools.partial(flow_of, job))

    def __iter__(self) -> Iterator[np.ndarray]:
        for time in itertools.count():
            if time == len(self._states):
                self._lengthen()
            yield self._states[time]

    def _lengthen(self) -> None:
        self.stretches.follow(self._states[-1])
        steps: Iterable[int] = [0]
        if ahead(self.stretches).max() > self._bits - BASE:
            if self._bits == claims.MAX_BITS:
                raise too_long(len(self.stretches))
            self._last, self._bits, count = (
                self.start,
                min(2 * self._bits, claims.MAX_BITS),
                len(self._states),
            )
            steps = self.job.workers.track(f"Again with {self._bits} bits", range(count), count)
        flow = self._flows(self._bits)
        for _ in steps:
            self._last = self.job.workers.call(flow.images, self._last, self._bits)
        self._states.append(bounded(midpoints(balls(self._last))))


class Plan:
    """Where the legs of a trajectory begin, and how many bits each keeps."""

    def __init__(self, job: MapJob, stretches: Sequence[float]) -> None:
        self.job, self.pace, total = job, NETWORK if job.setting else FORMULA, len(stretches)
        count = min(2 * math.ceil(total / self.pace.steps / 2), total)  # an even number suits the workers
        self.times = [
            range(*ends) for ends in itertools.pairwise(total * i // count for i in range(count + 1))
        ]
        self._allow([ahead(stretches[t.start : t.stop]).max() + self.pace.spare for t in self.times])

    def _allow(self, growths: Sequence[float]) -> None:
        """For legs that expand by so many bits."""
        losses = np.add(growths, [1 + len(times) * math.log2(self.pace.slack) for times in self.times])
        if (over := BASE + losses.cumsum() > claims.MAX_BITS - 1).any():
            raise too_long(self.times[over.argmax()].start)
        self.bits = [BASE + math.ceil(loss) for loss in losses[::-1].cumsum()[::-1]]

    def _enclosed(self, start: Array, run: Array | None) -> tuple[list[Array], list[Leg]]:
        """The centers come one after another from passes on values, and their legs run meanwhile."""
        flow, workers = flow_of(self.job, self.bits[0]), self.job.workers
        centers, futures = [start], list[Future[Leg]]()
        with workers.cancelling(futures), workers.bar("Enclosing the steps", self.times[-1].stop) as advance:
            counted = 0
            for index, (times, bits) in enumerate(zip(self.times, self.bits, strict=True)):
                later = self.bits[index + 1 : index + 2]
                ends = [workers.submit(flow.images, centers[-1], bits, len(times)) for _ in later]
                rows = run and run.rows(times.start + 1, times.stop + 1)
                futures.append(workers.submit(flow.leg, centers[-1], times, rows, bits))
                centers += [on_grid(balls(workers.first(ends).result()), -grid) for grid in later]
                while counted < len(futures) and (futures[counted].done() or not later):
                    workers.first([futures[counted]])
                    advance(len(self.times[counted]))
                    counted += 1
        return centers, [future.result() for future in futures]

    def proved(self, start: Array, end: Array, run: Array | None = None) -> Followed:
        """The legs from `start`, to near `end`. A first try with too few bits shows what is needed."""

        def attempt() -> Followed:
            with precision(self.bits[0] + 256):
                found, arrival = chained(
                    [*centers, end], list(zip(legs, self.times, self.bits, strict=True)), self.pace.slack
                )
            return Followed(found, arrival, [distance for leg in legs for distance in leg.distances])

        centers, legs = self._enclosed(start, run)
        with contextlib.suppress(Imprecise):
            return attempt()
        short = (max(bits - leg.accuracy, 0) for bits, leg in zip(self.bits, legs, strict=True))
        growths = [math.log2(leg.gain) + 1 for leg in legs]
        growths[-1] += max(short) + max(math.log2(leg.peak) for leg in legs)
        self._allow(growths)
        centers, legs = self._enclosed(start, run)
        return attempt()
