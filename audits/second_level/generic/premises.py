"""Shows that the local models, the bounds (Lemmas G1 and G2) and the jets (Lemma G4) of a claim hold."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.matrices import FINE, Matrix
from audits.arithmetic.rationals import at_most, entries, exact, magnitude, power, root, up
from audits.arithmetic.series import Series
from audits.first_level.evidence import Evidence, check_vocabulary
from audits.first_level.generic import LINES, ORDERS, at_center, states, targets
from audits.network.map import Network
from audits.network.values import Values
from audits.outcomes.failures import Imprecise, within
from audits.outcomes.handling import retried
from audits.planning import generic as plan
from audits.second_level.generic.passes import Family, Past, Powers
from audits.second_level.matrices import entry, lead, weights
from audits.second_level.points import models
from audits.second_level.points.jets import Jets
from audits.second_level.sequences import Caches, compute_prefix
from audits.second_level.verification import Hire
from witnesses.records.generic import Generic
from witnesses.records.subjects import LanguageModel

REACH = 2  # the directions of Lemma G2 lie within so much in each coordinate
Pasts = Sequence[Past | None]  # by block


def confirm(evidence: Evidence, network: Network, hire: Hire) -> None:
    claim = evidence.archive.claim
    assert isinstance(claim, Generic)
    own = at_center(claim, evidence)
    network = _with_subject(network, own.subject)
    check_vocabulary(own.archive, network.subject, network.vocabulary)
    models.confirm(own, network, hire)
    workers, phases = hire(plan.task_memory(claim, network)), range(len(claim.models))

    def attempt(extra: int) -> None:
        bits = plan.bits(claim) + extra
        with within("the prefix"):
            prefix = compute_prefix(network, bits + plan.SPARE_BITS, bits, workers)
            wide = narrow = _constant(prefix, bits)
            if plan.moving(claim):
                bits_of = partial(plan.prefix_bits, network, extra)
                wide = _moving(claim, network, bits_of(-magnitude(exact(claim.radius))))
                narrow = _family(claim, network, _directions(claim), 0, bits_of(bits)).prefix()
        workers.run(_follows, [(claim, network, narrow, t, bits) for t in phases], "jets")
        workers.run(_bounded, [(claim, network, prefix, wide, t) for t in phases], "bounds on derivatives")

    retried(attempt, plan.EXTRA_BITS, Imprecise)


def _with_subject(network: Network, subject: Any) -> Network:
    """The same network with other values of the parameters."""
    assert isinstance(subject, LanguageModel)
    blocks = [
        replace(block, steering=[x for x in subject.steering if x.layer == block.steering[0].layer])
        if block.steering
        else block
        for block in network.blocks
    ]
    return replace(network, subject=subject, blocks=blocks)


def _constant(prefix: Caches, bits: int) -> Pasts:
    return [cache and cache.at(bits) for cache in prefix]


def _directions(claim: Generic) -> np.ndarray:
    return np.array([line.direction for line in LINES[claim.event]], object)


def _widened(x: Balls, radius: mpq) -> Balls:
    return Balls(x.mid, x.rad - (-radius * power(x.bits) // 1), x.bits)


def _box(x: Balls, distance: mpq, order: int) -> Series:
    """Every line that starts within `distance` of x and has a direction within REACH, in each coordinate."""
    zero = Balls.points(x.mid[None] * 0, x.bits)
    return Series([_widened(x[None], distance), _widened(zero, mpq(REACH)), *[zero] * (order - 1)])


def _family(claim: Generic, network: Network, directions: np.ndarray, wide: int, bits: int) -> Family:
    """Along these directions of the parameters. If `wide`, from all of the ball, and to order n + 1."""
    changes = {}
    for varied, own in zip(claim.varied, directions.T, strict=True):
        steps = Balls.of(own.reshape(-1, 1, 1), bits)
        zero = Balls.points(steps.mid * 0, bits)
        start = _widened(zero[:1], exact(claim.radius) * wide)
        changes[varied] = Series([start, steps, *[zero] * (ORDERS[claim.event] + wide - 1)])
    return Family(network, changes)


def _moving(claim: Generic, network: Network, bits: int) -> Pasts:
    """The keys and values on the ball, for every direction within REACH (Lemma G2)."""
    both = len(plan.moving(claim)) > 1
    directions = [(1, slope) for slope in range(-2, 3)] if both else [(1,) * len(claim.varied)]

    def hull(x: Series) -> Series:
        sizes = [(np.abs(term.mid) + term.rad).max(axis=0, keepdims=True) for term in x.terms[1:]]
        terms = (
            Balls(size * 0, size * (8 if both else 1) * REACH**j, bits) for j, size in enumerate(sizes, 1)
        )
        return Series([x.terms[0], *terms])

    found = _family(claim, network, np.array(directions, object), 1, bits).prefix()
    return [pair and (hull(pair[0]), hull(pair[1])) for pair in found]


def _as_series(polynomials: np.ndarray, rows: int, bits: int) -> Series:
    """From rationals by (line, power, coordinate), which share their terms of power 0."""
    first, *others = polynomials.reshape(*polynomials.shape[:2], rows, -1).swapaxes(0, 1)
    return Series([Balls.of(term, bits) for term in (first[:1], *others)])


def _follows(claim: Generic, network: Network, pasts: Pasts, phase: int, bits: int) -> None:
    """Lemma G4. Each stage starts from midpoints. What that drops, and the last miss, are the disturbance."""
    family, rows = _family(claim, network, _directions(claim), 0, bits), network.subject.window
    state, dropped = _as_series(states(claim, phase), rows, bits), []

    def settled(x: Series) -> Series:
        dropped.append(max(term.spread() for term in x.terms))
        return x.map(lambda term: term.center)

    with within(f"the jets of phase {phase}"):
        h = settled(family.enter(state, len(network.subject.token_ids)))
        for block, past in zip(network.blocks, pasts, strict=True):
            h = settled(family.block(block, h, Powers(past)))
        miss = settled(family.image(state, family.logits(h)) - _as_series(targets(claim, phase), rows, bits))
        at_most(sum(dropped), plan.least_error(claim) / 4, "the rounding ≤ ε / 4", Imprecise)
        for line, errors in enumerate(claim.errors):
            for j, (term, error) in enumerate(zip(miss.terms, errors, strict=True)):
                whole = sum(dropped) + term[line if j else 0].norm()
                at_most(whole, exact(error), f"on line {line}, the disturbance ≤ ε_{j} (Lemma G4)")


def _composed(sizes: list[mpq], majorant: list[mpq]) -> list[mpq]:
    """The terms of Σ sizes[m] · U^m. U has no constant term."""
    total, raised = [mpq(0)] * len(sizes), [mpq(1)] + [mpq(0)] * (len(sizes) - 1)
    for size in sizes:
        total = [up(x + size * y) for x, y in zip(total, raised, strict=True)]
        raised = [up(sum(raised[i] * majorant[j - i] for i in range(j + 1))) for j in range(len(sizes))]
    return total


def _bounded(claim: Generic, network: Network, prefix: Caches, pasts: Pasts, phase: int) -> None:
    """Lemma G2."""
    order, radius, rows = len(claim.bounds), exact(claim.radius), network.subject.window
    zero, bits = Balls.points(np.zeros((1, 1), object), plan.ROUGH_BITS), plan.ROUGH_BITS
    family = Family(network, dict.fromkeys(claim.varied, _box(zero, radius, order)))
    center = entries(claim.models[phase].center).reshape(rows, -1)
    state = _box(Balls.of(center, bits), radius, order)
    forcing = [mpq(0)] * (order + 1)
    forcing[1] = 1 + (matrix.sharp_norm(1) if (matrix := entry(network)) else mpq(1))
    gram = Matrix.identity(rows * network.hidden)

    def majorant(others: int) -> list[mpq]:
        """Of a stage's input: the residual, and so many other parts of the line."""
        return [up(root(gram.norm) * x + others * (j == 1)) for j, x in enumerate(forcing)]

    with within(f"the bounds of phase {phase}"):
        paths = network.state_paths
        h = network.entered(Balls.of(center, plan.center_bits(network)), paths)
        for block, cache, past in zip(network.blocks, prefix, pasts, strict=True):
            inputs = majorant(1)
            image = family.block(block, _box(h.at(bits), inputs[1] * radius, order), Powers(past))
            sizes = [term.norm() for term in image.terms]
            forcing = list(map(sum, zip(forcing, _composed([mpq(0)] * 2 + sizes[2:], inputs), strict=True)))
            forcing[1] += sizes[1] * bool(plan.moving(claim))
            values = Values(paths, cache)
            h = values.block(block, h)
            jets = Jets(values.traces, slice(0, rows), partial(weights, bits=FINE), FINE, [])
            jacobian = jets.block(block, jets.input).jacobian
            assert jacobian
            jacobian = jacobian.widened(2 * sizes[2] * inputs[1] * radius)
            gram = (jacobian @ gram @ jacobian.T).plus_identity(mpq(1)).ceiling()
        inputs = majorant(2)
        logits = family.logits(_box(h.at(bits), inputs[1] * radius, order))
        sizes = [term.norm() for term in family.image(state, logits).terms[1:]]
        token, total = claim.models[phase].token, _composed([mpq(0), *sizes], inputs)
        assert token
        at_most(exact(token.margin), lead(logits.terms[0][0, 0], token.id), "margin ≤ the lead on the ball")
        for m, bound in enumerate(claim.bounds, 1):
            at_most(REACH**m * (total[m] + (m == 1)), exact(bound), f"K′_{m} ≤ K_{m} (Lemma G2)")
