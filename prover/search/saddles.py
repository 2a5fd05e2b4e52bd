"""The saddle orbit from which a graph of cells is grown, in floats."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from prover.runtime.errors import NotProved
from prover.runtime.workers import Workers
from prover.search.cells import PROFILE
from prover.search.detours import GROWTH, Chart, Marks, Scout
from prover.search.given import Sought
from prover.search.orbits import limit_cycle, passed_cycles, settle, trajectory
from prover.search.shooting import FloatStep, push, scale

STEPS = 256
MAX_SADDLES = 4
STRONG = 0.4  # a rise in each step, with which no better saddle is sought
TURNS = 3, 64  # the least and the most, in which the frames settle
PROBE = 2.0**-10  # the length of the sites from which a saddle is tried, over the states' size


@dataclass(frozen=True)
class Saddle:
    """In a step, on average, its exit stretches by exp(`rise`) and all else shrinks by exp(−`decay`)."""

    states: np.ndarray
    frames: np.ndarray
    slopes: np.ndarray
    rise: float
    decay: float

    @staticmethod
    def of(step: FloatStep, states: np.ndarray) -> "Saddle":
        """By orthogonal iteration."""
        (period, dimension), images = states.shape, step(states)
        start = np.random.default_rng(0).normal(size=(dimension, min(dimension, len(PROFILE))))
        frames, slopes, rates = np.repeat([np.linalg.qr(start)[0]], period, axis=0), images.copy(), []
        for turn in range(TURNS[1]):
            before = frames[0, :, 0].copy()
            for t in range(period):
                pushed = push(step, states[t], images[t], frames[t].T)
                frames[(t + 1) % period], triangle = np.linalg.qr(pushed.T)
                rates.append(np.log(np.append(np.abs(triangle.diagonal()), 0)[:2] + 2.0**-20))
            if turn >= TURNS[0] and 1 - abs(before @ frames[0, :, 0]) < 2.0**-24:
                break
        for t in range(period):
            slopes[t] = push(step, states[t], images[t], frames[t, :, :1].T)[0]
        rise, second = (
            np.mean(rates[-period:], axis=0)[0],
            np.mean(rates[-period * (turn // 2 + 1) :], axis=0)[1],
        )
        return Saddle(states, frames, slopes, float(rise), float(-second))

    def chart(self, length: float) -> Chart:
        """The orbit alone, with sites of one length."""
        period, sizes = len(self.states), np.full(len(self.states), length)
        following, exits = np.roll(np.arange(period), -1), self.frames[..., 0]
        values = self.states[following]
        marks = Marks(
            self.states,
            self.frames,
            exits,
            values,
            self.slopes,
            sizes,
            sizes,
            following,
            np.outer(sizes, [-1, 1]) / 4,
        )
        return Chart(marks, np.column_stack([np.arange(period), following]))

    def excursion(self, step: FloatStep) -> int | None:
        """The steps of the shortest trajectory that is found to leave the orbit and come back."""
        chart = self.chart(length := PROBE * scale(self.states))
        scout = Scout(step, chart.marks, self.rise, self.decay)
        for effort in 1, 2:
            scout.search(chart, effort, GROWTH**effort)
            if offers := scout.offers(chart, 4 * length):
                return min(len(offer.states) for offer in offers) + 1
        return None


def _cycles(step: FloatStep, start: np.ndarray, sought: Sought, workers: Workers) -> Iterable[np.ndarray]:
    if sought.given:
        return sought.cycles(step, start, workers)
    seen, found = settle(workers.track("Searching", trajectory(step, start, STEPS), STEPS + 1))
    attractor = limit_cycle(step, seen, found)
    # A start that settles may have wandered along a horseshoe first.
    passed = passed_cycles(step, seen, sought.period, [] if attractor is None else [attractor])
    if (first := next(passed, None)) is None:
        fate = "" if attractor is None else f"settles on an orbit of period {len(attractor)} and "
        raise NotProved(f"the start {fate}passes no saddle; give one with --centers, or try other parameters")
    return itertools.islice(itertools.chain([first], passed), MAX_SADDLES)


def saddles(step: FloatStep, start: np.ndarray, sought: Sought, workers: Workers) -> Iterator[Saddle]:
    """Those to which some trajectory comes back: strong ones as they are found, and then the others by their
    shortest excursion. If there is none, raises NotProved."""
    weak, failure, cycles = [], "", iter(_cycles(step, start, sought, workers))
    while True:
        with workers.bar("Trying a saddle", None):
            if (states := next(cycles, None)) is None:
                break
            saddle = Saddle.of(step, states)
            length = saddle.excursion(step) if (single := saddle.rise > 0 and saddle.decay > 0) else None
        if not single:
            failure = (
                failure or f"the orbit of period {len(states)} does not have exactly one unstable multiplier"
            )
        elif length is None:
            failure = (
                f"no homoclinic loop was found for the saddle of period {len(states)}; "
                "try another saddle with --period or --centers"
            )
        elif saddle.rise > STRONG:
            yield saddle
        else:
            weak.append((length + len(states), saddle))
    yield from (saddle for _, saddle in sorted(weak, key=lambda entry: entry[0]))
    if failure:
        raise NotProved(failure)
