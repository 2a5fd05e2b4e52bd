"""Lower bounds on the transition probabilities of the sampled map."""

import msgspec
import numpy as np
from flint import arb

from prover.arithmetic.balls import PRECISION, floor, magnitude, midpoints, precise, precision
from prover.arithmetic.platform import check_platform
from prover.enclosure.cached import remembered
from prover.enclosure.descent import Descent, at_head
from prover.enclosure.prefix import STATE_ACCURACY, after_prefix
from prover.model.forward import Forward
from prover.model.setting import Setting

ACCURACY = 56  # of the last residual, when T is at least 1
KEPT = 4096  # the likeliest successors of a state; the others count as unexplored


class Row(msgspec.Struct, frozen=True):
    """From one state: lower bounds on the probability of each target, and on that of no goal."""

    targets: np.ndarray
    floors: np.ndarray
    miss: float


def _row(probabilities: np.ndarray, goals: list[int]) -> Row:
    likeliest = np.argsort(-midpoints(probabilities), kind="stable")[:KEPT]
    targets = np.union1d(likeliest, goals)
    floors = np.array([max(floor(p), 0.0) for p in probabilities[targets]])
    return Row(targets, floors, max(floor(arb(np.delete(probabilities, goals).sum())), 0.0))


@precise
def transition_rows(setting: Setting, goals: list[int], states: list[int]) -> list[Row]:
    def last(descent: Descent, forward: Forward) -> np.ndarray:
        return descent.through(forward, forward.embed(states)[:, None])[:, 0].balls()

    def compute() -> list[Row]:
        check_platform()
        coldness = max(magnitude(np.array([1 / at_head(setting).temperature])), 0)
        h = after_prefix(setting, last, max(ACCURACY + coldness, STATE_ACCURACY))
        with precision(PRECISION + coldness):
            head = at_head(setting)
            return [_row(head.probabilities(z), goals) for z in head.logits(h)]

    return remembered(setting, ("rows", goals, states), list[Row], compute)
