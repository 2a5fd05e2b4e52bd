"""Multipliers and Lyapunov exponents from twin trajectories, with no Jacobian formed."""

from dataclasses import dataclass

import numpy as np

from prover.search.lockstep import Walk

FLOOR = 1e-16  # a smaller stretch is rounding, or a softmax that has saturated
KRYLOV = 24  # the most directions that Arnoldi's method takes


def directions(count: int, dimension: int) -> np.ndarray:
    """Orthonormal rows, the same at every call."""
    return np.linalg.qr(np.random.default_rng(0).normal(size=(dimension, count)))[0].T


def twin_step(x: np.ndarray, twins: np.ndarray, offset: float) -> Walk[tuple[np.ndarray, ...]]:
    """One step of Benettin's method: the image, its token, the new twins, and their log stretches."""
    images, tokens = yield np.vstack([x, x + offset * twins])
    basis, triangle = np.linalg.qr((images[1:] - images[0]).T / offset)
    return images[0], tokens[0], basis.T, np.log(np.maximum(np.abs(triangle.diagonal()), FLOOR))


def kaplan_yorke(exponents: np.ndarray, dimension: int) -> float | None:
    """From the leading exponents, largest first. None if they are too few to sum to less than zero."""
    sums = np.cumsum(exponents)
    count = int((sums >= 0).sum())
    if count == len(exponents):
        return float(dimension) if count == dimension else None
    return float(count + sums[count - 1] / -exponents[count]) if count else 0.0


@dataclass(frozen=True)
class Monodromy:
    """The derivative around a cycle: by one-sided differences if `images` are known, else by central."""

    states: np.ndarray
    offset: float
    images: np.ndarray | None = None

    def times(self, vector: np.ndarray) -> Walk[np.ndarray]:
        for phase, x in enumerate(self.states):
            length = np.linalg.norm(vector)
            nudge = vector * (self.offset / (length or 1))
            if self.images is None:
                ahead, behind = (yield np.array([x + nudge, x - nudge])).images
                change = (ahead - behind) / 2
            else:
                change = (yield (x + nudge)[None]).images[0] - self.images[phase]
            vector = change * (length / self.offset)
        return vector

    def leading(self, count: int, tolerance: float) -> Walk[tuple[np.ndarray, np.ndarray]]:
        """Ritz values, largest first, and their vectors as rows, by Arnoldi's method.

        It stops when the first `count` moduli change by less than `tolerance` times the largest.
        """
        basis, before = directions(1, self.states.shape[1]), np.zeros(0)
        most = min(KRYLOV, self.states.shape[1])
        hessenberg = np.zeros((most + 1, most))
        for size in range(1, most + 1):
            image = np.nan_to_num((yield from self.times(basis[-1])))
            length = np.linalg.norm(image)
            for _ in range(2):
                hessenberg[:size, size - 1] += (shares := basis @ image)
                image = image - shares @ basis
            hessenberg[size, size - 1] = rest = np.linalg.norm(image)
            values, vectors = np.linalg.eig(hessenberg[:size, :size])
            order = np.argsort(-np.abs(values))
            moduli = np.abs(values[order[:count]])
            if rest <= 1e-12 * length or (
                size > count + 1 and np.abs(moduli - before).max() <= tolerance * max(moduli[0], 1e-6)
            ):
                break
            basis, before = np.vstack([basis, image / rest]), moduli
        return values[order].astype(complex), vectors[:, order].T @ basis[:size]
