"""Existence, uniqueness and period of a periodic orbit (Lemmas 10 and 11)."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from flint import arb, fmpz

from prover.arithmetic.balls import ceiling, floor, require, shown
from prover.arithmetic.forms import Form
from prover.arithmetic.matrices import Matrix
from prover.errors import Imprecise
from prover.theorems.frames import SLACK
from prover.theorems.norms import sweep
from prover.theorems.steps import Linear, Step, with_next


@dataclass(frozen=True)
class Located:
    """The only p-step cycle within `radius` of the p centers, phase by phase. It lies within `offset`."""

    steps: list[Step]
    radius: float
    offset: float


def _inverse_gains(steps: Sequence[Linear]) -> list[arb]:
    """The g_j of Lemma 10: ‖𝓛⁻¹u‖ ≤ Σ g_j ‖u_j‖."""
    dimension = steps[0].dimension
    identity = monodromy = inverse = Matrix(np.eye(dimension))
    for step in reversed(steps):
        monodromy = step.jacobian.times(Matrix(monodromy.mid))
    with contextlib.suppress(np.linalg.LinAlgError):  # any matrix is sound; a bad one fails below
        inverse = Matrix(np.linalg.inv(identity.mid - monodromy.mid))

    first, kappas = sweep(steps, [1.0] * len(steps), Form.round(dimension, arb(0)))
    suffix, mismatch, gains = inverse, arb(0), []
    for j in reversed(range(len(steps))):
        gains.append(first.norm(suffix) + kappas[j + 1])
        product = steps[j].jacobian.times(suffix)
        suffix, mismatch = Matrix(product.mid), mismatch + product.rad
    epsilon = first.gain * (mismatch + (identity - inverse + suffix).size)
    require(epsilon < 1, f"I − M is not proved invertible (ε = {shown(epsilon)}): a multiplier is near 1")
    return [gain * SLACK / (1 - epsilon) for gain in reversed(gains)]


class Krawczyk:
    """Lemma 10. `radius` is the largest comfortable r."""

    def __init__(self, steps: Sequence[Linear], gaps: Sequence[arb]) -> None:
        self._weighted = list(zip(_inverse_gains(steps), steps, strict=True))
        self._y = sum(g * gap for (g, _), gap in zip(self._weighted, gaps, strict=True))
        if not (least := self.contraction(0)) < 1:
            raise Imprecise(f"Krawczyk's Z = {shown(least)} is not below 1: a multiplier is near 1", True)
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
