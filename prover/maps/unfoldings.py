"""Families of one or two parameters, as the proof of a generic flip, fold or cusp needs them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Protocol

import numpy as np
from flint import arb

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
from prover.arithmetic.matrices import Matrix
from prover.enclosure import smooth
from prover.enclosure.cached import remembered
from prover.enclosure.curves.along import moves_prefix
from prover.enclosure.lines import images
from prover.enclosure.powers import along, first_residual, image, state_of, terms_of
from prover.enclosure.prefix import Past
from prover.maps.formula import FormulaFamily, coefficient, derivative
from prover.maps.language import OfSetting
from prover.maps.language_family import LanguageFamily
from prover.maps.protocol import Searched
from prover.maps.series import Series
from prover.model.problem import Problem
from prover.premises.smooth import Images, Lines, Smooth
from prover.runtime.errors import BadInput, NotProved
from prover.search import family
from prover.search.derivatives import Maps, OwnMaps, plain_tangents
from prover.search.devices import Device
from prover.search.floats import Floats
from prover.search.lockstep import Ask
from witnesses.numbers import Array
from witnesses.records.intervals import Varied

RADIUS_BITS = 96  # of the ball on which derivatives are bounded
MOVING_RADIUS_BITS = 192  # a smaller ball needs fewer terms of a prefix that moves
DIRECTIONS = 192  # of a Jacobian in floats, at a time


class Unfolding(Searched, Protocol):
    """`parameters` are always exact. The last two methods are trusted."""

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

    def images(self, lines: Lines, bits: Sequence[int], accuracy: int) -> Images:
        """With so many bits after the point for each power. No call asks for more than `accuracy`."""

    def smooth(self, parameters: Array, order: int, accuracy: int, center: Array) -> Smooth:
        """Within 2^-radius_bits."""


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
        return self.images(lines, [64], 64).terms.floats()

    def images(self, lines: Lines, bits: Sequence[int], accuracy: int) -> Images:
        with precision(max(bits) + 64):
            terms, values = balls(lines.terms), balls(lines.parameters)
            found, powers, wait = np.empty_like(terms), range(terms.shape[2]), [0] * (lines.delay - 1)
            for phase, line in np.ndindex(terms.shape[:2]):
                moves = ([x, *wait, step] for x, step in zip(values, lines.directions[line], strict=True))
                inputs = (Series.polynomial(curve, len(powers)) for curve in (*moves, *terms[phase, line].T))
                outputs = self.family.formula(*inputs)
                found[phase, line] = [[y.coefficient(j) for y in outputs] for j in powers]
            misses = found - balls(rounded := on_grid(found, -max(bits)))
            return Images(rounded, [exponent_above(length(misses[:, :, j])) for j in powers])

    def smooth(self, parameters: Array, order: int, accuracy: int, center: Array) -> Smooth:
        with precision(self.radius_bits + 64):
            box = np.append(balls(parameters), balls(center)) + arb(0, power(-self.radius_bits))
            lines = box, np.full(len(box), arb(0, smooth.REACH))
            sizes = (length(coefficient(self.family.formula, *lines, m)) for m in range(1, order + 1))
            jacobian = Matrix.of(derivative(self.family.formula, box)[:, len(self.varied) :])
            return Smooth([exponent_above(size + 1) for size in sizes], jacobian.mid, ceiling(jacobian.rad))


class LanguageUnfolding(OfSetting):
    def __init__(self, problem: Problem, first: LanguageFamily, *others: LanguageFamily) -> None:
        """From the families of each parameter alone."""
        self.problem, self.names = problem, [each.parameter for each in (first, *others)]
        self.varied = tuple(each.varied for each in (first, *others))
        subject = family.subject_at(first.setting.subject, {each.parameter: each.value for each in others})
        super().__init__(replace(first.setting, subject=subject))
        self._past: Past = []  # the latest in floats
        self.moving = any(map(moves_prefix, self.varied))
        self.radius_bits = MOVING_RADIUS_BITS if self.moving else RADIUS_BITS

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"_past": []}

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
        return np.concatenate([plain_tangents(reply)[0] for reply in replies]).T

    def sketch(self, lines: Lines) -> np.ndarray:
        starts = zip(lines.parameters.floats(), zip(*lines.directions, strict=True), strict=True)
        task = Floats(), self.setting, dict(zip(self.varied, starts, strict=True)), lines.terms.shape[2] - 1
        if self.moving or not self._past:
            h = first_residual(forward := along(*task, (), lines.delay))
            for index in range(forward.network.prefix_blocks):
                h = forward.block(index, h)
            self._past = list(forward.ops.seen.values())
        forward = along(*task, self._past, lines.delay)
        state = state_of(lines.terms.floats(), self.setting.subject.window, lines.delay)
        return terms_of(image(forward, state, forward.last_logits(state)))

    def images(self, lines: Lines, bits: Sequence[int], accuracy: int) -> Images:
        task = self.varied, lines, bits, accuracy
        return remembered(self.setting, ("images", task), Images, partial(images, self.setting, *task))

    def smooth(self, parameters: Array, order: int, accuracy: int, center: Array) -> Smooth:
        task = self.varied, parameters, center, self.radius_bits, order, accuracy
        return remembered(self.setting, ("smooth", task), Smooth, partial(smooth.smooth, self.setting, *task))
