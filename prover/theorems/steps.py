"""A saved local model as balls. The theorems read what the archive will hold, and nothing else."""

import numpy as np
from flint import arb

from prover.arithmetic.balls import ball, balls, length, require, shown
from prover.arithmetic.matrices import Matrix, matrix_of
from witnesses.records.claims import LocalModel

FINE_DIMENSION = 8  # up to here Arb multiplies matrices: it costs little, and stands far worse conditioning


class SavedJacobian:
    """A = carry · I + (1 − carry) · S + left · rightᵀ, applied without forming it."""

    def __init__(self, left: Matrix, right: Matrix, carry: arb | int = 0, shift: int = 0) -> None:
        self.left, self.right, self.carry, self.shift = left, right, arb(carry), shift

    def times(self, x: Matrix) -> Matrix:
        """X · A."""
        return self._with_structure((x @ self.left) @ self.right.T, x, self.shift)

    def apply(self, x: Matrix) -> Matrix:
        """A · X."""
        return self._with_structure((x.T @ self.right) @ self.left.T, x.T, -self.shift).T

    def _with_structure(self, product: Matrix, x: Matrix, shift: int) -> Matrix:
        if not self.carry.is_zero():
            product = product + x * self.carry
        if shift:
            moved = np.roll(x.mid, shift, axis=1)
            moved[:, slice(shift) if shift > 0 else slice(shift, None)] = 0
            product = product + Matrix(moved, x.rad) * (1 - self.carry)
        return product


class Linear:
    """What a local model says of the derivative: A, ρ, L and R."""

    def __init__(self, jacobian: SavedJacobian, least_error: arb, growth: arb, radius: arb) -> None:
        self.jacobian, self.least_error, self.growth, self.radius = jacobian, least_error, growth, radius

    @property
    def dimension(self) -> int:
        return len(self.jacobian.left.mid)

    def error(self, r: arb) -> arb:
        """δ(r), for r ≤ R."""
        require(r <= self.radius, f"radius {shown(r)} exceeds a validity radius of {shown(self.radius)}")
        return self.least_error + self.growth * r


class Step(Linear):
    """Lemma 6."""

    def __init__(self, record: LocalModel) -> None:
        left, right = (matrix_of(x, x.shape[0] <= FINE_DIMENSION) for x in (record.left, record.right))
        jacobian = SavedJacobian(left, right, ball(record.carry), record.shift)
        super().__init__(jacobian, ball(record.jacobian_error), ball(record.growth), ball(record.radius))
        self.record, self.center, self.value = record, balls(record.center), balls(record.value)

    def remainder(self, r: arb) -> arb:
        """n(r), for r ≤ R."""
        return ball(self.record.value_error) + (self.error(r) - self.growth * r / 2) * r

    def gap(self, following: "Step") -> arb:
        return length(self.value - following.center) + ball(self.record.value_error)

    def apart(self, other: "Step", distance: arb) -> bool:
        """Whether the centers are certainly more than `distance` apart."""
        difference = self.center - other.center
        return bool((difference * difference).sum() > distance * distance)


def with_next(steps: list[Step]) -> list[tuple[Step, Step]]:
    """Each step of a cycle with the one after it."""
    return list(zip(steps, steps[1:] + steps[:1], strict=True))
