"""The local model: all that the theorems know about a map."""

import msgspec
import numpy as np

from witnesses.numbers import Array


class LocalModel(msgspec.Struct, frozen=True, kw_only=True):
    """Lemma 6. Every float is an exact number. For ‖x − center‖ ≤ radius, F is C¹ and

        ‖F(center) − value‖ ≤ value_error,
        ‖DF(x) − A‖ ≤ jacobian_error + growth · ‖x − center‖,

    and the logit of `token`, if there is one, leads all others by `margin`. A is `jacobian` plus
    carry · I + (1 − carry) · S, where S moves coordinate i + shift to i, or is 0 if `shift` is.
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
    carry: float = 0.0
    shift: int = 0

    def matrix(self) -> np.ndarray:
        """A, rounded. It may be `jacobian` itself."""
        if not (self.carry or self.shift):
            return self.jacobian
        dimension = len(self.jacobian)
        moved = np.eye(dimension, k=self.shift or dimension)
        return self.jacobian + self.carry * np.eye(dimension) + (1 - self.carry) * moved
