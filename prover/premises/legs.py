"""Legs: all that the theorems about a long trajectory know of a map."""

import msgspec

from witnesses.numbers import Array

WIDTH = 2.0**-72  # of the balls about a pass's midpoints on which its Jacobians hold


class Leg(msgspec.Struct, frozen=True, kw_only=True):
    """Lemma S1 for some steps from a center c, with a disturbance of at most d = 2^-accuracy.

    If ‖x − c‖ ≤ r and `peak` · (r + d) ≤ WIDTH, the last image of x is within `gain` · (r + d) of `end`.
    On the way each step's token leads by its margin, and each image is within its distance of a given run.
    """

    end: Array
    gain: float
    peak: float
    accuracy: int
    tokens: list[tuple[int, float]]
    distances: list[float]
