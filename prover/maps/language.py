"""A language model fed its own output, as a map."""

from functools import cached_property, partial

import numpy as np

from prover.enclosure import chain
from prover.enclosure.cached import remembered
from prover.model.setting import Setting
from prover.premises.local import LocalModel, SetModel, Shape
from prover.runtime.errors import NotProved
from prover.search.floats import FloatMap, Floats, Frugal
from witnesses.numbers import Array

MOST_COPIED = 2 * 10**9  # bytes


def copied_bytes(setting: Setting) -> int:
    """Of the weights in float64, if the search for an orbit keeps them. A large model would need too many."""
    size = sum(8 * matrix.size for matrix in setting.network.matrices)
    return size if size <= MOST_COPIED else 0


def float_operations(setting: Setting) -> type[Floats]:
    return Floats if copied_bytes(setting) else Frugal


class OfSetting:
    """A map or a family of a language model. It pickles without its floats, so workers load their own."""

    def __init__(self, setting: Setting) -> None:
        self.setting, self.name = setting, setting.subject.checkpoint.name

    @property
    def start(self) -> np.ndarray:
        return self.setting.start

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "floats"}


class LanguageMap(OfSetting):
    """The map of a problem."""

    @cached_property
    def floats(self) -> FloatMap:
        return FloatMap(self.setting, float_operations(self.setting))

    def step(self, x: np.ndarray) -> np.ndarray:
        return self.floats.step(x)

    def value(self, center: Array) -> Array:
        compute = partial(chain.approximate_value, self.setting, center)
        return remembered(self.setting, ("value", center), Array, compute)

    def local_model(self, center: Array) -> LocalModel:
        compute = partial(chain.local_model, self.setting, center)
        return remembered(self.setting, ("local model", center), LocalModel, compute)

    def set_model(self, request: tuple[Array, Shape, float]) -> SetModel | None:
        """For a center, a shape about it and the largest logit error. None if the bends have no bound."""
        compute = partial(chain.set_model, self.setting, *request)
        try:
            return remembered(self.setting, ("set model", request), SetModel, compute)
        except NotProved:
            return None
