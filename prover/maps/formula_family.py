"""A small family of maps given by a Python formula."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from flint import acb, arb

from prover.arithmetic import chebyshev
from prover.arithmetic.balls import balls, ceiling, length, midpoints, objects, point, precision
from prover.arithmetic.ellipses import Ellipses
from prover.arithmetic.matrices import Matrix
from prover.arithmetic.matrix_curves import MatrixCurve
from prover.maps.formula import FormulaMap, coefficient, derivative
from prover.premises.curves import PROBE_BITS, SPARE_BITS, CurveModel, Path
from prover.runtime.errors import check_number
from witnesses.numbers import Array


class FormulaFamily:
    """The maps (x₁, …, x_D) ↦ formula(λ, x₁, …, x_D), with a formula as for `FormulaMap`.

    A search begins at `start`, with λ = `value`. Curve models hold within `radius`.
    """

    def __init__(
        self,
        formula: Callable[..., Sequence[Any]],
        start: Sequence[float],
        name: str,
        value: float,
        radius: float = 2.0**-16,
    ) -> None:
        self.formula, self.name, self.radius = formula, name, radius
        self.value = check_number("`value`", value)
        self.start = FormulaMap(lambda *x: formula(np.float64(self.value), *x), start, name, radius).start

    def step(self, x: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        return np.array(
            [self.formula(value, *state) for value, state in zip(parameters, x, strict=True)], float
        )

    def _values(self, curve: np.ndarray, degree: int) -> np.ndarray:
        return np.array([coefficient(self.formula, x, x, 0) for x in chebyshev.at_nodes(curve, degree)])

    def _sizes(self, curve: np.ndarray, ellipse: float) -> tuple[arb, arb]:
        """Bounds on the formula and its derivative, on complex boxes that hold the curve on the ellipse."""
        box = objects(
            (acb(x + arb(0, r), arb(0, r)) for x, r in zip(curve[0], _reach(curve, ellipse), strict=True)),
            curve[0].shape,
        )
        value, slopes = coefficient(self.formula, box, box, 0), derivative(self.formula, box)
        return length(np.abs(value)), length(np.abs(slopes))

    def image(self, path: Path) -> Array:
        with precision(path.value_bits + SPARE_BITS):
            values = self._values(_curve(path.parameter, path.center), path.center.shape[0] - 1)
            return point(chebyshev.interpolant(values)[0], path.value_bits + SPARE_BITS)

    def curve_model(self, path: Path) -> CurveModel:
        with precision(path.value_bits + SPARE_BITS):
            return self._curve_model(path)

    def _curve_model(self, path: Path) -> CurveModel:
        curve = _curve(path.parameter, path.center)
        ellipse, (size, slope) = Ellipses().widest(
            midpoints(curve), lambda ellipse: self._sizes(curve, ellipse)
        )
        degree = chebyshev.degree_for(ellipse, path.value_bits)
        truncation = chebyshev.truncation(ellipse, degree)
        terms, value_error = chebyshev.interpolant(self._values(curve, degree))
        value = point(terms, path.value_bits + SPARE_BITS)
        value_error += truncation * size + chebyshev.greatest_length(terms - balls(value))
        derivatives = [derivative(self.formula, x) for x in chebyshev.at_nodes(curve, degree)]
        jacobian = MatrixCurve.through([Matrix.of(d[:, 1:]) for d in derivatives], truncation * slope)

        # The boxes hold the validity balls and every unit direction, so this bounds ‖D²F‖ / 2 there.
        hull = curve[0] + np.array([arb(0, (r + self.radius).upper()) for r in _reach(curve, 1.0)])
        growth = 2 * length(coefficient(self.formula, hull, np.full(len(hull), arb(0, 1)), 2))
        probe, probe_error = None, arb(0)
        if path.probed:
            free = Array.of_floats(np.full(1, float(path.free)))
            direction = _curve(free, path.direction or Array.of_floats(np.zeros((1, len(self.start)))))
            pairs = zip(derivatives, chebyshev.at_nodes(direction, degree), strict=True)
            terms, probe_error = chebyshev.interpolant(np.array([d @ v for d, v in pairs]))
            probe = point(terms, PROBE_BITS)
            probe_error += truncation * slope * length(np.abs(direction[0]) + _reach(direction, ellipse))
            probe_error += chebyshev.greatest_length(terms - balls(probe))
            growth *= 1 + chebyshev.greatest_length(direction)
        return CurveModel(
            radius=self.radius,
            value=value,
            value_error=ceiling(value_error),
            jacobian=jacobian.terms,
            jacobian_error=ceiling(jacobian.rad),
            growth=ceiling(growth),
            probe=probe,
            probe_error=ceiling(probe_error),
        )


def _curve(parameter: Array, states: Array) -> np.ndarray:
    """The terms of (λ, x)."""
    first, others = balls(parameter), balls(states)
    return np.column_stack([chebyshev.padded(first, len(others)), chebyshev.padded(others, len(first))])


def _reach(curve: np.ndarray, ellipse: float) -> np.ndarray:
    """How far each coordinate is from its first term on the ellipse."""
    total = sum((np.abs(term) * arb(ellipse) ** j for j, term in enumerate(curve[1:], 1)), curve[0] * 0)
    return objects(map(arb.upper, total), total.shape)
