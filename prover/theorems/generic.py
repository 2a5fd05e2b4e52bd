"""Generic flips, folds and cusps (Lemmas G3 to G7)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from flint import arb, arb_poly

from prover.arithmetic.balls import ceiling, exponent_above, floor, length, power, shown
from prover.runtime.errors import Imprecise
from prover.theorems.frames import SLACK
from prover.theorems.norms import CycleNorms, lipschitz
from witnesses.records.generic import Event

SMALL = 2.0**-40  # of Lemmas G3 to G5: how far the critical vector may be from v, and v from unit length
SCALE = 2.0**-35  # of a coefficient, for that: twice the lemma's, which leaves room for an auditor
SHARP = 2.0**-36  # the most by which a coefficient should be uncertain otherwise, in relative terms


@dataclass(frozen=True)
class Layout:
    """The lines of Lemma G4, in the coordinates s and z. Arrays have the axes (line, power, …)."""

    event: Event

    @property
    def order(self) -> int:
        return 2 if self.event == "fold" else 3

    @property
    def equations(self) -> int:
        return 3 if self.event == "cusp" else 2

    @property
    def delay(self) -> int:
        """The power of τ at which z moves."""
        return 2 if self.event == "flip" else 1

    @property
    def _steps(self) -> list[tuple[int, list[int]]]:
        count = 1 if self.event == "fold" else 2
        signs = {"flip": [1], "fold": [1, -1], "cusp": [1, -1, 0]}[self.event]
        return [(1, [0] * count)] + [(s, z) for z in np.eye(count, dtype=int).tolist() for s in signs]

    @property
    def readings(self) -> np.ndarray:
        """The terms of u on each line."""
        found = np.zeros((len(self._steps), self.order + 1), int)
        found[:, 1:3] = [(s, z[0] * (self.event == "flip")) for s, z in self._steps]
        return found

    @property
    def directions(self) -> list[list[int]]:
        """Those of the parameters."""
        return [z[self.event == "flip" :] for _, z in self._steps]

    def sign(self, power: int) -> int:
        """What the next lap makes of τ^power, since a flip reverses τ."""
        return (-1) ** power if self.event == "flip" else 1

    def derivatives(self, x: np.ndarray) -> np.ndarray:
        """DE of Lemma G6, by (equation, unknown), for g or likewise for the states."""
        if self.event == "flip":
            return (x[1:, 2:] - x[0, 2:]).swapaxes(0, 1)
        columns = [[(j + 1) * x[0, j + 1] for j in range(self.equations)]]
        for i in range(1, len(x), self.equations):
            columns.append([(x[i, 1] + x[i + 1, 1]) / 2, (x[i, 2] - x[i + 1, 2]) / 2])
            if self.event == "cusp":
                columns[-1].append((x[i, 3] + x[i + 1, 3]) / 2 - x[i + 2, 3])
        return np.array(columns, object).swapaxes(0, 1)

    def targets(self, states: np.ndarray, reduced: np.ndarray) -> np.ndarray:
        """What Φ should make of the states, which have one more axis in front for the phase."""
        signs = np.array([[self.sign(j)] for j in range(states.shape[2])])
        return np.stack([*states[1:], states[0] * signs + reduced[..., None] * states[0, 0, 1]])

    def coefficients(self, g: np.ndarray) -> dict[str, arb]:
        """Those of the normal form, but for the factors that are next to 1 (Lemmas G6 and G7)."""
        d = self.derivatives(g)
        if self.event == "fold":
            return {"a": d[0, 1], "b": g[0, 2]}
        if self.event == "cusp":
            return {"c": g[0, 3], "determinant": determinant(d[:2, 1:])}
        return {"speed": -determinant(d) / d[0, 0], "c": g[0, 3] - d[1, 0] * g[0, 2] / d[0, 0]}


def determinant(x: np.ndarray) -> arb:
    """By minors, which a ball that holds 0 does not stop."""
    if len(x) == 1:
        return x[0, 0]
    return sum((-1) ** i * x[0, i] * determinant(np.delete(x[1:], i, 1)) for i in range(len(x)))


def contraction(norms: CycleNorms, drift: arb) -> tuple[arb, arb]:
    """ω and γ of Lemma G3, where `drift` is 2K₂R."""
    errors = (step.least_error + drift + SMALL for step in norms.steps)
    steps = [
        (lipschitz(norms.rates[t], norms.gain(t + 1), e), norms.gain(t + 1)) for t, e in enumerate(errors)
    ]
    rest = math.prod(q for q, _ in steps)
    if not ceiling(rest) < 1:
        raise Imprecise(f"the other multipliers are only proved below {shown(rest)}, not 1", True)

    def lap(size: arb) -> list[arb]:
        return [size := q * size + kappa for q, kappa in steps]

    return rest, arb(max(map(ceiling, lap(lap(arb(0))[-1] / (1 - rest))))) * SLACK


@dataclass(frozen=True)
class Reduction:
    """The numbers of Lemma G5: K₁ to K_(n+1), R, γ, ‖ℓ‖, the polynomial B, and the saved g."""

    layout: Layout
    bounds: Sequence[arb]
    radius: arb
    gain: arb
    reader: arb
    sizes: arb_poly
    reduced: np.ndarray

    @staticmethod
    def sizes_of(states: np.ndarray) -> arb_poly:
        by_power = np.moveaxis(states, 2, 0)[1:]
        return arb_poly(
            [0, *(3 + max(ceiling(length(row)) for x in own for row in x) * SLACK for own in by_power)]
        )

    def enclosure(self, errors: np.ndarray, box: arb) -> np.ndarray:
        """The Taylor coefficients of g, from any point of the box. `errors` holds the ε by line and power.

        One of which the lemma says nothing is the whole line.
        """
        _precise(all(error <= 1 for error in errors.flat), "a residual of the jets is not proved below 1")
        k, gain, found = self.bounds[0], self.gain, self.reduced.copy()
        spread = arb_poly([(m + 1) * bound for m, bound in enumerate(self.bounds)])(self.sizes)
        for line, own in zip(found, errors, strict=True):
            d = [16 * gain * k * box]
            for j in range(1, self.layout.order + 1):
                earlier = sum(spread[j - i] * d[i] for i in range(j))
                d.append(gain * (6 * k * own[j] + earlier) if d[-1] * SLACK < 1 else arb.pos_inf())
            e = [(3 * self.reader * k * distance * SLACK).upper() for distance in d]
            if not (d[0] * SLACK < self.radius and gain * e[1] * SLACK < SMALL):
                raise Imprecise("the critical vector is not known well enough")
            line += [arb(0, x) for x in e]
        return found

    def _reach(self, center: np.ndarray, g: np.ndarray) -> arb:
        """The bound of Cramer's rule on Newton's step."""
        count, matrix = self.layout.equations, self.layout.derivatives(g)
        _precise(
            (least := determinant(matrix).abs_lower()) > 0, "the defining equations are not proved regular"
        )
        residual, most = (max(x.abs_upper() for x in part.flat) for part in (center[0, :count], matrix))
        return math.factorial(count) * most ** (count - 1) * residual / least * SLACK

    def located(self, errors: np.ndarray) -> tuple[int, int, dict[str, tuple[float, float]]]:
        """The exponents of r and r₀, and the coefficients."""
        center = self.enclosure(errors, start := max(errors[:, 0]))
        offset = box = max(exponent_above(2 * self._reach(center, center)), exponent_above(start))
        if flip := self.layout.event == "flip":
            by_mean, by_parameter = self.layout.derivatives(center)[0]
            box += exponent_above(4 * (1 + abs(by_parameter)) * (1 + 1 / abs(by_mean)))
        g = self.enclosure(errors, power(box))
        _precise(self._reach(center, g) <= power(offset), "Newton's step is not proved to stay in the box")
        if flip:
            by_mean, by_parameter = self.layout.derivatives(g)[0]
            moved = (abs(center[0, 0]) + abs(by_parameter) * power(offset)) * SLACK
            _precise(moved < abs(by_mean) * power(box), "the branch is not proved to stay in the box")
        found = {}
        for name, value in self.layout.coefficients(g).items():
            _precise(value.rad() < SHARP * abs(value), f"the coefficient {name} is not enclosed away from 0")
            found[name] = floor(value := value * arb(1, SCALE)), ceiling(value)
        return box, offset, found


def _precise(holds: bool, inequality: str) -> None:
    if not holds:
        raise Imprecise(inequality)
