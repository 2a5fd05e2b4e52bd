"""Where one start ends up: Lemma 16."""

from functools import partial

from gmpy2 import mpq

from audits.arithmetic.rationals import at_most, exact, up
from audits.first_level.evidence import Evidence, Local, positive, token_ids
from audits.first_level.norms import Adapted, lipschitz
from audits.first_level.orbits import check_orbit, check_tube
from audits.network.map import Network
from audits.network.tensors import as_rationals
from audits.outcomes.failures import Rejected, require, within
from audits.outcomes.results import Theorem
from witnesses.records.claims import Attracting, Fate, Tube
from witnesses.records.subjects import LanguageModel
from witnesses.statements.fate import FateFacts


def check(claim: Fate, evidence: Evidence) -> Theorem:
    require(isinstance(claim.orbit.stability, Attracting), "the orbit is not stated to attract")
    require(claim.phase < len(claim.orbit.models), f"the orbit has no phase {claim.phase}")
    chain = evidence.chain(claim.models, tokens_needed=True)
    rates = positive(claim.rates, len(chain), "rates")
    with within("orbit"):
        orbit, _ = check_orbit(claim.orbit, evidence, tokens_needed=True)
    cycle = evidence.chain(orbit.models[claim.phase :] + orbit.models[: claim.phase], tokens_needed=True)
    evidence.wording(token_ids(chain), claim.text)
    evidence.wording(token_ids(cycle), claim.cycle_text)
    if claim.fixed_start:
        require(isinstance(evidence.subject, LanguageModel), "only a language model has a fixed start")
        evidence.checks.append(partial(_is_fixed_start, chain[0]))

    norm = Adapted.euclidean(mpq(1), evidence.dimension)
    kappas = [norm.kappa]  # κ_1, …, κ_n
    for model, rate in zip(chain[:0:-1], rates[:0:-1], strict=True):
        norm = norm.before(model, rate)
        kappas.insert(0, norm.kappa)
    s = mpq(0)
    for t, (model, following) in enumerate(zip(chain, [*chain[1:], cycle[0]], strict=True)):
        at_most(s, model.radius, f"step {t}: s_t ≤ R_t (Lemma 16)")
        s = up(lipschitz(rates[t], kappas[t], model.deviation(s)) * s + kappas[t] * model.gap(following))
    at_most(s, mpq(orbit.basin_radii[claim.phase]), "s_n ≤ the basin radius (Lemma 16)")
    if claim.tube:
        with within("the tube"):
            _check_entry(claim, claim.tube, cycle[0], evidence)
    extras = {"transient_token_ids": token_ids(chain), "steps": len(chain), "phase": claim.phase}
    return Theorem("fate", [orbit], FateFacts.of(evidence.archive), extras)


def _check_entry(claim: Fate, tube: Tube, end: Local, evidence: Evidence) -> None:
    """The tube from the start leads into that of the orbit, which allows at least its errors."""
    closed = claim.orbit.stability.tube if isinstance(claim.orbit.stability, Attracting) else None
    if closed is None:
        raise Rejected("the orbit has no tube")
    at_most(exact(tube.logit_tolerance), exact(closed.logit_tolerance), "ε ≤ that of the orbit (Lemma 13a)")
    at_most(exact(tube.state_tolerance), exact(closed.state_tolerance), "η ≤ that of the orbit (Lemma 13a)")
    check_tube(tube, claim.models, end, closed.sections[claim.phase], evidence)


def _is_fixed_start(model: Local, network: Network) -> None:
    last = as_rationals(network.embedding.read(network.subject.token_ids[-1]))
    require(
        model.center().tolist() == last.tolist() * network.subject.window, "the start is not the fixed start"
    )
