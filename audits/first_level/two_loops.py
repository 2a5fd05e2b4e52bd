"""A horseshoe of two loops, as earlier archives hold it: Lemma 18a."""

from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.elementary import exp
from audits.arithmetic.matrices import Matrix
from audits.arithmetic.rationals import at_most, exact, less
from audits.first_level.evidence import Evidence, Local, counted, positive, squared_distance, token_ids
from audits.first_level.frames import Crossing, Frame
from audits.first_level.norms import Adapted
from audits.first_level.orbits import check_orbit
from audits.outcomes.failures import Rejected, require, within
from audits.outcomes.results import Theorem
from witnesses.records import claims
from witnesses.statements.chaos import ChaosFacts


class HSet:
    """The set N of Lemma 18a, which lies within `reach` of its center."""

    def __init__(self, model: Local, frame: claims.Frame, sizes: claims.HSet) -> None:
        self.exit, self.entry = positive([sizes.exit, sizes.entry], 2, "sizes of a set")
        self.model, self.frame = model, Frame(frame, model.dimension, 1)
        self.reach = self.frame.exits.norm * self.exit + self.entry


def check(claim: claims.Chaos, evidence: Evidence) -> Theorem:
    saddle = claim.orbit.stability
    if not isinstance(saddle, claims.Unstable):
        raise Rejected("the orbit is not stated to be unstable")
    cycle = evidence.chain(claim.orbit.models, tokens_needed=False)
    chain = evidence.chain(claim.models, tokens_needed=False)
    evidence.budget.reserve(evidence.dimension, cycle)
    period, length = len(cycle), len(chain) + 1
    short, away = _sets(cycle, saddle.frames, claim.orbit_sets), _sets(chain, claim.frames, claim.sets)
    rates = positive(claim.rates, length, "rates")
    evidence.wording(token_ids([cycle[0], *chain]), claim.text)
    _separated(short, away, claim.separator)
    _entropy(exact(claim.entropy), period, length)

    with within("orbit"):
        orbit, cones = check_orbit(claim.orbit, evidence, tokens_needed=False)
    for t, rate in enumerate(saddle.norms.rates):
        with within(f"short loop, position {t}"):
            _covers(short[t], short[(t + 1) % period], cones[t + 1], exact(rate))
    loop, norm = [short[0], *away, short[0]], cones[0]
    for t in reversed(range(length)):
        with within(f"long loop, position {t}"):
            earlier = norm.before(loop[t].model, rates[t], loop[t].frame)
            _covers(loop[t], loop[t + 1], norm, rates[t] if t else rates[t] * earlier.kappa)
            norm = earlier
    extras = {"loop_length": length, "loop_token_ids": token_ids([cycle[0], *chain])}
    return Theorem("chaos", [orbit], ChaosFacts.of(evidence.archive), extras)


def _sets(models: list[Local], frames: list[claims.Frame], sizes: list[claims.HSet]) -> list[HSet]:
    count = len(models)
    return list(map(HSet, models, counted(frames, count, "frames"), counted(sizes, count, "sets")))


def _covers(source: HSet, target: HSet, norm: Adapted, rate: mpq) -> None:
    """Lemma 18a, where `norm` measures the target."""
    model, a, b = source.model, source.exit, source.entry
    at_most(source.reach, model.radius, "ηa + b ≤ R (Lemma 18a)")
    step = Crossing(model, source.frame, target.frame, norm)
    miss, r = Matrix.of(model.value() - target.model.center()).T, source.reach
    remainder = model.value_error + model.jacobian_error * r + model.growth * r * r / 2  # n(r) of Lemma 6
    along = step.mu * a - step.chi * b - step.phi * remainder - (target.frame.readers.T @ miss).norm
    less(target.exit, along, "a′ < μa − χb − φn(r) − |F′ᵀv| (Lemma 18a)")
    across = step.psi * a + rate * b + norm.kappa * remainder + norm.of(miss)
    less(across, target.entry, "ψa + θb + κ′n(r) + ‖v‖ < b′ (Lemma 18a)")


def _separated(short: list[HSet], away: list[HSet], index: int) -> None:
    require(index < len(away), f"the long loop has no set {index} to be its separator")
    separator, center = away[index], away[index].model.center()
    for other in short + away[:index] + away[index + 1 :]:
        apart = squared_distance(center, other.model.center())
        less(
            (separator.reach + other.reach) ** 2, apart, "separator: (r_j + r_i)² < ‖c_j − c_i‖² (Lemma 18a)"
        )


def _entropy(entropy: mpq, period: int, length: int) -> None:
    less(0, entropy, "0 < h (Lemma 18a)")
    short, long = (exp(Balls.of(-entropy * steps, 128)) for steps in (period, length))
    at_most(1, (short + long).lower(), "1 ≤ exp(−hp) + exp(−hL) (Lemma 18a)")
