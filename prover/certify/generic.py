"""From a float orbit near a flip, a fold or a cusp to the proof that the event is generic."""

import contextlib
from bisect import bisect_left
from collections.abc import Sequence
from functools import partial

import numpy as np
from flint import arb
from msgspec import structs

from prover.arithmetic.balls import balls, ceiling, exponent_above, length, on_grid, power, precision, require
from prover.arithmetic.matrices import Matrix
from prover.certify.cycles import coarsest
from prover.certify.germs import GUARD, Germ
from prover.certify.job import Job, producer
from prover.certify.saving import MARGIN_SLACK, Saver, saved_token
from prover.enclosure.prefix import ACCURACY, stored_prefix
from prover.maps.language import OfSetting
from prover.maps.unfoldings import LanguageUnfolding, Unfolding
from prover.premises.smooth import Images, Lines, Smooth
from prover.runtime.errors import Imprecise
from prover.search.spectra import paced_rates
from prover.statements.result import Result
from prover.theorems.frames import Frame
from prover.theorems.generic import SMALL, Layout, Reduction, contraction
from prover.theorems.norms import CycleNorms
from prover.theorems.orbits import divisors
from prover.theorems.steps import Linear, SavedJacobian, Step
from witnesses.archive import VERSION, Archive
from witnesses.numbers import MAX_EXPONENT, Array, Dyadic
from witnesses.records import claims
from witnesses.records.generic import Event, Generic
from witnesses.records.subjects import Custom

MOST_BITS = MAX_EXPONENT - GUARD - 24  # of a residual
USUAL_BITS = {"fold": 704, "flip": 832, "cusp": 1024}  # of the last pass, so that one prefix may serve all
STEP = 64  # bits that are added where a guess falls short
ANCHOR_BITS = 24  # by which the center of a bound is finer than its radius
BOUND_SLACK = 5  # bits for each order, by which a saved K leaves room for an auditor's
ERROR_SLACK = 4  # the same for ε
ESTIMATE_SLACK = 16  # bits of accuracy, for a γ that is above the one of float Jacobians
DRIFT_BITS = 48  # K₂R is at most 2^-DRIFT_BITS
LEAST_BITS = 96  # of any term
FLAT = 2.0**-64  # a coefficient below this is taken for 0


class _Proof:
    def __init__(self, job: Job, family: Unfolding, germ: Germ) -> None:
        self.job, self.family, self.germ, self.layout = job, family, germ, germ.layout
        self._accuracy = 0

    def _images(self, lines: Lines, bits: int) -> Images:
        if bits > self._accuracy:
            self._accuracy = max(bits + STEP, USUAL_BITS[self.layout.event])
            if isinstance(self.family, LanguageUnfolding) and not self.family.moving:
                for accuracy in ACCURACY, self._accuracy:
                    stored_prefix(self.family.setting, accuracy, self.job.workers)
        return self.job.workers.call(self.family.images, lines, bits, self._accuracy)

    def refine(self, bits: int, narrow: bool = False) -> None:
        label = "Refining the event" if narrow else "Refining the jets"
        with self.job.workers.bar(label, max(bits + self.germ.levels[narrow], 1)) as advance:
            self.germ.refine(bits, narrow, self._images, advance)
        self.lines = self.germ.lines(max(self.germ.bits, bits + GUARD))

    @property
    def centers(self) -> list[Array]:
        return [on_grid(x, self.lines.terms.exponent) for x in self.germ.states[:, 0, 0]]

    def bound(self) -> None:
        """Lemma G1 about the present centers. It goes on holding, on a smaller ball, as they are refined."""
        task = partial(self.family.smooth, self.lines.parameters, self.layout.order + 1)
        self.smooth: list[Smooth] = self.job.workers.map("Bounding the derivatives", task, self.centers)
        self._anchor = self.germ.parameters, self.germ.states[:, 0, 0].copy()
        by_order = zip(*(phase.bounds for phase in self.smooth), strict=True)
        self.bounds = [
            max(own) + BOUND_SLACK * m * bool(self.job.setting) for m, own in enumerate(by_order, 1)
        ]
        self.radius = -max(self.family.radius_bits + ANCHOR_BITS // 2, self.bounds[1] + DRIFT_BITS)
        require(max(self.bounds) <= MAX_EXPONENT, "the bounds on the derivatives are too large")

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

    def _errors(self, coarse: int, fine: int) -> np.ndarray:
        """The ε, if the terms that define the event have `fine` bits and the others `coarse`."""
        errors = np.full(self.germ.reduced.shape, power(-coarse))
        errors[:, 0] = errors[0, : self.layout.equations] = power(-fine)
        return errors

    def needed_bits(self) -> tuple[int, int]:
        """The two accuracies for which the theorem will hold, as far as floats can tell."""
        identity, none = Matrix(np.eye(len(self.germ.reader))), arb(0)
        steps = [Linear(SavedJacobian(Matrix(a), identity), none, none, arb(1)) for a in self.germ.jacobians]
        reduction, tried = self.reduction(steps)[2], range(0, MOST_BITS, 4)

        def holds(coarse: int, fine: int) -> bool:
            with contextlib.suppress(Imprecise):
                return bool(reduction.located(self._errors(coarse, fine)))
            return False

        fine = 4 * bisect_left(tried, True, key=lambda bits: holds(bits, bits)) + ESTIMATE_SLACK
        coarse = 4 * bisect_left(tried, True, key=lambda bits: holds(bits, fine)) + ESTIMATE_SLACK
        return max(coarse, LEAST_BITS) + ERROR_SLACK, fine + ERROR_SLACK

    def _measured(self, fine: int) -> list[list[int]]:
        """The exponents of the ε of Lemma G4, after the other conditions on the centers."""
        germ, layout = self.germ, self.layout
        states, vector, reader = germ.states, germ.states[0, 0, 1], balls(germ.reader)
        moved = length(germ.parameters - self._anchor[0]) + length(states[:, 0, 0] - self._anchor[1])
        require(moved + power(self.radius) < power(-self.family.radius_bits), "the event has left its ball")
        require(abs(vector @ vector - 1) < SMALL / 2, "the critical vector is not of unit length")
        for shorter in divisors(len(states)):
            difference = states[0, 0, 0] - states[shorter, 0, 0]
            require(difference @ difference > power(2 * self.radius + 3), "the period is not primitive")
        for side in -np.inf, np.inf:
            self.family.admit(np.nextafter(germ.parameters.astype(float), side).tolist())
        shared = (states[:, :, 0] == states[:, :1, 0]).all() and all(map(arb.is_zero, germ.reduced[:, 0]))
        require(bool(shared), "the lines do not start from one point")
        readings = states[0] @ reader / (reader @ vector) - layout.readings
        readings[:, 0] = arb(0)
        with self.job.workers.bar("Enclosing the jets", 1):
            images = self._images(self.lines, fine + max(germ.loss, 0) + ESTIMATE_SLACK)
        misses = balls(images.terms) - layout.targets(states, germ.reduced)
        errors = np.empty(readings.shape, int)
        for i, j in np.ndindex(errors.shape):
            total = length(misses[:, i, j]) + power(images.error) + abs(readings[i, j])
            errors[i, j] = max(exponent_above(total), -fine) + ERROR_SLACK
        return errors.tolist()

    def result(self, coarse: int, fine: int) -> Result:
        self.refine(coarse, narrow=True)  # so that the event stands still while the other terms catch up
        self.refine(coarse)
        for name, value in self.layout.coefficients(self.germ.reduced).items():
            require(abs(value) > FLAT, f"the coefficient {name} vanishes")
        self.refine(fine, narrow=True)
        germ, grid, errors = self.germ, self.lines.terms.exponent, self._measured(fine)
        task = partial(self.family.local_model, self.lines.parameters)
        savers = list(map(Saver, self.job.workers.map("Local models", task, self.centers)))

        def at(tolerance: float) -> Generic:
            steps = [saver.step(tolerance) for saver in savers]
            norms, rest, reduction = self.reduction(steps)
            box, offset, coefficients = reduction.located(np.array([list(map(power, x)) for x in errors]))
            models = list(map(_with_margin, steps, self.smooth))
            self.job.require_tokens(models, "phase")
            return Generic(
                event=self.layout.event,
                varied=self.family.varied,
                parameters=self.lines.parameters,
                models=models,
                text=self.job.text(models),
                radius=Dyadic(1, self.radius),
                bounds=[Dyadic(1, exponent) for exponent in self.bounds],
                errors=[[Dyadic(1, exponent) for exponent in line] for line in errors],
                terms=[on_grid(x[:, 1:], grid) for x in germ.states],
                reduced=on_grid(germ.reduced[:, 1:], grid),
                reader=Array.of_floats(germ.reader),
                norms=norms.record,
                rest=Dyadic.of(ceiling(rest)),
                box=Dyadic(1, box),
                offset=Dyadic(1, offset),
                coefficients={name: (Dyadic.of(a), Dyadic.of(b)) for name, (a, b) in coefficients.items()},
            )

        subject = (
            self.family.setting.subject if isinstance(self.family, OfSetting) else Custom(self.family.name)
        )
        return Result(Archive(VERSION, subject, [], coarsest(self.job, at), producer()))


def _with_margin(step: Step, smooth: Smooth) -> claims.LocalModel:
    """The token's margin must hold on the ball of Lemma G1 as well."""
    token = step.record.token
    margin = (
        min(float(token.margin), smooth.margin - MARGIN_SLACK) if token and token.id == smooth.token else 0
    )
    return structs.replace(step.record, token=saved_token(smooth.token, margin))


def prove(job: Job, family: Unfolding, event: Event, cycle: np.ndarray, values: Sequence[float]) -> Result:
    """The event to which Newton's method leads from this cycle at these values of the parameters."""
    first = family.radius_bits + ANCHOR_BITS
    require(2 * first <= MOST_BITS + STEP, "a parameter moves the prefix of too deep a model")
    with precision(2 * MAX_EXPONENT):
        with job.workers.bar("Jacobians in floats", 2 * len(cycle)) as advance:
            proof = _Proof(job, family, germ := Germ(family, Layout(event), cycle, values, advance))
        proof.refine(first, narrow=True)
        require(germ.others < 1, "another multiplier is not inside the unit circle")
        proof.bound()
        coarse, fine = proof.needed_bits()
        require(
            fine + STEP <= MOST_BITS, f"the bounds on the derivatives call for more than {MOST_BITS} bits"
        )
        try:
            return proof.result(coarse, fine)
        except Imprecise as failure:
            if failure.jacobian:
                raise
        return proof.result(coarse + STEP, fine + STEP)
