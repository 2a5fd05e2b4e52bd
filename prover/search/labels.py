"""The numerical label of one trajectory; see docs/scan.md."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from prover.runtime.errors import BadInput
from prover.search.devices import RESOLUTIONS, Resolution
from prover.search.exponents import ALIGNING, benettin_step
from prover.search.gains import Mechanism, of_cycle, of_step
from prover.search.lockstep import DOUBLE, Ask, Walk, finely, no_directions
from prover.search.multipliers import (
    LOG_RANGE,
    LOST,
    TOLERANCE,
    UNCONVERGED,
    UNDERFLOW,
    Monodromy,
    Turn,
    around,
    directions,
    exp,
    monodromy,
)
from prover.search.orbits import MAX_PERIOD

CHAOTIC = 1e-3  # the exponent above which a trajectory without a period is called chaotic
MAX_STEPS = 10**6
JITTER = 32  # in units of epsilon · √dimension; a few times what rounding does to a step
ROUNDS = 8  # of Newton's method on a cycle, at most
SHORT = 4  # a longer cycle must return twice, as chaos may do so once and a look at it costs many turns
UNSTABLE = 1.1  # a multiplier that needs no second look
NEAR = 1 / 8  # the longest step of it, relative to the state's size
WANDERING = 1e-3  # a trajectory that has not returned this close loses nothing in float32
GRACE = 24  # steps in which a trajectory that follows an attractor may write another text
COARSE = RESOLUTIONS["float32"]
Kind = Literal["periodic", "chaotic", "unsettled", "overflow", "lost", "unreached"]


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
    unresolved: str | None = None  # why the multiplier or the exponent is missing
    mechanism: Mechanism = Mechanism()

    @property
    def period(self) -> int | None:
        return len(self.token_ids) if self.kind == "periodic" else None

    @property
    def modulus(self) -> float | None:
        return self.multiplier and abs(complex(*self.multiplier))


class Underway(msgspec.Struct, frozen=True):
    """A trajectory that has no label yet."""

    state: list[float]
    tangent: list[float] | None = None
    growth: float = 0.0  # the sum of the tangent's log stretches, or NaN if one was not resolved
    wandering: bool = False  # whether it is far from returning
    sums: list[float] | None = None  # of the measured steps' terms of a `Mechanism`


class Ended(msgspec.Struct, frozen=True):
    label: Label
    centers: list[list[float]]


def size(start: np.ndarray, length: float) -> float:
    """What distances from a state of this length are relative to, in a map with this fixed start."""
    return max(length, min(1.0, float(np.linalg.norm(start))))


def coordinates(states: np.ndarray, start: np.ndarray) -> tuple[float, ...]:
    """Along the fixed start."""
    return tuple((states @ start / (np.linalg.norm(start) or 1)).tolist())


def gaps(states: Sequence[np.ndarray], start: np.ndarray) -> np.ndarray:
    """Entry q − 1 is the relative distance of the last state from the one q steps before."""
    distances = np.linalg.norm(np.array(states[-2::-1]) - states[-1], axis=1)
    return distances / (size(start, float(np.linalg.norm(states[-1]))) or 1)


def coarser(x: np.ndarray, start: np.ndarray) -> Walk[str | None]:
    """float32, if its step from x is well within the return that it should show."""
    coarse = yield Ask(x, no_directions(x), "float32")
    error = np.linalg.norm((yield Ask(x, no_directions(x))).images - coarse.images)
    return "float32" if error < COARSE.returned / 3 * size(start, float(np.linalg.norm(x))) else None


class _Look(NamedTuple):
    """A monodromy, and a second turn with its leading direction from where the cycle seems to be."""

    found: Monodromy
    turn: Turn
    miss: float  # how far the direction's two images are apart, on the scale of `found.images`
    blur: float  # the same for the logarithm of that scale
    converging: bool  # whether Newton's method is still well above the precision's noise


def _look(x: np.ndarray, period: int, reach: float, stable: bool) -> Walk[_Look | None]:
    """None if the cycle is further from x than `reach`, or should be `stable` and plainly is not.

    The second turn begins two Newton steps on. It and the second step have jitter, so that what has
    changed shows the errors of the place and of the precision together.
    """
    found = yield from monodromy(x, period, directions(1, len(x)), TOLERANCE / 8)
    jitter = JITTER * found.turn.epsilon * len(x) ** 0.5
    first = found.correction(found.turn.end - x)
    if (stable and abs(found.multipliers[0]) > UNSTABLE) or not np.linalg.norm(first) <= reach:
        return None
    second = found.correction(
        (yield from around(x + first, period, no_directions(x), jitter)).end - x - first
    )
    if not np.isfinite(second).all():
        return None
    tangent = found.ritz.vectors[0].real + found.ritz.vectors[0].imag
    turn = yield from around(x + first + second, period, tangent[None], jitter)
    image = turn.tangents[0] * exp(turn.log - found.turn.log)
    miss = float(np.linalg.norm(image - found.bases[0] @ tangent @ found.images[0]))
    blur = abs(turn.lift - found.turn.lift) + turn.blur
    return _Look(found, turn, miss, blur, bool(np.linalg.norm(first) > 2 * np.linalg.norm(second)))


@dataclass(frozen=True)
class Labeller:
    start: np.ndarray
    resolution: Resolution
    transient: int
    measured: int
    hurried: bool = False  # whether a wandering trajectory takes its steps in float32
    text: tuple[int, ...] = ()  # of the attractor that is followed; a trajectory that leaves it is lost

    def walk(self, run: Underway, steps: range) -> Walk[Underway | Ended]:
        """Take these steps, or fewer if the state returns to an attracting cycle."""
        states, tokens, growth = [np.array(run.state)], list[int](), run.growth
        tangent = np.array([run.tangent]) if run.tangent else directions(1, len(run.state))
        sums = np.array(run.sums or [np.nan if steps.start > self.transient else 0.0] * 4)
        resume, second, total, near = 0, -1, self.transient + self.measured, COARSE.returned
        precision = (yield from coarser(states[0], self.start)) if self.hurried and run.wandering else None
        for time in steps:
            if time < self.transient - ALIGNING:
                reply = yield Ask(states[-1], no_directions(states[-1]), precision)
            else:
                reply, tangent, logs = yield from benettin_step(states[-1], tangent, 1, precision)
                if time >= self.transient:
                    growth, sums = growth + float(logs[0]), sums + of_step(states[-1], reply, logs[0])
            if precision and not np.isfinite(reply.images.sum()):
                return (yield from self.walk(replace(run, wandering=False), steps))
            if not np.isfinite(reply.images.sum()):
                return Ended(Label("overflow", time + 1), [])
            states = [*states[-MAX_PERIOD:], reply.images]
            tokens = [*tokens[1 - MAX_PERIOD :], int(reply.tokens)]
            if precision and steps.stop == total and gaps(states, self.start).min() < COARSE.returned:
                precision = None  # no later stage would show a finer return
            if time >= GRACE and not self._writes(tokens[-2 * len(self.text) :]):
                return Ended(Label("lost", time + 1, tuple(tokens)), [])
            near = self.resolution.returned if precision or time + 1 == total else near
            if (time >= resume or time + 1 == total) and (period := self._period(states, near)):
                if period > SHORT and time != second and time + 1 < total:
                    resume = second = time + period
                    continue
                ended = yield from self._periodic(states[-1], period, time + 1)
                if not ended or ((ended.label.exponent or 0) > 0 and time + 1 < total):
                    resume = time + MAX_PERIOD  # it is only passing an unstable cycle, or moving slowly
                elif self.text:
                    ids, attracts = ended.label.token_ids, (ended.label.exponent or 0) <= 0
                    kept = attracts and len(ids) % len(self.text) == 0 and self._writes(ids)
                    return ended if kept else Ended(Label("lost", time + 1, ids), [])
                elif self._will_return(states, ended.label.exponent, total - time - 1):
                    return ended
                near = self.resolution.returned
        if steps.stop < total:
            wandering = bool(gaps(states, self.start).min() > WANDERING)
            return Underway(states[-1].tolist(), tangent[0].tolist(), growth, wandering, sums.tolist())
        exponent, samples = growth / self.measured, coordinates(np.array(states[:-1]), self.start)
        kind: Kind = "chaotic" if exponent > CHAOTIC else "unsettled"
        label = Label(kind, steps.stop, tuple(tokens), samples, mechanism=Mechanism.of(sums / self.measured))
        return Ended(
            replace(label, unresolved=LOST) if math.isnan(exponent) else replace(label, exponent=exponent), []
        )

    def _size(self, x: np.ndarray) -> float:
        return size(self.start, float(np.linalg.norm(x, axis=-1).max()))

    def _writes(self, tokens: Sequence[int]) -> bool:
        """Whether the tokens are a part of the endless text of the attractor that is followed, if any."""
        turns = (np.resize(np.roll(self.text, shift), len(tokens)) for shift in range(len(self.text)))
        return not self.text or any((turn == tokens).all() for turn in turns)

    def _will_return(self, states: list[np.ndarray], exponent: float | None, steps: int) -> bool:
        """Whether the state has returned, or will in so many steps towards a cycle with this exponent."""
        return bool(
            gaps(states, self.start).min() * exp(min(exponent or 0, 0) * steps) <= self.resolution.returned
        )

    def _period(self, states: list[np.ndarray], near: float) -> int | None:
        if not (close := gaps(states, self.start) <= near).any():
            return None
        return self._shortest(np.array(states[-int(close.argmax()) - 1 :]))

    def _shortest(self, turn: np.ndarray) -> int:
        """With a multiplier near −1, two turns close up well before one does."""
        moves = (np.linalg.norm(turn - np.roll(turn, q, axis=0), axis=1) for q in range(1, len(turn) + 1))
        return next(
            q for q, move in enumerate(moves, 1) if move.max() <= self.resolution.same * self._size(turn)
        )

    def _periodic(self, x: np.ndarray, period: int, time: int) -> Walk[Ended | None]:
        """The label of the cycle next to x, the state at `time`.

        None if Newton's method finds no cycle, or one that plainly repels before the last step.
        """
        ended, fine = None, False
        for _ in range(ROUNDS):
            walk = _look(x, period, NEAR * self._size(x), time < self.transient + self.measured)
            if not (look := (yield from finely(walk) if fine else walk)):
                return None
            x, ended = look.turn.states[0], None
            if (shorter := self._shortest(look.turn.states)) < period:
                period = shorter
                continue
            multiplier, coarse = look.found.multipliers[0], look.turn.epsilon > DOUBLE
            if look.miss * exp(look.found.log) < abs(1 - multiplier) / 4:  # as in Kantorovich's theorem
                label = self._label(look, time)
                if label.exponent is not None or abs(multiplier) < 1:
                    ended = Ended(label, np.roll(look.turn.states, time, axis=0).tolist())
                if label.exponent is not None or (label.unresolved == LOST and not coarse):
                    break
            fine = fine or not look.converging
        return ended

    @np.errstate(all="ignore")
    def _label(self, look: _Look, time: int) -> Label:
        """Phase 0 becomes that of time 0."""
        found, turn, miss, blur, _ = look
        cycle, ids = np.roll(turn.states, time, axis=0), tuple(np.roll(turn.tokens, time).tolist())
        label = Label("periodic", time, ids, coordinates(cycle, self.start))
        value, multiplier = found.ritz.values[0], complex(found.multipliers[0])
        log = float(np.log(abs(value))) + found.log
        error = found.errors[0] + found.ritz.conditions[0] * miss / abs(value)
        if log < -LOG_RANGE and error + blur / -log < TOLERANCE:
            label = replace(label, exponent=log / len(cycle), unresolved=UNDERFLOW)
        elif abs(log) <= LOG_RANGE and error + blur < TOLERANCE:
            parts = multiplier.real, abs(multiplier.imag)
            label = replace(label, exponent=log / len(cycle), multiplier=parts)
        else:
            hopeless = not found.floors[0] + turn.blur / (-log if log < -LOG_RANGE else 1) < TOLERANCE / 2
            label = replace(label, unresolved=LOST if hopeless else UNCONVERGED)
        return replace(label, mechanism=of_cycle(found, turn, label.exponent))
