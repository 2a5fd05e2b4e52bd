"""Where a search computes, and in which precision."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from prover.files.reading import reading
from prover.model.forward import KeysValues, Tensor
from prover.model.network import Mixture
from prover.model.stored import PerMatrix
from prover.runtime.errors import BadInput
from prover.search.floats import Floats, widened
from prover.search.orbits import RETURN
from witnesses.numbers import Array


@dataclass(frozen=True)
class Resolution:
    """The distances that a precision can tell apart."""

    returned: float  # a state has returned when it is this close, relative to its size
    same: float  # two turns of a cycle are one when they are this close, likewise
    epsilon: float  # the spacing of its numbers at 1


RESOLUTIONS = {"float64": Resolution(RETURN, 1e-5, 2.0**-52), "float32": Resolution(1e-4, 2e-3, 2.0**-23)}


@dataclass(frozen=True)
class Device:
    """A device of torch by its name, or numpy without one."""

    name: str | None = None
    precision: str = "float64"

    def check(self) -> None:
        if self.precision not in RESOLUTIONS:
            raise BadInput(f"the precision must be {' or '.join(RESOLUTIONS)}, not {self.precision}")
        with reading(f"cannot compute in {self.precision} on the device `{self.name}`", Exception):
            self.fetch(self.put(np.ones(1)))

    @property
    def resolution(self) -> Resolution:
        return RESOLUTIONS[self.precision]

    @property
    def xp(self) -> Any:
        if self.name is None:
            return np
        try:
            import torch
        except ImportError as error:
            raise BadInput('torch is missing; install the "gpu" extra') from error
        return torch

    def put(self, array: np.ndarray) -> Tensor:
        array = array if array.dtype == bool else array.astype(self.precision)
        return array if self.name is None else self.xp.from_numpy(array).to(self.name)

    def fetch(self, tensor: Tensor) -> np.ndarray:
        return tensor if self.name is None else tensor.cpu().numpy()


@functools.cache
def _copies(device: Device) -> PerMatrix[Tensor]:
    return widened if device == Device() else PerMatrix(device.put)


class OnDevice(Floats):
    def __init__(self, device: Device, past: Sequence[KeysValues] = ()) -> None:
        super().__init__(past)
        self.device, self.xp = device, device.xp

    def table(self, numbers: np.ndarray) -> Tensor:
        return self.device.put(numbers)

    def chosen(self, mixture: Mixture, logits: Tensor) -> np.ndarray:
        return super().chosen(mixture, self.device.fetch(logits))

    def matrix(self, weight: np.ndarray) -> Tensor:
        return _copies(self.device)(weight)

    def constant(self, array: np.ndarray | Array) -> Tensor:
        return self.table(array.floats()) if isinstance(array, Array) else self.matrix(array)
