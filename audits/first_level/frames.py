"""Frames (Lemma 14), and the instability of an orbit (Lemma 15)."""

from collections.abc import Sequence

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.matrices import FINE, Matrix
from audits.arithmetic.rationals import at_most, down, exact, less, power, root_below, up
from audits.first_level.evidence import Local, Step, counted, matrix, positive
from audits.first_level.norms import Adapted, around
from audits.outcomes.failures import require, within
from audits.planning.precision import rough_inverse
from witnesses.records import claims
from witnesses.records.claims import MAX_EXITS, Unstable


def inverse(square: Matrix) -> Matrix:
    """Enclose the inverse of every member: M⁻¹ = B (MB)⁻¹, by the Neumann series."""
    rough = rough_inverse(square).center
    residual = (Matrix.identity(square.shape[0]) - square @ rough).norm
    less(residual, 1, "the residual of an inverse < 1")
    return rough.widened(rough.norm * residual / (1 - residual))


def least_eigenvalue(square: Matrix) -> mpq:
    """At most xᵀMx for every member M and unit vector x, by Gershgorin's discs of M + Mᵀ."""
    twice = square.mid.astype(object) + square.mid.T
    diagonal = twice.diagonal()
    ends = diagonal + np.abs(diagonal) - np.abs(twice).sum(axis=1)
    return min(ends) * power(square.exponent - 1) - square.radius


def least_stretch(matrix: Matrix) -> mpq:
    """At most the least singular value of every member, which has no more columns than rows."""
    return root_below(max(least_eigenvalue(matrix.T @ matrix), mpq(0)))


class Frame:
    """E, and an enclosure of F = F̃ (EᵀF̃)⁻¹."""

    def __init__(self, saved: claims.Frame, dimension: int, exits: int) -> None:
        shape = dimension, exits
        require(saved.exits.shape == saved.readers.shape == shape, f"a frame does not have shape {shape}")
        self.exits, readers = matrix(saved.exits, FINE), matrix(saved.readers, FINE)
        with within("a frame"):
            self.readers = readers @ inverse(self.exits.T @ readers)

    def project(self, x: Matrix) -> Matrix:
        """Π x."""
        return x - self.exits @ (self.readers.T @ x)

    def project_back(self, x: Matrix) -> Matrix:
        """Πᵀ x."""
        return x - self.readers @ (self.exits.T @ x)


class Crossing:
    """μ, χ, ψ, φ and η of Lemma 14, for one step into the frame `after` with its norm."""

    def __init__(self, model: Step, before: Frame, after: Frame, norm: Adapted) -> None:
        left, right = (factor.at(max(factor.bits, FINE)) for factor in model.factors())
        image = left @ (right.T @ before.exits)
        self.mu = least_stretch(after.readers.T @ image)
        self.chi = before.project_back(right @ (left.T @ after.readers)).norm
        self.psi = up(norm.of(image))
        self.phi, self.eta = after.readers.norm, before.exits.norm


def check_unstable(claim: Unstable, cycle: Sequence[Local], offset: mpq) -> list[Adapted]:
    """Lemma 15: some multiplier is at least the stated floor, which exceeds 1. Returns the cone norms."""
    period, exits = len(cycle), claim.frames[0].exits.shape[-1]
    require(1 <= exits <= MAX_EXITS, f"a frame does not have 1 to {MAX_EXITS} exits")
    frames = [Frame(frame, cycle[0].dimension, exits) for frame in counted(claim.frames, period, "frames")]
    apertures = positive(claim.apertures, period, "apertures")
    rates, norms = around(claim.norms, cycle, frames)
    product = mpq(1)
    for t, model in enumerate(cycle):
        with within(f"phase {t}"):
            following, a = (t + 1) % period, apertures[t]
            step = Crossing(model, frames[t], frames[following], norms[following])
            error = model.deviation(offset) * (step.eta + a)
            g = step.mu - step.chi * a - step.phi * error
            less(0, g, "0 < g (Lemma 15)")
            across = step.psi + rates[t] * a + norms[following].kappa * error
            at_most(across, apertures[following] * g, "ψ + θa + κ′δ(η + a) ≤ a′g (Lemma 15)")
            product = down(product * g)
    at_most(exact(claim.multiplier_floor), product, "multiplier_floor ≤ ∏ g_t (Lemma 15)")
    less(1, exact(claim.multiplier_floor), "1 < multiplier_floor (Lemma 15)")
    return norms
