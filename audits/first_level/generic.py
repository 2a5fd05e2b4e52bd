"""Generic flips, folds and cusps (Lemmas G3 to G7). Lemmas G1 and G4 are left for the second level."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from gmpy2 import mpq
from msgspec.structs import replace

from audits.arithmetic.intervals import Span, determinant
from audits.arithmetic.rationals import at_most, composed, entries, exact, hypot, less, power, root, up
from audits.first_level.curves import check_varied
from audits.first_level.evidence import (
    Evidence,
    Local,
    check_subject,
    counted,
    positive,
    token_ids,
)
from audits.first_level.frames import Frame
from audits.first_level.norms import around, lipschitz
from audits.first_level.orbits import check_primitive
from audits.outcomes.failures import require, within
from audits.outcomes.results import OrbitFacts, Theorem, fraction
from witnesses.numbers import Array, Dyadic
from witnesses.records import claims
from witnesses.records.generic import Generic
from witnesses.records.subjects import LanguageModel, Subject
from witnesses.statements.generic import GenericFacts

SMALL, SCALE, HALF = power(-40), power(-36), mpq(1, 2)


class Line(NamedTuple):
    """The terms of u from the power 1 on, and the direction of the parameters."""

    readings: tuple[int, ...]
    direction: tuple[int, ...]


class Layout(NamedTuple):
    """The parameters move with τ^delay, and the next lap is the same line at `sign` times τ."""

    lines: list[Line]
    order: int
    delay: int = 1
    sign: int = 1


_CUSP = [Line((s, 0, 0), direction) for direction in ((1, 0), (0, 1)) for s in (1, -1, 0)]
LAYOUTS = {
    "fold": Layout([Line((1, 0), (0,)), Line((1, 0), (1,)), Line((-1, 0), (1,))], 2),
    "flip": Layout([Line((1, 0, 0), (0,)), Line((1, 1, 0), (0,)), Line((1, 0, 0), (1,))], 3, 2, -1),
    "cusp": Layout([Line((1, 0, 0), (0, 0)), *_CUSP], 3),
}


def states(claim: Generic, phase: int) -> np.ndarray:
    """The polynomials of one phase, by (line, power, coordinate)."""
    terms, center = entries(claim.terms[phase]), entries(claim.models[phase].center)
    return np.concatenate([np.broadcast_to(center, terms[:, :1].shape), terms], axis=1)


def reduced(claim: Generic) -> np.ndarray:
    """The polynomials g̃, by (line, power)."""
    return np.insert(entries(claim.reduced), 0, mpq(0), axis=1)


def targets(claim: Generic, phase: int) -> np.ndarray:
    """What Lemma G4 says that Φ makes of the states of a phase."""
    if phase + 1 < len(claim.models):
        return states(claim, phase + 1)
    first, layout = states(claim, 0), LAYOUTS[claim.event]
    signs = np.array([[layout.sign**j] for j in range(layout.order + 1)], object)
    return first * signs + reduced(claim)[:, :, None] * first[0, 1]


def _subject_at(claim: Generic, subject: Subject) -> Subject:
    if not isinstance(subject, LanguageModel):
        return subject
    for varied, mantissa in zip(claim.varied, claim.parameters.integers().tolist(), strict=True):
        value = Dyadic(mantissa, claim.parameters.exponent)
        if isinstance(varied, int):
            steering = [replace(x, alpha=value) if i == varied else x for i, x in enumerate(subject.steering)]
            subject = replace(subject, steering=steering)
        elif varied == "blend":
            subject = replace(subject, blend=subject.blend and replace(subject.blend, weight=value))
        else:
            subject = replace(subject, **{"memory" if varied == "memory" else "temperature": value})
    return subject


def at_center(claim: Generic, evidence: Evidence) -> Evidence:
    """The claim's local models, with the map at the claim's own parameters as their subject."""
    archive = replace(evidence.archive, subject=_subject_at(claim, evidence.subject), models=claim.models)
    check_subject(archive)
    return Evidence(archive, evidence.bits, evidence.budget)


def _well_formed(claim: Generic, evidence: Evidence) -> list[Local]:
    require(len(set(claim.varied)) == len(claim.varied), "a parameter is varied twice")
    radius = exact(claim.radius)
    less(0, radius, "0 < R")
    for varied, value in zip(claim.varied, entries(claim.parameters), strict=True):
        check_varied(evidence.subject, varied, value - radius, value + radius)
    if not isinstance(evidence.subject, LanguageModel):
        require(claim.varied == (None, 1)[: len(claim.varied)], "a custom map has no such parameter")
    own = at_center(claim, evidence)
    cycle = own.chain(range(len(claim.models)), tokens_needed=True)
    lines, order, delay, _ = LAYOUTS[claim.event]
    shape = len(lines), order, own.dimension
    fitting = all(terms.shape == shape for terms in counted(claim.terms, len(cycle), "arrays of terms"))
    require(fitting, f"the terms do not have shape {shape}")
    early = (terms.integers()[:, : delay - 1] for terms in claim.terms)
    require(all((x == x[0]).all() for x in early), "the lines part too early (Lemma G4)")
    require(claim.reduced.shape == shape[:2], f"`reduced` does not have shape {shape[:2]}")
    require(claim.reader.shape == shape[2:], f"the reader does not have shape {shape[2:]}")
    for errors in counted(claim.errors, shape[0], "lists of errors"):
        at_most(max(positive(errors, shape[1] + 1, "errors")), 1, "ε ≤ 1")
    evidence.budget.reserve(own.dimension, cycle)
    evidence.wording(token_ids(cycle), claim.text)
    return cycle


def _gain(claim: Generic, cycle: Sequence[Local], drift: mpq) -> mpq:
    """γ of Lemma G3."""
    vector = Array.of(claim.terms[0].integers()[0, 0][:, None], claim.terms[0].exponent)
    reader = Array.of(claim.reader.integers()[:, None], claim.reader.exponent)
    frame = Frame(claims.Frame(vector, reader), cycle[0].dimension, 1)
    rates, norms = around(claim.norms, cycle, [frame, *[None] * (len(cycle) - 1)])
    kappas = [norm.kappa for norm in norms[1:]]
    factors = [
        lipschitz(rate, kappa, model.jacobian_error + drift + SMALL)
        for rate, kappa, model in zip(rates, kappas, cycle, strict=True)
    ]
    product, size = mpq(1), mpq(0)
    for factor, kappa in zip(factors, kappas, strict=True):
        product, size = up(product * factor), up(size * factor + kappa)
    at_most(product, exact(claim.rest), "∏ q_t ≤ rest (Lemma G3)")
    less(exact(claim.rest), 1, "rest < 1 (Lemma G3)")
    sizes = [size / (1 - product)]
    for factor, kappa in zip(factors, kappas, strict=True):
        sizes.append(up(sizes[-1] * factor + kappa))
    return max(sizes)


def _reader(claim: Generic, first: np.ndarray) -> mpq:
    """‖ℓ‖, after the conditions of Lemma G4 on v and ℓ."""
    vector, reader = first[0, 1], entries(claim.reader)
    at_most(abs(vector @ vector - 1), SMALL, "|‖v‖² − 1| ≤ 2^-40 (Lemma G4)")
    require((pairing := reader @ vector) != 0, "the reader is orthogonal to v")
    for line, terms, errors in zip(LAYOUTS[claim.event].lines, first, claim.errors, strict=True):
        for j, term in enumerate(terms[1:], 1):
            miss = abs(reader @ term / pairing - line.readings[j - 1])
            at_most(miss, exact(errors[j]), "|ℓᵀx_j − u_j| ≤ ε (Lemma G4)")
    return hypot(reader) / abs(pairing)


def _longest(terms: Array) -> list[mpq]:
    """By power, at least the norm of each line's term."""
    squares = (terms.integers().astype(object) ** 2).sum(axis=2).max(axis=0)
    return [root(mpq(square)) * power(terms.exponent) for square in squares]


def _spread(claim: Generic, bounds: list[mpq]) -> list[mpq]:
    """H_0 to H_n of Lemma G5."""
    sizes = [mpq(0), *(3 + max(by_phase) for by_phase in zip(*map(_longest, claim.terms), strict=True))]
    return composed([m * bound for m, bound in enumerate(bounds, 1)], sizes)


def _enclosures(claim: Generic, spread: list[mpq], gain: mpq, reader: mpq, box: mpq) -> list[list[Span]]:
    """Lemma G5: the coefficients of g by (line, power), from every point within `box` of the center."""
    first, found = spread[0], []
    for line, own in zip(reduced(claim), claim.errors, strict=True):
        distances = [16 * gain * first * box]
        less(distances[0], exact(claim.radius), "d_0 < R (Lemma G5)")
        for j in range(1, len(spread)):
            at_most(distances[-1], 1, "d_j ≤ 1 (Lemma G5)")
            earlier = sum(spread[j - i] * d for i, d in enumerate(distances))
            distances.append(up(gain * (6 * first * exact(own[j]) + earlier)))
        errors = [up(3 * reader * first * d) for d in distances]
        at_most(gain * errors[1], SMALL, "γ e_1 ≤ 2^-40 (Lemma G5)")
        found.append(list(map(Span.about, line, errors)))
    return found


def _columns(event: str, g: list[list[Span]]) -> list[list[Span]]:
    """The derivatives of the defining equations of Lemma G6, by each unknown."""

    def across(plus: list[Span], minus: list[Span], pure: list[Span] | None = None) -> list[Span]:
        second = [(plus[3] + minus[3]) * HALF - pure[3]] if pure else []
        return [(plus[1] + minus[1]) * HALF, (plus[2] - minus[2]) * HALF, *second]

    if event == "flip":
        return [[line[j] - g[0][j] for j in (2, 3)] for line in g[1:]]
    along = [term * mpq(j) for j, term in enumerate(g[0][1:], 1)]
    return [along, across(*g[1:3])] if event == "fold" else [along, across(*g[1:4]), across(*g[4:7])]


def _coefficients(event: str, critical: list[Span], columns: list[list[Span]]) -> dict[str, Span]:
    """Lemma G7, before its factor."""
    if event == "fold":
        return {"a": columns[1][0], "b": critical[2]}
    if event == "cusp":
        return {"c": critical[3], "determinant": determinant([column[:2] for column in columns[1:]])}
    (mean, mixed), _ = columns
    return {"speed": -determinant(columns) / mean, "c": critical[3] - mixed * critical[2] / mean}


def check(claim: Generic, evidence: Evidence) -> Theorem:
    facts, cycle = GenericFacts.of(evidence.archive), _well_formed(claim, evidence)
    radius = exact(claim.radius)
    bounds = positive(claim.bounds, LAYOUTS[claim.event].order + 1, "bounds")
    offset, box = positive([claim.offset, claim.box], 2, "radii")
    error = max(exact(errors[0]) for errors in claim.errors)
    at_most(1, min(bounds), "1 ≤ K_m (Lemma G1)")
    at_most(max(error, offset), box, "ε_0, r₀ ≤ r")
    check_primitive(cycle, radius, "R")
    reader = _reader(claim, states(claim, 0))
    with within("the other multipliers"):
        gain = _gain(claim, cycle, 2 * bounds[1] * radius)
    spread = _spread(claim, bounds)
    center, g = (_enclosures(claim, spread, gain, reader, r) for r in (error, box))

    columns = _columns(claim.event, g)
    count, most = len(columns), max(entry.most for column in columns for entry in column)
    residual, least = max(x.most for x in center[0][:count]), determinant(columns).least
    less(0, least, "0 < |det DE| (Lemma G6)")
    step = math.factorial(count) * most ** (count - 1) * residual / least
    at_most(step, offset, "Newton's step ≤ r₀ (Lemma G6)")
    if claim.event == "flip":
        moved = center[0][0].most + columns[1][0].most * offset
        less(moved, columns[0][0].least * box, "|g| + |g_λ| r₀ < |g_m| r (Lemma G6)")
    for name, span in _coefficients(claim.event, g[0], columns).items():
        (low, high), own = map(exact, claim.coefficients[name]), span * Span.about(mpq(1), SCALE)
        at_most(low, own.low, f"the lower end of {name} (Lemma G7)")
        at_most(own.high, high, f"the upper end of {name} (Lemma G7)")
        require(low > 0 or high < 0, f"the interval of {name} holds 0")
    orbits = [
        OrbitFacts.of(
            claim.models, claim.text, stated.stability, fraction(mpq(stated.multiplier_bound)), None
        )
        for stated in getattr(facts, "orbits", ())
    ]
    return Theorem(claim.event, orbits, facts, {"outer": None} if claim.event == "fold" else {})
