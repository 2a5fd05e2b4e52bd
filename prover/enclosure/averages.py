"""Slope and bend of a softmax average (Lemma 9)."""

import numpy as np
from flint import arb

from prover.arithmetic.balls import up
from prover.enclosure.jets import bound, peak


def average_bounds(
    weights: np.ndarray,
    deviations: np.ndarray,
    gradients: np.ndarray,
    score_bends: np.ndarray,
    radius: arb,
    moving: int = 0,
    value_slope: arb | int = 0,
    value_bend: arb | int = 0,
) -> tuple[arb, arb]:
    """(α, β) from bounds on p̄_j, ‖v̄_j − ō‖, b̄_j and B_j. The last `moving` values form the set O."""
    b = up(gradients + bound(2 * radius * peak(score_bends)))
    growth = (2 * radius * peak(b)).exp()
    c = up(b + bound((growth - 1) * peak(b)))
    spread = weights * up(deviations + bound((growth - 1) * peak(deviations) + 2 * radius * value_slope))
    own = slice(len(weights) - moving, None)

    def total(terms: np.ndarray) -> arb:
        return arb(up(float(terms.sum())))

    slope = total(spread * c) + total(weights[own]) * value_slope
    bend = total(spread * (c * c + score_bends)) + total(weights[own]) * value_bend
    bend += 2 * total(weights[own] * c[own]) * value_slope
    return (growth * slope).upper(), (growth * bend).upper()
