"""Choosing the ranks, rates and frames with which the theorems about one orbit go through."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from msgspec import structs

from prover.arithmetic.balls import balls, length, point
from prover.certify.job import Job, MapJob
from prover.certify.saving import MARGIN_LOSS, SMALL_DIMENSION, Saver, quantized
from prover.premises.local import LocalModel
from prover.runtime.errors import NotProved
from prover.runtime.shelf import Shelf
from prover.runtime.workers import counted
from prover.search.shooting import cycle_solver
from prover.search.spectra import Directions, Splitting, monodromy, paced_rates
from prover.theorems import orbits, stability
from prover.theorems.frames import Frame
from prover.theorems.norms import CycleNorms
from prover.theorems.orbits import Located
from witnesses.numbers import Dyadic
from witnesses.records import claims

T = TypeVar("T")

TOLERANCES = [2.0**-bits for bits in (8, 10, 12, 14, 17, 20, 60)]
ROUGHEST = 2.0**-22
NEGLIGIBLE = 0.01  # a multiplier bound below this is not worth a larger archive


def coarsest(
    job: Job[Any], attempt: Callable[[float], T], start: float = TOLERANCES[0], least: float = 0
) -> T:
    """The attempt at the coarsest tolerance that works, from `start` on. That gives the smallest archive.

    Those below `least` make no difference.
    """
    for tolerance in [t for t in TOLERANCES[:-1] if least < t <= start and job.dimension > SMALL_DIMENSION]:
        with contextlib.suppress(NotProved):
            return attempt(tolerance)
    return attempt(TOLERANCES[-1])


def frames_of(directions: Directions) -> list[Frame]:
    return [
        Frame(claims.Frame(quantized(exits, 2.0**-30), quantized(readers, 2.0**-30)))
        for exits, readers in zip(directions.exits, directions.readers, strict=True)
    ]


@dataclass(frozen=True)
class ProvedOrbit:
    tolerances: Sequence[float]  # to which the Jacobians were cut
    located: Located
    norms: CycleNorms
    multiplier_bound: float
    stability: claims.Attracting | claims.Unstable | claims.Undecided
    cone_norms: CycleNorms | None = None

    @property
    def models(self) -> list[claims.LocalModel]:
        return [step.record for step in self.located.steps]

    def with_tube(self, tube: claims.Tube | None) -> "ProvedOrbit":
        return replace(self, stability=structs.replace(self.stability, tube=tube))

    def claim(self, job: MapJob, first: int = 0) -> claims.Orbit:
        """The record, for an archive that holds the models from index `first` on."""
        return claims.Orbit(
            models=list(range(first, first + len(self.models))),
            radius=Dyadic.of(self.located.radius),
            offset=Dyadic.of(self.located.offset),
            norms=self.norms.record,
            multiplier_bound=Dyadic.of(self.multiplier_bound),
            stability=self.stability,
            text=job.text(self.models),
        )


def _roughness(models: Sequence[LocalModel]) -> float:
    """The largest gap between a center's image and the next center, on the scale that the bends set."""
    pairs = itertools.pairwise(itertools.chain(models, models[:1]))
    gap = max(float(length(balls(model.value) - balls(following.center))) for model, following in pairs)
    return gap * max(model.growth + 1 / model.radius for model in models)


class Cycle:
    """The local models about a float cycle."""

    def __init__(self, job: MapJob, states: np.ndarray, margin_loss: float = MARGIN_LOSS) -> None:
        self.job, self.period, self._margin_loss = job, len(states), margin_loss
        self.centers, self._sharp = [point(balls(state)) for state in states], False
        # Float64 centers usually do, and a step beyond them costs an eighth of a local model.
        if job.setting and _roughness(models := job.local_models(self.centers)) < ROUGHEST:
            self._take(models)
        else:
            self._sharpen()

    def _sharpen(self) -> None:
        self.centers, self._sharp = self.job.sharpened(self.centers, cycle_solver(self.job.map.step)), True
        self._take(self.job.local_models(self.centers))

    def _take(self, models: Sequence[LocalModel]) -> None:
        self.savers = Shelf(Saver(model, self._margin_loss) for model in models)
        self.jacobians = Shelf(model.matrix() for model in models)
        self.multiplier = float(np.abs(np.linalg.eigvals(monodromy(self.jacobians))).max())

    @cached_property
    def splitting(self) -> Splitting:
        """It only guides choices, so it outlasts a sharpening of the centers."""
        return Splitting.of(self.jacobians)

    def _norms(self, located: Located, rate: float, goal: float) -> CycleNorms:
        """Norms for a rate per period, which the Jacobians' errors should raise to no more than `goal`."""
        bounds = [(float(s.radius), float(s.least_error), float(s.growth)) for s in located.steps]
        return CycleNorms(
            located.steps, paced_rates(self.jacobians, bounds, rate, goal), self.multiplier / rate
        )

    def _located(self, tolerances: Sequence[float], savers: Iterable[Saver]) -> Located:
        located = orbits.krawczyk([saver.step(t) for saver, t in zip(savers, tolerances, strict=True)])
        orbits.primitive(located)
        return located

    def decided(self, tolerances: Sequence[float], savers: Iterable[Saver] | None = None) -> ProvedOrbit:
        """The orbit, with its stability and a multiplier bound within a factor of 2."""
        located, multiplier = self._located(tolerances, savers or self.savers), self.multiplier
        goal = max(1.99 * multiplier, NEGLIGIBLE * 0.99)
        if multiplier < 1:
            goal = min(goal, 1 - 2.0**-20)
        norms = self._norms(located, (multiplier + goal) / 2, goal)
        bound = stability.multiplier_bound(located, norms)
        if bound > goal and min(tolerances) > TOLERANCES[-1]:
            raise NotProved(f"the multiplier bound {bound:.3g} is above {goal:.3g}")
        if multiplier < 1:
            rate = ((1 + multiplier ** (1 / self.period)) / 2) ** self.period
            return ProvedOrbit(
                tolerances, located, norms, bound, stability.basin(located, self._norms(located, rate, 1))
            )
        split, frames = self.splitting, frames_of(self.splitting.directions)
        cone = CycleNorms(located.steps, split.rates, split.fastest_rest / split.rest_rate, frames)
        return ProvedOrbit(
            tolerances, located, norms, bound, stability.instability(located, frames, cone), cone
        )

    def proved(self, undecided: bool = True) -> ProvedOrbit:
        """The best that can be proved. Stability may stay open only if `undecided` allows it."""
        try:
            with self.job.workers.bar("Proving", len(TOLERANCES)) as advance:
                return coarsest(
                    self.job, counted(lambda tolerance: self.decided([tolerance] * self.period), advance)
                )
        except NotProved:
            if not self._sharp:
                self._sharpen()
                return self.proved(undecided)
            if not undecided:
                raise
        located = self._located(tolerances := [TOLERANCES[-1]] * self.period, self.savers)
        norms = self._norms(located, rate := max(1.5 * self.multiplier, NEGLIGIBLE), 2 * rate)
        return ProvedOrbit(
            tolerances, located, norms, stability.multiplier_bound(located, norms), claims.Undecided()
        )
