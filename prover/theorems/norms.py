"""Adapted norms along a chain and around a cycle (Lemmas 4 and 5)."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from flint import arb

from prover.arithmetic.balls import ceiling, require
from prover.arithmetic.forms import Form
from prover.arithmetic.matrices import Matrix
from prover.theorems.frames import SLACK, Frame
from prover.theorems.steps import FINE_DIMENSION, Linear
from witnesses.numbers import Dyadic
from witnesses.records import claims
from witnesses.records.base import MAX_STEPS, MAX_SWEPT

MANY_SWEEPS = 256


def pull_back(step: Linear, following: Form, rate: float, frame: Frame | None = None) -> Form:
    """Q = Πᵀ (I + AᵀQ′A / θ²) Π."""
    rest = following.pulled(step.jacobian.times) * (1 / (arb(rate) * rate))
    if frame is None:
        return Form.above(rest, arb(1))
    rest = frame.project(frame.project(rest).T)
    base = frame.project(frame.project(Matrix(np.eye(step.dimension))).T)
    projector = frame.exits.size * frame.readers.size
    return Form(Form.above(base + rest, arb(0)).matrix, (projector * projector + rest.size).sqrt().upper())


def backward(
    steps: Sequence[Linear], rates: Sequence[float], form: Form, frames: Sequence[Frame] = ()
) -> Iterator[Form]:
    """The forms of Lemma 4 at positions n − 1 down to 0, from the one at n. Each is dense."""
    for t in reversed(range(len(steps))):
        yield (form := pull_back(steps[t], form, rates[t], frames[t] if frames else None))


def sweep(
    steps: Sequence[Linear], rates: Sequence[float], last: Form, frames: Sequence[Frame] = ()
) -> tuple[Form, list[arb]]:
    """The form of Lemma 4 at position 0, and the gains at positions 0 to n, ending with `last`."""
    first, gains = last, [last.gain]
    for first in backward(steps, rates, last, frames):
        gains.append(first.gain)
    return first, gains[::-1]


def lipschitz(rate: float, gain: arb, error: arb) -> arb:
    """q(δ) of Lemma 4."""
    return (arb(rate) * rate + gain * gain * error * error).upper().sqrt().upper()


@dataclass(frozen=True)
class Closure:
    """The last sweep of Lemma 5: its start, its result, and the gains at positions 0 to p."""

    start: Form
    first: Form
    gains: list[arb]
    record: claims.Norms


@dataclass(frozen=True)
class CycleNorms(Closure):
    """Bounds on the periodic forms of Lemma 5, at positions 0 to p. Only two dense forms are held."""

    steps: Sequence[Linear]
    rates: Sequence[float]
    frames: Sequence[Frame]

    def gain(self, t: int) -> arb:
        return self.gains[t] * SLACK

    def arrivals(self) -> Iterator[tuple[int, Form]]:
        """Each step t, the last one first, with the form at position t + 1. Repeats the last sweep."""
        forms = itertools.chain([self.first], backward(self.steps, self.rates, self.start, self.frames))
        return zip(reversed(range(len(self.steps))), forms, strict=False)


Turn = Callable[[Form], tuple[Form, list[arb]]]  # a sweep round the cycle, with its gains


def _swept(
    turn: Turn, form: Form, decay: float, most: int, enough: arb, above: arb | None = None
) -> tuple[Form, Form, list[arb], int]:
    """Sweeps until the gain settles, at no more than any `above`, or many have brought it to `enough`."""
    pace, settled = _pace(decay), 0
    for sweeps in range(1, most + 1):
        start, (form, gains) = form, turn(form)
        require(form.gain < 2.0**200, "the adapted norm diverges")
        settled = (
            settled + 1 if abs(ceiling(form.gain / (start.gain + 2.0**-20)) - 1) < min(pace, 1) / 16 else 0
        )
        if sweeps >= MANY_SWEEPS and form.gain <= enough:
            break
        if settled >= (1 if decay < 0.1 else 2) and (above is None or form.gain <= above):
            break
    return start, form, gains, sweeps


def _pace(decay: float) -> float:
    return -math.log(min(max(decay, 0.1), 1 - 1e-9))


def closure(turn: Turn, dimension: int, rates: Sequence[float], decay: float) -> Closure:
    """Lemma 5, for a sweep round the cycle. `decay` estimates its contraction, and decides when to stop."""
    limit, usual = MAX_SWEPT // len(rates), 4 + math.ceil(20 / _pace(decay))
    if dimension > FINE_DIMENSION:  # a long sweep is dear
        limit = min(MAX_STEPS // len(rates), 4 * usual)
        require(
            limit * _pace(decay) > 4, "the leading multiplier is too close to the rate for the sweep's limit"
        )
    top = 2.0**9
    start, form, gains, sweeps = _swept(
        turn, Form.round(dimension, arb(top)), decay, min(limit, usual), arb(top) / SLACK
    )
    if not form.gain * SLACK <= top:
        # From below, the sweeps rise to the periodic forms. From above, their first rise can pass for those.
        least = _swept(turn, Form.round(dimension, arb(0)), decay, limit, arb(0))[1].gain
        top = ceiling(8 * least)
        start, form, gains, sweeps = _swept(
            turn, Form.round(dimension, arb(top)), decay, limit, arb(top) / SLACK, 2 * least
        )
        require(form.gain * SLACK <= top, f"the adapted norm does not settle in {sweeps} sweeps")
    record = claims.Norms([Dyadic.of(rate) for rate in rates], Dyadic.of(top), sweeps)
    return Closure(start, form, [*gains[:-1], form.gain], record)


def cycle_norms(
    steps: Sequence[Linear], rates: Sequence[float], decay: float, frames: Sequence[Frame] = ()
) -> CycleNorms:
    """Lemma 5. `decay` estimates the spectral radius over ∏ θ."""
    last = closure(lambda form: sweep(steps, rates, form, frames), steps[0].dimension, rates, decay)
    return CycleNorms(last.start, last.first, last.gains, last.record, steps, rates, frames)
