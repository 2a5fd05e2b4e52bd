"""How far all nearby trajectories can be from a pass that starts each stage from midpoints (Lemma S1)."""

from collections.abc import Callable
from functools import reduce
from operator import add

from flint import arb

from prover.arithmetic.balls import balls, ceiling, exponent_above, largest, length
from prover.arithmetic.forms import Form
from prover.arithmetic.matrices import Matrix
from prover.premises.legs import WIDTH, Leg
from prover.runtime.errors import NotProved
from witnesses.numbers import Array

Lead = tuple[int, float]  # a token, and a lower bound on its lead


class Drift:
    """A trajectory from within r of the center is within (r + `dropped`) · 𝓔(`shape`) of the midpoints.

    That holds as long as `peak` · (r + `dropped`) ≤ WIDTH.
    """

    def __init__(self, dimension: int) -> None:
        self.shape, self.dropped, self.peak = Form.round(dimension, arb(1)), arb(0), arb(1)

    def through(self, jacobian: Matrix, disturbance: arb, *skips: tuple[Matrix, Form]) -> None:
        """One stage. `jacobian` holds its derivative everywhere within WIDTH of the midpoints.

        Its value at the midpoints is within `disturbance` of the next ones. Each of the `skips` is its
        constant derivative by an earlier input, with the shape of that input.
        """
        inputs = (jacobian, self.shape), *skips
        total = reduce(add, (shape.pulled(lambda x, a=a: x @ a.T) for a, shape in inputs))  # type: ignore[misc]
        self.shape = Form.above(total * arb(len(inputs)) if skips else total, arb(1))
        self.dropped, self.peak = self.dropped + disturbance, largest([self.peak, self.shape.gain])


def leg(
    step: Callable[[Drift, Array], tuple[Array, Lead | None]], center: Array, times: range, run: Array | None
) -> Leg:
    """The steps at these `times`. Any `run` has a row for the image of each.

    `step` takes the drift through one step from some midpoints, and returns the next ones.
    """
    drift, state, tokens, distances = Drift(center.shape[0]), center, [], []
    for row, time in enumerate(times):
        try:
            state, lead = step(drift, state)
        except NotProved as failure:
            raise NotProved(f"at step {time} {failure}") from failure
        tokens += [lead] if lead else []
        distances += [ceiling(length(balls(state) - balls(run.row(row))) + WIDTH)] if run else []
    return Leg(
        end=state,
        gain=ceiling(drift.shape.gain),
        peak=ceiling(drift.peak),
        accuracy=-exponent_above(drift.dropped),
        tokens=tokens,
        distances=distances,
    )
