"""The norm, with all its rules: its value, its jet (Lemma 8) and its slopes (Lemmas 3c and 22)."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from flint import arb

from prover.arithmetic.arcs import Arcs
from prover.arithmetic.balls import nearly, require, sizes, up
from prover.arithmetic.digits import Digits, moved
from prover.arithmetic.ellipsoids import Blocks, Ellipsoid
from prover.arithmetic.matrices import Matrix
from prover.runtime.errors import Widened

if TYPE_CHECKING:
    from prover.model.forward import Tensor, Values


@dataclass(frozen=True)
class Norm:
    """x ↦ x / √(mean x² + epsilon), after subtracting the mean of x if `centered`.

    It acts on each part of `size` coordinates, such as a head, or without a size on each position.
    """

    epsilon: float
    centered: bool = False
    size: int | None = None

    def by_parts(self, ops: "Values", x: "Tensor") -> tuple["Tensor", "Tensor"]:
        """x / σ and 1 / σ, with one row for each part."""
        if self.size:
            x = x.reshape(*x.shape[:-2], -1, self.size)
        width = x.shape[-1]
        if self.centered:
            x = x - x.sum(axis=-1, keepdims=True) / width
        inverse = 1 / ops.xp.sqrt((x * x).sum(axis=-1, keepdims=True) / width + ops.number(self.epsilon))
        return x * inverse, inverse

    def on_digits(self, ops: "Values", x: Digits) -> Digits:
        """The norm of the derivative is at most 1 / σ, and σ moves no more than x does."""
        n, inverse = self.by_parts(ops, x.center.at(x.places + 1))
        slopes = sizes(inverse).reshape(*x.shape[:-1], -1).max(-1, keepdims=True)
        if not up(slopes.max() * up(moved(x.errors.max(), -x.places))) < 2.0**-9:
            raise Widened
        return n.reshape(*x.shape).within(x.errors * up(slopes * (1 + 2.0**-8)), x.places)

    def on_arcs(self, ops: "Values", x: Arcs) -> tuple[Arcs, np.ndarray]:
        """The value, and for each position a bound on the norm of the derivative."""
        n, inverse = self.by_parts(ops, x)
        slopes = up(inverse.size[..., 0] * (1 + n.lengths * n.lengths / n.shape[-1]))
        return n.reshape(*x.shape), slopes.reshape(*x.shape[:-1], -1).max(-1)


class Normalization:
    """A norm at the balls x, which have one row for each position."""

    def __init__(self, ops: "Values", norm: Norm, x: "Tensor") -> None:
        self.value = ops.normalize(norm, x)
        self._inverses = nearly(norm.by_parts(ops, x)[1])[:, 0]
        count, self.width = len(self._inverses), x.size // len(self._inverses)
        # The Jacobian is symmetric: diag(1/σ) (I − NNᵀ), with N made of each part's n/√d and 1/√d.
        n, ones = (
            Matrix.of(self.value.reshape(count, -1)).T,
            [Matrix(np.ones((self.width, 1)))] * norm.centered,
        )
        parts = [Matrix.stack([n[:, i : i + 1], *ones], axis=1) for i in range(count)]
        self._directions = Matrix.diagonal(parts) * (1 / arb(self.width).sqrt())
        self._scales = np.repeat(self._inverses, self.width) if count > 1 else self._inverses
        self._units = self._directions[:, :: 1 + norm.centered]

    def after(self, tangent: Matrix) -> Matrix:
        """Dn · tangent."""
        return (tangent - self._directions @ (self._directions.T @ tangent)).scale_rows(self._scales)

    def before(self, tangent: Matrix) -> Matrix:
        """tangent · Dn."""
        return (tangent - (tangent @ self._directions) @ self._directions.T).scale_columns(self._scales)

    def bend(self, axes: Matrix, reach: arb, image: Matrix) -> tuple[arb, Matrix]:
        """A number a and some axes, such that a · `image` + those axes is a bend on the set of `axes`.

        `reach` bounds the norms of that set's points, and `image` is Dn · axes.
        """
        root, shares, lengths = arb(self.width).sqrt(), [], []
        for along, inverse in zip((self._units.T @ axes).row_norms(), self._inverses, strict=True):
            least = 1 / inverse - reach / root
            require(least > 0, "the input of a norm is not bounded away from zero")
            drift = along / root + reach * reach / (self.width * least)  # ν
            shares.append((drift / least * (1 + 1 / (inverse * least))).upper())
            lengths.append(reach * reach / (root * least * least) * (1 + drift * inverse / 2))
        if (count := len(shares)) == 1:
            return shares[0], self._units * lengths[0].upper()
        # Each part has a multiple of its own, so the bend is the product of their sets.
        segments = self._units.scale_columns(sizes(np.array(lengths)))
        rows = [slice(i * self.width, (i + 1) * self.width) for i in range(count)]
        parts = [
            Ellipsoid.sum([Ellipsoid.of(image[own]) * share, Ellipsoid.of(segments[own, i : i + 1])])
            for i, (own, share) in enumerate(zip(rows, shares, strict=True))
        ]
        return arb(0), Blocks.product(parts).axes
