"""Newton's method for a generic event and its jets, to hundreds of bits. Nothing here is trusted.

Only residuals are precise. They are solved with float Jacobians, so each pass gains up to 40 bits.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import scipy.linalg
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
from prover.maps.unfoldings import Unfolding
from prover.premises.smooth import Images, Lines
from prover.runtime.errors import NotProved
from prover.runtime.workers import counted
from prover.search.marching import SEARCHED
from prover.search.spectra import monodromy
from prover.theorems.generic import Layout
from witnesses.numbers import Array

FLOAT_BITS = 64
LEAD = 104  # bits by which a pass is finer than the residual before it: two gains, and its own rounding
SURE = 24  # bits that the last correction is taken to gain
GUARD = 56  # bits by which the unknowns are finer than their residuals need be
SKETCHES = 24  # the most passes in floats
SETTLED = 2.0**-8  # the relative correction of the jets, below which they may move the event


def _level(x: np.ndarray) -> int:
    """About the logarithm of the largest entry."""
    return exponent_above(np.abs(x).sum())


class Germ:
    """`states` by (phase, line, power, coordinate), and `reduced` by (line, power), as in Lemma G4.

    They start as accurate as floats can make them. `advance` is told of each Jacobian, two for a phase.
    """

    def __init__(
        self,
        family: Unfolding,
        layout: Layout,
        cycle: np.ndarray,
        values: Sequence[float],
        advance: Callable[[], None],
    ) -> None:
        self.family, self.layout, self.parameters = family, layout, balls(np.array(values))
        self.reduced = balls(0 * layout.readings)
        self.states = balls(np.zeros((len(cycle), *self.reduced.shape, cycle.shape[1])))
        self.states[:, :, 0] = balls(cycle)[:, None]
        self.bits, self.level, self.loss = FLOAT_BITS, 0, 0
        self.levels = {True: -SURE, False: -SURE}  # of the latest residuals of a narrow pass, and a whole one
        self._linearize(advance)
        multipliers, left, right = scipy.linalg.eig(self._monodromy, left=True)
        index = np.abs(multipliers - (-1 if layout.event == "flip" else 1)).argmin()
        require(not multipliers[index].imag, "the critical multiplier is not real")
        vector, self.others = right[:, index].real, np.abs(np.delete(multipliers, index)).max(initial=0)
        vector = vector * np.sign(vector[np.abs(vector).argmax()])
        self.states[0, 0, 1], self.reader = (
            balls(vector),
            left[:, index].real / (left[:, index].real @ vector),
        )
        self._sketch()
        self._linearize(advance)

    @property
    def _place(self) -> np.ndarray:
        return np.append(midpoints(self.parameters), midpoints(self.states[:, 0, 0]))

    def _linearize(self, advance: Callable[[], None]) -> None:
        jacobian = counted(partial(self.family.jacobian, midpoints(self.parameters).tolist()), advance)
        self.jacobians = [jacobian(x) for x in midpoints(self.states[:, 0, 0])]
        self._monodromy = monodromy(self.jacobians)
        require(bool(np.isfinite(self._monodromy).all()), "a Jacobian is not finite")

    def _sketch(self) -> None:
        moves = [1.0]
        for count in range(1, SKETCHES + 1):
            settled = self._correct(balls(self.family.sketch(self.lines(FLOAT_BITS))))
            if settled and count >= self.layout.order:  # the terms of each power wait for those before
                moves.append(self._move())
                if moves[-1] < 2.0**-40 or 2.0**-24 > moves[-1] > moves[-2] / 8:
                    return
        raise NotProved("Newton's method does not converge on the defining equations")

    def lines(self, bits: int, narrow: bool = False) -> Lines:
        """All of them, or the terms that define the event. The unknowns are first rounded to so many bits."""

        def rounded(x: np.ndarray) -> Array:
            return on_grid(x + power(-bits - 1), -bits)

        count, powers = (1, self.layout.equations) if narrow else self.reduced.shape
        terms, parameters = rounded(self.states[:, :count, :powers]), rounded(self.parameters)
        self.states[:, :count, :powers], self.parameters = balls(terms), balls(parameters)
        self.states[:, :, 0], self.reduced = self.states[:, :1, 0], balls(rounded(self.reduced))
        self.bits = bits
        return Lines(terms, parameters, self.layout.directions[:count])

    def _solved(
        self, sign: int, residuals: np.ndarray, readings: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The corrections of the states and of g, for series whose partners are `sign` times themselves."""
        size, total = len(self.reader), 0 * residuals[0]
        for jacobian, residual in zip(self.jacobians, residuals, strict=True):
            total = total @ jacobian.T + residual
        border = midpoints(self.states[0, 0, 1])[:, None]
        matrix = np.block([[sign * np.eye(size) - self._monodromy, border], [self.reader, 0]])
        right = np.concatenate([total, readings[..., None]], -1)
        try:
            found = np.linalg.solve(matrix, right.reshape(-1, size + 1).T).T.reshape(right.shape)
        except np.linalg.LinAlgError as error:
            raise NotProved("a second multiplier is on the unit circle") from error
        changes = [found[..., :-1]]
        for jacobian, residual in zip(self.jacobians[:-1], residuals, strict=False):
            changes.append(changes[-1] @ jacobian.T + residual)
        return np.array(changes), found[..., -1]

    def _correct(self, images: np.ndarray) -> bool:
        """The terms that have these images, and whether they had settled."""
        own, layout = (slice(images.shape[1]), slice(images.shape[2])), self.layout
        if abs((size := float(length(self.states[0, 0, 1]))) - 1) > 2.0**-46:
            self.reader = self.reader * size * float(self.states[0, 0, 1] @ balls(self.reader)) ** -1
        residuals = images - layout.targets(self.states[:, *own], self.reduced[own])
        readings = (layout.readings[own] - self.states[0, *own] @ balls(self.reader)).astype(object)
        readings[:, 0] = arb(0)
        self.level, self._lead = max(map(_level, (residuals, readings))), _level(residuals[:, :, 0])
        unit, settled = power(-self.bits // 2), True  # the unit keeps floats in their range
        forcing, read = midpoints(residuals / unit), midpoints(readings / unit)
        for sign in (1, -1)[: 1 + (layout.event == "flip")]:
            halves = (
                np.array([x + sign * layout.partners(x) for x in forcing]),
                read + sign * layout.partners(read),
            )
            changes, reduced = self._solved(sign, halves[0] / 2, halves[1] / 2)
            self.states[:, *own] += balls(changes) * unit
            self.reduced[own] += balls(reduced) * unit
            settled &= np.abs(changes).max() * float(unit) < SETTLED * np.abs(midpoints(self.states)).max()
        return settled

    def _move(self) -> float:
        """Newton's step on the defining equations, and its size. The jets say how their own terms respond."""
        layout, count = self.layout, self.layout.equations
        matrix, equations = as_matrix(layout.derivatives(self.reduced)).mid(), self.reduced[0, :count, None]
        require(matrix.det().abs_lower() > 0, "the defining equations are singular")
        step = -as_array(matrix.solve(as_matrix(equations), algorithm="approx"))[:, 0]
        size = float(np.abs(midpoints(step)).max()) / max(1, np.abs(self._place).max())
        require(size < SEARCHED, "the defining equations are nearly singular")
        for x in self.states:
            changes = (layout.derivatives(x) * step[:, None]).sum(axis=1)
            x[:, 0] += changes[0]
            x[0, 1:count] += changes[1:]
        self.parameters = self.parameters + step[1:]
        self.reduced[:, 0] = self.reduced[0, :count] = arb(0)
        self.level = max(self.level, _level(step))
        self.family.admit(midpoints(self.parameters).tolist())
        return size

    def refine(
        self, bits: int, narrow: bool, images: Callable[[Lines, int], Images], advance: Callable[[int], None]
    ) -> None:
        """Until the residuals should be below 2^-bits. `advance` is told the bits that each pass gains."""
        best, waited = self.levels[narrow], 0
        while self.levels[narrow] - SURE > -bits:
            places = min(LEAD - min(self._lead, self.level, 0), bits + GUARD)
            found = images(self.lines(max(places, self.bits), narrow), places)
            self.loss = self.loss if narrow else found.error + places
            self._correct(balls(found.terms))
            self._move()
            self.levels[narrow] = self.level
            advance(gained := max(best - max(self.level, -bits), 0))
            best, waited = best - gained, 0 if gained > 4 else waited + 1
            require(waited < 8, f"Newton's method stalls at a residual of 2^{self.level}")
