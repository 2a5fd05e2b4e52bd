"""Choosing the sets of a tube, and the errors to try, in floats.

Each set is the sum of four parts: the image of the set before, that step's bend, the noise of its logits,
and a ball. A step's bend is first guessed from its local model, and then taken from an enclosure.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from prover.premises.local import LocalModel, SetModel
from prover.runtime.shelf import Shelf
from prover.search.floats import FloatMap

# The load of a set is the radius of a ball that bends like it, over that at which bends run away.
RUNAWAY = 0.9  # the bends feed on themselves without bound once L · radius is this times ‖A‖
MOST_LOAD = 0.6
THIN, STRETCHED = 3.0, 0.4  # what a set's axes add to its load, by their length and by that of their image
LIFT = 0.05  # an axis whose square is below this share of the floor's is left to the floor
SLACKS = np.array([1 + 2.0**-8, 1.25, 1.2, 1.03])  # on the squares of the four parts
GUESSED = 3.0  # the further slack on the length of a bend that is only guessed
LEAST_BEND = 0.05  # of the most that a step adds: room that every bend gets, since it costs little
COLDEST = 64  # of a lead over the temperature, no more than this is used up
LIKELY = 4096  # tokens whose noise keeps its direction
FLAT = 2.0**-30  # below this a Jacobian and its growth are mostly rounding, and their ratio says nothing
MOST_STEPS = 2048  # of an iteration round a cycle


class Errors(NamedTuple):
    logit: float
    state: float


@dataclass(frozen=True)
class Stop:
    """A set's matrix and the radius of its floor; the shares of the step to it, and their costs."""

    shape: np.ndarray
    floor: float
    shares: np.ndarray
    costs: np.ndarray

    @staticmethod
    def ball(dimension: int, radius: float) -> "Stop":
        return Stop(np.eye(dimension) * radius**2 / (1 + LIFT), radius, np.zeros(4), np.zeros(4))

    def axes(self) -> np.ndarray:
        """With the floor, they make a set between `shape` and `shape` with its floor lifted."""
        squares, vectors = np.linalg.eigh(self.shape)
        excess = squares - self.floor**2
        return vectors[:, excess > 0] * np.sqrt(excess[excess > 0])


@dataclass(frozen=True)
class Estimate:
    """What is known about one step. On a small ball of radius r its bend has the matrix r⁴ · `bend`."""

    matrix: np.ndarray
    error: float  # of the matrix
    gap: float  # from the center's image to the next center
    noise: np.ndarray  # the matrix of the response to small logit errors, over their square
    bend: np.ndarray
    runaway: float
    burden: np.ndarray  # the squared load of the thin part of a set is its product with this matrix
    lead: float
    lead_slope: float
    temperature: float
    stress: float = 1.0  # a correction of the load
    measured: float | None = None  # the load at which the bend was enclosed
    limit: float = MOST_LOAD  # lower where a larger set would cross a ReLU's kink or a router's tie

    @staticmethod
    def of(floats: FloatMap, model: LocalModel, gap: float) -> "Estimate":
        dimension, jacobian = len(model.jacobian), model.jacobian
        response = jacobian @ jacobian.T + np.eye(dimension) * max(model.jacobian_error, FLAT) ** 2
        ratio = max(model.growth / math.sqrt(np.linalg.norm(response)), 2.0**-10)
        burden = np.eye(dimension) * (THIN / dimension) + jacobian.T @ jacobian * (
            STRETCHED / response.trace()
        )
        return Estimate(
            matrix=model.matrix(),
            error=model.jacobian_error,
            gap=gap,
            noise=_noise(floats, model.center.floats()) * (1 - model.carry) ** 2,
            bend=response * ratio**2,
            runaway=RUNAWAY / ratio,
            burden=burden * (ratio / RUNAWAY) ** 2,
            lead=min(model.margin + model.margin_gain, COLDEST * floats.forward.temperature),
            lead_slope=model.margin_gain / model.radius,
            temperature=floats.forward.temperature,
        )

    def load(self, stop: Stop) -> float:
        thin = np.vdot(self.burden, stop.shape) - self.burden.trace() * stop.floor**2 / (1 + LIFT)
        return self.stress * math.sqrt((stop.floor / self.runaway) ** 2 + max(thin, 0))

    def _swell(self, logit_error: float) -> float:
        return (2 * math.exp(2 * logit_error / self.temperature) - 1) ** 2

    def corrected(self, stop: Stop, model: SetModel) -> "Estimate":
        """With the matrices and the room that an enclosure of this set found."""
        bend, noise = (axes.mid @ axes.mid.T for axes in (model.bend, model.noise))
        odds = (bend.trace() / self.bend.trace()) ** 0.25 / self.runaway
        load, bend = odds / (1 + odds), bend * (self.bend.trace() / bend.trace())
        noise, stress = noise / self._swell(model.logit_error), self.stress * load / self.load(stop)
        known = self.limit * stress / self.stress if self.limit < MOST_LOAD else MOST_LOAD
        limit = min(MOST_LOAD, load * model.room if model.room < 1 else max(known, load))
        return replace(self, bend=bend, noise=noise, stress=stress, measured=load, limit=limit)

    def overloaded(self, stop: Stop) -> "Estimate":
        """After an enclosure of this set found no bound."""
        return replace(self, stress=self.stress * max(2, 1 / self.load(stop)), measured=None)

    def following(self, stop: Stop, cost: np.ndarray, errors: Errors, least: float) -> Stop | None:
        """The next set, or None if this one is too wide. Its bend gets room that costs `least` or more."""
        load, identity = self.load(stop), np.eye(len(cost))
        if load > self.limit or 4 * errors.logit + 2 * self.lead_slope * load * self.runaway > self.lead:
            return None
        lifted = stop.shape + identity * (stop.floor**2 * LIFT / (1 + LIFT))
        ball = (errors.state + self.gap + 4 * self.error * math.sqrt(np.linalg.norm(stop.shape))) ** 2
        expected = (load * self.runaway / (1 - load)) ** 2 / 2 + 1e-100
        length = max(expected, least / math.sqrt(np.vdot(cost, self.bend)))
        parts = self.matrix @ lifted @ self.matrix.T, self.bend, self.noise, identity
        squares = SLACKS * [1, length**2, errors.logit**2 * self._swell(errors.logit), ball]
        costs = np.sqrt(squares * [np.vdot(cost, part) for part in parts])
        shares = np.maximum(costs / costs.sum(), 2.0**-12)
        shares = np.floor(shares / shares.sum() * 2**20) / 2**20
        shape = sum((factor * part for factor, part in zip(squares / shares, parts, strict=True)), 0 * cost)
        costs[1] *= expected / length
        return Stop(shape, math.sqrt(squares[3] / shares[3] * (1 + LIFT)), shares, costs)


def _noise(floats: FloatMap, x: np.ndarray) -> np.ndarray:
    p = floats.forward.probabilities(floats.logits(x))
    likely, width = np.argsort(-p)[:LIKELY], floats.network.width
    deviations = floats.network.embedding[likely].astype(float) - floats.forward.average(p[None])
    distances = np.linalg.norm(deviations, axis=1) + 1e-100
    rest = max(1 - p[likely].sum(), 0) * 1.5 * np.median(distances) + 1e-100
    noise = (deviations.T * (p[likely] / distances)) @ deviations + np.eye(width) * rest / width**0.5
    total = p[likely] @ distances + rest * width**0.5
    return np.pad(noise * total / floats.forward.temperature**2, (len(x) - width, 0))


def cost_forms(steps: Sequence[Estimate], last: np.ndarray, rate: float = 1.0) -> Shelf[np.ndarray]:
    """For each set, a quadratic form that says how much its directions load this and the later steps."""
    forms = Shelf([last])
    for step in reversed(steps):
        forms.append(last := step.burden * step.stress**2 + step.matrix.T @ last @ step.matrix / rate**2)
    return forms[::-1]


def along(
    steps: Sequence[Estimate], forms: Sequence[np.ndarray], first: Stop, errors: Errors, least: float
) -> Sequence[Stop] | None:
    """The sets of a run from `first`, that one included."""
    stops, last = Shelf([first]), first
    for step, cost in zip(steps, forms[1:], strict=True):
        if (stop := step.following(last, cost, errors, least)) is None:
            return None
        stops.append(last := stop)
    return stops


def least_bend(stops: Sequence[Stop]) -> float:
    return LEAST_BEND * max(stop.costs[1:].sum() for stop in stops)


def is_inside(shape: np.ndarray, other: np.ndarray) -> bool:
    try:
        np.linalg.cholesky(other - shape)
    except np.linalg.LinAlgError:
        return False
    return True


class ClosedSets:
    """Iterates the sets round a cycle, from the last that closed if those had no larger errors."""

    def __init__(self, steps: Sequence[Estimate], multiplier: float) -> None:
        self.steps, self.gap = steps, 1 - multiplier
        self.turns = max(4, min(math.ceil(24 / self.gap), MOST_STEPS // len(steps)))
        self.errors = Errors(0, 0)
        self.stops: Sequence[Stop] = [Stop.ball(len(steps[0].matrix), 0.0)]
        # A rate between that of the multiplier and 1 keeps the iteration of the sets stable.
        rate, forms = max(multiplier, 0.25) ** (0.25 / len(steps)), Shelf([np.zeros_like(steps[0].matrix)])
        for _ in range(self.turns):
            before, forms = forms[0].trace(), cost_forms(steps, forms[0], rate)
            if forms[0].trace() < before * (1 + self.gap / 16):
                break
        forms[-1] = forms[0]
        self.forms = forms

    def closed(self, errors: Errors, tightly: bool = False) -> Sequence[Stop] | None:
        """Sets whose last is about the first, or if `tightly` inside it but for the slack."""
        stops: Sequence[Stop] | None = (
            self.stops if errors >= self.errors else [Stop.ball(len(self.forms[0]), 0.0)]
        )
        for _ in range(self.turns):
            assert stops
            first = stops[-1]
            if (stops := along(self.steps, self.forms, first, errors, least_bend(stops))) is None:
                return None
            room = first.shape * (1 + (2.0**-10 if tightly else self.gap / 16))
            if is_inside(stops[-1].shape, room + np.eye(len(room)) * first.floor**2 / 256):
                self.errors, self.stops = errors, stops
                return stops
        return None


def highest(
    attempt: Callable[[float], object], guess: float, most: float = math.inf, rough: float = 0.0
) -> float | None:
    """The highest level up to `most` at which the attempt succeeds: within 4%, or a half if below `rough`."""
    high, low, stride = None, min(most, guess), 1.2
    while not attempt(low):
        high, low, stride = low, low / stride, stride * stride
        if low < 2.0**-40:
            return None
    while high is None and low < most:
        level, stride = min(low * stride, most), min(stride * stride, 4)
        high, low = (None, level) if attempt(level) else (level, low)
    while high and high > (2 if high < rough else 1.04) * low:
        level = math.sqrt(high * low)
        high, low = (high, level) if attempt(level) else (level, low)
    return low
