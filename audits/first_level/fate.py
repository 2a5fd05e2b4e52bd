"""Where one start ends up: Lemma 16, or Lemma S2 for a transient that expands errors a lot."""

from gmpy2 import mpq

from audits.arithmetic.rationals import at_most, exact, up
from audits.first_level.evidence import Evidence, Local, positive, token_ids
from audits.first_level.legs import check_start, follow
from audits.first_level.norms import Adapted, lipschitz
from audits.first_level.orbits import check_orbit, check_tube
from audits.outcomes.failures import Rejected, require, within
from audits.outcomes.results import Theorem
from witnesses.records.claims import Attracting, Fate, Tube
from witnesses.statements.fate import FateFacts, shortest, start_of


def check(claim: Fate, evidence: Evidence) -> Theorem:
    require(isinstance(claim.orbit.stability, Attracting), "the orbit is not stated to attract")
    require(claim.phase < len(claim.orbit.models), f"the orbit has no phase {claim.phase}")
    require(bool(claim.models) != bool(claim.legs), "a fate must have either local models or legs")
    chain = evidence.chain(claim.models, tokens_needed=True) if claim.models else []
    rates = positive(claim.rates, len(chain), "rates")
    with within("orbit"):
        orbit, _ = check_orbit(claim.orbit, evidence, tokens_needed=True)
    cycle = evidence.chain(orbit.models[claim.phase :] + orbit.models[: claim.phase], tokens_needed=True)
    if chain:
        s, ids = _arrival(chain, rates, cycle[0], evidence), token_ids(chain)
    else:
        s, ids = follow(claim.legs, evidence.dimension, evidence)
    at_most(s, mpq(orbit.basin_radii[claim.phase]), f"s_n ≤ the basin radius (Lemma {16 if chain else 'S2'})")

    evidence.wording(ids, claim.text)
    evidence.wording(loop := token_ids(cycle), claim.cycle_text)
    if claim.shortest:
        parts = shortest(ids, loop) if ids and loop else (None, None)
        evidence.wording(parts[0], claim.shortest.opening)
        evidence.wording(parts[1], claim.shortest.loop)
    if claim.fixed_start:
        check_start(start_of(evidence.archive, claim), evidence)
    if claim.tube:
        with within("the tube"):
            _check_entry(claim, claim.tube, cycle[0], evidence)
    steps = len(chain) + sum(leg.steps for leg in claim.legs)
    extras = {"transient_token_ids": ids, "steps": steps, "phase": claim.phase}
    return Theorem("fate", [orbit], FateFacts.of(evidence.archive), extras)


def _arrival(chain: list[Local], rates: list[mpq], end: Local, evidence: Evidence) -> mpq:
    """s_n of Lemma 16."""
    norm = Adapted.euclidean(mpq(1), evidence.dimension)
    kappas = [norm.kappa]  # κ_1, …, κ_n
    for model, rate in zip(chain[:0:-1], rates[:0:-1], strict=True):
        norm = norm.before(model, rate)
        kappas.insert(0, norm.kappa)
    s = mpq(0)
    for t, (model, following) in enumerate(zip(chain, [*chain[1:], end], strict=True)):
        at_most(s, model.radius, f"step {t}: s_t ≤ R_t (Lemma 16)")
        s = up(lipschitz(rates[t], kappas[t], model.deviation(s)) * s + kappas[t] * model.gap(following))
    return s


def _check_entry(claim: Fate, tube: Tube, end: Local, evidence: Evidence) -> None:
    """The tube from the start leads into that of the orbit, which allows at least its errors."""
    require(not claim.legs, "legs have no tube")
    closed = claim.orbit.stability.tube if isinstance(claim.orbit.stability, Attracting) else None
    if closed is None:
        raise Rejected("the orbit has no tube")
    at_most(exact(tube.logit_tolerance), exact(closed.logit_tolerance), "ε ≤ that of the orbit (Lemma 13a)")
    at_most(exact(tube.state_tolerance), exact(closed.state_tolerance), "η ≤ that of the orbit (Lemma 13a)")
    check_tube(tube, claim.models, end, closed.sections[claim.phase], evidence)
