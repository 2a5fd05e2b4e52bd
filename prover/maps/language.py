"""A language model fed its own output, as a map."""

from functools import cached_property, partial

import numpy as np

from prover.enclosure import chain
from prover.enclosure.cached import remembered
from prover.model.setting import Setting
from prover.premises.local import LocalModel, SetModel, Shape
from prover.runtime.errors import NotProved
from prover.search.floats import FloatMap
from witnesses.numbers import Array


class LanguageMap:
    """The map of a problem. It pickles as its setting alone, so workers load their own weights."""

    def __init__(self, setting: Setting) -> None:
        self.setting = setting

    def __reduce__(self) -> tuple[type, tuple[Setting]]:
        return LanguageMap, (self.setting,)

    @cached_property
    def floats(self) -> FloatMap:
        return FloatMap(self.setting)

    @property
    def name(self) -> str:
        return self.setting.subject.checkpoint.name

    @property
    def start(self) -> np.ndarray:
        return self.floats.start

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
