"""Higher derivatives of a family of maps along a cycle, as differences of its tangents."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from prover.search.lockstep import Ask, Differentiable, Reply, replier
from prover.search.shooting import FloatStep, scale

Parameters = tuple[float, ...]  # one number for each name of a family
Move = np.ndarray | int  # a direction for each state, or the index of a parameter


class Maps(Protocol):
    """A family of maps in floats."""

    def at(self, values: Parameters) -> FloatStep: ...

    def reply(self, values: Sequence[Parameters], ask: Ask) -> Reply:
        """Row i goes through the map at `values[i]`."""


@dataclass(frozen=True)
class OwnMaps:
    """From the `step` of a user's family."""

    step: Callable[[np.ndarray, np.ndarray], np.ndarray]

    def at(self, values: Parameters) -> FloatStep:
        return lambda x: self.step(x, np.full((len(x), len(values)) if values[1:] else len(x), values))

    def reply(self, values: Sequence[Parameters], ask: Ask) -> Reply:
        rows = zip(values, ask.state[:, None], ask.directions[:, None], strict=True)
        replies = [replier(self.at(own))(Ask(x, directions)) for own, x, directions in rows]
        return Reply(*map(np.concatenate, zip(*replies, strict=True)))


class Stencil(NamedTuple):
    step: float  # relative to the length of a state
    nodes: tuple[int, ...]  # besides 0


ROUGH, FINE = Stencil(2.0**-23, (1,)), Stencil(2.0**-15, (1, -1))
OWN = Stencil(2.0**-9, (1, -1, 2, -2))  # for tangents that are themselves differences


def plain_tangents(reply: Reply) -> np.ndarray:
    return reply.tangents * np.exp(-reply.lifts)[:, None, None]


@dataclass(frozen=True)
class Site:
    """The states of a cycle in one map of a family. `spans` are the sizes of the parameters' ranges."""

    maps: Maps
    values: Parameters
    spans: Sequence[float]
    states: np.ndarray

    @property
    def own(self) -> bool:
        """Whether the map is a user's, whose tangents are differences."""
        return not isinstance(self.maps.at(self.values), Differentiable)

    def reply(self, directions: np.ndarray) -> Reply:
        return self.maps.reply([self.values] * len(self.states), Ask(self.states, directions))

    @np.errstate(all="ignore")
    def series(
        self, moves: Sequence[Move], directions: np.ndarray, stencil: Stencil
    ) -> tuple[np.ndarray, Reply]:
        """Taylor coefficients along each move, in one pass, and the reply at the states themselves.

        The axes are the order less 1, the move, the phase, and then F followed by DF on each direction.
        """
        step, nodes = OWN if self.own else stencil
        period, values, states, sizes = len(self.states), [self.values], [self.states], []
        for move in moves:
            change, shift = np.zeros(len(self.values)), np.zeros_like(self.states)
            if isinstance(move, int):
                change[move] = step / 8 * max(abs(self.values[move]), min(1, abs(self.spans[move])))
                sizes.append(np.full(period, change[move]))
            else:
                lengths = np.linalg.norm(move, axis=1)
                sizes.append(step * scale(self.states) / np.where(lengths > 1e-60, lengths, 1))
                shift = move * sizes[-1][:, None]
            values += [tuple((self.values + node * change).tolist()) for node in nodes]
            states += [self.states + node * shift for node in nodes]
        ask = Ask(np.vstack(states), np.tile(directions, (len(states), 1, 1)))
        reply = self.maps.reply([own for own in values for _ in range(period)], ask)
        rows = np.concatenate([reply.images[:, None], plain_tangents(reply)], axis=1)
        changes = rows[period:].reshape(len(moves), len(nodes), *rows[:period].shape) - rows[:period]
        orders = np.arange(1, len(nodes) + 1)
        terms = np.tensordot(np.linalg.inv(np.power.outer(nodes, orders)), changes, (1, 1))
        terms /= (np.array(sizes) ** orders[:, None, None])[..., None, None]
        return terms, Reply(*(field[:period] for field in reply))
