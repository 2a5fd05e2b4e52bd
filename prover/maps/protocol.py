"""The map protocol."""

from typing import Protocol

import numpy as np

from prover.local import LocalModel
from witnesses.numbers import Array


class Map(Protocol):
    """A map F of R^D. Only `local_model` is trusted; the rest guides the search."""

    @property
    def name(self) -> str: ...

    @property
    def start(self) -> np.ndarray:
        """Where a search begins: D floats."""

    def step(self, x: np.ndarray) -> np.ndarray:
        """F on each row of a float array."""

    def value(self, center: Array) -> Array:
        """F(center), to well beyond float64."""

    def local_model(self, center: Array) -> LocalModel:
        """A true local model about exactly this center."""
