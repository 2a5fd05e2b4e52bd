"""The split of the leading exponent into the network's gain and the readout's; see docs/mechanism.md."""

import math
from typing import Self

import msgspec
import numpy as np

from prover.search.lockstep import Reply
from prover.search.multipliers import Monodromy, Turn, exp


class Mechanism(msgspec.Struct, frozen=True):
    """Means over steps. The gains are logarithms, so they and the entropy are in nats."""

    network_gain: float | None = None
    readout_gain: float | None = None
    token_entropy: float | None = None
    top_two_gap: float | None = None

    @classmethod
    def of(cls, numbers: np.ndarray) -> Self:
        """From its four numbers, of which those that are not finite are missing. So is half of a split."""
        found = [number if math.isfinite(number) else None for number in numbers.tolist()]
        return cls(None, None, *found[2:]) if None in found[:2] else cls(*found)

    def json(self) -> dict[str, float | None]:
        return msgspec.structs.asdict(self)


@np.errstate(all="ignore")
def of_step(x: np.ndarray, reply: Reply, stretch: float) -> np.ndarray:
    """One step's terms of a `Mechanism`. The first direction is a unit, and grows by exp(`stretch`)."""
    before, hidden, after = (np.log(np.linalg.norm(own)) for own in (x, reply.hidden[0], reply.images))
    return np.array([hidden + before, stretch - after - hidden, *reply.spreads])


def _log_length(vector: np.ndarray) -> float:
    """The mean of ln ‖Re(exp(iθ) · vector)‖ over θ, plus ln 2: ln of the sum of its ellipse's half-axes."""
    square, skew = np.vdot(vector, vector).real, abs(vector @ vector)
    return np.log(square + np.sqrt(max(square - skew, 0) * (square + skew))) / 2


@np.errstate(all="ignore")
def of_cycle(found: Monodromy, turn: Turn, exponent: float | None) -> Mechanism:
    """Along the leading eigenvector, which turns if it is complex. `turn` is the nearest to the cycle.

    That vector is a combination of the directions that Arnoldi's method has pushed, so this takes no pass.
    The lengths of the states cancel round a cycle, so the readout's gain is the rest of the exponent.
    """
    weights, gains = found.bases[0] @ found.ritz.vectors[0], []
    for x, *phases in zip(found.turn.states, *(own.phases for own in found.turns), strict=True):
        scales = [exp(phase.log - phases[0].log) for phase in phases for _ in phase.directions]
        rows = np.vstack([np.hstack([phase.directions, phase.reply.hidden]) for phase in phases])
        direction, hidden = np.split(weights * scales @ rows, [len(x)])
        gains.append(_log_length(hidden) - _log_length(direction) + np.log(np.linalg.norm(x)))
    network, spreads = np.mean(gains), np.mean([phase.reply.spreads for phase in turn.phases], axis=0)
    return Mechanism.of(np.array([network, np.nan if exponent is None else exponent - network, *spreads]))
