"""Lemma 23: from the stages along a curve to the bounds of a curve model, one stage at a time."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.chebyshev import (
    Counts,
    aliasing,
    by_degree,
    interpolator,
    kronecker,
    lebesgue,
    tau,
    waves,
)
from audits.arithmetic.matrices import FINE, NORMAL, SHORT, Matrix
from audits.arithmetic.products import product_terms, width
from audits.arithmetic.rationals import at_most, hypot, magnitude, power, root, up
from audits.outcomes.failures import require
from audits.planning.curves import NESTING, PROBE_BITS

BATCH = 2**16  # entries at a time, so that they stay in the processor's cache
REACH = power(-18)  # r′
STEP = power(-PROBE_BITS)  # η


class Samples(NamedTuple):
    """The matrix curve that is exactly mid[i] · 2^exponent at node i, with integers of at most 2^bits."""

    mid: np.ndarray
    exponent: int
    bits: int
    counts: Counts

    @staticmethod
    def near(
        values: Sequence[Matrix], counts: Counts, bits: int, top: int | None = None
    ) -> tuple["Samples", mpq]:
        """A curve, and at least its distance for real s from the interpolant of any members.

        Its grid also has room for 2^top.
        """
        tops = [value.width + value.exponent for value in values if value.width]
        grid = max(tops + ([] if top is None else [top]), default=0) - bits
        mid, radius = np.empty((len(values), *values[0].shape), np.int64), mpq(0)
        for i, value in enumerate(values):
            moved = value.on_grid(grid)
            mid[i], radius = moved.mid, max(radius, moved.radius)
        return Samples(mid, grid, bits, counts), up(lebesgue(*counts) * radius)

    @staticmethod
    def above(values: Sequence[Matrix], counts: Counts, floor: mpq, bits: int) -> "Samples":
        """A curve that is above floor · I plus the interpolant of any members, as a quadratic form."""
        worst = floor + lebesgue(*counts) * max(value.radius for value in values)
        curve, error = Samples.near(
            values, counts, bits - 1, magnitude(worst * 17 / 16)
        )  # room for the rounding
        diagonal = np.arange(curve.mid.shape[1])
        curve.mid[:, diagonal, diagonal] += int(-(-(floor + error) // power(curve.exponent)))
        require(curve.mid[:, diagonal, diagonal].max() <= 2**bits, "a diagonal outgrows its bits")
        return curve._replace(bits=bits)

    def at_nodes(self, counts: Counts) -> list[Matrix]:
        if counts == self.counts:
            return [Matrix(mid, self.exponent, bits=self.bits) for mid in self.mid]
        pairs = zip(counts, self.counts, strict=True)
        return [
            x.at(self.bits)
            for x in self._combined(waves(n, own, 128) @ interpolator(own, 128) for n, own in pairs)
        ]

    def terms(self) -> list[Matrix]:
        return self._combined(interpolator(own, 128) for own in self.counts)

    def _combined(self, matrices: Iterable[Balls]) -> list[Matrix]:
        """The combinations of the nodes that these matrices give, each along its own axis."""
        near, room = kronecker(matrices).at(min(self.bits + 8, FINE)), 1 + 2 * len(self.counts)
        require(abs(near).sum().upper() < 2**room - 1, "the weights of a combination are too large")
        (rows, count), factors = near.shape, near.mid.astype(np.int64)
        flat, drop = self.mid.reshape(count, -1), near.bits + self.bits + room - FINE
        found = np.zeros((rows, flat.shape[1]), np.int64)
        for start in range(0, flat.shape[1], step := BATCH // count + 1):
            part = slice(start, start + step)
            terms = product_terms(factors, width(factors), flat[:, part], self.bits + 1)
            for integers, shift in terms:
                found[:, part] += integers << shift - drop if shift >= drop else integers >> drop - shift
        # Each entry loses less than a unit for each term, and the weights' radii times the largest integer.
        grid, blur = self.exponent + drop - near.bits, near.rad.sum(1).max() * power(self.bits - drop)
        radius = up((len(terms) + blur) * root(flat.shape[1]) * power(grid))
        return [Matrix(row.reshape(self.mid.shape[1:]), grid, radius) for row in found]


class Sized(NamedTuple):
    """A curve, and at least the norm of each term: the first by Lemma 2, and the others by Frobenius's."""

    curve: Samples
    sizes: list[mpq]

    @staticmethod
    def of(curve: Samples, squarings: int) -> "Sized":
        first, *others = curve.terms()
        return Sized(curve, [min(first.norm, first.sharp_norm(squarings)), *(term.norm for term in others)])

    def nodes_for(self, allowed: mpq, step: "Sized", times: int) -> tuple[Counts, mpq]:
        """Few nodes on which a product with `times` steps has about the allowed aliasing, and that aliasing.

        On each axis it takes a factor's nodes if they are nearly the fewest, and never more than those.
        """
        counts, total, share = [], mpq(0), allowed / len(self.curve.counts)
        for axis in range(len(self.curve.counts)):
            own, other = (by_degree(x.sizes, x.curve.counts, axis) for x in (self, step))
            errors, most = aliasing(own, *[other] * times), max(len(own), len(other))
            count = next(n for n in range(1, len(errors)) if errors[n] <= share or n >= most)
            counts.append(next((n for n in (len(other), len(own)) if count <= n <= count * 8 // 7), count))
            total += errors[counts[-1]]
        return tuple(counts), total


class Stage(NamedTuple):
    """What Lemma 22 needs to know of one stage. A noise is that of `chebyshev.noise`."""

    ellipses: tuple[mpq, ...]
    counts: Counts  # of the Jacobians' nodes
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


class Links(NamedTuple):
    """The links so far, and P_k and X_k at their nodes. `omega` is 1 for a probe along the parameter."""

    omega: int
    links: list[Link]
    product: Sized | None = None  # while P_k = I
    gramian: Sized | None = None  # while X_k = 0

    def size(self, probe: Sequence[mpq]) -> mpq:
        """N_k."""
        return up(max(sum(self.product.sizes) if self.product else 1, 1) + sum(probe, mpq(0)))

    @property
    def share(self) -> mpq:
        """The root mean square of the terms of S so far."""
        return hypot(link.jacobian_error for link in self.links) / root(mpq(max(len(self.links), 1)))

    def extended(self, stage: Stage, bits: int, least: mpq) -> "Links":
        """μ_k is `least` at least. The aliasing of the products is kept small against the other errors."""
        size = self.size(stage.probe)
        counts = stage.counts
        mu, fine = (
            max(up(root(root((1 + stage.slope) ** 3)) * size), least),
            tau(stage.ellipses, tuple(NESTING * count for count in counts)),
        )
        bend = 8 * stage.slope * size**2 / stage.radius
        bend += self.omega * 8 * (stage.slope * size + stage.size / REACH) / REACH
        curve, rounding = Samples.near(stage.jacobians, counts, bits)
        stage.jacobians.clear()
        a, error = Sized.of(curve, 0), (stage.slope * tau(stage.ellipses, counts) + rounding) * size

        if self.product:
            counts, aliased = self.product.nodes_for(max(error, self.share * mu) / 2, a, 1)
            pairs = zip(a.curve.at_nodes(counts), self.product.curve.at_nodes(counts), strict=True)
            curve, rounding = Samples.near([x @ p for x, p in pairs], counts, bits)
            error += rounding + aliased

        spread, floor, coarse = (
            [Matrix.zeros(*a.curve.mid.shape[1:2] * 2)],
            mu * mu,
            NORMAL if bits > NORMAL else SHORT,
        )
        counts = (1,) * len(counts)
        if self.gramian:
            counts, aliased = self.gramian.nodes_for(floor, a, 2)
            steps = (x.at(coarse) for x in a.curve.at_nodes(counts))
            spread = [x @ g @ x.T for x, g in zip(steps, self.gramian.curve.at_nodes(counts), strict=True)]
            floor += aliased

        probe_error = self._probe_error(stage, size, bend, fine) if stage.probe else mpq(0)
        errors = (up(x / mu) for x in (stage.size * fine + stage.noise, error, probe_error, bend))
        link = Link._make((*errors, size, _gain(self.gramian), stage.radius))
        gramian = Sized.of(Samples.above(spread, counts, floor, coarse), 0)
        return Links(self.omega, [*self.links, link], Sized.of(curve, 1), gramian)

    def _probe_error(self, stage: Stage, size: mpq, bend: mpq, fine: mpq) -> mpq:
        """Item 3 of Lemma 22."""
        (ellipse,) = stage.ellipses
        far = up(sum(term * ellipse**j for j, term in enumerate(stage.probe)))
        at_most(STEP * max(far, 2 * size), stage.radius, "ηV ≤ r and 2ηN ≤ r (Lemma 22)")
        interpolation = ((1 + stage.slope) * far + 2 * self.omega * stage.size / REACH) * fine
        return STEP * bend / 2 + interpolation + stage.probe_noise

    def close(self, radius: mpq) -> Errors:
        """The bounds on the ball of `radius`, if the lemma's conditions hold."""
        e, s = hypot(x.value_error for x in self.links), hypot(x.jacobian_error for x in self.links)
        s_probe, c = hypot(x.probe_error for x in self.links), hypot(x.bend for x in self.links)
        gamma = up(max(link.gain / link.size for link in self.links))
        epsilon = up(gamma * e)
        at_most(gamma * (s + s_probe + c * (radius + epsilon)), 1, "Γ (S + S′ + C (R + ε)) ≤ 1 (Lemma 23)")
        last = up(_gain(self.gramian) * (1 + gamma * s) / 2)
        at_most(2 * radius, REACH, "2R ≤ r′ (Lemma 23)")
        for k, link in enumerate(self.links):
            at_most(4 * link.size * (radius + epsilon), link.radius, f"stage {k}: 4N (R + ε) ≤ r (Lemma 23)")
        drift = up(2 * self.links[-1].size * (radius + epsilon))
        jacobian_error, probe_error = up(last * (s + c * epsilon)), up(last * (s_probe + c * epsilon))
        return Errors(up(2 * last * e), jacobian_error, probe_error, up(last * c), drift)


def _gain(gramian: Sized | None) -> mpq:
    return 2 * root(sum(gramian.sizes)) if gramian else mpq(0)
