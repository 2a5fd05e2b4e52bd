"""Newton's method for chains of states, with Jacobians applied by finite differences."""

import itertools
from collections.abc import Callable

import numpy as np
from scipy.sparse.linalg import LinearOperator, gmres

FloatStep = Callable[[np.ndarray], np.ndarray]  # F on each row
# (states, their images, the images less the next states) ↦ the Newton correction of the states
Solver = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def scale(x: np.ndarray) -> float:
    return max(1.0, float(np.linalg.norm(x, axis=-1).max()))


def push(step: FloatStep, x: np.ndarray, image: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """DF(x) applied to each row of `vectors`."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    if not lengths.any():
        return vectors
    h = 2.0**-27 * scale(x) / np.where(lengths > 0, lengths, 1)
    return (step(x + h * vectors) - image) / h


def cycle_solver(*steps: FloatStep) -> Solver:
    """For a closed chain of one map, or of one for each phase.

    It is GMRES on I − M, which needs a few steps as M has few large eigenvalues.
    """

    def solve(states: np.ndarray, images: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        def around(first: np.ndarray, forcing: np.ndarray) -> np.ndarray:
            deltas = [first]
            for step, x, image, force in zip(itertools.cycle(steps), states, images, forcing):
                deltas.append(push(step, x, image, deltas[-1][None])[0] + force)
            return np.array(deltas)

        dimension, none = states.shape[1], np.zeros_like(states)
        operator = LinearOperator((dimension, dimension), lambda v: v - around(v, none)[-1], dtype=float)
        first, _ = gmres(operator, around(none[0], residuals)[-1], rtol=1e-6, restart=40, maxiter=1)
        return around(first, residuals)[:-1]

    return solve


def residuals_of(states: np.ndarray, images: np.ndarray, closed: bool) -> np.ndarray:
    """Each image less the next state. The last state of an open chain has no next one."""
    return (images - np.roll(states, -1, axis=0))[: None if closed else -1]


@np.errstate(all="ignore")
def newton(step: FloatStep, solve: Solver, states: np.ndarray, closed: bool = True) -> np.ndarray | None:
    """The chain, refined until each state is the image of the one before; None if that fails."""

    def measure(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        images = step(x)
        residuals = residuals_of(x, images, closed)
        return images, residuals, float(np.linalg.norm(residuals)) / scale(states)

    images, residuals, error = measure(states)
    for _ in range(24):
        if not 1e-13 < error < np.inf:
            break
        delta = solve(states, images, residuals)
        for damping in (1, 0.5, 0.25, 0.125) if error > 1e-9 else (1,):
            trial = measure(states + damping * delta)
            if trial[2] < error * (1 - damping / 4):
                break
        else:
            break
        states, (images, residuals, error) = states + damping * delta, trial
    return states if error < 1e-9 else None
