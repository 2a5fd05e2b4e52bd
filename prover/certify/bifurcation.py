"""`certify flip`, `certify fold` and `certify cusp`."""

import contextlib
from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np

from prover.arithmetic.balls import require
from prover.certify.branches import MOST_JACOBIAN_BITS, Effort, FamilyJob, Request
from prover.certify.generic import prove
from prover.certify.saving import quantized
from prover.maps.formula import FormulaFamily
from prover.maps.language_family import LanguageFamily
from prover.maps.protocol import Family
from prover.maps.unfoldings import FormulaUnfolding, LanguageUnfolding, Unfolding
from prover.model.problem import Problem
from prover.runtime.errors import BadInput, Imprecise, NotProved
from prover.search import marching
from prover.search.collocation import FloatCurve, over, through
from prover.search.continuation import CRITICAL, Event, Point
from prover.search.family import SCALES
from prover.search.given import Points
from prover.search.locus import nearest_cusp
from prover.search.shooting import scale
from prover.search.spectra import Splitting
from prover.statements.result import Result
from prover.theorems import bifurcations
from prover.theorems.branches import Cell, Phase
from prover.theorems.frames import Frame
from prover.theorems.norms import CycleNorms
from witnesses.numbers import Array, Dyadic
from witnesses.records import claims
from witnesses.records.intervals import End, Flip, Fold
from witnesses.statements.generic import CuspFacts
from witnesses.statements.intervals import FlipFacts, FoldFacts

EFFORTS = {"flip": Effort(120, MOST_JACOBIAN_BITS), "fold": Effort(104, MOST_JACOBIAN_BITS)}
FLIP_REACH = 2.0**-22  # half the width of a flip's interval, relative to max(1, the parameter) / 4
FLIP_WIDENINGS = 10  # doublings of that, until the multiplier at the ends is FLIP_SWING away from −1
FLIP_SWING = 2.0**-33
FOLD_SWINGS = 1 / 40, 1 / 10  # how far the multiplier is from 1 at the ends of a fold's branch, by attempt
FOLD_TRIES = 12  # the most, at the length of that branch
SIDES = -1, 1
STRIDES, OWN_STRIDES = 8, 64  # the fewest on each side of a search; a family of one's own is cheap to follow


def _found(job: FamilyJob, event: Event) -> Point:
    cycle = job.cycle(job.map.value, EFFORTS[event], True)
    strides = STRIDES if job.language else OWN_STRIDES
    with job.workers.bar("Following the branch", 100) as advance:
        point = marching.nearest(
            job.member, cycle, job.map.value, event, strides, job.limits, lambda x: advance(100 * x)
        )
    others = np.delete(point.multipliers, np.abs(point.multipliers - CRITICAL[event]).argmin())
    require(
        bool((np.abs(others) < 1).all()),
        f"at the {event} near {point.value:.9g} another multiplier is outside the unit circle, "
        "so the orbit attracts on neither side",
    )
    return point


def _end(phases: Sequence[Phase], side: int, offset: float, exits: Sequence[Array] = ()) -> End:
    steps = [phase.frozen(Cell(side, side)) for phase in phases]
    split = Splitting.of([step.jacobian.left.mid @ step.jacobian.right.mid.T for step in steps])
    directions = split.directions
    require(directions.exits[0].shape[1] == 1, "more than one multiplier is outside the unit circle")
    exits = exits or [quantized(vector, 2.0**-40) for vector in directions.exits]
    frames = [
        Frame(claims.Frame(vector, quantized(reader, 2.0**-40)))
        for vector, reader in zip(exits, directions.readers, strict=True)
    ]
    norms = CycleNorms(steps, split.rates, split.fastest_rest / split.rest_rate, frames)
    return bifurcations.leading(phases, side, norms, offset)


def _flip(job: FamilyJob, point: Point) -> Flip:
    for widening in range(FLIP_WIDENINGS + 1):
        reach = FLIP_REACH * 2**widening * max(1.0, abs(point.value) / 4)
        low, high = point.value - reach, point.value + reach
        curve = over(job.map.step, low, high, lambda _: point.states)
        (before, first), (after, last) = (
            marching.leading_directions(job.member(value), cycle) for cycle, value in map(curve.at, SIDES)
        )
        if min(abs(before + 1), abs(after + 1)) > FLIP_SWING:
            break
    last *= np.sign((first * last).sum(axis=1, keepdims=True))
    first, last = (np.rint(np.ldexp(vectors, 40)).astype(np.int64) for vectors in (first, last))
    directions = [Array.of(np.stack([b + a, b - a]), -41) for a, b in zip(first, last, strict=True)]
    exits = [[Array.of(vector[:, None], -40) for vector in vectors] for vectors in (first, last)]

    def theorem(phases: list[Phase], _: Array) -> Flip:
        branch = bifurcations.flip_branch(phases)
        ends = _end(phases, -1, branch.offset, exits[0]), _end(phases, 1, branch.offset, exits[1])
        bifurcations.crossing(ends, -1)
        return Flip(**_fields(job, low, high, phases, branch), ends=ends)

    return job.proved(Request(curve, (low, high), directions), EFFORTS["flip"], theorem)


def _fields(
    job: FamilyJob, low: float, high: float, phases: list[Phase], branch: bifurcations.Cells
) -> dict[str, Any]:
    """What the records of a flip and of a fold have in common, but for their ends."""
    records = [phase.record for phase in phases]
    numbers = {"low": low, "high": high, "radius": branch.radius, "offset": branch.offset}
    return {
        "varied": job.varied,
        "text": job.text(records),
        "phases": records,
        "cells": list(map(Dyadic.of, branch.ends)),
        **{name: Dyadic.of(number) for name, number in numbers.items()},
    }


def _fold_curve(job: FamilyJob, point: Point, swing: float) -> FloatCurve:
    """The branch through the fold, as far as the multiplier moves by about `swing`.

    Near a cusp it soon turns back to 1 on one side, and then the branch is shorter.
    """
    direction = marching.leading_directions(job.member(point.value), point.states)[1][0]
    reach = 2.0**-14 * scale(point.states)
    with job.workers.bar("Fitting the branch", FOLD_TRIES) as advance:
        for _ in range(FOLD_TRIES):
            curve = through(job.map.step, point.states, point.value, direction, reach)
            ends = (
                marching.spectrum(job.member(value), cycle, 1e-5) for cycle, value in map(curve.at, SIDES)
            )
            least, most = sorted(multipliers[0].real for multipliers, _ in ends)
            change = (most - least) / 2
            if min(1 - least, most - 1) < change / 4:
                reach, swing = reach * 0.7, min(swing, change * 0.7)
            elif swing * 0.875 < change < swing * 1.5:
                break
            else:
                reach *= min(swing / (change + 2.0**-100), 32)
            advance()
        return curve.resolved()


def _fold_with(job: FamilyJob, point: Point, swing: float) -> Fold:
    curve = _fold_curve(job, point, swing)
    middle, *others = curve.terms[:, 0, -1].tolist()
    reach = 1.25 * sum(map(abs, others)) + 2.0**-26
    reader = quantized(curve.normal[:-1], 2.0**-20)

    def theorem(phases: list[Phase], parameter: Array) -> Fold:
        branch = bifurcations.fold_branch(phases, reader)
        low, high, outer = bifurcations.turn(parameter, branch.offset)
        ends = _end(phases, -1, branch.offset), _end(phases, 1, branch.offset)
        bifurcations.crossing(ends, 1)
        fields = _fields(job, low, high, phases, branch)
        return Fold(**fields, ends=ends, parameter=parameter, reader=reader, outer=Dyadic.of(outer))

    return job.proved(Request(curve, (middle - reach, middle + reach), free=True), EFFORTS["fold"], theorem)


def _fold(job: FamilyJob, point: Point) -> Fold:
    """A longer branch costs more, but needs coarser Jacobians to tell its ends apart."""
    with contextlib.suppress(Imprecise):
        return _fold_with(job, point, FOLD_SWINGS[0])
    return _fold_with(job, point, FOLD_SWINGS[1])


def _generic(job: FamilyJob, problem: Problem | Family, event: Event, point: Point) -> Result[Any]:
    family: Unfolding
    if job.language and isinstance(problem, Problem):
        family = LanguageUnfolding(problem, job.language)
    elif isinstance(job.map, FormulaFamily):
        family = FormulaUnfolding(job.map)
    else:
        raise NotProved("only a language model or a formula has the derivatives that a normal form needs")
    return prove(job, family, event, point.states, [point.value])


def _nearest(job: FamilyJob, problem: Problem | Family, event: Event, generic: bool | None) -> Result[Any]:
    """The nearest event, or why that one is not proved. A further one never takes its place."""
    point, reasons = _found(job, event), []
    if generic is not False:
        try:
            return _generic(job, problem, event, point)
        except NotProved as failure:
            reasons.append(f"it is not proved generic: {failure}")
    if not generic:
        try:
            return job.result([], (_flip if event == "flip" else _fold)(job, point))
        except NotProved as failure:
            reasons.insert(0, str(failure))
    raise NotProved(f"at the {event} near {point.value:.9g}, {'; and '.join(reasons)}")


def certify_flip(
    problem: Problem | Family,
    vary: str | None = None,
    *,
    period: int | None = None,
    centers: Points | None = None,
    generic: bool | None = None,
    executor: Executor | None = None,
    progress: bool = False,
) -> Result[FlipFacts]:
    """Enclose the value of `vary`, next to the problem's, at which a multiplier of the orbit passes −1.

    If `generic`, enclose the normal form, so that an orbit of twice the period is born. If it is False,
    prove a branch that attracts at one end and is unstable at the other. By default try both in turn.
    The other arguments are those of `certify_window`.
    """
    job = FamilyJob(problem, vary, (), period, centers, executor, progress)
    return job.run(lambda: _nearest(job, problem, "flip", generic))


def certify_fold(
    problem: Problem | Family,
    vary: str | None = None,
    *,
    period: int | None = None,
    centers: Points | None = None,
    generic: bool | None = None,
    executor: Executor | None = None,
    progress: bool = False,
) -> Result[FoldFacts]:
    """Enclose the value of `vary`, next to the problem's, at which the orbit meets an unstable one.

    The arguments are those of `certify_flip`.
    """
    job = FamilyJob(problem, vary, (), period, centers, executor, progress)
    return job.run(lambda: _nearest(job, problem, "fold", generic))


def _cusp(job: FamilyJob, family: Unfolding, values: list[float]) -> Result[CuspFacts]:
    cycle = job.cycle(values[0], EFFORTS["fold"], True)
    with job.workers.bar("Looking for the cusp", 1):
        site = nearest_cusp(family.floats, cycle, tuple(values), marching.SEARCHED).site
    try:
        return prove(job, family, "cusp", site.states, site.values)
    except NotProved as failure:
        raise NotProved(
            f"at the cusp near {site.values[0]:.9g}, {site.values[1]:.9g}, {failure}"
        ) from failure


def certify_cusp(
    problem: Problem | FormulaFamily,
    vary: Sequence[str] | None = None,
    *,
    period: int | None = None,
    centers: Points | None = None,
    executor: Executor | None = None,
    progress: bool = False,
) -> Result[CuspFacts]:
    """Enclose the values of the two parameters `vary`, next to the problem's, at which two folds meet.

    A family of two parameters needs no `vary`. The other arguments are those of `certify_window`.
    """
    if not isinstance(problem, Problem | FormulaFamily):
        raise BadInput(f"a cusp needs a problem or a FormulaFamily, not a {type(problem).__name__}")
    names = [vary] if isinstance(vary, str) else list(vary or getattr(problem, "values", ()))
    if len(names) != 2 or names[0] == names[1] or set(names) == set(SCALES):
        raise BadInput("a cusp needs two different parameters to vary")
    job = FamilyJob(problem, names[0], (), period, centers, executor, progress)
    family: Unfolding
    if isinstance(problem, FormulaFamily):
        family, second = FormulaUnfolding(problem.along(*names)), problem.values[names[1]]
    else:
        assert job.language
        other = LanguageFamily(problem, names[1])
        family, second = LanguageUnfolding(problem, job.language, other), other.value
    return job.run(lambda: _cusp(job, family, [job.map.value, second]))
