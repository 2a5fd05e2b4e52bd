"""The claims about an interval of a parameter: windows (Lemma 25), and flips and folds (Lemmas 26 to 28)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from gmpy2 import mpq
from numpy.polynomial.chebyshev import cheb2poly

from audits.arithmetic.chebyshev import at_end
from audits.arithmetic.matrices import FINE, Matrix
from audits.arithmetic.rationals import at_most, down, entries, exact, less, power, root, root_below, up
from audits.first_level import curves
from audits.first_level.curves import Curved, end_of, restricted
from audits.first_level.evidence import Evidence, Step, counted, positive, squared_distance, token_ids
from audits.first_level.frames import Crossing, Frame
from audits.first_level.norms import around, lipschitz, read_norms
from audits.first_level.orbits import check_existence
from audits.outcomes.failures import require, within
from audits.outcomes.results import OrbitFacts, Theorem
from witnesses.records import intervals
from witnesses.records.intervals import Bifurcation, End, Flip, Fold
from witnesses.records.subjects import LanguageModel
from witnesses.statements.display import above, below
from witnesses.statements.intervals import DIGITS, FlipFacts, FoldFacts, WindowFacts

NEGLIGIBLE = power(-40)  # a term of a sweep with a smaller weight is bounded by its norm


class Phase(NamedTuple):
    """What all cells of one phase share."""

    model: Curved
    core: Matrix
    gram: Matrix  # UᵀU
    coupling: Matrix  # K
    stretch: mpq  # ν(V)


def check_window(claim: intervals.Window, evidence: Evidence) -> Theorem:
    pieces, bound = claim.pieces, exact(claim.multiplier_bound)
    curves.check_interval(claim, pieces[0].phases[0], evidence)
    less(bound, 1, "q < 1 (Lemma 25)")
    require(exact(pieces[0].low) == exact(claim.low), "the first piece does not begin at `low`")
    require(exact(pieces[-1].high) == exact(claim.high), "the last piece does not end at `high`")
    cycles: list[list[Curved]] = []
    for index, piece in enumerate(pieces):
        with within(f"piece {index}"):
            cycles.append(curves.cycle_of(piece.phases, evidence))
            if isinstance(evidence.subject, LanguageModel):
                require(token_ids(cycles[-1]) is not None, "a curve model has no token")
            require(not any(model.probe for model in cycles[-1]), "a window has no probes")
            if index:
                _joined(pieces[index - 1], piece)
            _holds(piece, cycles[-1], bound)
    evidence.wording(token_ids(cycles[0]), claim.text)

    radius = min(piece.radius.fraction for piece in pieces)
    stated = claim.text, "attracting", claim.multiplier_bound.fraction, radius
    orbit = min((OrbitFacts.of(piece.phases, *stated) for piece in pieces), key=lambda x: x.min_margin or 0)
    return Theorem("window", [orbit], WindowFacts.of(evidence.archive))


def _joined(before: intervals.Piece, after: intervals.Piece) -> None:
    """The two pieces share a value of λ, and hold the same cycle there."""
    require(exact(before.high) == exact(after.low), "it does not begin where the piece before it ends")
    first, second = ([model.token and model.token.id for model in x.phases] for x in (before, after))
    require(first == second, "its period or its tokens differ from those of the piece before it")
    ends = curves.end_of(before.phases[0].center, 1), curves.end_of(after.phases[0].center, -1)
    room = max(exact(a.radius) - exact(b.offset) for a, b in ((before, after), (after, before)))
    at_most(root(squared_distance(*ends)), room, "the same branch: ‖c_0 − c_0′‖ ≤ r − r₀′ (Lemma 25)")


def _holds(piece: intervals.Piece, cycle: Sequence[Curved], bound: mpq) -> None:
    size, radius, offset = exact(piece.size), exact(piece.radius), exact(piece.offset)
    less(exact(piece.low), exact(piece.high), "low < high")
    less(0, offset, "0 < r₀ (Lemma 25)")
    at_most(offset, radius, "r₀ ≤ r (Lemma 25)")
    at_most(size, min(model.radius for model in cycle), "S ≤ R (Lemma 25)")
    factors, phases = [model.factors() for model in cycle], []
    for t, (model, (left, right)) in enumerate(zip(cycle, factors, strict=True)):
        following = factors[(t + 1) % len(cycle)][1]
        phases.append(Phase(model, model.core(), left.T @ left, following.T @ left, curves.stretch(right)))
    apart, cells = curves.separations(cycle), curves.cells_of([cell.end for cell in piece.cells], cycle)
    for index, (saved, cell) in enumerate(zip(piece.cells, cells, strict=True)):
        with within(f"cell {index}"):
            rates, kappas = _norms(phases, cell, saved)
            product = mpq(1)
            for t, model in enumerate(cycle):
                with within(f"phase {t}"):
                    kappa = kappas[(t + 1) % len(cycle)]
                    q = lipschitz(rates[t], kappa, model.deviation(size))
                    at_most(q * offset + kappa * model.gap, offset, "q r₀ + κ′ gap ≤ r₀ (Lemma 25)")
                    at_most(kappas[t] * radius, size, "κ r ≤ S (Lemma 25)")
                    product = up(product * q)
            at_most(product, bound, "∏ q_t ≤ q (Lemma 25)")
            curves.check_primitive(apart, cell, offset)


def _norms(phases: Sequence[Phase], cell: Matrix, saved: intervals.Cell) -> tuple[list[mpq], list[mpq]]:
    """The rates and the κ_t of one cell."""
    share, period = exact(saved.share), len(phases)
    require(0 < share < 1, "the share is not between 0 and 1")
    rates, ceiling = read_norms(saved.norms, period)
    steps = [_weighted(phase, cell, share, rate) for phase, rate in zip(phases, rates, strict=True)]
    inner, sizes = Matrix.identity(phases[0].model.rank) * ceiling**2, [mpq(0)] * period
    for _ in range(saved.norms.sweeps):
        for t, phase in reversed(list(enumerate(phases))):
            middle, (terms, rest) = phase.gram + phase.coupling.T @ (inner @ phase.coupling), steps[t]
            total = Matrix.identity(phase.model.rank) * up(rest * middle.norm)
            inner = sum((term.T @ (middle @ term) * weight for term, weight in terms), total).ceiling()
            sizes[t] = inner.norm
    at_most(sizes[0], ceiling**2, "‖G_0‖ ≤ C² (Lemma 25)")
    return rates, [root(1 + phase.stretch**2 * size) for phase, size in zip(phases, sizes, strict=True)]


def _weighted(phase: Phase, cell: Matrix, share: mpq, rate: mpq) -> tuple[list[tuple[Matrix, mpq]], mpq]:
    """The terms C_j that matter with their weights 1 / (π_j θ²), and Σ weight · ‖C_j‖² over the others."""
    terms, rest = [], mpq(0)
    for j, term in enumerate(phase.model.terms(restricted(cell, phase.core))):
        weight = 1 / ((share * power(-j) if j else 1 - share) * rate**2)
        if weight * term.norm**2 < NEGLIGIBLE:
            rest += up(weight * term.norm**2)
        else:
            terms.append((term.at(phase.model.bits), weight))
    return terms, rest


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
    for index, cell in enumerate(curves.cells_of(claim.cells, cycle)):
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
    for index, cell in enumerate(curves.cells_of(claim.cells, cycle)):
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


def _frozen(model: Curved, cell: Matrix) -> Frozen:
    """A(s) at the first term of its restriction, with the other terms in δ."""
    (left, right), core = model.factors(), restricted(cell, model.core())
    error = model.jacobian_error + curves.stretch(left) * curves.stretch(right) * curves.tail(core)
    return Frozen(left @ model.terms(core[:1])[0], right, model, error)


def _bordered(model: Curved, cell: Matrix, reader: Matrix) -> Frozen:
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
