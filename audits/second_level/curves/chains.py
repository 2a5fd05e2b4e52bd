"""Lemma 23: from the stages along a curve to the bounds of a curve model, one stage at a time."""

from typing import NamedTuple

from gmpy2 import mpq

from audits.arithmetic.chebyshev import aliasing, tau
from audits.arithmetic.matrices import MEDIUM, NORMAL, Matrix
from audits.arithmetic.rationals import at_most, hypot, power, root, up
from audits.arithmetic.samples import Samples
from audits.planning.curves import NESTING, PROBE_BITS, Plan

REACH = power(-18)  # r′
STEP = power(-PROBE_BITS)  # η


class Stage(NamedTuple):
    """What Lemma 22 needs to know of one stage. A noise is that of `chebyshev.noise`."""

    radius: mpq  # r
    size: mpq  # M
    slope: mpq  # α
    noise: mpq  # of the values
    jacobians: list[Matrix]  # at the nodes
    probe: list[mpq]  # the norms of the terms of v_k; none without a probe
    probe_noise: mpq


class Link(NamedTuple):
    """One stage's terms of the lemma. The errors and the bend are already divided by μ_k."""

    value_error: mpq
    jacobian_error: mpq
    probe_error: mpq
    bend: mpq
    size: mpq  # N_k
    gain: mpq  # G_k
    radius: mpq  # r_k


class Errors(NamedTuple):
    """e, ρ, ρ′ and L of a curve model."""

    value_error: mpq
    jacobian_error: mpq
    probe_error: mpq
    growth: mpq
    drift: mpq  # 2 N_(n−1) (R + ε)


class Links:
    """P_k and X_k at the nodes, and the links so far. `omega` is 1 for a probe along the parameter."""

    def __init__(self, plan: Plan, omega: int) -> None:
        self.plan, self.omega = plan, omega
        self.product: Samples | None = None  # while P_k = I
        self.gramian: Samples | None = None  # while X_k = 0
        self.links: list[Link] = []

    def extend(self, stage: Stage) -> None:
        (ellipse, count, _, bits), product, gramian = self.plan, self.product, self.gramian
        size = up(max(sum(product.sizes) if product else 1, 1) + sum(stage.probe, mpq(0)))
        mu, fine = up((1 + stage.slope) * size), tau(ellipse, NESTING * count)
        bend = 8 * stage.slope * size**2 / stage.radius
        bend += self.omega * 8 * (stage.slope * size + stage.size / REACH) / REACH
        a, rounding = Samples.near(stage.jacobians, bits)
        stage.jacobians.clear()

        error = (stage.slope * tau(ellipse, count) + rounding) * size
        self.product = a
        if product:
            self.product, rounding = Samples.near([a[i] @ product[i] for i in range(count)], bits)
            error += rounding + aliasing(count, a.sizes, product.sizes)

        spread, floor = [Matrix.zeros(a.mid.shape[1], a.mid.shape[1])] * count, mu * mu
        if gramian:
            coarse = (a[i].at(gramian.bits) for i in range(count))
            spread = [x @ gramian[i] @ x.T for i, x in enumerate(coarse)]
            floor += aliasing(count, a.sizes, gramian.sizes, a.sizes)
        self.gramian = Samples.above(spread, floor, NORMAL if bits > NORMAL else MEDIUM)

        probe_error = self._probe_error(stage, size, bend, fine) if stage.probe else mpq(0)
        errors = (up(x / mu) for x in (stage.size * fine + stage.noise, error, probe_error, bend))
        self.links.append(Link._make((*errors, size, _gain(gramian), stage.radius)))

    def _probe_error(self, stage: Stage, size: mpq, bend: mpq, fine: mpq) -> mpq:
        """Item 3 of Lemma 22."""
        far = up(sum(term * self.plan.ellipse**j for j, term in enumerate(stage.probe)))
        at_most(STEP * max(far, 2 * size), stage.radius, "ηV ≤ r and 2ηN ≤ r (Lemma 22)")
        interpolation = ((1 + stage.slope) * far + 2 * self.omega * stage.size / REACH) * fine
        return STEP * bend / 2 + interpolation + stage.probe_noise

    def close(self, radius: mpq) -> Errors:
        """The bounds on the ball of `radius`, if the lemma's conditions hold."""
        e, s = hypot(x.value_error for x in self.links), hypot(x.jacobian_error for x in self.links)
        s_probe, c = hypot(x.probe_error for x in self.links), hypot(x.bend for x in self.links)
        gamma, last = up(max(link.gain / link.size for link in self.links)), _gain(self.gramian)
        epsilon = up(gamma * e)
        at_most(gamma * (s + s_probe + c * (radius + epsilon)), 1, "Γ (S + S′ + C (R + ε)) ≤ 1 (Lemma 23)")
        at_most(2 * radius, REACH, "2R ≤ r′ (Lemma 23)")
        for k, link in enumerate(self.links):
            at_most(4 * link.size * (radius + epsilon), link.radius, f"stage {k}: 4N (R + ε) ≤ r (Lemma 23)")
        drift = up(2 * self.links[-1].size * (radius + epsilon))
        jacobian_error, probe_error = up(last * (s + c * epsilon)), up(last * (s_probe + c * epsilon))
        return Errors(up(2 * last * e), jacobian_error, probe_error, up(last * c), drift)


def _gain(gramian: Samples | None) -> mpq:
    return 2 * root(sum(gramian.sizes)) if gramian else mpq(0)
