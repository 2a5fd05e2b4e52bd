"""Computations that ask for images of the map, run side by side so that one batch serves them all."""

from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from prover.search.shooting import FloatStep

T = TypeVar("T")


class Reply(NamedTuple):
    images: np.ndarray
    tokens: np.ndarray  # what each state writes


Walk = Generator[np.ndarray, Reply, T]  # yields rows of states, is sent their reply, returns its result


def together(walks: Sequence[Walk[T]], step: Callable[[list[int], np.ndarray], Reply]) -> list[T]:
    """The walks' results. `step` is given the rows of all unfinished walks, and each row's walk."""
    results: dict[int, T] = {}
    asked = {index: next(walk) for index, walk in enumerate(walks)}
    while asked:
        owners = [index for index, rows in asked.items() for _ in rows]
        images, tokens = step(owners, np.concatenate(list(asked.values())))
        first = 0
        for index, rows in list(asked.items()):
            own = slice(first, first := first + len(rows))
            try:
                asked[index] = walks[index].send(Reply(images[own].copy(), tokens[own]))
            except StopIteration as end:
                results[index] = end.value
                del asked[index]
    return [results[index] for index in range(len(walks))]


def alone(walk: Walk[T], step: FloatStep) -> T:
    """The result of a walk that reads no tokens."""
    return together([walk], lambda _, x: Reply(step(x), np.zeros(len(x), int)))[0]
