"""The protocols of a map, and of a family of maps."""

from typing import Protocol

import numpy as np

from prover.premises.curves import CurveModel, Path
from prover.premises.local import LocalModel
from witnesses.numbers import Array


class Searched(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def start(self) -> np.ndarray:
        """Where a search begins: D floats."""


class Map(Searched, Protocol):
    """A map F of R^D. Only `local_model` is trusted; the rest guides the search."""

    def step(self, x: np.ndarray) -> np.ndarray:
        """F on each row of a float array."""

    def value(self, center: Array) -> Array:
        """F(center), to well beyond float64."""

    def local_model(self, center: Array) -> LocalModel:
        """A true local model about exactly this center."""


class Family(Searched, Protocol):
    """Maps F_λ of R^D, with F and DF continuous in (λ, x). Only `curve_model` is trusted."""

    @property
    def value(self) -> float:
        """The λ at which it begins."""

    def step(self, x: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        """F on each row of a float array, with one λ for each."""

    def image(self, path: Path) -> Array:
        """The interpolant of F along the path, of the center's degree, to well beyond `value_bits`."""

    def curve_model(self, path: Path) -> CurveModel:
        """A true curve model along exactly this path."""
