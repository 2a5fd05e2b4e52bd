"""Lower bounds on the transition probabilities of the sampled map."""

import msgspec
import numpy as np
from flint import arb, ctx

from prover.arithmetic.balls import (
    balls,
    floor,
    magnitude,
    midpoints,
    on_grid,
    precise,
)
from prover.arithmetic.platform import check_platform
from prover.enclosure.cached import identity, remembered
from prover.enclosure.prefix import Descent, descend, radius_exponent
from prover.enclosure.values import Balls
from prover.model.forward import Forward, KeysValues
from prover.model.setting import Setting
from witnesses.numbers import Array

ACCURACY = 64  # of the last residual, when T is at least 1
KEPT = 4096  # the likeliest successors of a state; the others count as unexplored


class Row(msgspec.Struct, frozen=True):
    """From one state: lower bounds on the probability of each target, and on that of no goal."""

    targets: np.ndarray
    floors: np.ndarray
    miss: float


def _graded_past(setting: Setting, descent: Descent) -> list[KeysValues]:
    """The prefix's keys and values with all the accuracy that each layer has, which early layers need."""

    def stored(x: np.ndarray) -> Array:
        return on_grid(x, max(radius_exponent(x), -descent.bits))

    def compute() -> list[Array]:
        with ctx.workprec(descent.bits):
            past, _ = descent.read(setting.network, setting.subject, setting.network.prefix_blocks)
            return [stored(np.stack(pair)) for pair in past]

    layers = remembered(
        setting, ("graded prefix", identity(setting.subject), descent.bits), list[Array], compute
    )
    # One step of the grid covers the radius, and one the rounding.
    return [(keys, values) for keys, values in (balls(x) + arb(0, (2, x.exponent)) for x in layers)]


def _row(probabilities: np.ndarray, goals: list[int]) -> Row:
    likeliest = np.argsort(-midpoints(probabilities), kind="stable")[:KEPT]
    targets = np.union1d(likeliest, goals)
    floors = np.array([max(floor(p), 0.0) for p in probabilities[targets]])
    return Row(targets, floors, max(floor(arb(np.delete(probabilities, goals).sum())), 0.0))


@precise
def transition_rows(
    setting: Setting, goals: list[int], bits: int, states: list[int]
) -> tuple[list[Row], int]:
    """The row of each state, and the starting precision that sufficed. `bits` is a guess at it."""
    network, subject = setting.network, setting.subject

    def work(descent: Descent) -> tuple[list[Row], int]:
        check_platform()
        forward = Forward(Balls(_graded_past(setting, descent)), network, subject)
        h = descent.run(forward, forward.enter(forward.embed(states)[:, None]))
        return [_row(forward.probabilities(z), goals) for z in forward.logits(h[:, 0])], descent.bits

    def compute() -> tuple[list[Row], int]:
        coldness = magnitude(np.array([1 / Forward(Balls(), network, subject).temperature]))
        return descend(work, len(network.blocks), ACCURACY + max(coldness, 0), bits)

    return remembered(
        setting, ("rows", identity(subject), goals, bits, states), tuple[list[Row], int], compute
    )
