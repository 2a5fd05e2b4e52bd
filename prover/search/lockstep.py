"""Computations that ask for images and tangents, run side by side so that one batch serves them all."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from prover.search.shooting import FloatStep, scale

T = TypeVar("T")

DOUBLE = 2.0**-52  # the epsilon of float64
PASS_ROWS = 20  # a pass through a network costs about as much as this many further rows in one
OFFSETS = 2.0**-17, 2.0**-26  # of fine and of rough differences, relative to max(1, ‖x‖)


class Ask(NamedTuple):
    state: np.ndarray
    directions: np.ndarray  # as rows; there may be none
    precision: str | None = None  # in place of the map's own


class Reply(NamedTuple):
    """What the map does to a batch of states, with one row for each in every field, or to one state."""

    images: np.ndarray
    tokens: np.ndarray  # what the state writes
    tangents: np.ndarray  # DF on each of the state's directions, times exp(lift)
    lifts: np.ndarray
    blurs: np.ndarray  # an estimate of the relative error that rounded logits leave in the tangents
    epsilons: np.ndarray  # of the precision
    memories: np.ndarray  # DF is this multiple of the identity, plus a matrix with few large singular values
    hidden: np.ndarray  # δh / ‖h‖ on each direction, for the h of docs/mechanism.md; NaN where there is none
    spreads: np.ndarray  # the entropy and the top-two gap of the probabilities; NaN without directions

    def along(self, count: int) -> "Reply":
        """One state's reply on its first directions."""
        return self._replace(tangents=self.tangents[:count], hidden=self.hidden[:count])


Walk = Generator[Ask, Reply, T]  # is sent the reply to each ask, and returns its result


@dataclass(frozen=True)
class Differentiable:
    """A `FloatStep` that has exact tangents. `reply` takes an ask with one more axis in front."""

    reply: Callable[[Ask], Reply]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.reply(Ask(x, no_directions(x))).images


def no_directions(x: np.ndarray) -> np.ndarray:
    return np.zeros((*x.shape[:-1], 0, x.shape[-1]))


def unsplit(ask: Ask) -> tuple[np.ndarray, np.ndarray]:
    """The last two fields of a reply that has nothing to say in them."""
    return np.full((*ask.directions.shape[:2], 1), np.nan), np.full((len(ask.state), 2), np.nan)


def finely(walk: Walk[T]) -> Walk[T]:
    """The same walk in float64."""
    ask = next(walk)
    try:
        while True:
            ask = walk.send((yield ask._replace(precision="float64")))
    except StopIteration as end:
        return end.value


def together(walks: Sequence[Walk[T]], reply: Callable[[list[int], Ask], Reply]) -> list[T]:
    """The walks' results. `reply` is given the numbers of some walks, and their asks as one.

    The cheapest asks go first, so the others gather into full batches meanwhile. If those without
    directions are few, they go along with the next ones instead.
    """
    results: dict[int, T] = {}
    asked = {index: next(walk) for index, walk in enumerate(walks)}
    while asked:
        precision = min((ask.precision for ask in asked.values()), key=("float32", None, "float64").index)
        counts = {index: len(ask.directions) for index, ask in asked.items() if ask.precision == precision}
        few = sum(not count for count in counts.values()) <= PASS_ROWS
        most = min(filter(None, counts.values()), default=0) if few else 0
        owners = [index for index, count in counts.items() if count <= most]
        states = np.array([asked[index].state for index in owners])
        directions = np.zeros((len(owners), most, states.shape[1]))
        for own, index in zip(directions, owners, strict=True):
            own[: counts[index]] = asked[index].directions
        replies = reply(owners, Ask(states, directions, precision))
        for index, *fields in zip(owners, *replies, strict=True):
            try:
                answer = Reply(*(field.copy() for field in fields))
                asked[index] = walks[index].send(answer.along(counts[index]))
            except StopIteration as end:
                results[index] = end.value
                del asked[index]
    return [results[index] for index in range(len(walks))]


@np.errstate(all="ignore")
def _differences(step: FloatStep, ask: Ask, rough: bool = False) -> Reply:
    """A reply without tokens, by central differences of the fourth order, or if `rough` by single ones."""
    x, directions, _ = ask
    lengths, none = np.linalg.norm(directions, axis=2, keepdims=True), np.zeros(len(x))
    offsets = OFFSETS[rough] * np.array([*map(scale, x)])[:, None, None] / np.where(lengths > 0, lengths, 1)
    moved = [x[:, None] + count * offsets * directions for count in ((1,) if rough else (1, -1, 2, -2))]
    rows = step(np.vstack([x, np.reshape(moved, (-1, x.shape[1]))]))
    images, (ahead, *others) = rows[: len(x)], rows[len(x) :].reshape(np.shape(moved))
    change = ahead - images[:, None] if rough else (8 * (ahead - others[0]) - (others[1] - others[2])) / 12
    return Reply(images, none.astype(int), change / offsets, none, none, none + DOUBLE, none, *unsplit(ask))


def replier(step: FloatStep, rough: bool = False) -> Callable[[Ask], Reply]:
    """A user's own map has only its step, so its tangents are differences."""
    return step.reply if isinstance(step, Differentiable) else lambda ask: _differences(step, ask, rough)


def alone(walk: Walk[T], step: FloatStep) -> T:
    """The result of one walk."""
    return together([walk], lambda _, ask: replier(step)(ask))[0]
