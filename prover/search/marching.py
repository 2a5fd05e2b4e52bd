"""How far an attracting cycle lasts as a parameter moves, and where the nearest flip or fold is."""

import contextlib
import heapq
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import make_interp_spline

from prover.runtime.errors import NotProved
from prover.search.continuation import BLOCK, Ending, Event, Point, Tracer
from prover.search.lockstep import alone
from prover.search.multipliers import around, directions, monodromy
from prover.search.orbits import shortest
from prover.search.shooting import FloatStep, cycle_solver, newton, scale

Member = Callable[[float], FloatStep]
Writing = Callable[[np.ndarray, float], list[int]]  # the tokens of a cycle at a parameter value

SLOWEST = 0.995  # the largest contraction per step that a window takes on
FINEST = 2.0**-9  # stride, relative to the distance covered
SEARCHED = 0.125  # how far a bifurcation is looked for on each side, relative to max(1, the parameter)


def spectrum(step: FloatStep, cycle: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """The leading multipliers, and their vectors at phase 0 as rows."""
    block = directions(min(BLOCK, cycle.shape[1]), cycle.shape[1])
    found = alone(monodromy(cycle[0], len(cycle), block, 1, tolerance), step)
    return found.multipliers, found.ritz.vectors


def leading_directions(step: FloatStep, cycle: np.ndarray) -> tuple[float, np.ndarray]:
    """A real leading multiplier, and its unit vector at each phase."""
    multipliers, found = spectrum(step, cycle, 1e-10)
    vectors = [found[0].real]
    for x in np.concatenate([cycle, cycle[:-1]]):
        image = alone(around(x, 1, vectors[-1][None]), step).tangents[0]
        vectors.append(image / np.linalg.norm(image))
    return float(multipliers[0].real), np.array(vectors[-len(cycle) :])


def guesser(cycles: dict[float, np.ndarray]) -> Callable[[float], np.ndarray]:
    """Lines through the cycles of known parameter values."""
    values = sorted(cycles)
    if len(values) == 1:
        return lambda _: cycles[values[0]]
    return make_interp_spline(values, np.array([cycles[value] for value in values]), 1)


@dataclass
class Walker:
    """Follows an attracting cycle in floats. `cycles` grows, and begins with one at `anchor`."""

    member: Member
    writing: Writing
    anchor: float
    cycles: dict[float, np.ndarray]

    def obstacle(self, value: float) -> str | None:
        """Why the cycle does not reach `value`. If it does, it is kept."""
        step, guess, first = self.member(value), guesser(self.cycles)(value), self.cycles[self.anchor]
        cycle = newton(step, cycle_solver(step), guess)
        if cycle is None or np.linalg.norm(cycle - guess, axis=1).max() > scale(guess) / 8:
            return "Newton's method loses the orbit, as at a fold"
        if len(shortest(cycle)) < len(cycle):
            return "the orbit merges with one of a shorter period"
        multiplier = spectrum(step, cycle, 1e-3)[0][0]
        if abs(multiplier) > SLOWEST ** len(cycle):
            shown = f"{multiplier.real:.4g}" if abs(multiplier.imag) < 1e-6 else f"{multiplier:.4g}"
            return f"the leading multiplier is {shown}, too near the unit circle or beyond it"
        if (tokens := self.writing(cycle, value)) != (before := self.writing(first, self.anchor)):
            return f"the tokens change from {before} to {tokens}"
        self.cycles[value] = cycle
        return None

    def reach(self, goal: float) -> tuple[float, str | None]:
        """`goal`, or a value a little short of an obstacle and what that is."""
        here, stride, found = self.anchor, goal - self.anchor, None
        least = min(abs(stride), 1.0) / 16
        while here != goal and abs(stride) > FINEST * max(abs(here - self.anchor), least):
            value = goal if abs(stride) >= abs(goal - here) else here + stride
            if value == here:
                break
            if obstacle := self.obstacle(value):
                found, stride = f"near {value:.6g} {obstacle}", (value - here) / 2
            else:
                here = value
        return (goal, None) if here == goal else (here - (here - self.anchor) * FINEST * 2, found)


def nearest(
    member: Member, cycle: np.ndarray, value: float, event: Event, strides: int
) -> Iterator[Point | None]:
    """None for each step of the search, and then the closer of the two sides' first events."""
    reach = SEARCHED * max(1.0, abs(value))

    def side(goal: float) -> Iterator[tuple[Point, Event | None]]:
        with contextlib.suppress(Ending):
            yield from Tracer(member, cycle, value, goal, strides).points(0)

    sides = side(value + reach), side(value - reach)
    for point, found in heapq.merge(*sides, key=lambda pair: abs(pair[0].value - value)):
        yield point if found == event else None
    raise NotProved(
        f"no {event} of the orbit of period {len(cycle)} is found within {reach:g} of {value:g}; "
        "start nearer to it, or look with `orbitproof follow`"
    )
