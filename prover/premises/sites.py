"""Site models: all that the theorems about cells know of a map."""

import msgspec
import numpy as np

from prover.premises.local import Axes
from witnesses.numbers import Array


class SiteModel(msgspec.Struct, frozen=True, kw_only=True):
    """A map on a shape Y about a center c. For 0 ≤ s ≤ `room` ≤ 1 it is continuous on c + sY, and there

        F(c + x) ∈ value + jacobian · x + s² · `bend` / 2 + ball(value_error + s · rounding),

    while any `token` leads by margin + (1 − s) · margin_gain. Every float is an exact number.
    """

    value: Array
    value_error: float
    jacobian: np.ndarray
    rounding: float
    bend: Axes
    room: float = 1.0
    token: int | None = None
    margin: float = 0.0
    margin_gain: float = 0.0
