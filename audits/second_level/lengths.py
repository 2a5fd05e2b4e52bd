"""A pass on values that keeps the error of each row of the residual as one Euclidean length (Lemma 3d).

With a radius for each entry, every projection would multiply the error by its Frobenius norm.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.matrices import COARSE
from audits.arithmetic.rationals import root
from audits.arithmetic.sizes import Sizes
from audits.network.forward import Bodies
from audits.network.layers import Attention, Gain, Linear, Mlp, Norm
from audits.network.values import Values
from audits.planning.precision import kept_bits
from audits.second_level.matrices import factors, memoized, weights

if TYPE_CHECKING:
    from audits.network.experts import Experts

GRID = 32  # bits after the point, of the norms of a projection's rows


class Blurred(NamedTuple):
    """All x + g ⊙ e, with x in `balls`, g the factors of any `gain`, and each row's ‖e‖ within `blur`.

    The blur is a column of balls about 0. Without one, e is 0.
    """

    balls: Balls
    blur: Balls | None = None
    gain: Gain | None = None

    @staticmethod
    def of(x: Balls) -> "Blurred":
        return Blurred(x.center, x.lengths())

    def moves(self) -> Balls:
        """Holds each row's ‖g ⊙ e‖."""
        if self.blur is None:
            return self.balls[:, :1].center * 0
        return self.blur * np.abs(self.gain.factors()).max() if self.gain else self.blur

    def errors(self) -> Balls:
        """Holds each row's distance from its midpoint."""
        return self.balls.lengths() + self.moves()

    def whole(self) -> Balls:
        return self.balls + self.moves() if self.blur else self.balls

    def at(self, bits: int) -> "Blurred":
        return Blurred(self.balls.at(bits), self.blur and self.blur.at(bits), self.gain)

    def settled(self, least: int, accuracy: int) -> "Blurred":
        """Without the bits that its errors have consumed, and with all errors in the blur."""
        x = self.at(kept_bits(self.errors(), least, accuracy))
        return Blurred(x.balls.center, x.errors())


@memoized
def _row_norms(linear: Linear, gain: Gain | None) -> tuple[mpq, np.ndarray]:
    """At least the largest of those of W, and those of W diag(g) in units of 2^-GRID."""
    matrix = weights(linear, COARSE)
    scaled = matrix * factors(gain) if gain else matrix
    return Sizes.row_norms(matrix).upper(), Sizes.row_norms(scaled).balls(GRID).mid


@memoized
def _norm(linear: Linear) -> mpq:
    return weights(linear, COARSE).sharp_norm(1)


class Lengths(Bodies[Blurred]):
    """Follows a pass on values, whose cache and traces then hold for all members."""

    def __init__(self, values: Values) -> None:
        self.values = values

    def linear(self, linear: Linear, x: Blurred) -> Blurred:
        """A blur becomes radii, and radii become a blur."""
        y, lengths = self.values.linear(linear, x.balls.center), x.balls.lengths()
        if x.blur is None:
            return Blurred(y, lengths * _norm(linear))
        largest, norms = _row_norms(linear, x.gain)
        moves = x.blur.at(y.bits).rad * norms >> GRID
        return Blurred(
            Balls(y.mid, moves + ((lengths * largest).rad + y.rad.max(1, keepdims=True) + 1), y.bits)
        )

    def gain(self, gain: Gain, x: Blurred) -> Blurred:
        return Blurred(self.values.gain(gain, x.balls), x.blur and x.moves(), gain)

    def norm(self, norm: Norm, x: Blurred) -> Blurred:
        if x.blur is None:
            return Blurred(self.values.norm(norm, x.balls))
        y, errors = self.values.norm(norm, x.balls.center), x.errors()[:, None]
        sigma, unit = self.values.traces[norm]
        sigma += errors * root(mpq(1, norm.size))
        blur = (errors * sigma.reciprocal()).arranged(lambda array: array.max(1))
        self.values.traces[norm] = sigma, unit + blur[:, None]
        return Blurred(y, blur, norm.gain)

    def add(self, x: Blurred, y: Blurred) -> Blurred:
        return Blurred(x.balls + y.balls, x.moves() + y.moves())

    def skip(self, h: Blurred, y: Blurred) -> Blurred:
        return self.add(h, y)

    def shift(self, h: Blurred, rationals: np.ndarray) -> Blurred:
        return h._replace(balls=h.balls + rationals)

    def neurons(self, mlp: Mlp, g: Blurred, u: Blurred | None) -> Blurred:
        return Blurred(self.values.neurons(mlp, g.whole(), u.whole() if u else None))

    def attend(self, attention: Attention, q: Blurred, k: Blurred, v: Blurred) -> Blurred:
        return Blurred(self.values.attend(attention, q.whole(), k.whole(), v.whole()))

    def route(self, experts: "Experts", x: Blurred) -> Blurred:
        return Blurred(self.values.route(experts, x.whole()))
