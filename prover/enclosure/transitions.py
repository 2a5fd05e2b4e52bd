"""Lower bounds on the transition probabilities of the sampled map."""

import msgspec
import numpy as np
from flint import arb

from prover.arithmetic.balls import floor, magnitude, midpoints, precise
from prover.arithmetic.platform import check_platform
from prover.enclosure.cached import remembered
from prover.enclosure.prefix import Descent, after_prefix
from prover.enclosure.values import Balls
from prover.model.forward import Forward
from prover.model.setting import Setting

ACCURACY = 64  # of the last residual, when T is at least 1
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
    def work(descent: Descent, forward: Forward) -> list[Row]:
        h = descent.run(forward, forward.enter(forward.embed(states)[:, None]))
        return [_row(forward.probabilities(z), goals) for z in forward.logits(h[:, 0])]

    def compute() -> list[Row]:
        check_platform()
        coldness = magnitude(np.array([1 / Forward(Balls(), setting.network, setting.subject).temperature]))
        return after_prefix(setting, work, ACCURACY + max(coldness, 0))

    return remembered(setting, ("rows", goals, states), list[Row], compute)
