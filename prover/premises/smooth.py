"""Smooth models and jets: what the theorems about generic events know of a family, beside local models."""

from typing import NamedTuple

import msgspec

from witnesses.numbers import Array


class Smooth(msgspec.Struct, frozen=True):
    """Lemma G1 on a ball: ‖DᵐΦ‖ / m! ≤ 2^bounds[m − 1], and `token`, if any, leads by `margin`."""

    bounds: list[int]
    token: int | None = None
    margin: float = 0.0


class Lines(NamedTuple):
    """Polynomials in τ: the states `terms`, by (phase, line, power, coordinate), and on each line the
    parameters `parameters` + τ · `directions`. All lines of a phase share their term of power 0."""

    terms: Array
    parameters: Array
    directions: list[list[int]]


class Images(msgspec.Struct, frozen=True):
    """The Taylor coefficients of Φ along some lines, for disturbances with coefficients up to 2^error."""

    terms: Array
    error: int
