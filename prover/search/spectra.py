"""Multipliers and invariant directions from float Jacobians."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import scipy.linalg

from witnesses.records.claims import MAX_EXITS


def monodromy(jacobians: Sequence[np.ndarray]) -> np.ndarray:
    return reduce(np.matmul, reversed(jacobians))


@dataclass(frozen=True)
class Directions:
    """At each position, exit directions of unit norm, their readers, and the next step's stretch."""

    exits: list[np.ndarray]
    readers: list[np.ndarray]
    stretches: list[float]


def transport(jacobians: Sequence[np.ndarray], exits: np.ndarray, readers: np.ndarray) -> Directions:
    """Around a closed chain: push position 0's exits forward and pull its readers back."""
    pushed, stretches = [exits / np.linalg.norm(exits)], []
    for jacobian in jacobians:
        image = jacobian @ pushed[-1]
        stretches.append(float(np.linalg.norm(image)) + 2.0**-200)
        pushed.append(image / stretches[-1])
    pulled = [readers]
    for jacobian in reversed(jacobians[1:]):
        image = jacobian.T @ pulled[-1]
        pulled.append(image / (np.linalg.norm(image) + 2.0**-200))
    return Directions(pushed[:-1], [readers, *reversed(pulled[1:])], stretches)


@dataclass(frozen=True)
class Splitting:
    """An unstable orbit's spectrum, cut at its widest gap outside the unit circle."""

    directions: Directions
    slowest_exit: float  # the smallest modulus above the cut
    fastest_rest: float  # the largest below it

    @staticmethod
    def of(jacobians: Sequence[np.ndarray]) -> "Splitting":
        values, left, right = scipy.linalg.eig(monodromy(jacobians), left=True)
        order = np.argsort(-np.abs(values))
        moduli = np.append(np.abs(values[order]), 0)
        cuts = [k for k in range(1, min(MAX_EXITS, len(values)) + 1) if k == 1 or moduli[k - 1] > 1]
        cut = max(cuts, key=lambda k: moduli[k - 1] / max(moduli[k], 1e-3))

        def real_basis(vectors: np.ndarray) -> np.ndarray:
            return np.where(values.imag < 0, vectors.imag, vectors.real)[:, order[:cut]]

        directions = transport(jacobians, real_basis(right), real_basis(left))
        return Splitting(directions, float(moduli[cut - 1]), float(moduli[cut]))

    @property
    def rest_rate(self) -> float:
        """A rate per period between the two sides, and below 1 if the rest of the spectrum is."""
        upper = min(1.0, self.slowest_exit) if self.fastest_rest < 1 else self.slowest_exit
        return float(np.sqrt(max(self.fastest_rest, 1 / 16) * upper))

    @property
    def rates(self) -> list[float]:
        """Rates in proportion to the stretches, whose product is `rest_rate`."""
        stretches = np.array(self.directions.stretches)
        return list(map(float, stretches * (self.rest_rate / stretches.prod()) ** (1 / len(stretches))))


def paced_rates(
    jacobians: Sequence[np.ndarray], bounds: Sequence[tuple[float, float, float]], rate: float, goal: float
) -> list[float]:
    """Rates with the product `rate`, for sets that contract by `goal`. `bounds` holds each step's R, ρ and L.

    A set may be the larger, the less the later steps amplify its errors. The rates follow those sizes.
    """
    period, pace = len(jacobians), rate ** (1 / len(jacobians))
    room = pace * np.sqrt((goal / rate) ** (2 / period) - 1) / 2
    form, sizes = np.zeros_like(jacobians[0]), np.ones(period)
    for t in [*reversed(range(period))] * (4 if period > 1 else 0):
        (radius, error, growth), allowed = bounds[t], room / (np.sqrt(np.linalg.norm(form)) + 1e-60)
        sizes[t] = max(min(radius, allowed / (error + 1e-60), np.sqrt(allowed / (growth + 1e-60))), 1e-60)
        form = (jacobian := jacobians[t]).T @ form @ jacobian / pace**2 + np.eye(len(form)) / sizes[t] ** 2
    return (pace * np.roll(sizes, -1) / sizes).tolist() if np.isfinite(form).all() else [pace] * period
