"""The replies along a trajectory that has closed into a cycle, from memory."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from prover.search.labels import gaps
from prover.search.lockstep import Ask, Differentiable, Reply
from prover.search.multipliers import new_directions
from prover.search.orbits import MAX_PERIOD

CLOSED = 1e-11  # two states are one at this relative distance, or at `NOISE` times a coarser epsilon
NOISE = 32
KNOWN = 1e-8  # a unit direction is known if it is this close to the span of the earlier ones


@dataclass
class _Visit:
    """A state, with its reply on the orthonormal rows of `basis`."""

    state: np.ndarray
    basis: np.ndarray
    reply: Reply


class Recall:
    """Answers for `step`, to one state at a time with orthonormal directions.

    A state that comes back is taken for its earlier self. The derivative there is linear, so only directions
    outside the span of the earlier ones need a pass. Those of Benettin's method soon stay inside it.
    """

    def __init__(self, step: Differentiable, start: np.ndarray) -> None:
        self.step, self.start, self.visits = step, start, deque[_Visit](maxlen=MAX_PERIOD)
        self.closed = False  # whether a state has come back

    def _earlier(self, x: np.ndarray) -> _Visit | None:
        if not self.visits:
            return None
        distances = gaps([*(visit.state for visit in self.visits), x], self.start)[::-1]
        visit = self.visits[int(distances.argmin())]
        return visit if distances.min() <= max(CLOSED, NOISE * visit.reply.epsilons[0]) else None

    def reply(self, ask: Ask) -> Reply:
        """An ask that names its precision always takes a pass."""
        (x,), (directions,), precision = ask
        if precision:
            return self.step.reply(ask)
        if not (visit := self._earlier(x)):
            self.visits.append(_Visit(x, directions, reply := self.step.reply(ask)))
            return reply
        self.closed = True
        if _outside(visit.basis, directions) > KNOWN:
            self._widen(visit, new_directions(visit.basis, directions))
        if not len(directions):
            return visit.reply
        weights, own = directions @ visit.basis.T, visit.reply
        # What is left out counts as rounding, so a stretch that it might hide is asked for again.
        epsilons = np.maximum(own.epsilons, _outside(visit.basis, directions))
        return own._replace(tangents=weights @ own.tangents, hidden=weights @ own.hidden, epsilons=epsilons)

    def _widen(self, visit: _Visit, more: np.ndarray) -> None:
        reply, old = self.step.reply(Ask(visit.state[None], more[None])), visit.reply
        if len(visit.basis):
            tangents, hidden = (
                np.hstack([old.tangents, reply.tangents]),
                np.hstack([old.hidden, reply.hidden]),
            )
            reply = reply._replace(tangents=tangents, hidden=hidden)
        visit.basis, visit.reply = np.vstack([visit.basis, more]), reply


def _outside(basis: np.ndarray, directions: np.ndarray) -> float:
    """The distance from the span of the basis to the furthest direction."""
    return float(np.linalg.norm(directions - directions @ basis.T @ basis, axis=1).max(initial=0))
