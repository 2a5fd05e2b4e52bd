"""Existence, uniqueness and period of a periodic orbit (Lemmas 10 and 11)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from flint import arb, fmpz

from prover.arithmetic.balls import ceiling, floor, largest, require, shown
from prover.arithmetic.forms import Form
from prover.arithmetic.matrices import Matrix
from prover.runtime.errors import Imprecise, NotProved
from prover.theorems.frames import SLACK
from prover.theorems.norms import sweep
from prover.theorems.steps import Linear, Step, with_next


@dataclass(frozen=True)
class Located:
    """The only p-step cycle within `radius` of the p centers, phase by phase. It lies within `offset`."""

    steps: list[Step]
    radius: float
    offset: float


def _cause(monodromy: Matrix) -> str:
    """Why errors grow on the way to the orbit. Floats suffice for a message."""
    nearest = np.abs(np.linalg.eigvals(np.nan_to_num(monodromy.mid.astype(float))) - 1).min()
    return (
        f"a multiplier is within {nearest:.2g} of 1"
        if nearest < 0.1
        else "no multiplier is near 1, but errors grow along the orbit"
    )


def _inverse_gains(steps: Sequence[Linear]) -> tuple[list[arb], Matrix]:
    """The g_j of Lemma 10, with ‖𝓛⁻¹u‖ ≤ Σ g_j ‖u_j‖, and the monodromy."""
    dimension = steps[0].dimension
    identity = monodromy = Matrix(np.eye(dimension))
    for step in reversed(steps):
        monodromy = step.jacobian.times(Matrix(monodromy.mid))
    inverse = (identity - monodromy).inverse_guess()  # any matrix is sound; a bad one fails below

    first, kappas = sweep(steps, [1.0] * len(steps), Form.round(dimension, arb(0)))
    suffix, mismatch, gains = inverse, arb(0), []
    for j in reversed(range(len(steps))):
        gains.append(first.norm(suffix) + kappas[j + 1])
        product = steps[j].jacobian.times(suffix)
        suffix, mismatch = Matrix(product.mid), mismatch + product.rad
    epsilon = first.gain * (mismatch + (identity - inverse + suffix).size)
    if not epsilon < 1:
        raise NotProved(f"I − M is not proved invertible (ε = {shown(epsilon)}): {_cause(monodromy)}")
    return [gain * SLACK / (1 - epsilon) for gain in reversed(gains)], monodromy


class Krawczyk:
    """Lemma 10. `radius` is the largest comfortable r."""

    def __init__(self, steps: Sequence[Linear], gaps: Sequence[arb]) -> None:
        gains, monodromy = _inverse_gains(steps)
        self._weighted = list(zip(gains, steps, strict=True))
        self._y = sum(g * gap for (g, _), gap in zip(self._weighted, gaps, strict=True))
        if not (least := self.contraction(0)) < 1:
            raise Imprecise(
                f"Krawczyk's Z = {shown(least)} is not below 1: the Jacobians' errors are amplified up to "
                f"{shown(largest(gains))} times ({_cause(monodromy)}); try slightly different parameters",
                jacobian=True,
            )
        growth = sum(g * step.growth for g, step in self._weighted) + 2.0**-500
        self.radius = min(floor((1 - least) / (2 * growth)), *(floor(step.radius) for step in steps))

    def contraction(self, r: float) -> arb:
        return sum(g * step.error(arb(r)) for g, step in self._weighted)

    def offset(self, radius: float) -> float:
        """r₀, if Y + Z·r < r."""
        y, z = self._y, self.contraction(radius)
        offset = ceiling(y / (1 - z))
        if not (y + z * radius < radius and offset <= radius):
            raise Imprecise(
                f"Krawczyk's Y + Z·r < r fails with Y = {shown(y)}, Z = {shown(z)}, r = {radius:.3g}: "
                "the centers are not close to an orbit of this period"
            )
        return offset


def krawczyk(steps: list[Step]) -> Located:
    test = Krawczyk(steps, [a.gap(b) for a, b in with_next(steps)])
    return Located(steps, test.radius, test.offset(test.radius))


def divisors(period: int) -> list[int]:
    """p / q for each prime q that divides p: every shorter period divides one of them."""
    return [period // int(prime) for prime, _ in fmpz(period).factor()]


def primitive(orbit: Located) -> None:
    """Lemma 11: no shorter period."""
    period = len(orbit.steps)
    for shorter in divisors(period):
        require(
            orbit.steps[0].apart(orbit.steps[shorter], 2 * arb(orbit.offset)),
            f"period {period} is not primitive: phases 0 and {shorter} are not apart; try period {shorter}",
        )


def distinct(first: Located, second: Located) -> bool:
    """Lemma 11: whether two primitive orbits are proved to differ."""
    distance = arb(first.offset) + second.offset
    return len(first.steps) != len(second.steps) or all(
        first.steps[0].apart(step, distance) for step in second.steps
    )
