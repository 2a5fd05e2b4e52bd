"""Windows and regions: an attracting orbit at every point of a box of one or two sides (Lemma 25)."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.chebyshev import combined, polynomials, regrouped
from audits.arithmetic.matrices import Matrix
from audits.arithmetic.rationals import at_most, entries, exact, less, magnitude, power, root, up
from audits.first_level import curves
from audits.first_level.curves import Cell, Curved, Sides, restricted, sides_of
from audits.first_level.evidence import Evidence, token_ids
from audits.first_level.norms import lipschitz, read_norms
from audits.outcomes.failures import require, within
from audits.outcomes.results import OrbitFacts, Theorem
from witnesses.records.intervals import Patch, Region, Tile, Window
from witnesses.records.subjects import LanguageModel
from witnesses.statements.intervals import RegionFacts, WindowFacts

GUARD = 64  # bits of a center at a joint, beyond those of the radius
NEGLIGIBLE = power(-40)  # a term of a sweep with a smaller weight is bounded by its norm


class Phase(NamedTuple):
    """What all cells of one phase share."""

    model: Curved
    core: Matrix
    gram: Matrix  # UᵀU
    coupling: Matrix  # K
    stretch: mpq  # ν(V)


def check_window(claim: Window, evidence: Evidence) -> Theorem:
    starts = [exact(piece.low) for piece in claim.pieces]
    require(starts == sorted(starts), "the pieces are not in order")
    return Theorem("window", [_orbit(claim.region(), evidence)], WindowFacts.of(evidence.archive))


def check_region(claim: Region, evidence: Evidence) -> Theorem:
    return Theorem("region", [_orbit(claim, evidence)], RegionFacts.of(evidence.archive))


def _orbit(claim: Region, evidence: Evidence) -> OrbitFacts:
    pieces, bound, whole = claim.pieces, exact(claim.multiplier_bound), sides_of(claim.box)
    curves.check_box(claim, whole, pieces[0].phases[0], evidence)
    less(bound, 1, "q < 1 (Lemma 25)")
    boxes = [sides_of(piece.box) for piece in pieces]
    curves.check_tiling(boxes, whole, "the pieces do not fill the claim's range exactly")
    written = [[model.token and model.token.id for model in piece.phases] for piece in pieces]
    cycles: list[list[Curved]] = []
    for index, piece in enumerate(pieces):
        with within(f"piece {index}"):
            cycles.append(curves.cycle_of(piece.phases, evidence, len(whole)))
            if isinstance(evidence.subject, LanguageModel):
                require(token_ids(cycles[-1]) is not None, "a curve model has no token")
            require(not any(model.probe for model in cycles[-1]), "a window or a region has no probes")
            require(written[index] == written[0], "its period or its tokens differ from those of piece 0")
            _holds(piece, cycles[-1], bound)
    for i, j in combinations(range(len(pieces)), 2):
        shared = [(max(a[0], b[0]), min(a[1], b[1])) for a, b in zip(boxes[i], boxes[j], strict=True)]
        if all(low <= high for low, high in shared):
            with within(f"pieces {i} and {j}"):
                _joined(pieces[i], pieces[j], shared)
    evidence.wording(token_ids(cycles[0]), claim.text)

    radius = min(piece.radius.fraction for piece in pieces)
    stated = claim.text, "attracting", claim.multiplier_bound.fraction, radius
    return min((OrbitFacts.of(piece.phases, *stated) for piece in pieces), key=lambda x: x.min_margin or 0)


def _joined(first: Tile, second: Tile, shared: Sides) -> None:
    """The two pieces hold the same cycle at the lowest corner of what they share, and so on all of it."""

    def center(piece: Tile) -> Balls:
        """In balls, since the exact powers of a long fraction are far longer."""
        curve = piece.phases[0].center
        bits = GUARD + max(-magnitude(exact(piece.radius)), 0) + max(8 * curve.width + curve.exponent, 0)
        terms = Balls.of(entries(curve), bits)
        for (value, _), (low, high) in zip(shared, sides_of(piece.box), strict=True):
            s = Balls.of((2 * value - low - high) / (high - low), bits)[None]
            terms = combined(Balls.join(polynomials(s, terms.shape[0]), 1), terms)[0]
        return terms

    room = max(exact(a.radius) - exact(b.offset) for a, b in ((first, second), (second, first)))
    distance = (center(first) - center(second)).norm()
    at_most(distance, room, "the same branch: ‖c_0 − c_0′‖ ≤ r − r₀′ (Lemma 25)")


def _holds(piece: Tile, cycle: Sequence[Curved], bound: mpq) -> None:
    size, radius, offset = exact(piece.size), exact(piece.radius), exact(piece.offset)
    less(0, offset, "0 < r₀ (Lemma 25)")
    at_most(offset, radius, "r₀ ≤ r (Lemma 25)")
    at_most(size, min(model.radius for model in cycle), "S ≤ R (Lemma 25)")
    factors, phases = [model.factors() for model in cycle], []
    for t, (model, (left, right)) in enumerate(zip(cycle, factors, strict=True)):
        following = factors[(t + 1) % len(cycle)][1]
        phases.append(Phase(model, model.core(), left.T @ left, following.T @ left, curves.stretch(right)))
    apart, cells = curves.separations(cycle), curves.cells_of((cell.box for cell in piece.cells), cycle)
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


def _norms(phases: Sequence[Phase], cell: Cell, saved: Patch) -> tuple[list[mpq], list[mpq]]:
    """The rates and the κ_t of one cell."""
    share, period = exact(saved.share), len(phases)
    require(0 < share < 1, "the share is not between 0 and 1")
    rates, ceiling = read_norms(saved.norms, period)
    steps = [_weighted(phase, cell, share, rate) for phase, rate in zip(phases, rates, strict=True)]
    inner, sizes = Matrix.identity(phases[0].model.rank) * ceiling**2, [mpq(0)] * period
    for _ in range(saved.norms.sweeps):
        for t, phase in reversed(list(enumerate(phases))):
            middle, (row, column, rest) = phase.gram + phase.coupling.T @ (inner @ phase.coupling), steps[t]
            total = column.T @ _one_below_another(middle @ row)
            inner = total.widened(rest * middle.norm).ceiling()
            sizes[t] = inner.norm
    at_most(sizes[0], ceiling**2, "‖G_0‖ ≤ C² (Lemma 25)")
    return rates, [root(1 + phase.stretch**2 * size) for phase, size in zip(phases, sizes, strict=True)]


def _weighted(phase: Phase, cell: Cell, share: mpq, rate: mpq) -> tuple[Matrix, Matrix, mpq]:
    """The terms C_j that matter, each times at least the root of its weight 1 / (π_j θ²), side by side and
    one below another. Then Σ weight · ‖C_j‖² over the others."""
    model, terms, rest = phase.model, [], mpq(0)
    restriction = model.terms(restricted(cell, phase.core, model.counts))
    for j, term in zip(np.ndindex(model.counts), restriction, strict=True):
        weight = 1 / ((share * power(-sum(j)) / (2 ** len(j) - 1) if any(j) else 1 - share) * rate**2)
        if any(j) and weight * term.norm**2 < NEGLIGIBLE:
            rest += up(weight * term.norm**2)
        else:
            terms.append((term * root(weight)).at(model.bits))
    return Matrix.blocks([terms]), Matrix.stacked(terms), rest


def _one_below_another(row: Matrix) -> Matrix:
    """The square blocks of a matrix."""
    return regrouped(row, lambda x: x.reshape(len(x), -1, len(x)).swapaxes(0, 1).reshape(-1, len(x)))
