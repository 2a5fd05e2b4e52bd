"""Flips and folds that are proved along a branch (Lemmas 26 to 28)."""

from collections.abc import Sequence

import numpy as np
from gmpy2 import mpq
from numpy.polynomial.chebyshev import cheb2poly

from audits.arithmetic.chebyshev import at_end
from audits.arithmetic.matrices import FINE, Matrix
from audits.arithmetic.rationals import at_most, down, entries, exact, less, power, root, root_below, up
from audits.first_level import curves
from audits.first_level.curves import Cell, Curved, end_of, restricted
from audits.first_level.evidence import Evidence, Step, counted, positive, squared_distance, token_ids
from audits.first_level.frames import Crossing, Frame
from audits.first_level.norms import around, lipschitz
from audits.first_level.orbits import check_existence
from audits.outcomes.failures import require, within
from audits.outcomes.results import OrbitFacts, Theorem
from witnesses.records.intervals import Bifurcation, End, Flip, Fold
from witnesses.statements.display import above, below
from witnesses.statements.intervals import DIGITS, FlipFacts, FoldFacts


class Frozen(Step):
    """One matrix of a curve model, which DF is within `error` + L r of."""

    def __init__(self, left: Matrix, right: Matrix, model: Curved, error: mpq) -> None:
        super().__init__(left.shape[0], model.radius, error, model.growth)
        self.left, self.right = left, right

    def factors(self) -> tuple[Matrix, Matrix]:
        return self.left, self.right


def check_flip(claim: Flip, evidence: Evidence) -> Theorem:
    cycle = _cycle(claim, evidence)
    require(all(m.probe and m.probe.direction for m in cycle), "a flip needs probes along a direction")
    apart = curves.separations(cycle)
    for index, cell in enumerate(curves.cells_between(claim.cells, cycle)):
        with within(f"cell {index}"):
            _exists(claim, cycle, [_frozen(model, cell) for model in cycle])
            curves.check_primitive(apart, cell, exact(claim.offset))
    return Theorem("flip", _ends(claim, cycle, -1), FlipFacts.of(evidence.archive))


def check_fold(claim: Fold, evidence: Evidence) -> Theorem:
    cycle = _cycle(claim, evidence)
    require(all(m.probe and not m.probe.direction for m in cycle), "a fold needs probes along the parameter")
    require(claim.reader.shape == (evidence.dimension,), "the reader does not have shape (D)")
    side = _turns(claim)
    _distinct(claim, cycle)
    reader = Matrix.of(entries(claim.reader)).T
    for index, cell in enumerate(curves.cells_between(claim.cells, cycle)):
        with within(f"cell {index}"):
            steps = [_bordered(model, cell, reader * mpq(t == 0)) for t, model in enumerate(cycle)]
            _exists(claim, cycle, steps)
    outer = (above if side > 0 else below)(claim.outer.fraction, DIGITS)
    return Theorem("fold", _ends(claim, cycle, 1), FoldFacts.of(evidence.archive), {"outer": outer})


def _cycle(claim: Bifurcation, evidence: Evidence) -> list[Curved]:
    curves.check_interval(claim, claim.phases[0], evidence)
    cycle = curves.cycle_of(claim.phases, evidence)
    evidence.wording(token_ids(cycle), claim.text)
    return cycle


def _exists(claim: Bifurcation, cycle: Sequence[Curved], steps: Sequence[Frozen]) -> None:
    check_existence(steps, [model.gap for model in cycle], exact(claim.radius), exact(claim.offset))


def _frozen(model: Curved, cell: Cell) -> Frozen:
    """A(s) at the first term of its restriction, with the other terms in δ."""
    (left, right), core = model.factors(), restricted(cell, model.core())
    error = model.jacobian_error + curves.stretch(left) * curves.stretch(right) * curves.tail(core)
    return Frozen(left @ model.terms(core[:1])[0], right, model, error)


def _bordered(model: Curved, cell: Cell, reader: Matrix) -> Frozen:
    """The step of Lemma 28 on (x, t), whose matrix has the rows (A, w) and (−readerᵀ, 1)."""
    assert model.probe
    step, image = _frozen(model, cell), restricted(cell, curves.rows_of(model.probe.image))
    zeros, one, (size, rank) = Matrix.zeros, Matrix.identity(1), step.left.shape
    left = Matrix.blocks([[step.left, image[:1].T, zeros(size, 1)], [zeros(1, rank), zeros(1, 1), one]])
    right = Matrix.blocks([[step.right, zeros(size, 1), -reader], [zeros(1, rank), one, one]])
    error = step.jacobian_error + exact(model.probe.error) + curves.tail(image)
    return Frozen(left, right, model, error)


def _turns(claim: Fold) -> int:
    """The last line of Lemma 28's conditions. Returns 1 for a maximum and −1 for a minimum."""
    side = 1 if exact(claim.outer) < exact(claim.low) else -1
    terms, outer, offset = side * entries(claim.parameter), side * exact(claim.outer), exact(claim.offset)
    low, high = sorted((side * exact(claim.low), side * exact(claim.high)))
    less(outer, low, "outer lies outside [low, high] (Lemma 28)")
    at_most(max(at_end(terms, 1), at_end(terms, -1)) + offset, outer, "λ(±1) + r₀ ≤ outer (Lemma 28)")
    at_most(low, at_end(terms[::2], -1) - offset, "low ≤ λ(0) − r₀ (Lemma 28)")
    a = [*cheb2poly(terms), mpq(0), mpq(0)]
    m = -a[2] - sum(map(abs, a[3:]))
    less(0, m, "0 < m (Lemma 28)")
    at_most(a[0] + a[1] ** 2 / (4 * m) + offset, high, "a_0 + a_1² / (4m) + r₀ ≤ high (Lemma 28)")
    return side


def _distinct(claim: Fold, cycle: Sequence[Curved]) -> None:
    """The reader tells the cycles apart, and none is a rotation of another or of itself."""
    first = cycle[0].center()
    b = [*np.abs(first @ entries(claim.reader)), mpq(0)]
    less(sum((j * j * b[j] for j in range(2, len(b))), mpq(0)), b[1], "Σ j² |b_j| < |b_1| (Lemma 28)")

    def wander(center: np.ndarray) -> mpq:
        return sum((root(term @ term) for term in center[1:]), exact(claim.offset))

    for t in range(1, len(cycle)):
        other = cycle[t].center()
        apart = root_below(squared_distance(first[0], other[0]))
        less(wander(first) + wander(other), apart, f"⟦c_0⟧′ + ⟦c_{t}⟧′ + 2r₀ < ‖c_0,0 − c_{t},0‖ (Lemma 28)")


def _ends(claim: Bifurcation, cycle: Sequence[Curved], critical: int) -> list[OrbitFacts]:
    """The orbits at s = −1 and s = 1, whose real multipliers lie on both sides of the `critical` one."""
    orbits = []
    for side, end in zip((-1, 1), claim.ends, strict=True):
        with within(f"the end s = {side}"):
            check_end(end, cycle, side, exact(claim.offset))
            less(exact(end.rest), 1, "rest < 1")
            low, high = sorted((critical * end.low.fraction, critical * end.high.fraction))
            require(low > 1 or 0 < low <= high < 1, f"the multiplier is not clear of 0 and {critical}")
        radius = claim.radius.fraction if isinstance(claim, Flip) else None
        stability, bound = "unstable" if low > 1 else "attracting", max(high, end.rest.fraction)
        orbits.append(OrbitFacts.of(claim.phases, claim.text, stability, bound, radius))
    require(orbits[0].stability != orbits[1].stability, f"the multiplier does not cross {critical}")
    return orbits


def check_end(end: End, cycle: Sequence[Curved], side: int, offset: mpq) -> None:
    """At s = side, a cycle within `offset` ≤ R of the centers has the stated multipliers."""
    period, steps = len(cycle), [_at_end(model, side) for model in cycle]
    frames = [Frame(frame, cycle[0].dimension, 1) for frame in counted(end.frames, period, "frames")]
    apertures = positive(end.apertures, period, "apertures")
    rates, norms = around(end.norms, steps, frames)
    sign, least, most, rest = 1, mpq(1), mpq(1), mpq(1)
    for t, (model, step) in enumerate(zip(cycle, steps, strict=True)):
        with within(f"phase {t}"):
            following, a = (t + 1) % period, apertures[t]
            after, norm = frames[following], norms[following]
            crossing, delta = Crossing(step, frames[t], after, norm), model.deviation(offset)
            if model.probe and model.probe.direction:
                along = end_of(model.probe.direction, side)
                require(bool((entries(end.frames[t].exits)[:, 0] == along).all()), "the exits are not v(s)")
                image = Matrix.of(end_of(model.probe.image, side)).T
                error = exact(model.probe.error) + model.growth * offset
            else:
                left, right = (factor.at(FINE) for factor in step.factors())
                image, error = left @ (right.T @ frames[t].exits), delta * crossing.eta
            stretch = after.readers.T @ image
            middle = int(stretch.mid[0, 0]) * power(stretch.exponent)
            chi = crossing.chi + crossing.phi * delta
            width = stretch.radius + crossing.phi * error + chi * a
            less(width, abs(middle), "0 ∉ J (Lemma 26)")
            q = lipschitz(rates[t], norm.kappa, delta)
            across = norm.kappa * ((image - after.exits * stretch).norm + error) + q * a
            inequality = "κ′ (‖w − ΛE′‖ + δ′) + q a ≤ a′ min |J| (Lemma 26)"
            at_most(across, apertures[following] * (abs(middle) - width), inequality)
            sign = sign if middle > 0 else -sign
            least, most = down(least * (abs(middle) - width)), up(most * (abs(middle) + width))
            rest = up(rest * (q + apertures[following] * chi))
    low, high = sorted((sign * least, sign * most))
    at_most(exact(end.low), low, "low ≤ ∏ J (Lemma 26)")
    at_most(high, exact(end.high), "∏ J ≤ high (Lemma 26)")
    at_most(rest, exact(end.rest), "∏ (q + a′χ̃) ≤ rest (Lemma 26)")


def _at_end(model: Curved, side: int) -> Frozen:
    rows, (left, right) = model.core(), model.factors()
    (core,) = model.terms(Matrix(side ** np.arange(rows.shape[0])[None], 0) @ rows)
    return Frozen(left @ core, right, model, model.jacobian_error)
