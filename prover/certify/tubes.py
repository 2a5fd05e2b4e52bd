"""The tolerances of an attracting orbit and of a fate: from planned sets to a proved tube."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.linalg
from flint import arb

from prover.certify.cycles import Cycle, ProvedOrbit
from prover.certify.saving import Cover, Saver, quantized
from prover.maps.language import LanguageMap
from prover.premises.local import SetModel, Shape
from prover.runtime.errors import BadInput, NotProved, check_number
from prover.runtime.shelf import Shelf
from prover.runtime.workers import counted
from prover.search import tubes as planning
from prover.search.tubes import Errors, Estimate, Stop
from prover.theorems import tubes
from prover.theorems.steps import Step
from prover.theorems.tubes import TubeStep, shape_of
from witnesses.numbers import Array, Dyadic
from witnesses.records.claims import Attracting, Section, Tube

# What a plain float32 run needs, with some room: relative to the largest logit, and to the longest state.
FLOAT32_LOGITS, FLOAT32_STATE = 2.0**-18, 2.0**-14.6
TRIALS, ATTEMPTS = 2, 3  # rounds of enclosing the critical sets alone, and all sets
SAMPLED = 2  # sets in the one trial of a tube whose logit tolerance is not in doubt
WORTH = 1.6  # the gain in level for which all sets are enclosed again
MODEST = 2.0**-7  # a fate's tube below this level is far from covering float32, so any proved one will do
PROBES = 18  # about the most levels that a plan tries
SCALE_BITS = 8


def check_state_tolerance(state_tolerance: float | None, tolerance: bool) -> None:
    if state_tolerance is not None and not tolerance:
        raise BadInput("a state tolerance is asked for, but tolerances are switched off")
    if state_tolerance is not None and not 1e-12 <= check_number("the state tolerance", state_tolerance) <= 1:
        raise BadInput(f"the state tolerance must be from 1e-12 to 1, not {state_tolerance}")


@dataclass(frozen=True)
class Goal:
    """The order in which tolerances are sought. At level 1 both are `float32`, which covers a plain run."""

    float32: Errors
    state: float | None  # if the user chose it

    def errors(self, level: float) -> Errors:
        """Logit errors are the cheaper kind, so they come first below level 1 and grow faster above it."""
        if self.state:
            return Errors(self.float32.logit * level, self.state)
        share = level**3 if level > 1 else min(1, 32 * level)
        return Errors(self.float32.logit * share, self.float32.state * level)

    def level(self, tube: Tube) -> float:
        """The highest whose errors the tube covers."""
        logit, state = float(tube.logit_tolerance) / self.float32.logit, float(tube.state_tolerance)
        if self.state:
            return logit * (state >= self.state / 2)
        return min(state / self.float32.state, logit ** (1 / 3) if logit > 0.7 else logit / 32)


@dataclass(frozen=True)
class Plan:
    """`stops` has one entry more than there are steps."""

    level: float
    errors: Errors
    stops: Sequence[Stop]

    def shape(self, t: int) -> Shape:
        stop = self.stops[t]
        return Shape(quantized(stop.axes(), stop.floor * 2.0**-15), float(np.float32(stop.floor)))

    def critical(self, estimates: Sequence[Estimate]) -> list[int]:
        """The steps whose bends cost much or set the limit, and are not known at about this load.

        The most loaded come first.
        """
        cheap = planning.least_bend(self.stops) / planning.GUESSED
        found = [
            t
            for t, (step, stop) in enumerate(zip(estimates, self.stops, strict=False))
            if (self.stops[t + 1].costs[1] > cheap or step.load(stop) > 0.9 * planning.MOST_LOAD)
            and not 0.7 < step.load(stop) / (step.measured or math.inf) < 1.15
        ]
        return sorted(found, key=lambda t: -estimates[t].load(self.stops[t]))


class Proved(NamedTuple):
    tube: Tube
    covers: list[Cover]

    def weakened(self, savers: Iterable[Saver]) -> Iterator[Saver]:
        """Of the tube's local models."""
        return (saver.under(cover) for saver, cover in zip(savers, self.covers, strict=True))


def _excess(passage: TubeStep, errors: Errors, shares: np.ndarray, target: Shape) -> float:
    """By what factor the bend and the noise are too long for the room that the rest leaves them, or 1."""
    parts = passage.parts(arb(errors.logit), arb(errors.state))
    image, bend, noise, rest = (part.mid / share for part, share in zip(parts, shares, strict=True))
    columns = target.axes.floats()
    room = (columns @ columns.T + np.eye(len(image)) * target.floor**2) * (1 - 2.0**-24) - image - rest
    if planning.is_inside(bend + noise, room):
        return 1.0
    try:
        return math.sqrt(scipy.linalg.eigvalsh(bend + noise, room)[-1] * (1 + 2.0**-8))
    except np.linalg.LinAlgError as error:
        raise NotProved("the planned sets do not hold their own images") from error


def _proved(
    plan: Plan, shapes: list[Shape], models: Sequence[SetModel], steps: list[Step], last: Section | None
) -> Proved:
    """The plan, scaled down until it holds. It ends in the section `last`, or else in its own first."""
    gaps = [step.gap(following) for step, following in pairwise(steps)]
    targets = [*shapes[1:], Shape(last.axes, float(last.floor)) if last else shapes[0]]
    fits = zip(models, gaps, plan.stops[1:], targets, strict=True)
    excess = max(_excess(TubeStep(m, 1, gap), plan.errors, stop.shares, to) for m, gap, stop, to in fits)
    lost = 2.25 * plan.errors.logit
    limits = (min(m.room, (m.margin + m.margin_gain * 7 / 8) / (m.margin_gain + lost)) for m in models)
    if (numerator := math.floor(min(1 / excess, *limits) * 2**SCALE_BITS)) < 1:
        raise NotProved("the bends leave no room")
    scale = numerator / 2**SCALE_BITS
    sections = [
        Section(
            Array.of(shape.axes.integers() * numerator, shape.axes.exponent - SCALE_BITS),
            Dyadic.of(shape.floor * scale),
            list(map(Dyadic.of, stop.shares)),
        )
        for shape, stop in zip(shapes, plan.stops[1:], strict=True)
    ]
    tube = Tube(Dyadic.of(plan.errors.logit * scale / excess), Dyadic.of(plan.errors.state * scale), sections)
    passages = (TubeStep(model, scale, gap) for model, gap in zip(models, gaps, strict=True))
    tubes.holds(tube, passages, steps[:-1], last)
    return Proved(tube, [Cover.of(m, shape.floor, scale) for m, shape in zip(models, shapes, strict=True)])


class Tubes:
    """The tube round an attracting orbit of a language model, and one that leads into it.

    `orbit` is the orbit with its tube, if one is proved.
    """

    def __init__(self, cycle: Cycle, orbit: ProvedOrbit, state_tolerance: float | None) -> None:
        job = cycle.job
        assert isinstance(job.map, LanguageMap) and isinstance(orbit.stability, Attracting)
        self.job, self.map, floats = job, job.map, job.map.floats
        steps = [*orbit.located.steps, orbit.located.steps[0]]
        self.estimates = self._estimates(cycle.savers, steps)
        states = np.array([center.floats() for center in cycle.centers])
        logit = FLOAT32_LOGITS * float(np.abs(floats.logits(states)).max())
        state = FLOAT32_STATE * float(np.linalg.norm(states, axis=1).max())
        self.goal = Goal(Errors(max(logit, 2.0**-30), max(state, 2.0**-30)), state_tolerance)
        self.forms: Sequence[np.ndarray] = []
        self.orbit, self.closed = orbit, None
        if found := self._closed(steps, cycle.multiplier):
            with contextlib.suppress(NotProved):
                weaker = cycle.decided(orbit.tolerances, found.weakened(cycle.savers))
                job.require_tokens(weaker.models, "phase")
                orbit = weaker
            self.orbit, self.closed = orbit.with_tube(found.tube), found.tube

    def _estimates(self, savers: Sequence[Saver], steps: list[Step]) -> Shelf[Estimate]:
        gaps = (float(step.gap(following)) for step, following in pairwise(steps))
        return Shelf(Estimate.of(self.map.floats, x.model, gap) for x, gap in zip(savers, gaps, strict=True))

    def _enclosed(
        self, plan: Plan, chosen: Sequence[int], steps: list[Step], estimates: Shelf[Estimate]
    ) -> tuple[list[Shape], Shelf[SetModel]]:
        """The shapes of the chosen steps, and those of their models that exist. Corrects the estimates."""
        shapes = list(map(plan.shape, chosen))
        requests = [
            (steps[t].record.center, x, plan.errors.logit) for t, x in zip(chosen, shapes, strict=True)
        ]
        found, models = (
            self.job.workers.each("Enclosing the tube", self.map.set_model, requests),
            Shelf[SetModel](),
        )
        for t, model in zip(chosen, found, strict=True):
            if model:
                models.append(model)
                estimates[t] = estimates[t].corrected(plan.stops[t], model)
            else:
                estimates[t] = estimates[t].overloaded(plan.stops[t])
        return shapes, models

    def _best(
        self,
        planned: Callable[[float, Callable[[], None]], Plan | None],
        steps: list[Step],
        estimates: Shelf[Estimate],
        last: Section | None,
    ) -> Proved | None:
        """Plan, enclose and prove. `steps` ends with the one whose center the last step leads to."""
        best, reached, level, trials = None, 0.0, 1.0, 0
        for _ in range(ATTEMPTS):
            while True:
                with self.job.workers.bar("Planning the tube", PROBES) as advance:
                    plan = planned(level, advance)
                if plan is None or not (plan.level > WORTH * reached or reached < 0.8 < plan.level / 1.1):
                    return best
                modest = last is not None and plan.level < MODEST
                level, critical = plan.level, [] if modest else plan.critical(estimates)
                if self.goal.errors(level / 2).logit >= self.goal.float32.logit:
                    critical = critical[:SAMPLED] if not trials and len(estimates) > SAMPLED else []
                if trials == TRIALS or not critical:
                    break
                trials += 1
                self._enclosed(plan, critical, steps, estimates)
            shapes, models = self._enclosed(plan, range(len(estimates)), steps, estimates)
            with contextlib.suppress(NotProved):
                if len(models) == len(shapes):
                    proved = _proved(plan, shapes, models, steps, last)
                    if self.goal.level(proved.tube) > reached:
                        best, reached = proved, self.goal.level(proved.tube)
                    if modest or reached > 0.9 * level:
                        break
        return best

    def _closed(self, steps: list[Step], multiplier: float) -> Proved | None:
        def planned(guess: float, advance: Callable[[], None]) -> Plan | None:
            cycle = planning.ClosedSets(self.estimates, multiplier)
            self.forms = cycle.forms
            level = planning.highest(
                counted(lambda level: cycle.closed(self.goal.errors(level)), advance), guess
            )
            for lower in [level * share for share in (1, 0.95, 0.85, 0.5)] if level else ():
                if stops := cycle.closed(self.goal.errors(lower), tightly=True):
                    return Plan(lower, self.goal.errors(lower), stops)
            return None

        return self._best(planned, steps, self.estimates, None)

    def leading_to(self, phase: int, savers: Sequence[Saver], steps: list[Step]) -> Proved | None:
        """From the first of the `steps` into the section `phase` of the orbit's tube, about the last."""
        if (tube := self.closed) is None:
            return None
        estimates, last = self._estimates(savers, steps), tube.sections[phase]
        room, most = shape_of(last).gram.mid, Errors(float(tube.logit_tolerance), float(tube.state_tolerance))

        def planned(guess: float, advance: Callable[[], None]) -> Plan | None:
            forms, plans = planning.cost_forms(estimates, self.forms[phase]), []

            def attempt(level: float) -> bool:
                errors = Errors(*map(min, self.goal.errors(level), most))
                first = Stop.ball(self.job.dimension, errors.state * 1.001)
                stops = planning.along(estimates, forms, first, errors, 0)
                stops = stops and planning.along(
                    estimates, forms, first, errors, planning.least_bend(stops[-len(tube.sections) :])
                )
                if fits := stops is not None and planning.is_inside(stops[-1].shape, room):
                    plans.append(Plan(level, errors, stops))
                return fits

            planning.highest(counted(attempt, advance), guess, self.goal.level(tube), MODEST)
            return max(plans, key=lambda plan: plan.level, default=None)

        return self._best(planned, steps, estimates, last)
