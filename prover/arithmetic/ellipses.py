"""Choosing the ellipses on which a function is bounded. Any choice is sound; wider ones save degrees."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from prover.arithmetic.arcs import Rim
from prover.arithmetic.balls import up
from prover.runtime.errors import NotProved

T = TypeVar("T")

WIDEST, NARROWEST = 2.0**24, 1.25
SHRINK = 0.93  # the power that takes one ellipse to the next


def face(ellipses: Sequence[float], arcs: int, axis: int) -> list[Rim]:
    """The rims that cover the face of one ellipse (Lemma 19a). A cell moves a function as much as an arc."""
    cells = math.ceil(arcs / ellipses[1 - axis]) if len(ellipses) > 1 else 0
    return [Rim(ellipses[axis], arcs, axis, cell, cells) for cell in range(max(cells, 1))]


def widest(
    terms: np.ndarray, latest: Sequence[float], attempt: Callable[[Sequence[float], int], list[T]]
) -> tuple[tuple[float, ...], list[T]]:
    """For each variable of a curve, nearly the widest ellipse on whose face the attempt succeeds, and all
    its results. The attempt takes the ellipses and an axis, and the search starts near the `latest`."""
    ellipses = [
        min(x ** (1 / SHRINK), _convergence(terms.swapaxes(0, axis))) for axis, x in enumerate(latest)
    ]
    ellipses, results = [max(ellipse, NARROWEST) for ellipse in ellipses], []
    for axis in range(len(ellipses)):
        while True:
            ellipses[axis] = float(np.float32(max(ellipses[axis], NARROWEST)))
            try:
                results += attempt(ellipses, axis)
                break
            except NotProved:
                if ellipses[axis] <= NARROWEST:
                    raise
                # A later ellipse is still a guess. If it is far too wide, this face has too few cells.
                ellipses[axis] **= SHRINK
                ellipses[axis + 1 :] = [
                    min(x, max(ellipses[axis] ** 2, x**SHRINK)) for x in ellipses[axis + 1 :]
                ]
    return tuple(ellipses), results


def _convergence(terms: np.ndarray) -> float:
    """About the ellipse on which no later term outgrows the largest of the first two."""
    sizes = np.log2(np.abs(terms.reshape(len(terms), -1)).max(axis=1) + 2.0**-1000)
    top = max(math.log2(up(2.0 ** sizes[:2].max())) + 1, 0)
    return 2.0 ** min(
        [math.log2(WIDEST), *((top - sizes[2:]) / np.arange(2, len(terms))), *(top + 2 - sizes[1:2])]
    )
