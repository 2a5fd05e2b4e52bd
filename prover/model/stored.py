"""Things derived from a stored matrix or a layer, kept for as long as that itself."""

import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class PerMatrix(Generic[T]):
    """A memo of `derive`, keyed by the identity of its argument, which its results must not refer to."""

    def __init__(self, derive: Callable[[Any], T]) -> None:
        self.derive = derive
        self.results: dict[int, T] = {}

    def __call__(self, matrix: object) -> T:
        key = id(matrix)
        if key not in self.results:
            self.results[key] = self.derive(matrix)
            weakref.finalize(matrix, self.results.pop, key, None)
        return self.results[key]
