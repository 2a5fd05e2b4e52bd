"""A language model with one or two parameters set free, as a family of maps."""

import math
from collections.abc import Mapping, Sequence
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
KEPT = {1: MAX_DEGREE // 4, 2: 2 * MAX_DEGREE}  # maps that stay ready, by the number of parameters


def varied_of(problem: Problem, name: str) -> Varied:
    """How an archive names a parameter. Refuses one that the problem lacks."""
    family.check_parameter(problem, name)
    if name in (strengths := family.strengths(len(problem.steering))):
        return strengths.index(name)
    return None if name == "log10_temperature" else cast(Varied, name)


class LanguageFamily(OfSetting):
    """`axes` names the parameters as an archive does, and a search keeps each within its `ranges`.

    `parameter`, `varied`, `value` and `limits` are those of the first.
    """

    def __init__(self, problem: Problem, vary: str | Mapping[str, Sequence[float]] | None) -> None:
        """Refuses an unknown name, or one of the values given with it that the parameter cannot take."""
        problem, asked = problem.checked(), vary if isinstance(vary, Mapping) else {str(vary): ()}
        self.names, self.axes = list(asked), tuple(varied_of(problem, name) for name in asked)
        self.ranges = [LIMITS.get(name, (-math.inf, math.inf)) for name in asked]
        for name, values in asked.items():
            for value in values:
                family.problem_at(problem, {name: value})
        setting, self.values = resolve(problem), {name: family.value_of(problem, name) for name in asked}
        self.parameter, self.varied, self.limits = self.names[0], self.axes[0], self.ranges[0]
        self.value = self.values[self.parameter]
        if reason := obstacle(setting.network):
            raise BadInput(f"windows, regions, flips and folds are not proved for this model: {reason}")
        super().__init__(replace(setting, subject=family.subject_at(setting.subject, self.values)))

    @cached_property
    def floats(self) -> family.FloatFamily:
        return family.FloatFamily(self.setting, self.names, Device(), KEPT[len(self.names)])

    def reply(self, x: np.ndarray, parameters: np.ndarray, directions: np.ndarray | None = None) -> Reply:
        """Each row of x has its own number in `parameters`, or its own row if there are two."""
        rows = list(map(tuple, parameters.reshape(len(x), -1).tolist()))
        return self.floats.reply(rows, Ask(x, no_directions(x) if directions is None else directions))

    def step(self, x: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        return self.reply(x, parameters).images
