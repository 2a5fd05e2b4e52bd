"""Local models and set models: all that the theorems know about a map."""

import msgspec
import numpy as np

from witnesses.numbers import Array


class LocalModel(msgspec.Struct, frozen=True, kw_only=True):
    """Lemma 6. Every float is an exact number. For ‖x − center‖ ≤ radius, F is C¹ and

        ‖F(center) − value‖ ≤ value_error,
        ‖DF(x) − A‖ ≤ jacobian_error + growth · ‖x − center‖,

    and the logit of `token`, if there is one, leads all others by `margin`. A is `jacobian` plus
    carry · I + (1 − carry) · S, where S moves coordinate i + shift to i, or is 0 if `shift` is.
    Within s · radius of the center the lead is at least margin + (1 − s) · `margin_gain`.
    """

    center: Array
    radius: float
    value: Array
    value_error: float
    jacobian: np.ndarray
    jacobian_error: float
    growth: float
    token: int | None = None
    margin: float = 0.0
    margin_gain: float = 0.0
    carry: float = 0.0
    shift: int = 0

    def matrix(self) -> np.ndarray:
        """A, rounded. It may be `jacobian` itself."""
        if not (self.carry or self.shift):
            return self.jacobian
        dimension = len(self.jacobian)
        moved = np.eye(dimension, k=self.shift or dimension)
        return self.jacobian + self.carry * np.eye(dimension) + (1 - self.carry) * moved


class Shape(msgspec.Struct, frozen=True):
    """The ellipsoid with the matrix axes · axesᵀ + floor² · I."""

    axes: Array
    floor: float


class Axes(msgspec.Struct, frozen=True):
    """The points mid · v + u, with ‖v‖ ≤ 1 and ‖u‖ ≤ rad."""

    mid: np.ndarray
    rad: float


class SetModel(msgspec.Struct, frozen=True, kw_only=True):
    """Lemma 7 on a shape N about a center c. For x in c + sN and 0 ≤ s ≤ `room` ≤ 1,

        F(x) − F(c) ∈ s · `image` + s² · `bend` / 2,

    `token` leads by margin + (1 − s) · margin_gain, and logit errors of at most e ≤ `logit_error` move the
    next state within e · `noise`.
    """

    image: Axes
    bend: Axes
    noise: Axes
    logit_error: float
    token: int
    margin: float
    margin_gain: float
    room: float = 1.0
