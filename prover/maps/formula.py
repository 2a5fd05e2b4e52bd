"""A small map, or a family of them, given by a Python formula."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from flint import acb, arb

from prover.arithmetic import chebyshev
from prover.arithmetic.balls import (
    balls,
    ceiling,
    largest,
    length,
    midpoints,
    objects,
    point,
    precise,
    precision,
    sizes,
    up,
)
from prover.arithmetic.ellipses import WIDEST, widest
from prover.arithmetic.matrices import Matrix, matrix_of
from prover.arithmetic.matrix_curves import MatrixCurve
from prover.maps.program import Program
from prover.maps.protocol import Searched
from prover.maps.series import Series
from prover.premises.curves import PROBE_BITS, SPARE_BITS, CurveModel, Path
from prover.premises.local import Axes, LocalModel, Shape
from prover.premises.sites import SiteModel
from prover.runtime.errors import BadInput, check_number
from witnesses.numbers import Array
from witnesses.records.subjects import Custom

MOST_NODES = 2500  # of a curve model


def coefficient(formula: Program, base: np.ndarray, direction: np.ndarray, order: int) -> np.ndarray:
    """The coefficient of t^order in formula(base + t · direction)."""
    inputs = [Series.polynomial([x, v], order + 1) for x, v in zip(base, direction, strict=True)]
    terms = [y.coefficient(order) for y in formula(*inputs)]
    return objects(terms, (len(terms),))


def derivative(formula: Program, x: np.ndarray) -> np.ndarray:
    """By each argument, as columns."""
    return np.stack([coefficient(formula, x, unit, 1) for unit in balls(np.eye(len(x)))], 1)


def _traced(
    formula: Callable[..., Sequence[Any]], values: Sequence[float], start: Sequence[float], radius: float
) -> tuple[Program, np.ndarray]:
    """The program and the start, for a formula that takes these parameters first."""
    state = np.array(start, float)
    if state.ndim != 1 or not state.size or not np.isfinite(state).all() or not 0 < radius < np.inf:
        raise BadInput("a formula needs a list of finite numbers as its start, and a positive radius")
    if any(given != rounded for given, rounded in zip(start, state.tolist(), strict=True)):
        raise BadInput("the start would have to be rounded; give binary64 numbers, such as floats")
    try:
        with np.errstate(all="ignore"):
            shape = np.shape(formula(*np.append(values, state)))
    except (TypeError, ArithmeticError) as error:
        raise BadInput(f"the formula cannot be run on its start: {error}") from error
    if shape != state.shape:
        raise BadInput(f"the formula must return a list of {len(state)} numbers, like its start")
    return Program.of(formula, len(values) + len(state)), state


class FormulaMap:
    """The map (x₁, …, x_D) ↦ formula(x₁, …, x_D), where the formula returns D numbers.

    The formula may use + − * / **, and numpy's exp, log, sqrt, sin, cos and tanh. It is traced here,
    once, into a program that the search, the proof and the archive share. Its constants are the integers,
    floats and Fractions that Python makes of them now, read exactly. Local models hold within `radius`.
    """

    def __init__(
        self,
        formula: Callable[..., Sequence[Any]],
        start: Sequence[float],
        name: str,
        radius: float = 2.0**-8,
    ) -> None:
        self.name, self.radius = name, radius
        self.formula, self.start = _traced(formula, [], start, radius)

    def step(self, x: np.ndarray) -> np.ndarray:
        return self.formula.on_rows(x)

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

    @precise
    def site_model(self, center: Array, shape: Shape) -> SiteModel:
        c, value = balls(center), self.value(center)
        jacobian = Matrix.of(derivative(self.formula, c))
        widths = up(matrix_of(shape.axes).row_norms() + shape.floor)
        # The box holds the shape, so by Taylor's theorem these bound each coordinate of half the bend.
        box = objects((arb(0, width) for width in widths), widths.shape)
        halves = sizes(coefficient(self.formula, c + box, box, 2))
        return SiteModel(
            value=value,
            value_error=ceiling(length(coefficient(self.formula, c, c, 0) - balls(value))),
            jacobian=jacobian.mid,
            rounding=ceiling(jacobian.rad * length(box)),
            bend=Axes(np.diag(2 * up(np.sqrt(halves * up(halves.sum())))), 0.0),
        )


class FormulaFamily:
    """The maps (x₁, …, x_D) ↦ formula(λ, x₁, …, x_D), with a formula as for `FormulaMap`.

    A search begins at `start`, with λ = `value`. For several parameters, `value` gives the name and the value
    of each, in the order in which the formula takes them. Curve models hold within `radius`.
    """

    def __init__(
        self,
        formula: Callable[..., Sequence[Any]],
        start: Sequence[float],
        name: str,
        value: float | Mapping[str, float],
        radius: float = 2.0**-16,
    ) -> None:
        self.name, self.radius = name, radius
        named = value if isinstance(value, Mapping) else {"value": value}
        if not named or not all(isinstance(key, str) and key.isidentifier() for key in named):
            raise BadInput("a family needs at least one parameter, and each needs a name such as `a`")
        self.values = {key: check_number(f"`{key}`", number) for key, number in named.items()}
        self.formula, self.start = _traced(formula, [*self.values.values()], start, radius)

    @property
    def value(self) -> float:
        return self.values[self._only()]

    @value.setter
    def value(self, number: float) -> None:
        self.values[self._only()] = check_number("`value`", number)

    def _only(self) -> str:
        if len(self.values) != 1:
            raise BadInput(f"say which parameter to vary: {' or '.join(self.values)}")
        return next(iter(self.values))

    def along(self, *names: str) -> "FormulaFamily":
        """The family of these parameters, in this order. The others keep their values."""
        if len({*names} & {*self.values}) != len(names):
            raise BadInput(f"this family can vary {' and '.join(self.values)}, but not {' and '.join(names)}")
        fixed = {key: number for key, number in self.values.items() if key not in names}
        name = self.name + "".join(f", {key} = {number!r}" for key, number in fixed.items())

        def formula(*arguments: Any) -> Sequence[Any]:
            given = self.values | dict(zip(names, arguments, strict=False))
            return self.formula(*given.values(), *arguments[len(names) :])

        return FormulaFamily(
            formula, self.start.tolist(), name, {n: self.values[n] for n in names}, self.radius
        )

    def step(self, x: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        """Each row of x has its own row of `parameters`, or its own number if there is one parameter."""
        return self.formula.on_rows(np.column_stack([parameters, x]))

    def _values(self, curve: np.ndarray, degrees: Sequence[int]) -> np.ndarray:
        return np.array([coefficient(self.formula, x, x, 0) for x in chebyshev.at_nodes(curve, *degrees)])

    def _sizes(self, curve: np.ndarray, ellipses: Sequence[float], axis: int) -> list[tuple[arb, arb]]:
        """Bounds on the formula and its derivative, on a complex box that holds the curve on one face."""
        first, reach = _reach(curve, ellipses[axis], axis)
        box = objects((acb(x + arb(0, r), arb(0, r)) for x, r in zip(first, reach, strict=True)), first.shape)
        value, slopes = coefficient(self.formula, box, box, 0), derivative(self.formula, box)
        return [(length(np.abs(value)), length(np.abs(slopes)))]

    def image(self, path: Path) -> Array:
        with precision(path.value_bits + SPARE_BITS):
            degrees = chebyshev.degrees_of(path.center.shape[:-1])
            values = self._values(_curve(path.parameters, path.center), degrees)
            return point(chebyshev.interpolant(values, *degrees)[0], path.value_bits + SPARE_BITS)

    def curve_model(self, path: Path) -> CurveModel:
        with precision(path.value_bits + SPARE_BITS):
            return self._curve_model(path)

    def _curve_model(self, path: Path) -> CurveModel:
        curve, axes = _curve(path.parameters, path.center), len(path.spans)
        ellipses, faces = widest(midpoints(curve), (WIDEST,) * axes, partial(self._sizes, curve))
        size, slope = map(largest, zip(*faces, strict=True))
        degrees = chebyshev.degrees_for(ellipses, path.value_bits, MOST_NODES)
        truncation = chebyshev.truncation(ellipses, degrees)
        terms, value_error = chebyshev.interpolant(self._values(curve, degrees), *degrees)
        value = point(terms, path.value_bits + SPARE_BITS)
        value_error += truncation * size + chebyshev.greatest_length(terms - balls(value))
        derivatives = [derivative(self.formula, x) for x in chebyshev.at_nodes(curve, *degrees)]
        jacobian = MatrixCurve.through(
            [Matrix.of(d[:, axes:]) for d in derivatives], degrees, truncation * slope
        )

        # The boxes hold the validity balls and every unit direction, so this bounds ‖D²F‖ / 2 there.
        first, reach = _reach(curve, 1.0)
        hull = first + np.array([arb(0, (r + self.radius).upper()) for r in reach])
        growth = 2 * length(coefficient(self.formula, hull, np.full(len(hull), arb(0, 1)), 2))
        probe, probe_error = None, arb(0)
        if path.probed:
            free = Array.of_floats(np.full(1, float(path.free)))
            direction = _curve([free], path.direction or Array.of_floats(np.zeros((1, len(self.start)))))
            pairs = zip(derivatives, chebyshev.at_nodes(direction, *degrees), strict=True)
            terms, probe_error = chebyshev.interpolant(np.array([d @ v for d, v in pairs]))
            probe = point(terms, PROBE_BITS)
            probe_error += (
                truncation * slope * length(np.abs(direction[0]) + _reach(direction, ellipses[0])[1])
            )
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


def own_subject(given: Searched) -> Custom:
    """What an archive says of a map or a family that is no language model."""
    formula = given.formula if isinstance(given, FormulaMap | FormulaFamily) else None
    return formula.subject(given.name) if isinstance(formula, Program) else Custom(given.name)


def _curve(parameters: Sequence[Array], states: Array) -> np.ndarray:
    """The terms of (λ, x)."""
    firsts = [chebyshev.laid(balls(x), axis, len(parameters))[..., None] for axis, x in enumerate(parameters)]
    parts = [*firsts, balls(states)]
    counts = np.max([part.shape[:-1] for part in parts], axis=0)
    return np.concatenate([chebyshev.padded(part, *counts) for part in parts], -1)


def _reach(curve: np.ndarray, ellipse: float, axis: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """The first term, and how far each coordinate is from it on the face of the ellipse."""
    (_, first), *others = chebyshev.indexed(curve).items()
    total = sum((np.abs(term) * arb(ellipse) ** j[axis] for j, term in others), first * 0)
    return first, objects(map(arb.upper, total), total.shape)
