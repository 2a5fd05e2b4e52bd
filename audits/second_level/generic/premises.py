"""Shows that the jets of a claim hold (Lemma G4), and has its smooth models confirmed."""

from dataclasses import replace
from operator import call
from typing import Any

import numpy as np

from audits.arithmetic.balls import Balls
from audits.arithmetic.rationals import at_most, exact
from audits.arithmetic.series import Series
from audits.first_level.evidence import Evidence, check_vocabulary
from audits.first_level.generic import LAYOUTS, at_center, states, targets
from audits.network.map import Network
from audits.outcomes.failures import Imprecise, require, within
from audits.outcomes.handling import retried
from audits.planning import generic as plan
from audits.second_level.generic import bounds
from audits.second_level.generic.passes import Family, Pasts, Powers
from audits.second_level.matrices import BITS
from audits.second_level.sequences import compute_prefix
from audits.second_level.verification import Hire
from witnesses.records.generic import Generic
from witnesses.records.subjects import LanguageModel


def confirm(evidence: Evidence, network: Network, hire: Hire) -> None:
    claim = evidence.archive.claim
    assert isinstance(claim, Generic)
    own = at_center(claim, evidence)
    network = _with_subject(network, own.subject)
    check_vocabulary(own.archive, network.subject, network.vocabulary)
    require(own.dimension == network.dimension, f"the state does not have {network.dimension} coordinates")
    workers, phases = hire(plan.task_memory(claim, network)), range(len(claim.models))

    def attempt(extra: int) -> None:
        bits, tasks = plan.bits(claim) + extra, list[tuple[Any, ...]]()
        with within("the prefix"):
            if plan.moving(claim):
                tasks = [(part, claim, network, extra) for part in (_moved, bounds.moving_pasts)]
                narrow, wide = workers.run(call, tasks, "prefix")
            else:
                prefix = compute_prefix(network, bits + plan.SPARE_BITS, bits, workers)
                narrow, wide = ([cache and cache.at(own) for cache in prefix] for own in (bits, BITS))
        tasks = [(bounds.confirm_model, claim, network, wide, t) for t in phases]
        tasks += [(_follows, claim, network, narrow, t, bits) for t in phases]
        workers.run(call, tasks, "bounds and jets")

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


def _family(claim: Generic, network: Network, bits: int) -> Family:
    lines, order, delay, _ = LAYOUTS[claim.event]
    return Family.along(network, claim.varied, [line.direction for line in lines], order, delay, bits)


def _moved(claim: Generic, network: Network, extra: int) -> Pasts:
    """The keys and values along the lines."""
    bits = plan.bits(claim) + extra
    family = _family(claim, network, plan.prefix_bits(network, LAYOUTS[claim.event].order, bits + extra))
    h, found = family.first_residual(), []
    for block in network.blocks:
        h = family.block(block, h, powers := Powers())
        found.append(powers.own and tuple(x.map(lambda term: term.at(bits)) for x in powers.own))
    return found


def _as_series(polynomials: np.ndarray, rows: int, bits: int, shared: int = 1) -> Series:
    """From rationals by (line, power, coordinate), whose lines share so many terms."""
    terms = polynomials.reshape(*polynomials.shape[:2], rows, -1).swapaxes(0, 1)
    return Series([Balls.of(term[:1] if j < shared else term, bits) for j, term in enumerate(terms)])


def _follows(claim: Generic, network: Network, pasts: Pasts, phase: int, bits: int) -> None:
    """Each stage starts from midpoints. What that drops, and the last miss, are the disturbance."""
    family, rows = _family(claim, network, bits), network.subject.window
    state, dropped = _as_series(states(claim, phase), rows, bits, LAYOUTS[claim.event].delay), []

    def settled(x: Series) -> Series:
        dropped.append([term.spread() for term in x.terms])
        return x.map(lambda term: term.center)

    with within(f"the jets of phase {phase}"):
        h = settled(family.enter(state, len(network.subject.token_ids)))
        for block, past in zip(network.blocks, pasts, strict=True):
            h = settled(family.block(block, h, Powers(past)))
        miss = settled(family.image(state, family.logits(h)) - _as_series(targets(claim, phase), rows, bits))
        for j, (term, rounding) in enumerate(zip(miss.terms, np.sum(dropped, axis=0), strict=True)):
            for line, errors in enumerate(claim.errors):
                at_most(rounding, exact(errors[j]) / 4, "the rounding ≤ ε / 4", Imprecise)
                whole = rounding + term[line if j else 0].norm()
                at_most(whole, exact(errors[j]), f"on line {line}, the disturbance ≤ ε_{j} (Lemma G4)")
