"""Periodic orbits (Lemmas 10 to 13), and the part of Lemma 13a that needs no network.

Each step of a tube is left for the second level to confirm.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from gmpy2 import is_prime, mpq

from audits.arithmetic.matrices import FINE, Matrix
from audits.arithmetic.rationals import at_most, exact, less, up
from audits.first_level.evidence import (
    Evidence,
    Local,
    Step,
    counted,
    matrix,
    positive,
    squared_distance,
    token_ids,
)
from audits.first_level.norms import Adapted, around, lipschitz
from audits.outcomes.failures import require, within
from audits.outcomes.results import OrbitFacts, Theorem
from audits.planning.precision import resolvent
from witnesses.records.claims import Attracting, Orbit, Orbits, Section, Tube, Unstable
from witnesses.records.subjects import LanguageModel
from witnesses.statements.orbits import OrbitsFacts


def check(claim: Orbits, evidence: Evidence) -> Theorem:
    facts = []
    for index, orbit in enumerate(claim.orbits):
        with within(f"orbit {index}"):
            facts.append(check_orbit(orbit, evidence, tokens_needed=True)[0])
    for (i, first), (j, second) in itertools.combinations(enumerate(claim.orbits), 2):
        if len(first.models) == len(second.models):
            center = evidence.models[first.models[0]].center()
            nearest = min(squared_distance(center, evidence.models[k].center()) for k in second.models)
            apart = exact(first.offset) + exact(second.offset)
            less(apart**2, nearest, f"orbits {i} and {j}: (r₀ + r₀′)² < ‖c_0 − c′_j‖² (Lemma 11)")
    return Theorem("orbits", facts, OrbitsFacts.of(evidence.archive))


def check_orbit(orbit: Orbit, evidence: Evidence, *, tokens_needed: bool) -> tuple[OrbitFacts, list[Adapted]]:
    """Everything that the record states. Also returns the cone norms of an unstable orbit."""
    cycle = evidence.chain(orbit.models, tokens_needed=tokens_needed)
    evidence.budget.reserve(evidence.dimension, cycle)
    evidence.wording(token_ids(cycle), orbit.text)
    period, offset, stability = len(cycle), exact(orbit.offset), orbit.stability
    gaps = [cycle[t].gap(cycle[(t + 1) % period]) for t in range(period)]
    check_existence(cycle, gaps, exact(orbit.radius), offset)
    check_primitive(cycle, offset, "r₀")
    with within("multipliers"):
        _multipliers(orbit, cycle)
    cones = []
    if isinstance(stability, Attracting):
        with within("basin"):
            _attracts(stability, cycle, gaps, offset)
        if stability.tube:
            with within("the tube"):
                check_tube(stability.tube, orbit.models, cycle[0], None, evidence)
    elif isinstance(stability, Unstable):
        from audits.first_level.frames import check_unstable

        with within("instability"):
            cones = check_unstable(stability, cycle, offset)
    return OrbitFacts.of_orbit(evidence.archive, orbit), cones


def check_primitive(cycle: Sequence[Local], distance: mpq, name: str) -> None:
    """Lemma 11, for an orbit within `distance` of the centers. Messages call that distance `name`."""
    for prime in range(2, (period := len(cycle)) + 1):
        if period % prime == 0 and is_prime(prime):
            apart = squared_distance(cycle[0].center(), cycle[period // prime].center())
            less(4 * distance**2, apart, f"(2{name})² < ‖c_0 − c_{period // prime}‖² (Lemma 11)")


def check_existence(cycle: Sequence[Step], gaps: list[mpq], radius: mpq, offset: mpq) -> None:
    """Lemma 10: exactly one cycle lies within `radius` of the centers, and it lies within `offset`."""
    at_most(0, offset, "0 ≤ r₀")
    at_most(offset, radius, "r₀ ≤ r (Lemma 10)")
    at_most(radius, min(model.radius for model in cycle), "r ≤ R (Lemma 10)")
    norm = Adapted.euclidean(mpq(0), cycle[0].dimension)
    kappas = []  # κ_p, …, κ_1
    for model in reversed(cycle):
        kappas.append(norm.kappa)
        norm = norm.before(model, mpq(1))

    inverse = current = resolvent(cycle).center
    sizes, defect = [], mpq(0)  # ‖B_j‖ from j = p − 1 down
    for j in reversed(range(len(cycle))):
        sizes.append(norm.of(current))
        left, right = cycle[j].factors()
        product = current @ left @ right.T
        current = product.center
        defect += product.radius if j else (Matrix.identity(inverse.shape[0]) - inverse + product).norm
    epsilon = norm.kappa * defect
    less(epsilon, 1, "ε < 1 (Lemma 10)")

    g = [up((size + kappa) / (1 - epsilon)) for size, kappa in zip(sizes, kappas, strict=True)][::-1]
    y = sum(weight * gap for weight, gap in zip(g, gaps, strict=True))
    z = sum(weight * model.deviation(radius) for weight, model in zip(g, cycle, strict=True))
    less(y + z * radius, radius, "Y + Z r < r (Lemma 10)")
    at_most(y, (1 - z) * offset, "Y ≤ (1 − Z) r₀ (Lemma 10)")


def _multipliers(orbit: Orbit, cycle: Sequence[Local]) -> None:
    """Lemma 12: ∏ q_t(δ_t(r₀)) bounds every multiplier."""
    rates, norms = around(orbit.norms, cycle)
    bound = mpq(1)
    for t, model in enumerate(cycle):
        bound = up(bound * lipschitz(rates[t], norms[t + 1].kappa, model.deviation(exact(orbit.offset))))
    at_most(bound, exact(orbit.multiplier_bound), "∏ q_t ≤ multiplier_bound (Lemma 12)")


def _attracts(claim: Attracting, cycle: Sequence[Local], gaps: list[mpq], offset: mpq) -> None:
    """Lemma 13: F maps each set into the next and contracts them, and each holds its basin ball."""
    sizes = positive(claim.sizes, len(cycle), "sizes")
    radii = positive(claim.radii, len(cycle), "basin radii")
    rates, norms = around(claim.norms, cycle)
    product = mpq(1)
    for t, (model, size) in enumerate(zip(cycle, sizes, strict=True)):
        with within(f"phase {t}"):
            at_most(size, model.radius, "s ≤ R (Lemma 13)")
            q = lipschitz(rates[t], norms[t + 1].kappa, model.deviation(size))
            image = q * size + norms[t + 1].kappa * gaps[t]
            at_most(image, sizes[(t + 1) % len(cycle)], "q s + κ′ gap ≤ s′ (Lemma 13)")
            at_most(norms[t].kappa * offset, size, "κ r₀ ≤ s (Lemma 13)")
            at_most(norms[t].kappa * radii[t], size, "κ r_t ≤ s (Lemma 13)")
            product = up(product * q)
    at_most(product, exact(claim.contraction), "∏ q_t ≤ q (Lemma 13)")
    less(exact(claim.contraction), 1, "q < 1 (Lemma 13)")


class Shape:
    """The ellipsoid with the matrix axes · axesᵀ + floor² · I."""

    def __init__(self, saved: Section, dimension: int) -> None:
        shape, self.saved, self.floor = saved.axes.shape, saved, exact(saved.floor)
        require(len(shape) == 2 and dimension == shape[0] >= shape[1], "the axes do not have shape (D, rank)")
        less(0, self.floor, "0 < the floor")

    def axes(self) -> Matrix:
        return matrix(self.saved.axes, FINE)

    def gram(self) -> Matrix:
        axes = self.axes()
        return (axes @ axes.T).plus_identity(self.floor**2)


class Passage(NamedTuple):
    """The claim that runs with these errors go from one shape into the next, and write the model's token."""

    here: Shape
    there: Shape
    gap: mpq
    shares: list[mpq]
    logit_error: mpq
    state_error: mpq


def check_tube(
    tube: Tube, indices: Sequence[int], end: Local, last: Section | None, evidence: Evidence
) -> None:
    """A tube about these models, whose last step leads into the section `last` about `end`.

    Without one it leads into its own first section.
    """
    require(isinstance(evidence.subject, LanguageModel), "only a language model has logits")
    chain = evidence.chain(indices, tokens_needed=True)
    errors = positive([tube.logit_tolerance, tube.state_tolerance], 2, "tolerances")
    sections = counted(tube.sections, len(chain), "sections")
    shapes = [Shape(saved, evidence.dimension) for saved in (*sections, last or sections[0])]
    for t, (index, following) in enumerate(zip(indices, [*chain[1:], end], strict=True)):
        with within(f"section {t}"):
            shares = positive(tube.sections[t].shares, 4, "shares")
            at_most(sum(shares), 1, "the sum of the shares ≤ 1 (Lemma 13a)")
            gap = chain[t].gap(following)
            if last is None:
                less(gap, errors[1], "gap < η (Lemma 13a)")
            at_most(errors[1], shapes[t].floor, "η ≤ the floor (Lemma 13a)")
            require(index not in evidence.passages, f"local model {index} already has a section")
            evidence.passages[index] = Passage(shapes[t], shapes[t + 1], gap, shares, *errors)
