"""Things derived from a stored matrix, kept for as long as the matrix itself."""

import weakref
from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np

T = TypeVar("T")


class PerMatrix(Generic[T]):
    """A memo of `derive`, keyed by the identity of its argument, which its results must not refer to."""

    def __init__(self, derive: Callable[[np.ndarray], T]) -> None:
        self.derive = derive
        self.results: dict[int, T] = {}

    def __call__(self, matrix: np.ndarray) -> T:
        key = id(matrix)
        if key not in self.results:
            self.results[key] = self.derive(matrix)
            weakref.finalize(matrix, self.results.pop, key, None)
        return self.results[key]
