"""What the provers of windows, flips and folds share: from a float branch to its saved curve models."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeVar

import numpy as np

from prover.arithmetic import chebyshev
from prover.arithmetic.balls import balls, midpoints, point, precision, require
from prover.certify import curves
from prover.certify.cycles import coarsest
from prover.certify.job import Job
from prover.certify.memory import CURVE, STEERED_CURVE
from prover.certify.saving import CurveSaver
from prover.enclosure.curves.along import moves_prefix
from prover.enclosure.curves.prefix import accuracy_for, stored_past
from prover.maps.formula import FormulaFamily
from prover.maps.language_family import LanguageFamily
from prover.maps.protocol import Family
from prover.model.problem import Problem
from prover.premises.curves import SPARE_BITS, CurveModel, Path
from prover.runtime.errors import BadInput, Imprecise, check_number
from prover.search.collocation import SETTLED_BITS, FloatCurve
from prover.search.given import Points, Sought
from prover.search.lockstep import Ask
from prover.search.shooting import FloatStep
from prover.theorems.branches import Phase
from witnesses.numbers import Array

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

    If `free`, the parameter is the curve's own; otherwise it runs linearly over the span.
    """

    curve: FloatCurve
    span: tuple[float, float]
    directions: Sequence[Array] = ()
    free: bool = False


def _line(low: float, high: float) -> Array:
    terms = [(Fraction(high) + Fraction(low)) / 2, (Fraction(high) - Fraction(low)) / 2]
    unit = max(term.denominator for term in terms)
    return Array.of(np.array([int(term * unit) for term in terms], object), 1 - unit.bit_length())


class FamilyJob(Job[Family | LanguageFamily]):
    def __init__(
        self,
        problem: Problem | Family,
        vary: str | None,
        values: Sequence[float],
        period: int | None,
        centers: Points | None,
        executor: Executor | None,
        progress: bool,
    ) -> None:
        if isinstance(problem, FormulaFamily) and vary is not None:
            problem, vary = problem.along(vary), None
        family = LanguageFamily(problem, vary, *values) if isinstance(problem, Problem) else problem
        self.language = family if isinstance(family, LanguageFamily) else None
        if not self.language and (vary is not None or not hasattr(family, "curve_model")):
            raise BadInput("give a problem and the name of a parameter, or a family of maps and no name")
        self.varied = self.language.varied if self.language else None
        self.limits = self.language.limits if self.language else (-math.inf, math.inf)
        self.moving = moves_prefix(self.varied)
        super().__init__(family, executor, progress, STEERED_CURVE if self.moving else CURVE)
        check_number("the parameter", family.value)
        self.sought = Sought(period, [] if centers is None else [self.states(centers, "centers")])

    @property
    def most_degree(self) -> int:
        """A prefix that moves needs several times the degree of the centers."""
        return MOST_STEERED_DEGREE if self.moving else MOST_DEGREE

    def member(self, value: float) -> FloatStep:
        if self.language:
            return self.language.floats.at((value,))
        return lambda x: self.map.step(x, np.full(len(x), value))

    def _tangents(self, x: np.ndarray, values: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        assert self.language
        reply = self.language.floats.reply([(value,) for value in values.tolist()], Ask(x, vectors[:, None]))
        return reply.tangents[:, 0] * np.exp(-reply.lifts)[:, None]

    def _images(self, paths: list[Path]) -> list[Array]:
        if isinstance(self.map, LanguageFamily):
            return curves.images(self.workers, self.map, paths)
        return self.workers.map("Refining the centers", self.map.image, paths)

    def _models(self, paths: list[Path]) -> list[CurveModel]:
        if isinstance(self.map, LanguageFamily):
            return curves.curve_models(self.workers, self.map, paths)
        return self.workers.map("Curve models", self.map.curve_model, paths)

    def cycle(self, value: float, effort: Effort, probed: bool) -> np.ndarray:
        """The orbit that `certify orbit` would take at this value. Meanwhile the workers begin."""
        accuracy = accuracy_for(effort.value_bits, probed)
        self.prepare(None if self.moving else accuracy)
        return self.sought.cycles(self.member(value), self.map.start, self.workers)[0]

    def degree(self, curve: FloatCurve, effort: Effort) -> int:
        return curve.degree_for(effort.value_bits - CENTER_SHORTFALL)

    def _paths(self, request: Request, effort: Effort) -> list[Path]:
        """Newton steps on the centers' terms, with residuals taken beyond float64."""
        inside = self.limits[0] <= request.span[0] and request.span[1] <= self.limits[1]
        require(inside, "the branch leaves the values that the parameter can take")
        degree = self.degree(request.curve, effort)
        require(degree <= self.most_degree * 1.5, f"the centers need polynomials of degree {degree}")
        with self.workers.bar("Fitting the branch", SETTLED_BITS) as advance:
            curve = request.curve.solved(degree, advance)
        terms = balls(curve.terms)

        def paths() -> list[Path]:
            parameter = point(terms[:, 0, -1], effort.value_bits) if request.free else _line(*request.span)
            return [
                Path(
                    parameter=parameter,
                    span=request.span,
                    center=point(terms[:, t, :-1], effort.value_bits),
                    direction=request.directions[t] if request.directions else None,
                    free=request.free,
                    value_bits=effort.value_bits,
                    jacobian_bits=effort.jacobian_bits,
                )
                for t in range(terms.shape[1])
            ]

        self.await_preparation()
        if self.language and self.moving:
            stored_past(self.language.setting, self.varied, paths()[0], self.workers)
        for _ in range(8):
            images = self._images(paths())
            misses = np.stack(list(map(balls, images)), axis=1) - np.roll(terms[..., :-1], -1, axis=1)
            residuals = np.pad(midpoints(misses), ((0, 0), (0, 0), (0, 1)))
            if request.free:
                places = terms[:, 0] @ balls(curve.normal)
                residuals[:, 0, -1] = midpoints(chebyshev.difference(balls(np.array(curve.line)), places))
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
