"""One attracting orbit over a whole interval of a parameter: Lemma 25."""

from collections.abc import Sequence
from typing import NamedTuple

from gmpy2 import mpq

from audits.arithmetic.matrices import Matrix
from audits.arithmetic.rationals import at_most, exact, less, power, root, up
from audits.first_level import curves
from audits.first_level.curves import Cell, Curved
from audits.first_level.evidence import Evidence, squared_distance, token_ids
from audits.first_level.norms import lipschitz, read_norms
from audits.outcomes.failures import require, within
from audits.outcomes.results import OrbitFacts, Theorem
from witnesses.records import intervals
from witnesses.records.subjects import LanguageModel
from witnesses.statements.intervals import WindowFacts

NEGLIGIBLE = power(-40)  # a term of a sweep with a smaller weight is bounded by its norm


class Phase(NamedTuple):
    """What all cells of one phase share."""

    model: Curved
    core: Matrix
    gram: Matrix  # UᵀU
    coupling: Matrix  # K
    stretch: mpq  # ν(V)


def check(claim: intervals.Window, evidence: Evidence) -> Theorem:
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


def _norms(phases: Sequence[Phase], cell: Cell, saved: intervals.Cell) -> tuple[list[mpq], list[mpq]]:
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


def _weighted(phase: Phase, cell: Cell, share: mpq, rate: mpq) -> tuple[list[tuple[Matrix, mpq]], mpq]:
    """The terms C_j that matter with their weights 1 / (π_j θ²), and Σ weight · ‖C_j‖² over the others."""
    terms, rest = [], mpq(0)
    for j, term in enumerate(phase.model.terms(cell.restricted(phase.core))):
        weight = 1 / ((share * power(-j) if j else 1 - share) * rate**2)
        if weight * term.norm**2 < NEGLIGIBLE:
            rest += up(weight * term.norm**2)
        else:
            terms.append((term.at(phase.model.bits), weight))
    return terms, rest
