"""The coefficients of the normal forms of folds, flips and cusps, in floats; see docs/curves.md."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from prover.runtime.errors import NotProved
from prover.search.continuation import CRITICAL, Event
from prover.search.derivatives import FINE, Site
from prover.search.linear import Linear
from prover.search.shooting import scale

TOLERANCE = 1e-4  # of the linear equations, which leaves the coefficients about four digits
VANISHING = 1e-4  # a coefficient that cannot be told from 0, in units of the state's and the parameter's size


@dataclass(frozen=True)
class Coefficients:
    values: dict[str, float]
    vanishing: list[str]  # the event is generic if there are none


def oriented(vector: np.ndarray) -> np.ndarray:
    """A real unit vector whose largest coordinate is positive."""
    real = (vector / vector[np.abs(vector).argmax()]).real
    return real / np.linalg.norm(real)


@dataclass(frozen=True)
class NormalForm:
    """At a cycle with a multiplier of ±1. Each part is computed when it is first asked for.

    `vector` is near that multiplier's unit vector at phase 0, and fixes its sign. `frames` hold a few
    leading directions at each phase. The center manifold at phase t is states[t] + u · q[t] + u² · h[t].
    """

    site: Site
    event: Event
    vector: np.ndarray
    frames: np.ndarray
    parameters: int = 1  # how many of the first have their derivatives taken
    tolerance: float = TOLERANCE

    @cached_property
    def linear(self) -> Linear:
        return Linear.at(self.site, self.frames, self.vector)

    def _read(self, forcings: np.ndarray) -> np.ndarray:
        return self.linear.solved(CRITICAL[self.event], forcings, self.tolerance)[1]

    def coordinate(self, vectors: np.ndarray, tolerance: float) -> np.ndarray:
        """What the left vector ℓ reads of each row, at phase 0."""
        forcings = np.zeros((len(vectors), *self.q.shape))
        forcings[:, -1] = vectors
        return self.linear.solved(CRITICAL[self.event], forcings, tolerance)[1]

    @cached_property
    def q(self) -> np.ndarray:
        return self.linear.solved(CRITICAL[self.event], 0 * self.site.states[None], self.tolerance, 1)[0][0]

    @cached_property
    def _series(self) -> np.ndarray:
        return self.site.series([self.q, *range(self.parameters)], self.q[:, None], FINE)[0]

    @cached_property
    def _second(self) -> tuple[np.ndarray, np.ndarray]:
        """h, followed by the states' rates of change with each parameter; and for a fold b and then a."""
        forcings = np.concatenate([self._series[0, :1, :, 1] / 2, self._series[0, 1:, :, 0]])
        return self.linear.solved(1, forcings, self.tolerance, 0 if self.event == "fold" else None)

    @property
    def h(self) -> np.ndarray:
        """At a fold, h[0] is at right angles to q[0]."""
        return self._second[0][0]

    @cached_property
    def _third(self) -> np.ndarray:
        """c, followed for a flip by the multiplier's rate of change with each parameter."""
        moved = self._second[0] if self.event == "flip" else self.h[None]
        forcings = self.site.series(list(moved), self.q[:, None], FINE)[0][0, :, :, 1]
        forcings[0] += self._series[1, 0, :, 1] / 3
        forcings[1:] += self._series[0, 1 : len(moved), :, 1]
        return self._read(forcings)

    @property
    def a(self) -> list[float]:
        """Of a fold, for each parameter."""
        return self._second[1][1:].tolist()

    @property
    def b(self) -> float:
        return float(self._second[1][0])

    @property
    def c(self) -> float:
        """Of a flip, or of a fold whose b is 0."""
        return float(self._third[0])

    @property
    def speed(self) -> list[float]:
        """Of a flip, for each parameter."""
        return (-self._third[1:]).tolist()

    @property
    def coefficients(self) -> Coefficients:
        """For the first parameter."""
        length, size = scale(self.site.states), max(1, abs(self.site.values[0]))
        if self.event == "fold":
            values, units = {"a": self.a[0], "b": self.b}, (length / size, 1 / length)
        else:
            values, units = {"speed": self.speed[0], "c": self.c}, (1 / size, 1 / length**2)
        if not np.isfinite([*values.values()]).all():
            raise NotProved("the event is degenerate")
        small = [
            name for name, unit in zip(values, units, strict=True) if abs(values[name]) < VANISHING * unit
        ]
        return Coefficients(values, small)
