"""The trajectory of `lyapunov` with its tangents, in stages that go into the cache."""

import functools
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from prover.runtime.errors import NotProved
from prover.scan.system import System
from prover.search.exponents import ALIGNING, benettin_step
from prover.search.gains import of_step
from prover.search.labels import WANDERING, coarser, gaps
from prover.search.lockstep import Ask, Differentiable, Walk, alone, no_directions, replier
from prover.search.multipliers import directions
from prover.search.orbits import MAX_PERIOD
from prover.search.recall import Recall

STAGE = 20  # steps


@dataclass(frozen=True)
class Stage:
    """Some steps, one in each row. `logs` and `terms` have only the measured ones, which come last."""

    states: np.ndarray
    tokens: list[int]
    logs: np.ndarray  # the tangents' stretches
    terms: np.ndarray  # of a `Mechanism`
    end: np.ndarray  # the next state
    tangents: np.ndarray
    resolved: int  # how many exponents are, so far
    closed: bool  # whether a state was taken for an earlier one

    @staticmethod
    def before(x: np.ndarray, count: int) -> "Stage":
        none = np.zeros((0, count))
        return Stage(none, [], none, none, x, directions(count, len(x)), count, False)

    def onward(self, times: range, precision: str | None, recall: Recall) -> Walk["Stage"]:
        """The next stage. The measured steps begin at time 0."""
        x, tangents, resolved, count = self.end, self.tangents, self.resolved, self.logs.shape[1]
        states, tokens, logs, terms = [], [], [np.zeros((0, count))], [np.zeros((0, 4))]
        for time in times:
            if time < -ALIGNING:
                reply = yield Ask(x, no_directions(x), precision)
            else:
                reply, tangents, stretched = yield from benettin_step(x, tangents, resolved, precision)
            if time >= 0:
                logs.append(np.pad(stretched, (0, count - len(stretched)), constant_values=np.nan))
                terms.append(of_step(x, reply, stretched[0]))
                resolved = min(resolved, int(np.isfinite(stretched).sum()))
                tangents = tangents[: max(1, resolved)]
            states.append(x)
            tokens.append(int(reply.tokens))
            if not np.isfinite(x := reply.images).all():
                break
        rows = np.array(states), tokens, np.vstack(logs), np.vstack(terms)
        return Stage(*rows, x, tangents, resolved, recall.closed)


def stages(
    system: System, x: np.ndarray, count: int, times: range, hurried: bool, closing: bool
) -> Iterator[Stage]:
    """If `hurried`, a wandering trajectory takes float32. If `closing`, a cycle is answered from memory."""
    plain, origin = system.maps.at(()), ("lyapunov", x, count, times.start, hurried, closing)
    recall = Recall(Differentiable(replier(plain)), system.start)
    step = Differentiable(recall.reply) if closing else plain
    stage, recent = Stage.before(x, count), deque[np.ndarray](maxlen=MAX_PERIOD + 1)

    def taken(own: range, precision: str | None) -> Stage:
        question = origin, own.start, own.stop, precision
        return system.memory(question, Stage, lambda: alone(stage.onward(own, precision, recall), step))

    @functools.cache
    def accurate() -> bool:
        return system.memory(
            (origin, "trial"), bool, lambda: bool(alone(coarser(stage.end, system.start), plain))
        )

    for first in times[::STAGE]:
        own = range(first, min(first + STAGE, times.stop))
        wandering = len(recent) > MAX_PERIOD and gaps(list(recent), system.start).min() > WANDERING
        for precision in ("float32", None) if hurried and wandering and accurate() else (None,):
            if np.isfinite((found := taken(own, precision)).end).all():
                break
        else:
            raise NotProved(f"the trajectory overflows in {system.device.precision}")
        recent.extend(found.states)
        yield (stage := found)
