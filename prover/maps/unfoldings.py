"""Families of one or two parameters, as the proof of a generic flip, fold or cusp needs them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Protocol

import numpy as np
from flint import arb
from msgspec import structs

from prover.arithmetic.balls import (
    balls,
    ceiling,
    exponent_above,
    length,
    midpoints,
    on_grid,
    power,
    precise,
    precision,
)
from prover.arithmetic.matrices import frobenius
from prover.enclosure import smooth
from prover.enclosure.cached import remembered
from prover.enclosure.curves.along import moves_prefix
from prover.enclosure.powers import along, prefix_of, state_of, terms_of
from prover.maps.formula import FormulaFamily, FormulaMap, coefficient, derivative
from prover.maps.language import LanguageMap, OfSetting
from prover.maps.language_family import LanguageFamily
from prover.maps.protocol import Searched
from prover.maps.series import Series
from prover.model.problem import Problem
from prover.model.setting import Setting
from prover.premises.local import LocalModel
from prover.premises.smooth import Images, Lines, Smooth
from prover.runtime.errors import BadInput, NotProved
from prover.search import family
from prover.search.derivatives import Maps, OwnMaps
from prover.search.devices import Device
from prover.search.floats import Floats
from prover.search.lockstep import Ask
from witnesses.numbers import Array, Dyadic
from witnesses.records.intervals import Varied

RADIUS_BITS = 96  # of the ball on which derivatives are bounded
MOVING_BITS = 16  # and so many more for each block of a prefix that moves
DIRECTIONS = 256  # of a Jacobian in floats, at a time


class Unfolding(Searched, Protocol):
    """`parameters` are always exact. The last three methods are trusted."""

    @property
    def varied(self) -> tuple[Varied, ...]: ...

    @property
    def radius_bits(self) -> int: ...

    @property
    def floats(self) -> Maps: ...

    def admit(self, parameters: Sequence[float]) -> None:
        """Raises NotProved for values that the parameters cannot take."""

    def jacobian(self, parameters: Sequence[float], x: np.ndarray) -> np.ndarray: ...

    def sketch(self, lines: Lines) -> np.ndarray:
        """The terms of `images`, in floats."""

    def images(self, lines: Lines, bits: int, accuracy: int) -> Images:
        """With so many bits after the point. No later call will ask for more than `accuracy`."""

    def smooth(self, parameters: Array, order: int, center: Array) -> Smooth:
        """Within 2^-radius_bits."""

    def local_model(self, parameters: Array, center: Array) -> LocalModel: ...


class FormulaUnfolding:
    radius_bits = RADIUS_BITS

    def __init__(self, formulas: FormulaFamily) -> None:
        self.family, self.name, self.start = formulas, formulas.name, formulas.start
        self.floats = OwnMaps(formulas.step)
        self.varied: tuple[Varied, ...] = (None, 1)[: len(formulas.values)]

    def admit(self, parameters: Sequence[float]) -> None:
        pass

    @precise
    def jacobian(self, parameters: Sequence[float], x: np.ndarray) -> np.ndarray:
        return midpoints(derivative(self.family.formula, balls(np.append(parameters, x))))[
            :, len(parameters) :
        ]

    def sketch(self, lines: Lines) -> np.ndarray:
        return self.images(lines, 64, 64).terms.floats()

    def images(self, lines: Lines, bits: int, accuracy: int) -> Images:
        with precision(bits + 64):
            terms, values = balls(lines.terms), balls(lines.parameters)
            found, powers = np.empty_like(terms), range(terms.shape[2])
            for phase, line in np.ndindex(terms.shape[:2]):
                curves = [*zip(values, lines.directions[line], strict=True), *terms[phase, line].T]
                outputs = self.family.formula(*(Series.polynomial(curve, len(powers)) for curve in curves))
                found[phase, line] = [[Series.of(y).coefficient(j) for y in outputs] for j in powers]
            rounded = on_grid(found, -bits)
            return Images(rounded, exponent_above(length(found - balls(rounded))))

    def smooth(self, parameters: Array, order: int, center: Array) -> Smooth:
        with precision(self.radius_bits + 64):
            box = np.append(balls(parameters), balls(center)) + arb(0, power(-self.radius_bits))
            lines = box, np.full(len(box), arb(0, smooth.REACH))
            sizes = (length(coefficient(self.family.formula, *lines, m)) for m in range(1, order + 1))
            return Smooth([exponent_above(size + 1) for size in sizes])

    def local_model(self, parameters: Array, center: Array) -> LocalModel:
        formula = partial(self.family.formula, *(Series.polynomial([x]) for x in balls(parameters)))
        return FormulaMap(formula, self.start.tolist(), self.name, 2.0**-RADIUS_BITS).local_model(center)


class _Mantissa(int):
    """One of any length, which a key of the cache can hold."""

    def packed(self) -> str:
        return hex(self)


class LanguageUnfolding(OfSetting):
    def __init__(self, problem: Problem, first: LanguageFamily, *others: LanguageFamily) -> None:
        """From the families of each parameter alone."""
        self.problem, self.names = problem, [each.parameter for each in (first, *others)]
        self.varied = tuple(each.varied for each in (first, *others))
        subject = family.subject_at(first.setting.subject, {each.parameter: each.value for each in others})
        super().__init__(replace(first.setting, subject=subject))
        self.moving = any(map(moves_prefix, self.varied))
        self.radius_bits = RADIUS_BITS + MOVING_BITS * self.setting.network.prefix_blocks * self.moving

    @cached_property
    def floats(self) -> family.FloatFamily:
        return family.FloatFamily(self.setting, self.names, Device(), 2)

    def admit(self, parameters: Sequence[float]) -> None:
        try:
            family.problem_at(self.problem, dict(zip(self.names, parameters, strict=True)))
        except BadInput as error:
            raise NotProved(f"the search leaves the range of a parameter: {error}") from error

    def jacobian(self, parameters: Sequence[float], x: np.ndarray) -> np.ndarray:
        units = np.array_split(np.eye(len(x)), -(-len(x) // DIRECTIONS))
        replies = [self.floats.reply([tuple(parameters)], Ask(x[None], rows[None])) for rows in units]
        return np.concatenate([reply.tangents[0] * np.exp(-reply.lifts[0]) for reply in replies]).T

    def sketch(self, lines: Lines) -> np.ndarray:
        starts = zip(lines.parameters.floats(), zip(*lines.directions, strict=True), strict=True)
        task = Floats(), self.setting, dict(zip(self.varied, starts, strict=True)), lines.terms.shape[2] - 1
        forward = along(*task, prefix_of(along(*task)))
        return terms_of(forward.step(state_of(lines.terms.floats(), self.setting.subject.window)))

    def _at(self, parameters: Array) -> Setting:
        exact = (Dyadic(_Mantissa(n), parameters.exponent) for n in parameters.integers().tolist())
        subject = family.subject_at(self.setting.subject, dict(zip(self.names, exact, strict=True)))
        return replace(self.setting, subject=subject)

    def images(self, lines: Lines, bits: int, accuracy: int) -> Images:
        task = self.varied, lines, bits, accuracy
        return remembered(self.setting, ("images", task), Images, partial(smooth.images, self.setting, *task))

    def smooth(self, parameters: Array, order: int, center: Array) -> Smooth:
        task = self.varied, parameters, center, self.radius_bits, order
        compute = precise(partial(smooth.smooth, self._at(parameters), *task))
        return remembered(self.setting, ("smooth", task), Smooth, compute)

    @precise
    def local_model(self, parameters: Array, center: Array) -> LocalModel:
        setting = self._at(parameters)
        if "memory" not in self.varied:
            return LanguageMap(setting).local_model(center)
        # A local model has a binary64 β. Another β′ multiplies F − I by (1 − β′) / (1 − β).
        memory = float(setting.subject.memory)
        subject = structs.replace(setting.subject, memory=Dyadic.of(memory))
        model = LanguageMap(replace(setting, subject=subject)).local_model(center)
        share = 2.0**-53 / (1 - arb(memory))
        return structs.replace(
            model,
            value_error=ceiling(
                model.value_error * (1 + share) + share * length(balls(model.value) - balls(center))
            ),
            jacobian_error=ceiling(
                model.jacobian_error * (1 + share) + share * (2 + frobenius(model.jacobian))
            ),
            growth=ceiling(model.growth * (1 + share)),
        )
