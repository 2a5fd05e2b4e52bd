"""Lyapunov exponents by Benettin's method, on tangents."""

import numpy as np

from prover.search.lockstep import DOUBLE, Ask, Reply, Walk
from prover.search.multipliers import NOISE, TOLERANCE

ALIGNING = 20  # the last transient steps, in which the tangents turn into the leading directions


@np.errstate(all="ignore")
def _stretches(reply: Reply) -> tuple[np.ndarray, np.ndarray]:
    """One state's tangents made orthonormal, and the logarithm of each one's stretch.

    That is NaN from the first tangent on whose stretch is lost in rounding.
    """
    largest = np.abs(reply.tangents).max()
    basis, triangle = np.linalg.qr(np.nan_to_num(reply.tangents / largest).T)
    lengths = np.abs(triangle.diagonal())
    logs = np.log(lengths) + np.log(largest) - reply.lifts
    clear = NOISE * reply.epsilons * np.abs(triangle).max() < TOLERANCE * lengths
    clear &= reply.blurs < TOLERANCE * np.maximum(1, np.abs(logs))
    return basis.T, np.where(np.logical_and.accumulate(clear), logs, np.nan)


def benettin_step(
    x: np.ndarray, tangents: np.ndarray, needed: int, precision: str | None = None
) -> Walk[tuple[Reply, np.ndarray, np.ndarray]]:
    """The reply, the next orthonormal tangents, and their log stretches, which are NaN if not resolved.

    The step is taken again in float64 if a coarser precision loses one of the first `needed`.
    """
    for asked in precision, "float64":
        reply = yield Ask(x, tangents, asked)
        turned, logs = _stretches(reply)
        if (
            reply.epsilons <= DOUBLE
            or np.isfinite(logs[:needed]).all()
            or not np.isfinite(reply.images).all()
        ):
            break
    return reply, turned, logs


def kaplan_yorke(exponents: np.ndarray, dimension: int) -> float | None:
    """From the leading exponents, largest first. None if they are too few to sum to less than zero."""
    sums = np.cumsum(exponents)
    count = int((sums >= 0).sum())
    if count == len(exponents):
        return float(dimension) if count == dimension else None
    return float(count + sums[count - 1] / -exponents[count]) if count else 0.0
