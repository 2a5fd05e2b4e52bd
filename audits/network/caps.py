"""The soft cap c · tanh(r / c) on scores or logits, with tanh x = 2S(2x) − 1 for the logistic S."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.elementary import logistic
from audits.arithmetic.sizes import Sizes

if TYPE_CHECKING:
    from audits.arithmetic.arcs import Arcs

Bounds = TypeVar("Bounds", Balls, Sizes)
CURVATURE = mpq(4, 5)  # is above |tanh″|


@dataclass(frozen=True)
class Cap:
    limit: mpq

    def __call__(self, r: Balls) -> Balls:
        return (logistic(r * (2 / self.limit)) * 2 - 1) * self.limit

    def slope(self, capped: Balls) -> Balls:
        """The derivative where the cap has this value."""
        tanh = capped * (1 / self.limit)
        return -(tanh * tanh) + 1

    def bend(self, drifts: Bounds) -> Bounds:
        """What the cap adds to the bend of a number whose derivative on the set is at most `drifts`."""
        return drifts * drifts * (CURVATURE / self.limit)

    def on_arcs(self, r: "Arcs") -> tuple["Arcs", "Arcs"]:
        """The value, and a bound on the derivative."""
        from audits.arithmetic import analytic

        s = analytic.logistic(r * (2 / self.limit))
        return (s.scaled(1) - mpq(1)) * self.limit, abs(s * (s - mpq(1))).scaled(2)
