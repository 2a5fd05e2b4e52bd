"""Exit directions, and what one step does to them (Lemma 14)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from flint import arb

from prover.arithmetic.balls import as_array, as_matrix, balls, floor, require
from prover.arithmetic.forms import Form
from prover.arithmetic.matrices import Matrix, matrix_of
from prover.theorems.steps import Linear
from witnesses.records import claims

SLACK = 1 + 2.0**-6  # room for a checker that rounds differently; it only ever weakens a bound
WIDENINGS = 256  # of a cone, each to an eighth more than its image


class Frame:
    def __init__(self, record: claims.Frame) -> None:
        self.record = record
        exits, readers = as_matrix(balls(record.exits)), as_matrix(balls(record.readers))
        pairing = exits.transpose() * readers
        require(pairing.det().abs_lower() > 0, "the exit directions and their readers are not transverse")
        self.exits, self.readers = matrix_of(record.exits), Matrix.of(as_array(readers * pairing.inv()))

    def project(self, x: Matrix) -> Matrix:
        """X · Π."""
        return x - (x @ self.exits) @ self.readers.T

    def across(self, form: Form, columns: Matrix) -> arb:
        """‖B‖_Q for this frame's Q. That is ‖ΠB‖_Q, in which the form's rounding misses the exit part."""
        return form.norm(columns - self.exits @ (self.readers.T @ columns))


@dataclass(frozen=True)
class Passage:
    """μ, χ, ψ, φ, η and κ′ for a step from one frame to the next."""

    stretch: arb
    leak: arb
    tilt: arb
    reader: arb
    exit: arb
    gain: arb

    @staticmethod
    def of(step: Linear, frame: Frame, following: Frame, form: Form) -> "Passage":
        image = step.jacobian.apply(frame.exits)
        room = image.size * 2.0**-15
        return Passage(
            stretch=least_singular_value(following.readers.T @ image) / SLACK,
            leak=frame.project(step.jacobian.times(following.readers.T)).size * SLACK + room,
            tilt=following.across(form, image) * SLACK + room,
            reader=following.readers.size * SLACK,
            exit=frame.exits.size * SLACK,
            gain=form.gain * SLACK,
        )


def invariant_cone(following: Callable[[int, float], float], period: int, least: float) -> list[float] | None:
    """Apertures a_t with following(t, a_t) ≤ a_(t+1) round the cycle, if widening from `least` finds some."""
    for _ in range(WIDENINGS):
        apertures = [least]
        for t in range(period):
            apertures.append(following(t, apertures[-1]))
        if apertures[-1] <= apertures[0]:
            return apertures[:-1]
        least = apertures[-1] * 1.125
    return None


def least_singular_value(square: Matrix) -> arb:
    """A lower bound, from Gershgorin's discs of the Gram matrix."""
    mid = as_matrix(square.mid if square.mid.dtype == object else balls(square.mid))
    gram = as_array(mid.transpose() * mid)
    least = min(floor(2 * gram[i, i] - np.abs(gram[i]).sum()) for i in range(len(gram)))
    return (arb(max(least, 0.0)).sqrt() - square.rad).lower()
