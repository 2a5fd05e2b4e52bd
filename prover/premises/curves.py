"""Curve models: all that the theorems about an interval of a parameter know about a family of maps."""

from fractions import Fraction

import msgspec
import numpy as np

from witnesses.numbers import Array

PROBE_BITS = 46  # of a probe's terms, which the theorems read as exact floats
SPARE_BITS = 64  # of the precision at which a path is handled, beyond its `value_bits`


def line(low: float, high: float) -> Array:
    """The exact terms of the line that runs from `low` to `high`."""
    terms = [(Fraction(high) + Fraction(low)) / 2, (Fraction(high) - Fraction(low)) / 2]
    unit = max(term.denominator for term in terms)
    return Array.of(np.array([int(term * unit) for term in terms], object), 1 - unit.bit_length())


class Path(msgspec.Struct, frozen=True, kw_only=True):
    """Where a family is to be enclosed. Each array holds Chebyshev terms in s along its first axis.

    The parameter λ(s) and the center c(s) run over −1 ≤ s ≤ 1. `span` holds λ(s), with some room if
    `free`. A probe follows the derivative along `direction`, or along the parameter if `free`.
    Interpolation should be good to about 2^-value_bits for values and 2^-jacobian_bits for Jacobians.

    In a region a `second` parameter runs linearly over that span, with a variable of its own. The terms of
    the center and of the model then have two leading axes, and there is no probe.
    """

    parameter: Array
    span: tuple[float, float]
    center: Array
    direction: Array | None = None
    free: bool = False
    value_bits: int
    jacobian_bits: int
    second: tuple[float, float] | None = None

    @property
    def spans(self) -> list[tuple[float, float]]:
        return [self.span, self.second] if self.second else [self.span]

    @property
    def parameters(self) -> list[Array]:
        """Each as a curve in its own variable."""
        return [self.parameter, *(line(*span) for span in self.spans[1:])]

    @property
    def probed(self) -> bool:
        return self.free or self.direction is not None

    def within_span(self, room: float) -> bool:
        """Whether the span certainly holds λ(s), and if it is free every value within `room` of it."""
        middle, *others = (
            n * Fraction(2) ** self.parameter.exponent for n in self.parameter.integers().tolist()
        )
        reach = sum(map(abs, others)) + Fraction(room) * self.free
        return self.span[0] <= middle - reach and middle + reach <= self.span[1]


class CurveModel(msgspec.Struct, frozen=True, kw_only=True):
    """Lemma 21: a local model about c(s) at every s, with the same bounds for all.

    `value`, `jacobian` and `probe` are the Chebyshev terms of y(s), A(s) and w(s). `ellipses` are
    hints for an auditor.
    """

    radius: float
    value: Array
    value_error: float
    jacobian: np.ndarray
    jacobian_error: float
    growth: float
    probe: Array | None = None
    probe_error: float = 0.0
    token: int | None = None
    margin: float = 0.0
    ellipses: list[float] = []
