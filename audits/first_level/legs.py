"""A chain of legs, and a run that it shadows: Lemma S2."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate

from gmpy2 import mpq

from audits.arithmetic.rationals import at_most, entries, exact, less, root, up
from audits.first_level.evidence import Evidence, check_ids, check_state, squared_distance
from audits.network.map import Network
from audits.network.tensors import as_rationals
from audits.outcomes.failures import require, within
from audits.outcomes.results import Theorem
from witnesses.numbers import Array
from witnesses.records.base import MAX_STEPS
from witnesses.records.claims import Leg, Shadow
from witnesses.records.subjects import LanguageModel
from witnesses.statements.shadow import ShadowFacts


def follow(legs: Sequence[Leg], dimension: int, evidence: Evidence) -> tuple[mpq, list[int] | None]:
    """How far the trajectory of the first center ends from the last leg's end, and its tokens."""
    require(sum(leg.steps for leg in legs) <= MAX_STEPS, f"the legs have more than {MAX_STEPS} steps")
    writes, r = isinstance(evidence.subject, LanguageModel), mpq(0)
    for index, leg in enumerate(legs):
        with within(f"leg {index}"):
            require(leg.center.shape == (dimension,), f"the center does not have shape ({dimension},)")
            require(len(leg.tokens) == leg.steps * writes, f"it does not have {leg.steps * writes} tokens")
            for token in leg.tokens:
                less(0, exact(token.margin), "0 < margin")
            at_most(0, min(exact(leg.gain), exact(leg.defect)), "0 ≤ K, e")
            at_most(r, exact(leg.radius), "r ≤ R (Lemma S2)")
        r = up(exact(leg.gain) * r + exact(leg.defect))
    if not writes:
        return r, None
    ids = [token.id for leg in legs for token in leg.tokens]
    evidence.checks.append(lambda network: check_ids(ids, network.vocabulary))
    return r, ids


def check_start(start: Array, evidence: Evidence) -> None:
    """Note the statement that this is the fixed start."""
    require(isinstance(evidence.subject, LanguageModel), "only a language model has a fixed start")
    evidence.checks.append(partial(_is_fixed_start, start))


def _is_fixed_start(start: Array, network: Network) -> None:
    last = as_rationals(network.embedding.read(network.subject.token_ids[-1]))
    require(
        entries(start).tolist() == last.tolist() * network.subject.window, "the start is not the fixed start"
    )


def check_shadow(claim: Shadow, evidence: Evidence) -> Theorem:
    """The distances within a leg are among its saved bounds. Those at its ends follow from the others."""
    evidence.budget.admit_first_level()
    facts, run, distance = ShadowFacts.of(evidence.archive), claim.run, exact(claim.distance)
    require(run.shape[1] > 0, "a state has no coordinates")
    if isinstance(evidence.subject, LanguageModel):
        check_state(evidence.subject, run.shape[1])
    r, ids = follow(claim.legs, run.shape[1], evidence)
    for leg, time in zip(claim.legs, accumulate((leg.steps for leg in claim.legs), initial=0), strict=False):
        apart = root(squared_distance(entries(leg.center), entries(run.row(time))))
        at_most(apart + exact(leg.radius), distance, f"step {time}: ‖c − x‖ + R ≤ distance")
    at_most(r, distance, "the last state: r ≤ distance (Lemma S2)")
    evidence.wording(ids, claim.text)
    if claim.fixed_start:
        check_start(run.row(0), evidence)
    return Theorem("shadow", [], facts)
