"""The Jacobian of a norm, and its bend (Lemma 8)."""

from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.ellipsoids import Ellipsoid
from audits.arithmetic.matrices import Matrix
from audits.arithmetic.rationals import less, root_below, up
from audits.network.layers import Norm
from audits.network.values import Traces
from audits.second_level.matrices import BITS, factors
from audits.second_level.points.sets import Spread


class Part:
    """One run of d coordinates. Its Jacobian is diag(γ) (I − UUᵀ/d) / σ.

    The columns of U are the normalized input and, if it was centered, the vector of ones.
    """

    def __init__(self, norm: Norm, gain: Matrix, sigma: Balls, unit: Balls) -> None:
        self.size, self.sigma, self.unit, self.gain = norm.size, sigma, unit.matrix(), gain
        rows = Balls.join([unit, unit * 0 + 1]) if norm.centered else unit
        self.directions, self.shares = rows.matrix(), (rows * mpq(1, norm.size)).matrix()
        self.scale = gain * sigma.reciprocal().matrix()

    def pull(self, matrix: Matrix) -> Matrix:
        scaled = matrix * self.scale
        return scaled - scaled @ self.directions.T @ self.shares

    def push(self, matrix: Matrix) -> Matrix:
        return (matrix - self.directions.T @ (self.shares @ matrix)) * self.scale.T

    def on(self, axes: Matrix, reach: mpq) -> Spread:
        """J̄Y, and the bend a·J̄Y + [−b, b]·n̄, for a set Y whose points have norms of at most `reach`."""
        least = self.sigma.lower() - reach / root_below(mpq(self.size))
        less(0, least, "0 < σ − r/√d (Lemma 8)")
        nu = up(((self.unit @ axes).norm + reach**2 / least) / self.size)
        a = up(nu / least * (1 + self.sigma.upper() / least))
        b = up(reach**2 / (self.size * least**2) * (1 + nu / (2 * self.sigma.lower())))
        return Spread(self.push(axes), a, (self.unit * self.gain).T * b)


class LinearNorm:
    """A norm at some rows of its trace, which has a part for each run of each position."""

    def __init__(self, norm: Norm, traces: Traces, rows: slice) -> None:
        sigma, unit = (x[rows].at(BITS) for x in traces[norm])
        gain = factors(norm.gain)
        sigma, unit = sigma.reshape(-1, 1), unit.reshape(-1, 1, norm.size)
        self.parts = [Part(norm, gain, sigma[i], unit[i]) for i in range(sigma.shape[0])]
        # Since I − UUᵀ/d has a norm of at most 1, this bounds the norm of the Jacobian.
        self.stretch = (gain.largest + gain.radius) * sigma.reciprocal().upper()

    def _paired(self, matrix: Matrix) -> list[tuple[Part, Matrix]]:
        return list(zip(self.parts, matrix.split(len(self.parts)), strict=True))

    def pull(self, matrix: Matrix) -> Matrix:
        """matrix · Jacobian."""
        parts = [part.pull(own.T) for part, own in self._paired(matrix.center.T)]
        return Matrix.blocks([parts]).widened(matrix.radius * self.stretch)

    def push(self, matrix: Matrix) -> Matrix:
        """Jacobian · matrix."""
        parts = [part.push(own) for part, own in self._paired(matrix.center)]
        return Matrix.stacked(parts).widened(matrix.radius * self.stretch)

    def on(self, before: Spread, bits: int) -> Spread:
        """The chain rule. Over several parts, the norm's own bend is the product of theirs."""
        parts = [part.on(own, before.reach) for part, own in self._paired(before.whole)]
        if len(parts) == 1 and before.rest is None:
            return parts[0]
        bend = Ellipsoid.beside([Ellipsoid.of(part.bend, bits) for part in parts])
        if before.rest:
            bend = Ellipsoid.sum([bend, Ellipsoid.of(self.push(before.bend), bits)])
        return Spread(self.push(before.linear), rest=bend.axes(bits))
