"""Adapted norms along a chain and around a cycle (Lemmas 4 and 5)."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from flint import arb

from prover.arithmetic.balls import require
from prover.arithmetic.forms import Form
from prover.arithmetic.matrices import Matrix
from prover.theorems.choices import last_sweep
from prover.theorems.frames import SLACK, Frame
from prover.theorems.steps import Linear
from witnesses.numbers import Dyadic
from witnesses.records import claims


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
        yield (form := pull_back(steps[t], form, rates[t], frames[t] if t < len(frames) else None))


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
class Sweep:
    """Sweep `count` of Lemma 5 from `top`² · I: its start, its result, and the gains at positions 0 to p."""

    top: float
    count: int
    start: Form
    first: Form
    gains: list[arb]

    @property
    def closes(self) -> bool:
        """X_0 ⪯ C² · I."""
        return bool(self.first.gain * SLACK <= self.top)

    def record(self, rates: Sequence[float]) -> claims.Norms:
        return claims.Norms([Dyadic.of(rate) for rate in rates], Dyadic.of(self.top), self.count)


class CycleNorms:
    """Bounds on the periodic forms of Lemma 5, at positions 0 to p. Only two dense forms are held.

    `decay` estimates the spectral radius over ∏ θ.
    """

    def __init__(
        self, steps: Sequence[Linear], rates: Sequence[float], decay: float, frames: Sequence[Frame] = ()
    ) -> None:
        last = closure(lambda form: sweep(steps, rates, form, frames), steps[0].dimension, len(rates), decay)
        self.steps, self.rates, self.frames, self.record = steps, rates, frames, last.record(rates)
        self.start, self.first, self.gains = last.start, last.first, last.gains

    def gain(self, t: int) -> arb:
        return self.gains[t] * SLACK

    def arrivals(self) -> Iterator[tuple[int, Form]]:
        """Each step t, the last one first, with the form at position t + 1. Repeats the last sweep."""
        forms = itertools.chain([self.first], backward(self.steps, self.rates, self.start, self.frames))
        return zip(reversed(range(len(self.steps))), forms, strict=False)


Turn = Callable[[Form], tuple[Form, list[arb]]]  # a sweep round the cycle, with its gains


def _sweeps(turn: Turn, dimension: int, top: float) -> Iterator[Sweep]:
    form = Form.round(dimension, arb(top))
    for count in itertools.count(1):
        start, (form, gains) = form, turn(form)
        require(form.gain < 2.0**200, "the adapted norm diverges")
        yield Sweep(top, count, start, form, [*gains[:-1], form.gain])


def closure(turn: Turn, dimension: int, period: int, decay: float) -> Sweep:
    """Lemma 5: a sweep that closes. `decay` only decides when to stop."""
    last = last_sweep(functools.partial(_sweeps, turn, dimension), dimension, period, decay)
    require(last.closes, f"the adapted norm does not settle in {last.count} sweeps")
    return last
