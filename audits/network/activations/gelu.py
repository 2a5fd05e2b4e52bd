"""The exact GELU g · Φ(g), with f′ = Φ + gφ, f″ = (2 − g²)φ and f‴ = (g³ − 4g)φ."""

from typing import TYPE_CHECKING, Any

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.gaussian import density, distribution
from audits.arithmetic.sizes import Sizes
from audits.network.activations import Activation
from audits.outcomes.failures import Imprecise

if TYPE_CHECKING:
    from audits.arithmetic.arcs import Arcs

GRID = 10  # bits after the point, of the real points and the lengths on arcs
FAR = 512 << GRID  # keeps the exponent of φ within the range of exp on arcs
PEAK = mpq(2, 5)  # is above φ(0)


class Gelu(Activation):
    def switch(self, g: Balls) -> Balls:
        return distribution(g)

    def first(self, g: Balls, s: Balls) -> Balls:
        return s + g * density(g)

    def second(self, g: Balls, s: Balls) -> Balls:
        return (-(g * g) + 2) * density(g)

    def third(self, g: Balls, s: Balls, drifts: Sizes, gate: Any) -> Sizes:
        farthest, gap = drifts + g, abs(g) - drifts.balls(g.bits)
        nearest = Balls.points(np.maximum(gap.mid - gap.rad, 0), gap.bits)
        return farthest * (farthest * farthest + 4) * density(nearest)

    def on_arcs(self, g: "Arcs") -> tuple["Arcs", "Arcs"]:
        """Φ(g) is within |g − x| · P of Φ(x), for a real x and a bound P on |φ| between the two."""
        from audits.arithmetic import analytic
        from audits.arithmetic.arcs import BITS, Arcs

        units = np.rint(np.ldexp(analytic.floats(g, 0), GRID)).clip(-(2**BITS), 2**BITS).astype(np.int64)
        d = g - Arcs([units], 0 * units, 0 * units - GRID)
        width, height = (Arcs([], np.abs(d.part(i)) + d.swing(i), d.exponent).units(GRID) for i in (0, 1))
        if height.max() > FAR:
            raise Imprecise("the argument of a GELU is too far from the real line (Lemma 20)")
        gap = (np.abs(units) - width).clip(0, FAR)
        exponent = Arcs.rounded([height * height - gap * gap], 0 * units, 0 * units - 2 * GRID - 1)
        peak = abs(analytic.exp(exponent)) * PEAK
        distinct, places = np.unique(units, return_inverse=True)
        table = Arcs.of(distribution(Balls.points(distinct.astype(object), GRID).at(BITS + 8)))
        s = table[places.reshape(units.shape)] + abs(d) * peak
        return s, abs(s) + abs(g) * peak


GELU = Gelu()
