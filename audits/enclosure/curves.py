"""The slope and bend of each operation on a ball of radius r: Lemmas 8 and 9.

A vector of upper bounds is held as balls, and only the upper ends of what is made from it are used.
"""

from collections.abc import Iterable
from typing import NamedTuple

from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.rationals import exp_above, hypot, less, root_below, up
from audits.network.layers import NormTrace


class Curve(NamedTuple):
    slope: mpq
    bend: mpq

    def times(self, factor: mpq) -> "Curve":
        return Curve(up(self.slope * factor), up(self.bend * factor))

    def after(self, inner: "Curve") -> "Curve":
        """The chain rule."""
        return Curve(up(self.slope * inner.slope), up(self.bend * inner.slope**2 + self.slope * inner.bend))


INPUT, CONSTANT = Curve(mpq(1), mpq(0)), Curve(mpq(0), mpq(0))


def stacked(curves: Iterable[Curve]) -> Curve:
    slopes, bends = zip(*curves, strict=True)
    return Curve(hypot(slopes), hypot(bends))


def normalized(x: Curve, trace: NormTrace, r: mpq) -> Curve:
    """x / σ(x), without the gain."""
    root_d = root_below(mpq(trace.unit.shape[1]))
    s = trace.sigma.lower() - x.slope * r / root_d
    less(0, s, "0 < σ − αr/√d (Lemma 8)")
    return Curve(up(x.slope / s), up(x.bend / s + 3 * x.slope**2 / (2 * s * s * root_d)))


class Projection(NamedTuple):
    """Wx + const of the body's input x: bounds on ‖W‖ and on each ‖W_i‖. Its bend is 0."""

    slope: mpq
    rows: Balls


class Activation(NamedTuple):
    """f(x) = x σ(c₁x + c₃x³) at x = g: f, f′, and σ′ of the cubic."""

    c1: Balls
    c3: Balls
    g: Balls
    value: Balls
    derivative: Balls
    steepness: Balls


def gated(f: Activation, gate: Projection, u: Balls | None, upper: Projection | None, r: mpq) -> Curve:
    """f(g) ⊙ u, where an absent u is the constant 1."""
    t = gate.rows * r
    x = abs(f.g) + t
    g = x * x * (f.c3 * 3) + f.c1
    s = f.steepness * exp_above((g * t).upper())
    f2 = s * (g * 2 + x * (g * g + x * (f.c3 * 6)))
    f1 = abs(f.derivative) + f2 * t
    if u is None or upper is None:
        return Curve(f1.upper(), (f2 * gate.rows).upper()).times(gate.slope)
    f0, size = abs(f.value) + f1 * t, abs(u) + upper.rows * r
    slope = (f1 * size).upper() * gate.slope + f0.upper() * upper.slope
    bend = (f2 * size * gate.rows).upper() * gate.slope + 2 * (f1 * gate.rows).upper() * upper.slope
    return Curve(up(slope), up(bend))


def averaged(
    p: Balls, gradients: Balls, bends: Balls, distances: Balls, value: Curve, start: int, r: mpq
) -> Curve:
    """Lemma 9, from p̄, b̄, B and ‖v̄ − ō‖. The values from index `start` on have the curve `value`."""
    b = gradients + 2 * r * bends.upper()
    growth = exp_above(2 * r * b.upper())
    c = b + (growth - 1) * b.upper()
    weighted = p * (distances + ((growth - 1) * distances.upper() + 2 * value.slope * r))
    slope = (weighted * c).sum() + p[start:].sum() * value.slope
    bend = (weighted * (c * c + bends)).sum() + (
        p[start:] * (c[start:] * (2 * value.slope) + value.bend)
    ).sum()
    return Curve(slope.upper(), bend.upper()).times(growth)
