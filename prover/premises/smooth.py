"""Smooth models and jets: what the theorems about generic events know of a family."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from witnesses.numbers import Array


class Smooth(msgspec.Struct, frozen=True):
    """Lemma G1 on a ball: ‖DᵐΦ‖ / m! ≤ 2^bounds[m − 1], D_xΦ is within `jacobian_error` of A, and `token`,
    if any, leads by `margin`. A is made of `jacobian`, `carry` and `shift` as in a local model."""

    bounds: list[int]
    jacobian: np.ndarray
    jacobian_error: float
    carry: float = 0.0
    shift: int = 0
    token: int | None = None
    margin: float = 0.0


class Lines(NamedTuple):
    """Polynomials in τ: the states `terms`, by (phase, line, power, coordinate), and on each line the
    parameters `parameters` + τ^delay · `directions`. The lines of a phase share their terms below `delay`."""

    terms: Array
    parameters: Array
    directions: Sequence[Sequence[float]]
    delay: int


class Images(msgspec.Struct, frozen=True):
    """The Taylor coefficients of Φ along some lines, for a disturbance with term j up to 2^errors[j]."""

    terms: Array
    errors: list[int]
