"""Finding the periodic orbit on which a trajectory settles."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from prover.runtime.errors import NotProved
from prover.search.correction import SOLVED, Aim, corrected
from prover.search.lockstep import replier
from prover.search.shooting import FloatStep, cycle_solver, newton, push, scale

STEPS = 600
MAX_PERIOD = 32
PASSED_PERIOD = 12  # the longest unstable cycle that is looked for unasked
PASSES = 24  # near returns that are tried
NEAR = 0.02  # a return this close to a known cycle is not tried again
CLOSING = 0.01  # a return this close is worth Newton's method, until that has been tried in vain
QUICK = 0.1  # with such a contraction in each step, more steps cost less than Newton's method
RETURN = 1e-8  # a state has returned when it is this close, relative to max(1, ‖x‖)
UNSETTLED = "give --centers or --period, or try `certify chaos`"


def bounded(x: np.ndarray) -> np.ndarray:
    if not np.abs(x).max() < 1e100:
        raise NotProved("the trajectory escapes to infinity; try another start")
    return x


def trajectory(step: FloatStep, x: np.ndarray, steps: int = STEPS) -> Iterator[np.ndarray]:
    """The start and its next `steps` images."""
    yield x
    for _ in range(steps):
        with np.errstate(all="ignore"):
            x = step(x[None])[0]
        yield bounded(x)


def returns(states: list[np.ndarray], longest: int) -> np.ndarray:
    """Entry q − 1 is the relative distance of the last state from the one q steps before."""
    return np.linalg.norm(np.array(states[-2 : -longest - 2 : -1]) - states[-1], axis=1) / scale(states[-1])


def settle(states: Iterable[np.ndarray], longest: int = MAX_PERIOD) -> tuple[list[np.ndarray], int | None]:
    """The states up to the first return, and its period; or all of them, and None."""
    seen: list[np.ndarray] = []
    for x in states:
        seen.append(x)
        if len(seen) > 1 and (close := returns(seen, longest) < RETURN).any():
            return seen, int(close.argmax()) + 1
    return seen, None


def refine_cycle(step: FloatStep, cycle: np.ndarray) -> np.ndarray:
    refined = newton(step, cycle_solver(step), cycle)
    if refined is None:
        raise NotProved(
            f"Newton's method finds no orbit of period {len(cycle)} near the centers; "
            "check the period and the parameters, or give better centers"
        )
    return refined


def shortest(cycle: np.ndarray) -> np.ndarray:
    """One turn of a refined cycle that may go round several times."""
    same = np.linalg.norm(cycle - cycle[0], axis=1) < RETURN * scale(cycle)
    return cycle[: next((q for q in range(1, len(cycle)) if same[q] and len(cycle) % q == 0), len(cycle))]


def _attracts(step: FloatStep, cycle: np.ndarray) -> bool:
    """A rough power iteration, to tell slow settling from a passage near a saddle."""
    images, growth = step(cycle), []
    vector = np.random.default_rng(0).normal(size=(1, cycle.shape[1]))
    for _ in range(12):
        for x, image in zip(cycle, images, strict=True):
            vector = push(step, x, image, vector)
        growth.append(np.linalg.norm(vector))
        vector /= growth[-1] or 1
    return bool(np.prod(growth[6:]) < 1)


def limit_cycle(step: FloatStep, seen: list[np.ndarray], period: int | None) -> np.ndarray | None:
    """The cycle that the states have reached, or are slowly closing in on. Phase 0 is that of time 0."""

    def last(count: int) -> np.ndarray:
        return np.roll(seen[-count:], len(seen), axis=0)

    if period:
        return shortest(refine_cycle(step, last(period)))
    close = returns(seen, MAX_PERIOD) < 1e-3
    for q in np.flatnonzero(close)[:3] + 1:
        cycle = newton(step, cycle_solver(step), last(q))
        if cycle is not None and _attracts(step, cycle):
            return shortest(cycle)
    return None


def passed_cycles(
    step: FloatStep, seen: list[np.ndarray], period: int | None, known: Sequence[np.ndarray] = ()
) -> Iterator[np.ndarray]:
    """New cycles that the states pass near, of `period` or else short and close ones first."""
    states, near = np.array(seen), []
    for q in [period] if period else range(1, min(PASSED_PERIOD + 1, len(states))):
        gaps = np.linalg.norm(states[q:] - states[:-q], axis=1)
        for other in known:
            gaps[_distances(states[: len(gaps)], other) < NEAR * scale(other)] = np.inf
        near += [(gaps[t] * 2.0 ** (2 * q + rank), t, q) for rank, t in enumerate(np.argsort(gaps)[:PASSES])]
    found = list(known)
    for _, t, q in sorted(entry for entry in near if entry[0] < np.inf)[:PASSES]:
        if any(_distances(states[t : t + q], cycle).max() < NEAR * scale(cycle) for cycle in found):
            continue
        if (cycle := newton(step, cycle_solver(step), states[t : t + q])) is not None and not any(
            _distances(cycle, other).max() < 1e-6 * scale(cycle) for other in found
        ):
            found.append(shortest(cycle))
            if len(found[-1]) == (period or len(found[-1])):
                yield found[-1]


def _distances(states: np.ndarray, cycle: np.ndarray) -> np.ndarray:
    """How far each state is from the cycle."""
    return np.linalg.norm(states[:, None] - cycle, axis=2).min(axis=1)


def _attractor(step: FloatStep, seen: list[np.ndarray], period: int) -> np.ndarray | None:
    """The cycle next to the last states, if it attracts and their last two turns have closed in on it."""
    turns = np.reshape(seen[-3 * period :], (3, period, -1))
    frames, reply = (
        np.diff(turns, axis=0)[::-1].swapaxes(0, 1)[:, : turns.shape[2]],
        replier(step, rough=True),
    )
    if not (found := corrected(lambda _: reply, turns[-1], 0, frames, Aim(1 / 8), 8 * NEAR * scale(turns))):
        return None
    distances, modulus = np.linalg.norm(turns - found.states, axis=(1, 2)), abs(found.multipliers[0])
    if modulus < 1 and (distances[1:] < distances[:-1] * (1 + modulus) / 2).all():
        return shortest(np.roll(found.states, len(seen), axis=0))
    return None


def _approached(
    step: FloatStep, states: Iterable[np.ndarray], longest: int
) -> tuple[list[np.ndarray], np.ndarray | None]:
    """The states until it is plain on which cycle they settle, and that cycle if there is one."""
    seen: list[np.ndarray] = []
    near = CLOSING
    for x in states:
        seen.append(x)
        gaps = returns(seen, longest) if len(seen) > 1 else np.ones(1)
        close = max(RETURN, near * min(1, float(np.linalg.norm(x))))
        if not (gaps < close).any():
            continue
        period = int((gaps < close).argmax()) + 1
        before = returns(seen[:-period], period)[-1] if len(seen) > 2 * period else 1.0
        if gaps[period - 1] < SOLVED:
            return seen, shortest(np.roll(seen[-period:], len(seen), axis=0))
        if gaps[period - 1] < before * QUICK**period and len(seen) <= STEPS:
            continue
        if (gaps < RETURN).any():
            return seen, limit_cycle(step, seen, int((gaps < RETURN).argmax()) + 1)
        # With a multiplier near −1, two turns close up well before one does.
        period = period // 2 if period % 2 == 0 and gaps[period // 2 - 1] < 8 * close else period
        if len(seen) > 3 * period and gaps[period - 1] < returns(seen[:-period], period)[-1]:
            if (cycle := _attractor(step, seen, period)) is not None:
                return seen, cycle
            near /= 8
    return seen, limit_cycle(step, seen, None)


def find_cycle(
    step: FloatStep, states: Iterable[np.ndarray], period: int | None = None, advice: str = UNSETTLED
) -> np.ndarray:
    """The cycle on which the trajectory settles. If there is none, one of `period` that it passes."""
    seen, cycle = _approached(step, states, max(MAX_PERIOD, period or 0))
    if cycle is None and period:
        cycle = next(passed_cycles(step, seen, period), None)
        if cycle is None:
            raise NotProved(f"the trajectory passes no orbit of period {period}; give --centers")
    if cycle is None:
        raise NotProved(
            f"the trajectory does not settle on a period of at most {MAX_PERIOD} in {len(seen) - 1} steps, "
            f"so it may be chaotic; {advice}"
        )
    if period and len(cycle) != period:
        kind = "wrong" if period % len(cycle) else "not primitive"
        raise NotProved(
            f"period {period} is {kind}: the search finds an orbit of period {len(cycle)}; "
            "ask for that, or give --centers"
        )
    return cycle
