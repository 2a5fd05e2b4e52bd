"""What Lemma 7 carries through a stage, and how the weights of a softmax average move on it (Lemma 9)."""

from dataclasses import dataclass
from functools import cached_property

from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.ellipsoids import Ellipsoid, image, joined
from audits.arithmetic.matrices import ZERO, Matrix
from audits.arithmetic.sizes import Sizes


@dataclass
class Spread:
    """Axes of the `linear` image of a stage's set, and of the bend on the way: share · linear + rest."""

    linear: Matrix
    share: mpq = ZERO
    rest: Matrix | None = None
    known: mpq | None = None  # a bound on the reach
    holder: Ellipsoid | None = None  # another set that holds the bend

    @staticmethod
    def of(ellipsoid: Ellipsoid, bits: int) -> "Spread":
        return Spread(ellipsoid.axes(bits), known=ellipsoid.reach())

    @cached_property
    def whole(self) -> Matrix:
        """The sum of the image and the bend, which is the set for the next operation."""
        return joined(self.linear, self.rest, 1 + self.share) if self.rest else self.linear

    @cached_property
    def reach(self) -> mpq:
        return self.known or self.whole.sharp_norm(0)

    @property
    def bend(self) -> Matrix:
        if self.rest is None:
            return Matrix.zeros(self.linear.shape[0], 1)
        return joined(self.linear, self.rest, self.share) if self.share else self.rest

    def mapped(self, matrix: Matrix, bits: int, linear: Matrix | None = None) -> "Spread":
        """After a linear map, which takes the image to `linear` if that is given."""
        rest = self.rest and image(matrix, self.rest, bits)
        return Spread(linear or image(matrix, self.linear, bits), self.share, rest)

    def plus(self, bend: Ellipsoid, bits: int) -> Ellipsoid:
        """The sum of this bend and another."""
        return Ellipsoid.sum([bend, self.holder or Ellipsoid.of(self.bend, bits)]) if self.rest else bend


def centered(rows: Matrix, p: Balls) -> Matrix:
    """Each row less the average of all with the weights p."""
    return rows - (p.matrix() @ rows).repeated(rows.shape[0])


def moving_weights(p: Sizes, drifts: Sizes, bends: Sizes | None = None) -> tuple[Sizes, Sizes]:
    """From p̄, τ and B: bounds p̂_j c_j on each |p_j′|, and the length of the bend along each v̄_j − ō."""
    most = (p + p.rise(drifts)).capped(1)
    moved = most * drifts
    centered = drifts + ((moved * drifts).sum() + moved.sum() ** 2)
    slopes = most * centered
    return slopes, slopes * centered + p * bends if bends else slopes * centered
