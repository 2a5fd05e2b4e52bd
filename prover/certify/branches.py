"""What windows, regions, flips and folds share: from a float branch to its saved curve models."""

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from prover.arithmetic import chebyshev
from prover.arithmetic.balls import balls, midpoints, point, precision, require
from prover.certify import curves
from prover.certify.cycles import coarsest
from prover.certify.job import Job
from prover.certify.memory import CURVE, REGION, STEERED_CURVE
from prover.certify.saving import CurveSaver
from prover.enclosure.curves.along import moves_prefix
from prover.enclosure.curves.prefix import accuracy_for, stored_past
from prover.maps.formula import FormulaFamily
from prover.maps.language_family import LanguageFamily
from prover.maps.protocol import Family
from prover.model.problem import Problem
from prover.premises.curves import SPARE_BITS, CurveModel, Path, line
from prover.runtime.errors import BadInput, Imprecise, check_number
from prover.search.collocation import SETTLED_BITS, FloatCurve
from prover.search.given import Points, Sought
from prover.search.rotation import readable
from prover.search.shooting import FloatStep
from prover.theorems.branches import Phase
from witnesses.numbers import Array
from witnesses.records.intervals import Varied

T = TypeVar("T")

CENTER_SHORTFALL = 16  # a center needs this many bits less than a stage's values
NEWTON_SHORTFALL = 19  # and its last Newton step, whose estimate is high
MOST_DEGREE, MOST_STEERED_DEGREE = 96, 20  # of a center
MOST_VALUE_BITS = 152
MOST_JACOBIAN_BITS = 42  # float64 rounding outweighs any more


@dataclass(frozen=True)
class Effort:
    value_bits: int
    jacobian_bits: int

    def raised(self, jacobian: bool) -> "Effort":
        if jacobian:
            return Effort(self.value_bits, min(self.jacobian_bits + 8, MOST_JACOBIAN_BITS))
        return Effort(min(self.value_bits + 24, MOST_VALUE_BITS), self.jacobian_bits)


@dataclass(frozen=True)
class Request:
    """A float branch, with the span of its parameter and each phase's direction if it has one.

    If `free`, the parameter is the curve's own; otherwise it runs linearly over the span. So does the
    `second` one of a region.
    """

    curve: FloatCurve
    span: tuple[float, float]
    directions: Sequence[Array] = ()
    free: bool = False
    second: tuple[float, float] | None = None


class FamilyJob(Job[Family | LanguageFamily]):
    """`vary` is one name with the `values` that it must take, or two names, each with such values."""

    def __init__(
        self,
        problem: Problem | Family,
        vary: str | Mapping[str, Sequence[float]] | None,
        values: Sequence[float],
        period: int | None,
        centers: Points | None,
        executor: Executor | None,
        progress: bool,
    ) -> None:
        asked = vary if isinstance(vary, Mapping) else {str(vary): values}
        if isinstance(problem, FormulaFamily) and vary is not None:
            problem, vary = problem.along(*asked), None
        family = LanguageFamily(problem, asked) if isinstance(problem, Problem) else problem
        self.language = language = family if isinstance(family, LanguageFamily) else None
        if not language and (vary is not None or not hasattr(family, "curve_model")):
            raise BadInput("give a problem and the name of a parameter, or a family of maps and no name")
        self.axes: tuple[Varied, ...] = language.axes if language else (None, 1)[: len(asked)]
        self.ranges = language.ranges if language else [(-math.inf, math.inf)] * len(asked)
        self.varied, self.limits, self.label = self.axes[0], self.ranges[0], "Curve models"
        self.moving = [bool(language) and moves_prefix(varied) for varied in self.axes]
        load = REGION if len(asked) > 1 else STEERED_CURVE if any(self.moving) else CURVE
        super().__init__(family, executor, progress, load)
        if len(asked) == 1:
            check_number("the parameter", family.value)
        self.sought = Sought(period, [] if centers is None else [self.states(centers, "centers")])

    @property
    def most_degrees(self) -> list[int]:
        """A prefix that moves needs several times the degree of the centers."""
        return [MOST_STEERED_DEGREE if moving else MOST_DEGREE for moving in self.moving]

    def member(self, *values: float) -> FloatStep:
        if self.language:
            return self.language.floats.at(values)
        return lambda x: self.map.step(x, np.full((len(x), *np.squeeze(values).shape), values))

    def _tangents(self, x: np.ndarray, values: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        assert self.language
        reply = self.language.reply(x, values, vectors[:, None])
        return reply.tangents[:, 0] * np.exp(-reply.lifts)[:, None]

    def _images(self, paths: list[Path]) -> list[Array]:
        if isinstance(self.map, LanguageFamily):
            return curves.images(self.workers, self.map, paths)
        return self.workers.map("Refining the centers", self.map.image, paths)

    def _models(self, paths: list[Path]) -> list[CurveModel]:
        if isinstance(self.map, LanguageFamily):
            return curves.curve_models(self.workers, self.label, self.map, paths)
        return self.workers.map(self.label, self.map.curve_model, paths)

    def cycle(self, value: float | Sequence[float], effort: Effort, probed: bool) -> np.ndarray:
        """The orbit that `certify orbit` would take at these values. Meanwhile the workers begin."""
        self.prepare(None if any(self.moving) else accuracy_for(effort.value_bits, probed))
        return self.sought.cycles(self.member(*np.ravel(value).tolist()), self.map.start, self.workers)[0]

    def readable(self, cycle: np.ndarray, *values: float) -> np.ndarray:
        """A cycle that was searched for begins where its text reads naturally."""
        if not self.language or self.sought.given:
            return cycle
        tokens = self.language.reply(cycle, np.tile(values, (len(cycle), 1))).tokens
        return readable(cycle, tokens, self.language.setting)

    def still(self, period: int) -> list[int]:
        """A fixed point does not depend on the memory, which saves a region that axis."""
        return [self.axes.index("memory")] if period == 1 < len(self.axes) and "memory" in self.axes else []

    def degrees(self, curve: FloatCurve, effort: Effort) -> list[int]:
        """Of the centers."""
        still, bits = self.still(curve.terms.shape[-2]), effort.value_bits - CENTER_SHORTFALL
        return [0 if axis in still else curve.degree_for(bits, axis) for axis in range(len(self.axes))]

    def _paths(self, request: Request, effort: Effort) -> list[Path]:
        """Newton steps on the centers' terms, with residuals taken beyond float64."""
        degrees, spans = self.degrees(request.curve, effort), filter(None, (request.span, request.second))
        for span, limits, degree, most in zip(spans, self.ranges, degrees, self.most_degrees, strict=True):
            inside = limits[0] <= span[0] and span[1] <= limits[1]
            require(inside, "the branch leaves the values that the parameter can take")
            require(degree <= most * 1.5, f"the centers need polynomials of degree {degree}")
        with self.workers.bar("Fitting the branch", SETTLED_BITS) as advance:
            curve = request.curve.solved(degrees, advance)
        terms, axes = balls(curve.terms), len(degrees)

        def paths() -> list[Path]:
            parameter = point(terms[:, 0, -1], effort.value_bits) if request.free else line(*request.span)
            return [
                Path(
                    parameter=parameter,
                    span=request.span,
                    second=request.second,
                    center=point(terms[..., t, :-axes], effort.value_bits),
                    direction=request.directions[t] if request.directions else None,
                    free=request.free,
                    value_bits=effort.value_bits,
                    jacobian_bits=effort.jacobian_bits,
                )
                for t in range(terms.shape[-2])
            ]

        self.await_preparation()
        if self.language and any(self.moving):
            stored_past(self.language.setting, self.axes, paths()[0], self.workers)
        for _ in range(8):
            images = self._images(paths())
            misses = np.stack(list(map(balls, images)), axis=-2) - np.roll(terms[..., :-axes], -1, axis=-2)
            residuals = np.concatenate([midpoints(misses), np.zeros((*misses.shape[:-1], axes))], -1)
            if request.free:
                places = terms[:, 0] @ balls(curve.normal)
                residuals[:, 0, -1] = midpoints(chebyshev.difference(balls(curve.lines[0]), places))
            correction, left = curve.correction(residuals, self._tangents if self.language else None)
            terms = terms + balls(correction)
            if left < 2.0 ** (NEWTON_SHORTFALL - effort.value_bits):
                break
        return paths()

    def proved(self, request: Request, effort: Effort, theorem: Callable[[list[Phase], Array], T]) -> T:
        """The theorem on the saved phases and the parameter's curve, with more effort if it asks for that."""
        while True:
            try:
                return self._attempt(request, effort, theorem)
            except Imprecise as failure:
                if (raised := effort.raised(failure.jacobian)) == effort:
                    raise
                effort = raised

    def _attempt(self, request: Request, effort: Effort, theorem: Callable[[list[Phase], Array], T]) -> T:
        with precision(effort.value_bits + SPARE_BITS):
            paths = self._paths(request, effort)
            models = self._models(paths)
            following = [path.center for path in (*paths[1:], paths[0])]
            savers = [CurveSaver(*parts) for parts in zip(paths, models, following, strict=True)]

            def at(tolerance: float) -> T:
                with self.workers.bar("Proving", len(savers) + 1) as advance:
                    phases = []
                    for saver in savers:
                        phases.append(saver.phase(tolerance))
                        advance()
                    return theorem(phases, paths[0].parameter)

            return coarsest(self, at, least=max(model.jacobian_error for model in models))
