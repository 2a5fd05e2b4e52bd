"""Maps that can be followed at any precision."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from flint import arb

from prover.arithmetic.balls import balls, length, midpoints, on_grid, precise, precision
from prover.arithmetic.matrices import Matrix
from prover.enclosure.cached import remembered
from prover.enclosure.drift import Drift, leg
from prover.enclosure.legs import Stepper
from prover.maps.formula import FormulaMap, coefficient, derivative
from prover.maps.language import LanguageMap
from prover.model.forward import Forward
from prover.premises.legs import WIDTH, Leg
from prover.search.orbits import bounded
from prover.search.tangents import Dual, Tangents
from witnesses.numbers import Array

SPARE_BITS = 128  # of a formula's numbers, for their integer parts and its rounding


class Flow(Protocol):
    """Only `leg` is trusted. `bits` count after the point."""

    def tangents(self, x: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """DF(x) times each row, to about the accuracy of floats."""

    def images(self, states: Array, bits: int, steps: int = 1) -> Array:
        """Near the image of a state, or of each row, under so many steps."""

    def leg(self, center: Array, times: range, run: Array | None, bits: int) -> Leg:
        """A true leg from exactly this center. Any `run` has a row for the image of each step."""


@dataclass(frozen=True)
class FormulaFlow:
    map: FormulaMap

    @precise
    def tangents(self, x: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        return midpoints(np.array([coefficient(self.map.formula, balls(x), v, 1) for v in balls(vectors)]))

    def images(self, states: Array, bits: int, steps: int = 1) -> Array:
        with precision(bits + SPARE_BITS):
            for _ in range(steps):
                rows = balls(states).reshape(-1, states.shape[-1])
                values = np.array([coefficient(self.map.formula, x, x, 0) for x in rows])
                bounded(values.astype(float))
                states = on_grid(values.reshape(states.shape), -bits - SPARE_BITS // 8)
        return states

    def leg(self, center: Array, times: range, run: Array | None, bits: int) -> Leg:
        def step(drift: Drift, state: Array) -> tuple[Array, None]:
            x, image = balls(state), self.images(state, bits)
            jacobian = Matrix.of(derivative(self.map.formula, x + arb(0, WIDTH)))
            drift.through(jacobian, length(coefficient(self.map.formula, x, x, 0) - balls(image)))
            return image, None

        with precision(bits + SPARE_BITS):
            return leg(step, center, times, run)


@dataclass(frozen=True)
class LanguageFlow:
    map: LanguageMap
    accuracy: int  # of the stored prefix

    def tangents(self, x: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        plain, shape = self.map.floats.forward, (self.map.setting.subject.window, -1)
        state = Dual(x.reshape(shape), vectors.reshape(len(vectors), *shape))
        image = Forward(Tangents(plain.ops), plain.network, plain.subject).step(state)
        return image.tangent.reshape(vectors.shape)

    def images(self, states: Array, bits: int, steps: int = 1) -> Array:
        def compute() -> Array:
            stepper, x = Stepper(self.map.setting, self.accuracy, bits), states
            for _ in range(steps):
                x = stepper.images(x)
            return x

        return remembered(self.map.setting, ("images", self.accuracy, states, bits, steps), Array, compute)

    @precise
    def leg(self, center: Array, times: range, run: Array | None, bits: int) -> Leg:
        def compute() -> Leg:
            return leg(Stepper(self.map.setting, self.accuracy, bits).step, center, times, run)

        key = "leg", self.accuracy, center, len(times), run, bits
        return remembered(self.map.setting, key, Leg, compute)
