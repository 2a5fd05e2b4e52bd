"""A language model with one parameter set free, as a family of maps."""

import math
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np

from prover.enclosure.curves.along import obstacle
from prover.maps.language import OfSetting
from prover.model.problem import Problem
from prover.model.setting import resolve
from prover.runtime.errors import BadInput
from prover.search import family
from prover.search.devices import Device
from prover.search.lockstep import Ask, Reply, no_directions
from witnesses.records.intervals import MAX_DEGREE, Varied

LIMITS = {"temperature": (2.0**-64, math.inf), "memory": (0.0, 1 - 2.0**-32), "blend": (0.0, 1.0)}


def varied_of(problem: Problem, name: str) -> Varied:
    """How an archive names a parameter. Refuses one that the problem lacks."""
    family.check_parameter(problem, name)
    if name in (strengths := family.strengths(len(problem.steering))):
        return strengths.index(name)
    return None if name == "log10_temperature" else cast(Varied, name)


class LanguageFamily(OfSetting):
    """`varied` is as in an archive, and a search for its values keeps within `limits`."""

    def __init__(self, problem: Problem, vary: str | None, *values: float) -> None:
        """Refuses an unknown name, or one of `values` that the parameter cannot take."""
        problem, vary = problem.checked(), str(vary)
        self.parameter, self.varied = vary, varied_of(problem, vary)
        self.limits = LIMITS.get(vary, (-math.inf, math.inf))
        for value in values:
            family.problem_at(problem, {vary: value})
        setting, self.value = resolve(problem), family.value_of(problem, vary)
        if reason := obstacle(setting.network):
            raise BadInput(f"windows, flips and folds are not proved for this model: {reason}")
        super().__init__(replace(setting, subject=family.subject_at(setting.subject, {vary: self.value})))

    @cached_property
    def floats(self) -> family.FloatFamily:
        return family.FloatFamily(self.setting, [self.parameter], Device(), MAX_DEGREE // 4)

    def reply(self, x: np.ndarray, parameters: np.ndarray) -> Reply:
        return self.floats.reply([(value,) for value in parameters.tolist()], Ask(x, no_directions(x)))

    def step(self, x: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        return self.reply(x, parameters).images
