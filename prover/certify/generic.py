"""From a float orbit near a flip, a fold or a cusp to the proof that the event is generic."""

import contextlib
from bisect import bisect_left
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import product

import numpy as np
from flint import arb

from prover.arithmetic.balls import (
    balls,
    ceiling,
    exponent_above,
    floor,
    length,
    objects,
    on_grid,
    power,
    precision,
    require,
)
from prover.arithmetic.matrices import Matrix
from prover.certify.cycles import coarsest
from prover.certify.germs import COUPLING, GUARD, Germ
from prover.certify.job import Job, producer
from prover.certify.saving import Saver
from prover.enclosure.prefix import stored_prefix
from prover.maps.formula import own_subject
from prover.maps.language import OfSetting
from prover.maps.unfoldings import FormulaUnfolding, LanguageUnfolding, Unfolding
from prover.premises.local import LocalModel
from prover.premises.smooth import Images, Lines, Smooth
from prover.runtime.errors import Imprecise
from prover.search.spectra import paced_rates
from prover.statements.result import Result
from prover.theorems.frames import Frame
from prover.theorems.generic import SMALL, Layout, Reduction, contraction
from prover.theorems.norms import CycleNorms
from prover.theorems.orbits import divisors
from prover.theorems.steps import Linear, SavedJacobian
from witnesses.archive import VERSION, Archive
from witnesses.numbers import MAX_EXPONENT, Array, Dyadic
from witnesses.records import claims
from witnesses.records.generic import Event, Generic

MOST_BITS = MAX_EXPONENT - GUARD - 40  # of a residual
USUAL_BITS = {"fold": 396, "flip": 484, "cusp": 594}  # of the last pass, so that one prefix may serve all
PREFIX_LEAD = 24  # bits by which a pass may be finer than the prefix, since it loses more itself
PHASES = 3  # the fewest for which a task of its own pays
STEP = 64  # bits that are added where a guess falls short
ANCHOR_BITS = 12  # by which the center of a bound is finer than its radius
BOUND_SLACK = 3  # bits for each order, by which a saved K leaves room for an auditor's
ERROR_SLACK = 4  # the same for ε
ESTIMATE_SLACK = 12  # bits of accuracy, for a γ that is above the one of float Jacobians
DRIFT_BITS = 48  # K₂R is at most 2^-DRIFT_BITS
FLAT = 2.0**-64  # a coefficient below this is taken for 0


class _Proof:
    def __init__(
        self, job: Job, family: Unfolding, event: Event, cycle: np.ndarray, values: Sequence[float]
    ) -> None:
        self.job, self.family, self.layout, self._accuracy = job, family, Layout(event), 0
        with ThreadPoolExecutor(1) as thread:  # which works while this one waits for the prefix
            futures = [thread.submit(family.jacobian, values, x) for x in cycle]
            with job.workers.cancelling(futures):
                self.prepare()
                jacobians = list(
                    job.workers.track("Jacobians in floats", map(Future.result, futures), len(cycle))
                )
        self.germ = Germ(family, self.layout, cycle, values, jacobians)

    def prepare(self, bits: int = 0) -> None:
        """Stores a prefix that does not move, for passes of so many bits."""
        if bits >= self._accuracy:
            self._accuracy = max(bits + STEP, USUAL_BITS[self.layout.event])
            if isinstance(self.family, LanguageUnfolding) and not self.family.moving:
                stored_prefix(self.family.setting, self._accuracy, self.job.workers)

    def _images(self, lines: Lines, bits: list[int]) -> Images:
        """A long period is shared among the workers."""
        self.prepare(max(bits) - PREFIX_LEAD)
        workers, (integers, grid) = self.job.workers, (lines.terms.integers(), lines.terms.exponent)
        parts = np.array_split(integers, max(min(workers.count, len(integers) // PHASES), 1))
        tasks = (lines._replace(terms=Array.of(part, grid)) for part in parts)
        futures = [workers.submit(self.family.images, task, bits, self._accuracy) for task in tasks]
        found = [workers.first([future]).result() for future in futures]
        terms = np.concatenate([images.terms.integers().astype(object) for images in found])
        return Images(Array.of(terms, found[0].terms.exponent), np.max([x.errors for x in found], 0).tolist())

    def refine(self, label: str, goals: np.ndarray) -> None:
        with self.job.workers.bar(label, max(self.germ.lacking(goals), 1)) as advance:
            self.germ.refine(goals, self._images, advance)
        self.lines = self.germ.lines(max(self.germ.bits, int(goals.max()) + GUARD))

    @property
    def centers(self) -> list[Array]:
        return [on_grid(x, self.lines.terms.exponent) for x in self.germ.states[:, 0, 0]]

    def bound(self) -> None:
        """Lemma G1 about the present centers. It goes on holding, on a smaller ball, as they are refined."""
        task = partial(self.family.smooth, self.lines.parameters, self.layout.order + 1, self._accuracy)
        self.smooth: list[Smooth] = self.job.workers.map("Bounding the derivatives", task, self.centers)
        self._anchor = self.germ.parameters, self.germ.states[:, 0, 0].copy()
        by_order = zip(*(phase.bounds for phase in self.smooth), strict=True)
        self.bounds = [
            max(own) + BOUND_SLACK * m * bool(self.job.setting) for m, own in enumerate(by_order, 1)
        ]
        self.radius = -max(self.family.radius_bits + ANCHOR_BITS, self.bounds[1] + DRIFT_BITS)
        require(max(self.bounds) <= MAX_EXPONENT, "the bounds on the derivatives are too large")
        self.germ.linearize([model.matrix() for model in self.local_models(0)])

    def local_models(self, error: int) -> list[LocalModel]:
        """What the smooth models say at the present centers, for an ε_0 of 2^error."""
        *centers, _ = values = [*self.centers, self.centers[0]]
        return [
            LocalModel(
                center=center,
                radius=floor(power(self.radius)),
                value=value,
                value_error=ceiling(power(self.bounds[0] + error)),
                jacobian=own.jacobian,
                jacobian_error=own.jacobian_error,
                growth=0.0,
                token=own.token,
                margin=own.margin,
                carry=own.carry,
                shift=own.shift,
            )
            for center, value, own in zip(centers, values[1:], self.smooth, strict=True)
        ]

    def reduction(self, steps: Sequence[Linear]) -> tuple[CycleNorms, arb, Reduction]:
        germ = self.germ
        vector, reader = germ.states[0, 0, 1], balls(germ.reader)
        frame = Frame(
            claims.Frame(
                on_grid(vector[:, None], self.lines.terms.exponent), Array.of_floats(germ.reader[:, None])
            )
        )
        first = germ.jacobians[0] - np.outer(germ.jacobians[0] @ vector.astype(float), germ.reader)
        rate = float(np.sqrt(max(germ.others, 1 / 16)))
        sizes = [(1.0, float(step.least_error) + SMALL, 0.0) for step in steps]
        rates = paced_rates([first, *germ.jacobians[1:]], sizes, rate, 1.0)
        norms = CycleNorms(steps, rates, germ.others / rate, [frame])
        rest, gain = contraction(norms, power(1 + self.bounds[1] + self.radius))
        numbers = list(map(power, self.bounds)), power(self.radius), gain, length(reader / (reader @ vector))
        return norms, rest, Reduction(self.layout, *numbers, Reduction.sizes_of(germ.states), germ.reduced)

    def needed_bits(self) -> np.ndarray:
        """Of each residual, for the theorem to hold, as far as floats can tell."""
        identity, none, narrow = Matrix(np.eye(len(self.germ.reader))), arb(0), self.germ.narrow
        steps = [Linear(SavedJacobian(Matrix(a), identity), none, none, arb(1)) for a in self.germ.jacobians]
        reduction, goals = self.reduction(steps)[2], np.full(narrow.shape, 2 * MOST_BITS)

        def holds(own: np.ndarray, bits: int) -> bool:
            with contextlib.suppress(Imprecise):
                return bool(reduction.located(_powers(-np.where(own, bits, goals))))
            return False

        for j, kind in product(range(self.layout.order + 1), (narrow, ~narrow)):
            if (own := kind & (np.arange(self.layout.order + 1) == j)).any():
                goals[own] = 4 * bisect_left(range(0, MOST_BITS, 4), True, key=partial(holds, own)) + 4
        return goals + ESTIMATE_SLACK + ERROR_SLACK

    def _measured(self, goals: np.ndarray) -> np.ndarray:
        """The exponents of the ε of Lemma G4, after the other conditions on the centers."""
        germ, layout = self.germ, self.layout
        states, vector, reader = germ.states, germ.states[0, 0, 1], balls(germ.reader)
        moved = length(germ.parameters - self._anchor[0]) + length(states[:, 0, 0] - self._anchor[1])
        require(moved + power(self.radius) < power(-self.family.radius_bits), "the event has left its ball")
        require(abs(vector @ vector - 1) < SMALL / 2, "the critical vector is not of unit length")
        for shorter in divisors(len(states)):
            difference = states[0, 0, 0] - states[shorter, 0, 0]
            require(difference @ difference > power(2 * self.radius + 3), "the period is not primitive")
        for end in floor, ceiling:
            self.family.admit([end(x + arb(0, power(self.radius))) for x in germ.parameters])
        first = states[:, :, : layout.delay]
        shared = (first == first[:, :1]).all() and all(map(arb.is_zero, germ.reduced[:, 0]))
        require(bool(shared), "the lines do not start from one point")
        readings = states[0] @ reader / (reader @ vector) - layout.readings
        readings[:, 0] = arb(0)
        with self.job.workers.bar("Enclosing the jets", 1):
            images = self._images(self.lines, (goals.max(0) + np.maximum(germ.losses, 0)).tolist())
        misses = balls(images.terms) - layout.targets(states, germ.reduced)
        errors = np.empty(readings.shape, int)
        for i, j in np.ndindex(errors.shape):
            total = length(misses[:, i, j]) + power(images.errors[j]) + abs(readings[i, j])
            errors[i, j] = max(exponent_above(total), -int(goals[i, j])) + ERROR_SLACK
        return errors

    def result(self, goals: np.ndarray) -> Result:
        narrow = self.germ.narrow
        self.refine("Refining the event", narrow * (goals[~narrow].max() + COUPLING))  # which the jets follow
        self.refine("Refining the jets", goals)
        for name, value in self.layout.coefficients(self.germ.reduced).items():
            require(abs(value) > FLAT, f"the coefficient {name} vanishes")
        germ, grid, errors = self.germ, self.lines.terms.exponent, self._measured(goals)
        savers = list(map(Saver, self.local_models(int(errors[:, 0].max()))))

        def at(tolerance: float) -> Generic:
            steps = [saver.step(tolerance) for saver in savers]
            norms, rest, reduction = self.reduction(steps)
            box, offset, coefficients = reduction.located(_powers(errors))
            models = [step.record for step in steps]
            self.job.require_tokens(models, "phase")
            return Generic(
                event=self.layout.event,
                varied=self.family.varied,
                parameters=self.lines.parameters,
                models=models,
                text=self.job.text(models),
                radius=Dyadic(1, self.radius),
                bounds=[Dyadic(1, exponent) for exponent in self.bounds],
                errors=[[Dyadic(1, exponent) for exponent in line] for line in errors.tolist()],
                terms=[on_grid(x[:, 1:], grid) for x in germ.states],
                reduced=on_grid(germ.reduced[:, 1:], grid),
                reader=Array.of_floats(germ.reader),
                norms=norms.record,
                rest=Dyadic.of(ceiling(rest)),
                box=Dyadic(1, box),
                offset=Dyadic(1, offset),
                coefficients={name: (Dyadic.of(a), Dyadic.of(b)) for name, (a, b) in coefficients.items()},
            )

        given = self.family.family if isinstance(self.family, FormulaUnfolding) else self.family
        subject = given.setting.subject if isinstance(given, OfSetting) else own_subject(given)
        return Result(Archive(VERSION, subject, [], coarsest(self.job, at), producer()))


def _powers(exponents: np.ndarray) -> np.ndarray:
    return objects(map(power, exponents.ravel().tolist()), exponents.shape)


def prove(job: Job, family: Unfolding, event: Event, cycle: np.ndarray, values: Sequence[float]) -> Result:
    """The event to which Newton's method leads from this cycle at these values of the parameters."""
    with precision(2 * MAX_EXPONENT):
        germ = (proof := _Proof(job, family, event, cycle, values)).germ
        require(germ.others < 1, "another multiplier is not inside the unit circle")
        proof.refine("Refining the event", germ.narrow * (family.radius_bits + ANCHOR_BITS))
        proof.bound()
        goals = proof.needed_bits()
        require(
            goals.max() + STEP <= MOST_BITS,
            f"the bounds on the derivatives call for more than {MOST_BITS} bits",
        )
        try:
            return proof.result(goals)
        except Imprecise as failure:
            if failure.jacobian:
                raise
        return proof.result(goals + STEP)
