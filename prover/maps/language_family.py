"""A language model with its temperature or a steering strength set free, as a family of maps."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from msgspec import structs

from prover.enclosure.cached import remembered
from prover.enclosure.curves.along import obstacle
from prover.enclosure.curves.model import approximate_image, curve_model
from prover.files.reading import suggestion
from prover.maps.language import OfSetting
from prover.model.problem import Problem
from prover.model.setting import resolve
from prover.premises.curves import CurveModel, Path
from prover.runtime.errors import BadInput
from prover.search import family
from prover.search.devices import Device
from prover.search.lockstep import Ask, Reply, no_directions
from witnesses.numbers import Array
from witnesses.records.intervals import MAX_DEGREE


class LanguageFamily(OfSetting):
    """`varied` is as in an archive."""

    def __init__(self, problem: Problem, vary: str | None, *values: float) -> None:
        """Refuses an unknown name, or one of `values` that the parameter cannot take."""
        problem = problem.checked()
        names = ["log10_temperature", *family.strengths(len(problem.steering))]
        if vary not in names:
            known = " or ".join(names)
            raise BadInput(f"a proof can vary {known} here, but not `{vary}`{suggestion(str(vary), names)}")
        for value in values:
            family.problem_at(problem, {vary: value})
        setting, self.value = resolve(problem), family.value_of(problem, vary)
        if reason := obstacle(setting.network):
            raise BadInput(f"windows, flips and folds are not proved for this model: {reason}")
        super().__init__(replace(setting, subject=family.subject_at(setting.subject, {vary: self.value})))
        self.parameter, self.varied = vary, names.index(vary) - 1 if vary != names[0] else None

    @cached_property
    def floats(self) -> family.FloatFamily:
        return family.FloatFamily(self.setting, [self.parameter], Device(), MAX_DEGREE // 4)

    def reply(self, x: np.ndarray, parameters: np.ndarray) -> Reply:
        return self.floats.reply([(value,) for value in parameters.tolist()], Ask(x, no_directions(x)))

    def step(self, x: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        return self.reply(x, parameters).images

    def image(self, path: Path) -> Array:
        key = "image", self.varied, structs.replace(path, jacobian_bits=0)
        return remembered(
            self.setting, key, Array, partial(approximate_image, self.setting, self.varied, path)
        )

    def curve_model(self, path: Path) -> CurveModel:
        compute = partial(curve_model, self.setting, self.varied, path)
        return remembered(self.setting, ("curve model", self.varied, path), CurveModel, compute)
