"""Choosing the ellipse on which a function is bounded. Any choice is sound; a wider one saves degrees."""

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from prover.arithmetic.balls import up
from prover.runtime.errors import NotProved

T = TypeVar("T")

WIDEST, NARROWEST = 2.0**24, 1.25
SHRINK = 0.93  # the power that takes one ellipse to the next


class Ellipses:
    """Each search starts near the result of the one before."""

    def __init__(self, latest: float = WIDEST) -> None:
        self._latest = latest

    def widest(self, terms: np.ndarray, attempt: Callable[[float], T]) -> tuple[float, T]:
        """Nearly the widest ellipse on which the attempt succeeds for a curve, and its result."""
        ellipse = min(self._latest ** (1 / SHRINK), _convergence(terms))
        while True:
            ellipse = float(np.float32(max(ellipse, NARROWEST)))
            try:
                result = attempt(ellipse)
            except NotProved:
                if ellipse <= NARROWEST:
                    raise
                ellipse **= SHRINK
            else:
                self._latest = ellipse
                return ellipse, result


def _convergence(terms: np.ndarray) -> float:
    """About the ellipse on which no later term outgrows the largest of the first two."""
    sizes = np.log2(np.abs(terms.reshape(len(terms), -1)).max(axis=1) + 2.0**-1000)
    top = max(math.log2(up(2.0 ** sizes[:2].max())) + 1, 0)
    return 2.0 ** min(
        [math.log2(WIDEST), *((top - sizes[2:]) / np.arange(2, len(terms))), *(top + 2 - sizes[1:2])]
    )
