"""Shows that each saved premise holds for the archive's formula (Lemma P4)."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.matrices import Matrix
from audits.arithmetic.rationals import at_most, entries, exact, hypot, power, root, up
from audits.arithmetic.waves import Grid, Wave
from audits.first_level import generic
from audits.first_level.cells import Cell, _require_positive
from audits.first_level.curves import parameter
from audits.first_level.evidence import Evidence
from audits.outcomes.failures import Imprecise, Rejected, require, within
from audits.outcomes.handling import retried
from audits.planning import formulas as plan
from audits.planning.legs import MATRIX_BITS
from audits.second_level.formulas.bounds import Evaluator, midpoints, minus, norm, require_near
from audits.second_level.formulas.taylor import expand
from audits.second_level.legs import Shape, image
from audits.second_level.workers import Progress, Workers
from witnesses.numbers import Array, Dyadic
from witnesses.records.cells import Graph
from witnesses.records.claims import Chaos, Fate, Leg, LocalModel, Orbits, Shadow
from witnesses.records.generic import Generic
from witnesses.records.intervals import CurveModel, Flip, Fold, Region, Window
from witnesses.records.subjects import Formula

NO_TOKEN = "a formula has no tokens"


class Premise(NamedTuple):
    """`finest` is its least tolerance, `degree` that of its values, and `steps` counts its uses of F."""

    place: str
    finest: mpq
    check: Callable[[Evaluator], None]
    degree: int = 0
    steps: int = 1


def verify_formula(formula: Formula, evidence: Evidence, progress: Progress | None) -> None:
    """Raise Rejected unless everything that the first level took on trust holds for the formula."""
    claim = evidence.archive.claim
    require(type(claim) in PREMISES, "a formula cannot have this kind of theorem")
    varied = getattr(claim, "varied", ())
    count = len(varied) if isinstance(varied, tuple) else 1
    require(formula.parameters == count, f"the formula does not have {count} parameters")
    require(not (evidence.checks or evidence.passages or evidence.texts), NO_TOKEN)
    premises = [*_locals(evidence.archive.models, []), *PREMISES[type(claim)](claim, evidence)]
    plan.admit(formula, evidence.budget, [(x.finest, x.degree, x.steps) for x in premises])
    for premise in Workers(progress=progress).shown(premises, len(premises), "formula"):
        tries = plan.tries(premise.finest, premise.degree)
        evaluators = [Evaluator(formula, Grid(bits, premise.degree), halvings) for bits, halvings in tries]
        with within(premise.place):
            retried(premise.check, evaluators, Rejected, Imprecise)


def _least(*tolerances: Dyadic) -> mpq:
    return min((exact(x) for x in tolerances if x.mantissa), default=mpq(1))


def _require_state(center: Array, own: Evaluator) -> None:
    size = len(own.formula.outputs)
    require(center.shape[-1] == size, f"the state does not have the formula's {size} coordinates")


def _locals(models: Sequence[LocalModel], parameters: Sequence[mpq]) -> Iterator[Premise]:
    for index, model in enumerate(models):
        finest = _least(model.value_error, model.jacobian_error)
        yield Premise(f"local model {index}", finest, partial(_local, model, parameters))


def _local(model: LocalModel, parameters: Sequence[mpq], own: Evaluator) -> None:
    _require_state(model.center, own)
    require(model.token is None, NO_TOKEN)
    center, radius = entries(model.center), exact(model.radius)
    inputs = own.point([*parameters, *center])
    miss = norm(minus(own.value(inputs), own.point(entries(model.value))))
    at_most(miss, exact(model.value_error), "‖F(c) − y‖ ≤ e (Lemma P4)")
    bend = own.bend([*((x, mpq(0)) for x in parameters), *((x, radius) for x in center)], len(parameters))
    room = exact(model.jacobian_error) - max(bend - exact(model.growth), 0) * radius
    at_most(0, room, "‖D²F‖ ≤ L + ρ / R (Lemma P4)")
    size, carry = len(center), exact(model.carry)
    matrix = entries(model.left) @ entries(model.right).T + carry * np.eye(size, dtype=object)
    matrix += (1 - carry) * np.eye(size, k=model.shift or size, dtype=object)
    require_near(own.jacobian(inputs), map(own.point, matrix.T), room, "‖DF(c) − A‖ ≤ ρ (Lemma P4)")


def _legs(claim: Fate | Shadow, evidence: Evidence) -> Iterator[Premise]:
    if isinstance(claim, Shadow):
        run, distance, last = claim.run, exact(claim.distance), claim.run.row(claim.run.shape[0] - 1)
    else:
        run, distance, last = None, mpq(0), evidence.archive.models[claim.orbit.models[claim.phase]].center
    time, ends = 0, [*(leg.center for leg in claim.legs[1:]), last]
    for index, leg in enumerate(claim.legs):
        check = partial(_leg, leg, ends[index], run and run.rows(time + 1, time + leg.steps + 1), distance)
        yield Premise(f"leg {index}", power(-leg.bits), check, 0, leg.steps)
        time += leg.steps


def _leg(leg: Leg, end: Array, run: Array | None, distance: mpq, own: Evaluator) -> None:
    """Lemma S1, with one stage for each step. Any `run` has a row for the image of each."""
    _require_state(leg.center, own)
    state, radius, dropped = entries(leg.center), exact(leg.radius), mpq(0)
    shape, reach = Shape(Matrix.identity(len(state)), mpq(1)), radius
    for row in range(leg.steps):
        jacobian, error = midpoints(own.jacobian([own.grid.number(x, reach) for x in state]))
        shape = image([(Matrix.of(jacobian).widened(error), shape)], MATRIX_BITS[-1])
        following, error = midpoints([own.value(own.point(state))])
        state, dropped = following[:, 0], dropped + error
        reach = up(shape.reach * (radius + dropped))
        if run:
            apart = hypot(state - entries(run.row(row))) + reach
            at_most(apart, distance, "the distance from the run ≤ distance (Lemma P4)")
    gain = root(shape.gram.sharp_norm(2))
    at_most(gain, exact(leg.gain), "K′ ≤ K (Lemma P4)")
    at_most(hypot(state - entries(end)) + gain * dropped, exact(leg.defect), "e′ ≤ e (Lemma P4)")


def _cells(_: Graph, evidence: Evidence) -> Iterator[Premise]:
    for index, cell in enumerate(evidence.cells):
        yield Premise(f"cell {index}", cell.spread.floor * min(cell.shares), partial(_cell, cell))


def _cell(cell: Cell, own: Evaluator) -> None:
    saved, center, axes, floor = cell.saved, cell.center(), cell.across.axes(), cell.across.floor
    _require_state(saved.center, own)
    require(saved.token is None, NO_TOKEN)
    inputs, exit_ = own.point(center), entries(saved.exit)
    widths = [cell.far * abs(x) + hypot([*row, floor]) for x, row in zip(exit_, axes, strict=True)]
    halves = np.array(own.sizes(list(zip(center, widths, strict=True)), widths, 2)[2], object)
    jacobian, error = midpoints(own.jacobian(inputs))
    miss = norm(minus(own.value(inputs), own.point(entries(saved.value))))
    miss += cell.far * hypot(jacobian @ exit_ - entries(saved.slope)) + error * cell.reach
    first, second, third = cell.shares
    parts = [
        (cell.spread.axes(), [mpq(1)] * saved.spread.axes.shape[1]),
        (jacobian @ axes, [-1 / first] * axes.shape[1]),
        (jacobian * floor, [-1 / first] * len(center)),
        (np.eye(len(center), dtype=object) * mpq(1), -halves * halves.sum() / second),
    ]
    _require_positive(
        np.hstack([part for part, _ in parts]),
        np.array([weight for _, weights in parts for weight in weights], object),
        cell.spread.floor**2 - miss**2 / third,
        "the image of the cell ⊂ its model (Lemma P4)",
    )


def _region(claim: Window | Region, _: Evidence) -> Iterator[Premise]:
    for index, piece in enumerate((claim.region() if isinstance(claim, Window) else claim).pieces):
        lines = [parameter(*side) for side in piece.box]
        lines[1:] = [line[None] for line in lines[1:]]  # the second parameter has the second variable
        yield from _cycle(f"piece {index}: ", piece.phases, lines)


def _branch(claim: Flip | Fold, _: Evidence) -> Iterator[Premise]:
    curve = entries(claim.parameter) if isinstance(claim, Fold) else parameter(claim.low, claim.high)
    return _cycle("", claim.phases, [curve])


def _cycle(place: str, phases: Sequence[CurveModel], parameters: list[np.ndarray]) -> Iterator[Premise]:
    degree = plan.degree(phases, parameters)
    for t, (model, following) in enumerate(zip(phases, [*phases[1:], phases[0]], strict=True)):
        name, finest = f"{place}phase {t}", _least(model.gap, model.jacobian_error)
        yield Premise(name, _least(model.radius, model.growth), partial(_near_curve, model, parameters))
        yield Premise(name, finest, partial(_on_curve, model, following.center, parameters), degree)


def _path(model: CurveModel, parameters: list[np.ndarray], own: Evaluator) -> list[Wave]:
    _require_state(model.center, own)
    require(model.token is None, NO_TOKEN)
    return [*map(own.grid.curve, parameters), *own.curve(entries(model.center))]


def _on_curve(model: CurveModel, following: Array, parameters: list[np.ndarray], own: Evaluator) -> None:
    inputs = _path(model, parameters, own)
    miss = norm(minus(own.value(inputs), own.curve(entries(following))))
    at_most(miss, exact(model.gap), "‖F(c) − y‖ ≤ gap (Lemma P4)")
    matrix = entries(model.left) @ entries(model.core) @ entries(model.right).T
    columns = (own.curve(matrix[..., i]) for i in range(matrix.shape[-1]))
    require_near(own.jacobian(inputs), columns, exact(model.jacobian_error), "‖DF(c) − A‖ ≤ ρ (Lemma P4)")
    if probe := model.probe:
        direction = [own.grid.number(1)]
        if probe.direction:
            direction = [own.grid.number(0), *own.curve(entries(probe.direction))]
        miss = norm(minus(own.slope(inputs, dict(enumerate(direction))), own.curve(entries(probe.image))))
        at_most(miss, exact(probe.error), "‖DF(c) v − w‖ ≤ ρ′ (Lemma P4)")


def _near_curve(model: CurveModel, parameters: list[np.ndarray], own: Evaluator) -> None:
    hull = [(x.mean, x.most - abs(x.mean) + exact(model.radius)) for x in _path(model, parameters, own)]
    direction = model.probe and model.probe.direction
    bend = own.bend(hull, 0 if model.probe and not direction else len(parameters))
    stretch = max(norm(own.curve(entries(direction))), 1) if direction else 1
    at_most(bend * stretch, exact(model.growth), "‖D²F‖ ≤ L (Lemma P4)")


def _generic(claim: Generic, _: Evidence) -> Iterator[Premise]:
    yield from _locals(claim.models, entries(claim.parameters).tolist())
    finest = _least(*(error for errors in claim.errors for error in errors))
    for phase in range(len(claim.models)):
        yield Premise(f"phase {phase}", finest, partial(_smooth, claim, phase), 0, len(claim.errors))


def _smooth(claim: Generic, phase: int, own: Evaluator) -> None:
    """Lemmas G1 and G4 for Φ = F + w. The phase's local model has bounded DF − A at the center."""
    lines, order, delay, _ = generic.LAYOUTS[claim.event]
    parameters = entries(claim.parameters)
    box = [(x, exact(claim.radius)) for x in (*parameters, *entries(claim.models[phase].center))]
    sizes = own.sizes(box, [mpq(1)] * len(box), order + 1)
    for m, bound in enumerate(claim.bounds, 1):
        size = hypot(sizes[m]) * m**m / math.factorial(m) + (m == 1)
        at_most(size, exact(bound), f"‖D^{m}Φ‖ / {m}! ≤ K_{m} (Lemma P4)")
    jets = zip(lines, generic.states(claim, phase), generic.targets(claim, phase), claim.errors, strict=True)
    for index, (line, state, target, errors) in enumerate(jets):
        moves = ([x, *[0] * (delay - 1), step] for x, step in zip(parameters, line.direction, strict=True))
        for j, terms in enumerate(expand(own.formula, list(map(own.point, (*moves, *state.T))), order)):
            miss = norm(minus(terms, own.point(target[j])))
            at_most(miss, exact(errors[j]), f"on line {index}, the disturbance ≤ ε_{j} (Lemma P4)")


def _no_more(claim: Any, evidence: Evidence) -> Iterator[Premise]:
    return iter(())


# What each kind of claim rests on, besides the archive's local models.
PREMISES: dict[type, Callable[[Any, Evidence], Iterator[Premise]]] = {
    Orbits: _no_more,
    Fate: _legs,
    Shadow: _legs,
    Chaos: _no_more,
    Graph: _cells,
    Window: _region,
    Region: _region,
    Flip: _branch,
    Fold: _branch,
    Generic: _generic,
}
