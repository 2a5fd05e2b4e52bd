"""Lemma 23: from the stages along a curve to the bounds of a curve model, one stage at a time."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.chebyshev import aliasing, interpolator, lebesgue, tau
from audits.arithmetic.matrices import FINE, MEDIUM, NORMAL, Matrix
from audits.arithmetic.rationals import at_most, hypot, magnitude, power, root, up
from audits.planning.curves import NESTING, PROBE_BITS, Plan

BATCH = 2**16  # entries at a time, so that they stay in the processor's cache
REACH = power(-18)  # r′
STEP = power(-PROBE_BITS)  # η


def sharpened(matrix: Matrix) -> Matrix:
    """The same ball with a better `norm`, by Lemma 2."""
    copy = matrix[:]
    copy.norm = min(matrix.norm, matrix.sharp_norm(1))
    return copy


class Samples:
    """The matrix curve that is exactly mid[i] · 2^exponent at node i, with integers of at most 2^bits."""

    def __init__(self, mid: np.ndarray, exponent: int, bits: int) -> None:
        self.mid, self.exponent, self.bits = mid, exponent, bits

    @staticmethod
    def near(values: Sequence[Matrix], bits: int, top: int | None = None) -> tuple["Samples", mpq]:
        """A curve, and at least its distance for real s from the interpolant of any members.

        Its grid also has room for 2^top.
        """
        tops = [value.width + value.exponent for value in values if value.width]
        grid = max(tops + ([] if top is None else [top]), default=0) - bits
        mid, radius = np.empty((len(values), *values[0].shape), np.int64), mpq(0)
        for i, value in enumerate(values):
            moved = value.on_grid(grid)
            mid[i], radius = moved.mid, max(radius, moved.radius)
        return Samples(mid, grid, bits), up(lebesgue(len(values)) * radius)

    @staticmethod
    def above(values: Sequence[Matrix], floor: mpq, bits: int) -> "Samples":
        """A curve that is above floor · I plus the interpolant of any members, as a quadratic form."""
        worst = floor + lebesgue(len(values)) * max(value.radius for value in values)
        curve, error = Samples.near(values, bits - 1, magnitude(worst))
        diagonal = np.arange(curve.mid.shape[1])
        curve.mid[:, diagonal, diagonal] += int(-(-(floor + error) // power(curve.exponent)))
        return Samples(curve.mid, curve.exponent, bits)

    def __getitem__(self, node: int) -> Matrix:
        return Matrix(self.mid[node], self.exponent, bits=self.bits)

    def terms(self) -> list[Matrix]:
        count = len(self.mid)
        rounded = interpolator(count, 128).matrix().at(min(self.bits + 7, FINE))
        transform = Matrix(rounded.mid, rounded.exponent, rounded.radius)
        flat, step, radii = self.mid.reshape(count, -1), BATCH // count + 1, []
        terms, grid = np.empty_like(flat), self.exponent + self.bits + 3 - FINE
        for start in range(0, flat.shape[1], step):
            part = (transform @ Matrix(flat[:, start : start + step].copy(), self.exponent)).on_grid(grid)
            terms[:, start : start + step] = part.mid
            radii.append(part.radius)
        radius = hypot(radii)  # of all terms as rows, and so of each in the Frobenius norm
        return [Matrix(term.reshape(self.mid.shape[1:]), grid, radius) for term in terms]

    @cached_property
    def sizes(self) -> list[mpq]:
        """At least the norm of each term: the first by Lemma 2, and the others by Frobenius's."""
        first, *others = self.terms()
        return [term.norm for term in (sharpened(first), *others)]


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
