"""A small map given by a Python formula."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from flint import arb

from prover.arithmetic.balls import balls, ceiling, length, objects, point, precise
from prover.arithmetic.matrices import Matrix
from prover.maps.series import Series
from prover.premises.local import LocalModel
from prover.runtime.errors import BadInput
from witnesses.numbers import Array


def coefficient(
    formula: Callable[..., Sequence[Any]], base: np.ndarray, direction: np.ndarray, order: int
) -> np.ndarray:
    """The coefficient of t^order in formula(base + t · direction)."""
    inputs = [Series.line(x, v) for x, v in zip(base, direction, strict=True)]
    try:
        terms = [Series.of(y).coefficient(order) for y in formula(*inputs)]
    except TypeError as error:
        raise BadInput(
            f"the formula may only use + − * / **, exp, log, sqrt, sin and cos: {error}"
        ) from error
    return objects(terms, (len(terms),))


def derivative(formula: Callable[..., Sequence[Any]], x: np.ndarray) -> np.ndarray:
    """By each argument, as columns."""
    return np.stack([coefficient(formula, x, unit, 1) for unit in balls(np.eye(len(x)))], 1)


class FormulaMap:
    """The map (x₁, …, x_D) ↦ formula(x₁, …, x_D), where the formula returns D numbers.

    The formula may use + − * / **, and numpy's exp, log, sqrt, sin and cos. It is run on
    floats for the search and on Arb power series for the proof. Its constants are the floats that
    Python makes of them, read exactly. Local models hold within `radius`.
    """

    def __init__(
        self,
        formula: Callable[..., Sequence[Any]],
        start: Sequence[float],
        name: str,
        radius: float = 2.0**-8,
    ) -> None:
        self.formula, self.start, self.name, self.radius = formula, np.array(start, float), name, radius
        if self.start.ndim != 1 or not np.isfinite(self.start).all() or not 0 < radius < np.inf:
            raise BadInput("a formula needs a list of finite numbers as its start, and a positive radius")
        if any(given != rounded for given, rounded in zip(start, self.start.tolist(), strict=True)):
            raise BadInput("the start would have to be rounded; give binary64 numbers, such as floats")
        try:
            with np.errstate(all="ignore"):
                shape = np.shape(formula(*self.start))
        except TypeError as error:
            raise BadInput(f"the formula cannot be run on its start: {error}") from error
        if shape != self.start.shape:
            raise BadInput(f"the formula must return a list of {len(self.start)} numbers, like its start")

    def step(self, x: np.ndarray) -> np.ndarray:
        return np.array([self.formula(*state) for state in x], float)

    @precise
    def value(self, center: Array) -> Array:
        c = balls(center)
        return point(coefficient(self.formula, c, c, 0))

    @precise
    def local_model(self, center: Array) -> LocalModel:
        c, value = balls(center), self.value(center)
        jacobian = Matrix.of(derivative(self.formula, c))
        # The boxes hold the validity ball and every unit direction, so this bounds ‖D²F‖ / 2 there.
        half_bend = coefficient(self.formula, c + arb(0, self.radius), np.full(len(c), arb(0, 1)), 2)
        return LocalModel(
            center=center,
            radius=self.radius,
            value=value,
            value_error=ceiling(length(coefficient(self.formula, c, c, 0) - balls(value))),
            jacobian=jacobian.mid,
            jacobian_error=ceiling(jacobian.rad),
            growth=ceiling(2 * length(half_bend)),
        )
