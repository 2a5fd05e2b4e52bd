"""What the theorems leave free. Every choice is checked afterward, so a referee may skip this file."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from prover.arithmetic.balls import ceiling, require
from prover.theorems.steps import FINE_DIMENSION
from witnesses.records.base import MAX_STEPS, MAX_SWEPT

if TYPE_CHECKING:
    from prover.theorems.norms import Sweep

FIRST_TOP = 2.0**9  # the C of Lemma 5 that is tried first
MANY_SWEEPS = 256


def _settled(sweeps: Iterator["Sweep"], decay: float, most: int, above: float = math.inf) -> "Sweep":
    """The sweep at which the gain settles at no more than `above`, or else one of many that closes."""
    calm = 0
    for sweep in itertools.islice(sweeps, most):
        change = abs(ceiling(sweep.first.gain / (sweep.start.gain + 2.0**-20)) - 1)
        calm = calm + 1 if change < min(_pace(decay), 1) / 16 else 0
        settled = calm >= (1 if decay < 0.1 else 2) and sweep.first.gain <= above
        if settled or (sweep.count >= MANY_SWEEPS and sweep.closes):
            break
    return sweep


def _pace(decay: float) -> float:
    return -math.log(min(max(decay, 0.1), 1 - 1e-9))


def last_sweep(
    sweeps: Callable[[float], Iterator["Sweep"]], dimension: int, period: int, decay: float
) -> "Sweep":
    """C and m of Lemma 5, given the `sweeps` from each C. `decay` estimates the contraction of one."""
    limit, usual = MAX_SWEPT // period, 4 + math.ceil(20 / _pace(decay))
    if dimension > FINE_DIMENSION:  # a long sweep is dear
        limit = min(MAX_STEPS // period, 4 * usual)
        require(
            limit * _pace(decay) > 4, "the leading multiplier is too close to the rate for the sweep's limit"
        )
    if (last := _settled(sweeps(FIRST_TOP), decay, min(limit, usual))).closes:
        return last
    # From below, the sweeps rise to the periodic forms. From above, their first rise can pass for those.
    least = _settled(sweeps(0), decay, limit).first.gain
    return _settled(sweeps(ceiling(8 * least)), decay, limit, 2 * least)


def basin_sizes(rates: Sequence[float], radii: Sequence[float]) -> np.ndarray:
    """The first sizes to try in Lemma 13: just inside the radii, and with the same room at each step."""
    logs = np.log(rates)
    sizes = np.exp(np.cumsum([0, *(logs - logs.mean())[:-1]]))
    return sizes * ((radii / sizes).min() * (1 - 2.0**-20))
