"""The numerical label of one trajectory; see docs/scan.md."""

from dataclasses import dataclass
from typing import Literal

import msgspec
import numpy as np

from prover.errors import BadInput
from prover.search.devices import Resolution
from prover.search.lockstep import Walk
from prover.search.orbits import MAX_PERIOD, returns
from prover.search.shooting import scale
from prover.search.tangents import FLOOR, Monodromy, directions, twin_step

CHAOTIC = 1e-3  # the exponent above which a trajectory without a period is called chaotic
MAX_STEPS = 10**6
Kind = Literal["periodic", "chaotic", "unsettled", "overflow"]


def check_steps(transient: int, measured: int) -> None:
    if not (transient >= 0 and measured > MAX_PERIOD and transient + measured <= MAX_STEPS):
        raise BadInput(
            f"the steps must be at least 0 transient and {MAX_PERIOD + 1} measured, "
            f"and at most {MAX_STEPS} in all, not {transient} and {measured}"
        )


class Label(msgspec.Struct, frozen=True):
    """What a float trajectory did. `token_ids` and `samples` cover one period, or else the last steps."""

    kind: Kind
    steps: int
    token_ids: tuple[int, ...] = ()
    samples: tuple[float, ...] = ()  # the states' coordinates along the fixed start
    exponent: float | None = None  # nats per step
    multiplier: tuple[float, float] | None = None  # real and imaginary part of the leading one

    @property
    def period(self) -> int | None:
        return len(self.token_ids) if self.kind == "periodic" else None

    @property
    def modulus(self) -> float | None:
        return self.multiplier and abs(complex(*self.multiplier))


class Underway(msgspec.Struct, frozen=True):
    """A trajectory that has no label yet."""

    state: list[float]
    twin: list[float] | None = None
    growth: float = 0.0  # the sum of the twin's log stretches


class Ended(msgspec.Struct, frozen=True):
    label: Label
    centers: list[list[float]]


def coordinates(states: np.ndarray, start: np.ndarray) -> tuple[float, ...]:
    """Along the fixed start."""
    return tuple((states @ start / (np.linalg.norm(start) or 1)).tolist())


@dataclass(frozen=True)
class Labeller:
    start: np.ndarray
    resolution: Resolution
    transient: int
    measured: int

    def walk(self, run: Underway, steps: range) -> Walk[Underway | Ended]:
        """Take these steps, or fewer if the state returns to an attracting cycle."""
        states, tokens, growth = [np.array(run.state)], list[int](), run.growth
        twin = np.array([run.twin]) if run.twin else directions(1, len(run.state))
        resume, total = 0, self.transient + self.measured
        for time in steps:
            if time < self.transient:
                (image,), (token,) = yield states[-1][None]
            else:
                image, token, twin, logs = yield from twin_step(states[-1], twin, self.resolution.offset)
                growth += float(logs[0])
            if not np.isfinite(image.sum() + growth):
                return Ended(Label("overflow", time + 1), [])
            states, tokens = [*states[-MAX_PERIOD:], image], [*tokens[1 - MAX_PERIOD :], int(token)]
            if (time >= resume or time + 1 == total) and (period := self._period(states)):
                ended = yield from self._periodic(states[-period - 1 :], tokens[-period:], time + 1)
                if (ended.label.modulus or 0) < 1 or time + 1 == total:
                    return ended
                resume = time + MAX_PERIOD  # it is only passing an unstable cycle
        if steps.stop < total:
            return Underway(states[-1].tolist(), twin[0].tolist(), growth)
        exponent, samples = growth / self.measured, coordinates(np.array(states[:-1]), self.start)
        kind: Kind = "chaotic" if exponent > CHAOTIC else "unsettled"
        return Ended(Label(kind, steps.stop, tuple(tokens), samples, exponent), [])

    def _period(self, states: list[np.ndarray]) -> int | None:
        close = returns(states, MAX_PERIOD) < self.resolution.returned
        if not close.any():
            return None
        # With a multiplier near −1, two turns close up well before one does.
        turn = np.array(states[-int(close.argmax()) - 1 :])
        gaps = (np.linalg.norm(turn - np.roll(turn, q, axis=0), axis=1) for q in range(1, len(turn) + 1))
        return next(q for q, gap in enumerate(gaps, 1) if gap.max() < self.resolution.same * scale(turn))

    def _periodic(self, states: list[np.ndarray], tokens: list[int], time: int) -> Walk[Ended]:
        """`states` are one turn and the image of its last state. Phase 0 becomes that of time 0."""
        cycle = np.array(states[:-1])
        values, _ = yield from Monodromy(cycle, self.resolution.offset, np.array(states[1:])).leading(1, 1e-2)
        cycle, token_ids = np.roll(cycle, time, axis=0), tuple(np.roll(tokens, time).tolist())
        exponent = float(np.log(max(abs(values[0]) ** (1 / len(cycle)), FLOOR)))
        multiplier = float(values[0].real), abs(float(values[0].imag))
        label = Label("periodic", time, token_ids, coordinates(cycle, self.start), exponent, multiplier)
        return Ended(label, cycle.tolist())
