"""How much a run expands small errors, in bits."""

from collections.abc import Sequence

import numpy as np

from prover.search.shooting import FloatStep, scale

LEAST = -16.0  # bits of a stretch that finite differences can still tell


class Stretches(list[float]):
    """log2 of the factor by which each step stretches a tangent that is carried along."""

    def __init__(self, step: FloatStep, dimension: int) -> None:
        self.step, self.random = step, np.random.default_rng(0)
        self.tangent = np.zeros(dimension)

    @np.errstate(all="ignore")
    def follow(self, x: np.ndarray) -> None:
        """Add the step from x. A little noise revives the tangent if it has died."""
        tangent = self.tangent + self.random.normal(size=len(x)) * 2.0**-30
        h = 2.0**-27 * scale(x)
        image, moved = self.step(np.array([x, x + h * tangent / np.linalg.norm(tangent)]))
        size = np.linalg.norm(tangent := np.nan_to_num((moved - image) / h, posinf=0, neginf=0))
        self.tangent = tangent / (size or 1)
        self.append(max(float(np.log2(size)), LEAST))


def ahead(stretches: Sequence[float] | np.ndarray) -> np.ndarray:
    """For each state, the most that its errors grow later on."""
    totals = np.cumsum([0, *stretches])
    return np.maximum.accumulate(totals[::-1])[::-1] - totals
