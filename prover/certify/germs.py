"""Newton's method for a generic event and its jets, to hundreds of bits. Nothing here is trusted.

Only residuals are precise. They are solved with float Jacobians, so each pass gains about 45 bits.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from flint import arb

from prover.arithmetic.balls import (
    as_array,
    as_matrix,
    balls,
    exponent_above,
    length,
    midpoints,
    on_grid,
    power,
    require,
)
from prover.arithmetic.digits import BITS, places_for
from prover.maps.unfoldings import Unfolding
from prover.premises.smooth import Images, Lines
from prover.runtime.errors import NotProved
from prover.search.marching import SEARCHED
from prover.search.normal_forms import oriented
from prover.search.spectra import monodromy
from prover.theorems.generic import Layout
from witnesses.numbers import Array

FLOAT_BITS = 64
GAIN = 40  # bits that a correction is taken to gain
COUPLING = 8  # bits by which a term's error grows on its way into the next power
LEAD = 64  # bits by which a pass is finer than the residual that it expects: a gain, and its own rounding
ROUNDING = 20  # bits that a pass loses in truth
GUARD = 2 * ROUNDING  # bits by which a pass need be finer than the last residual
SKETCHES = 24  # the most passes in floats, for one residual
SETTLED = 2.0**-8  # the relative correction of the jets, below which they may move the event
HUGE = 128  # bits of a direction beside which the later terms of a line vanish

Long = Callable[[Lines, list[int]], Images]  # with so many bits for each power


def _level(x: np.ndarray) -> int:
    """About the logarithm of the largest entry."""
    return exponent_above(np.abs(x).sum())


class Germ:
    """`states` by (phase, line, power, coordinate), and `reduced` by (line, power), as in Lemma G4.

    They start as accurate as floats can make them. `levels` estimates the logarithms of their residuals, and
    `losses` the bits that a pass loses for each power. The terms that define the event are called `narrow`.
    """

    def __init__(
        self,
        family: Unfolding,
        layout: Layout,
        cycle: np.ndarray,
        values: Sequence[float],
        jacobians: list[np.ndarray],
    ) -> None:
        self.family, self.layout, self.parameters = family, layout, balls(np.array(values))
        self.reduced = balls(0 * layout.readings)
        self.states = balls(np.zeros((len(cycle), *self.reduced.shape, cycle.shape[1])))
        self.states[:, :, 0] = balls(cycle)[:, None]
        self.bits, self.levels = FLOAT_BITS, np.full(self.reduced.shape, -GAIN + COUPLING)
        self.losses, self.narrow = [0] * (layout.order + 1), np.zeros(self.reduced.shape, bool)
        self.narrow[0, : layout.equations] = self.narrow[:, : layout.delay] = True
        self.linearize(jacobians)
        multipliers, vectors = np.linalg.eig(self._monodromy)
        index = np.abs(multipliers - layout.sign(1)).argmin()
        require(not multipliers[index].imag, "the critical multiplier is not real")
        self.reader, self.others = (
            oriented(vectors[:, index]),
            np.abs(np.delete(multipliers, index)).max(initial=0),
        )
        self.states[0, 0, 1] = balls(self.reader)
        self._settle(lambda: balls(family.sketch(self.lines(FLOAT_BITS))), 0, layout.order)

    def linearize(self, jacobians: list[np.ndarray]) -> None:
        self.jacobians, self._monodromy = jacobians, monodromy(jacobians)
        require(bool(np.isfinite(self._monodromy).all()), "a Jacobian is not finite")

    def _settle(self, images: Callable[[], np.ndarray], start: int, wait: int) -> None:
        """Until the event moves by as little as floats can tell beside 2^start. It waits some passes."""
        moves = [1.0]
        for count in range(1, SKETCHES + 1):
            if self._correct(images()) and count >= wait:  # the terms of each power wait for those before
                moves.append(float(self._move() * power(-start)))
                if moves[-1] < 2.0**-24 and (start or moves[-1] < 2.0**-40 or moves[-1] > moves[-2] / 8):
                    return
        raise NotProved("Newton's method does not converge on the defining equations")

    def _part(self, narrow: bool) -> tuple[slice, slice, slice]:
        return slice(None), slice(1 if narrow else None), slice(self.layout.equations if narrow else None)

    def lines(self, bits: int, narrow: bool = False) -> Lines:
        """All of them, or the terms that define the event. The unknowns are first rounded to so many bits."""

        def rounded(x: np.ndarray) -> Array:
            return on_grid(x + power(-bits - 1), -bits)

        own, shared = self._part(narrow), slice(self.layout.delay)
        self.states[:, :, shared], self.reduced[:, shared] = (
            self.states[:, :1, shared],
            self.reduced[:1, shared],
        )
        terms, parameters = rounded(self.states[own]), rounded(self.parameters)
        self.states[own], self.parameters = balls(terms), balls(parameters)
        self.reduced, self.bits = balls(rounded(self.reduced)), bits
        return Lines(terms, parameters, self.layout.directions[own[1]], self.layout.delay)

    def _solved(
        self, sign: int, residuals: np.ndarray, readings: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The corrections of one power's states and g, where the next lap takes `sign` times that power."""
        size, total = len(self.reader), 0 * residuals[0]
        for jacobian, residual in zip(self.jacobians, residuals, strict=True):
            total = total @ jacobian.T + residual
        border = midpoints(self.states[0, 0, 1])[:, None]
        matrix = np.block([[sign * np.eye(size) - self._monodromy, border], [self.reader, 0]])
        try:
            found = np.linalg.solve(matrix, np.column_stack([total, readings]).T).T
        except np.linalg.LinAlgError as error:
            raise NotProved("a second multiplier is on the unit circle") from error
        changes = [found[:, :-1]]
        for jacobian, residual in zip(self.jacobians[:-1], residuals, strict=False):
            changes.append(changes[-1] @ jacobian.T + residual)
        return np.array(changes), found[:, -1]

    def _correct(self, images: np.ndarray) -> bool:
        """The terms that have these images, and whether they had settled. `_found` receives their levels."""
        own, layout = (slice(images.shape[1]), slice(images.shape[2])), self.layout
        if abs((size := float(length(self.states[0, 0, 1]))) - 1) > 2.0**-46:
            self.reader = self.reader * size * float(self.states[0, 0, 1] @ balls(self.reader)) ** -1
        residuals = images - layout.targets(self.states[:, *own], self.reduced[own])
        readings = (layout.readings[own] - self.states[0, *own] @ balls(self.reader)).astype(object)
        readings[:, 0] = arb(0)
        unit = power(-self.bits // 2)  # which keeps floats in their range
        forcing, read = midpoints(residuals / unit), midpoints(readings / unit)
        self._found = (
            np.log2(np.hypot.reduce(forcing, (-1)).sum(0) + np.abs(read) + 2.0**-1000) + -self.bits // 2
        )
        changes, reduced = np.empty_like(forcing), np.empty_like(read)
        for j in range(images.shape[2]):
            changes[:, :, j], reduced[:, j] = self._solved(layout.sign(j), forcing[:, :, j], read[:, j])
        self.states[:, *own] += balls(changes) * unit
        self.reduced[own] += balls(reduced) * unit
        return np.abs(changes).max() * float(unit) < SETTLED * np.abs(midpoints(self.states[:, *own])).max()

    def _move(self) -> arb:
        """Newton's step on the defining equations, and its size. The jets say how their own terms respond."""
        layout, count = self.layout, self.layout.equations
        matrix, equations = as_matrix(layout.derivatives(self.reduced)).mid(), self.reduced[0, :count, None]
        require(matrix.det().abs_lower() > 0, "the defining equations are singular")
        step = -as_array(matrix.solve(as_matrix(equations), algorithm="approx"))[:, 0]
        place = np.append(midpoints(self.parameters), midpoints(self.states[:, 0, 0]))
        size = length(step) / max(1.0, float(np.abs(place).max()))
        require(size < SEARCHED, "the defining equations are nearly singular")
        for x in self.states:
            changes = (layout.derivatives(x) * step[:, None]).sum(axis=1)
            x[:, 0] += changes[0]
            x[0, 1:count] += changes[1:]
        self.parameters = self.parameters + step[1:]
        self.reduced[:, 0] = self.reduced[0, :count] = arb(0)
        self.family.admit(midpoints(self.parameters).tolist())
        return size

    def _linear(self, lines: Lines, images: np.ndarray, level: int) -> np.ndarray:
        """The images of the narrow terms, to the first order from those of `lines`, about 2^level away.

        The change enters a line of floats after those terms, where its square is cut off.
        """
        terms, scale = balls(lines.terms), power(HUGE - level)
        longer = np.concatenate([terms, (self.states[self._part(True)] - terms) * scale], 2)
        steps = midpoints((self.parameters - balls(lines.parameters)) * scale).tolist()
        count = self.layout.equations
        found = self.family.sketch(Lines(on_grid(longer, -FLOAT_BITS), lines.parameters, [steps], count))
        return images + balls(found[:, :, count:]) / scale

    def refine(self, goals: np.ndarray, images: Long, advance: Callable[[int], None]) -> None:
        """Until the residuals should be below 2^-goals. `advance` is told the bits that each pass gains."""
        best, waited = self.lacking(goals), 0
        while (lacking := self.lacking(goals)) > 0:
            require((waited := 0 if lacking < best - 4 else waited + 1) < 8, "Newton's method stalls")
            advance(max(best - lacking, 0))
            best, narrow = min(best, lacking), bool(self.narrow[self.levels > -goals].all())
            own = self._part(narrow)[1:]
            ahead = self.levels[own] - GAIN * (np.arange(self.levels[own].shape[1]) == 0)
            bits = np.minimum(LEAD - ahead, np.maximum(goals, -self.levels)[own] + GUARD).max(0).tolist()
            bits[:2] = [max(bits[:2])] * 2  # which then go through the weights together
            bits = [BITS * places_for(own) for own in bits]
            found = images(lines := self.lines(max(*bits, self.bits), narrow), bits)
            self._step(lines, balls(found.terms), narrow)
            self.levels[own] = np.maximum(self.levels[own], ROUNDING - np.array(bits))
            if not narrow:
                self.losses = [error + own for error, own in zip(found.errors, bits, strict=True)]

    def lacking(self, goals: np.ndarray) -> int:
        return int((self.levels + goals).max())

    def _step(self, lines: Lines, images: np.ndarray, narrow: bool) -> None:
        """Corrects the terms of `lines`, and foretells their residuals."""
        self._correct(images)
        found, own = self._found.astype(int), self._part(narrow)[1:]
        level = max(int(found[self.narrow[own]].max()), exponent_above(self._move()))
        jets = self.levels[~self.narrow & (np.arange(self.layout.order + 1) <= self.layout.delay)].max()
        if narrow and jets > -2 * GAIN:  # too rough to say how the event's own terms respond
            self._settle(partial(self._linear, lines, images, level), level, 0)
        earlier = np.maximum(np.roll(found, 1, 1), level) + COUPLING
        self.levels[own] = np.where(self.narrow[own], level - GAIN, np.maximum(found - GAIN, earlier))
        self.levels[:, : self.layout.delay] = level - GAIN
