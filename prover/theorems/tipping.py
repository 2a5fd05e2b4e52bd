"""The tipping forecast from enclosures of three vectors (Lemmas F1 and F2)."""

import numpy as np
from flint import arb

from prover.arithmetic.balls import ball, ceiling, floor
from witnesses.numbers import Dyadic
from witnesses.records.forecasts import Bracket, Delay, Forecast

LOG_SLACK = 2.0**-40
MAX_LOG_STEPS = 20  # beyond this only the logarithm is reported


def _outward(low: arb, high: arb) -> Bracket:
    return Bracket(Dyadic.of(floor(low)), Dyadic.of(ceiling(high)))


def product(x: np.ndarray, y: np.ndarray, error: arb) -> Bracket:
    """Holds x′·y′ for all x′ within `error` of x and y′ within twice that of y, in each coordinate."""
    center = (x * y).sum()
    radius = error * (np.abs(y).sum() + 2 * np.abs(x).sum() + 2 * len(x) * error)
    return _outward(center - radius, center + radius)


def classify(lean: Bracket, drift: Bracket) -> Forecast:
    """The class, for every C·(D − B) in `lean` and B·(D − B) in `drift`."""
    if lean.low.mantissa >= 0:
        return "immediate"
    if lean.high.mantissa < 0 and drift.low.mantissa > 0:
        return "delayed"
    if lean.high.mantissa < 0 and drift.high.mantissa < 0:
        return "never"
    return "undecided"


def delay(lean: Bracket, drift: Bracket, exponent: Bracket) -> Delay:
    """Bounds on n* = (−lean / drift) · exp(exponent), for a forecast that is delayed."""
    log_step = _outward(
        ball(exponent.low) + (-ball(lean.high) / ball(drift.high)).log() - LOG_SLACK,
        ball(exponent.high) + (-ball(lean.low) / ball(drift.low)).log() + LOG_SLACK,
    )
    low, high = ball(log_step.low) - LOG_SLACK, ball(log_step.high) + LOG_SLACK
    if log_step.high.fraction > MAX_LOG_STEPS:
        return Delay(log_step, None)
    least, most = (max(1, int(np.ceil(bound))) for bound in (floor(low.exp()), ceiling(high.exp())))
    return Delay(log_step, (least, most))
