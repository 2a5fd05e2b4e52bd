"""`lyapunov`."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from prover.model.problem import Problem
from prover.model.setting import Setting, resolve
from prover.runtime.errors import check_count
from prover.runtime.workers import Workers
from prover.scan.sweep import fitting
from prover.scan.system import System
from prover.scan.walk import stages
from prover.scan.wording import NUMERICAL, resolution
from prover.search.devices import Device
from prover.search.exponents import kaplan_yorke
from prover.search.gains import Mechanism
from prover.search.given import Points, given_states
from prover.search.labels import check_steps
from prover.search.multipliers import LOST

BLOCKS = 10  # of the measured steps, for the standard errors
MAX_EXPONENTS = 128
KEPT_STEPS, KEPT_NUMBERS = 20_000, 2**24  # of the states that a result holds, at most


@dataclass(frozen=True)
class Trajectory:
    """The last measured steps, one in each row. The means of `terms` make a `Mechanism`."""

    setting: Setting
    states: np.ndarray
    token_ids: list[int]
    terms: np.ndarray


@dataclass(frozen=True)
class Spectrum:
    """Numerical exponents in nats per step, largest first. Those that are not resolved come last, as None.

    No dimension means that the resolved ones are too few.
    """

    exponents: list[float | None]
    standard_errors: list[float | None]
    kaplan_yorke_dimension: float | None
    unresolved: str | None
    mechanism: Mechanism
    mechanism_errors: Mechanism  # the standard errors of its means
    trajectory: Trajectory = field(compare=False, repr=False)

    def json(self) -> dict[str, Any]:
        return {
            "numerical": True,
            "exponents": self.exponents,
            "standard_errors": self.standard_errors,
            "kaplan_yorke_dimension": self.kaplan_yorke_dimension,
            "unresolved": self.unresolved,
            **self.mechanism.json(),
            **{f"{name}_error": error for name, error in self.mechanism_errors.json().items()},
        }

    def _split(self) -> list[str]:
        means, errors = self.mechanism, self.mechanism_errors
        if means.network_gain is not None:
            return [
                "The largest is the sum of two gains, in nats per step:",
                f"{_figure(means.network_gain, errors.network_gain)}  the network's, up to its final norm",
                f"{_figure(means.readout_gain, errors.readout_gain)}  the readout's, from there on",
            ]
        subject = self.trajectory.setting.subject
        bypass = subject.window > 1 or float(subject.memory)
        return ["The largest has no split into gains, as a window or memory bypasses the network."] * bool(
            bypass
        )

    def words(self) -> str:
        lines = [f"{NUMERICAL}. Lyapunov exponents in nats per step, with standard errors:"]
        for exponent, error in zip(self.exponents, self.standard_errors, strict=True):
            lines.append(resolution(self.unresolved) if exponent is None else _figure(exponent, error))
        dimension, lacking = self.kaplan_yorke_dimension, " to be resolved" if self.unresolved else ""
        size = f"needs more exponents{lacking}" if dimension is None else f"{dimension:.3f}"
        lines += [f"Kaplan–Yorke dimension: {size}", *self._split()]
        if None not in (entropy := self.mechanism.token_entropy, gap := self.mechanism.top_two_gap):
            lines.append(f"Mean token entropy: {entropy:.3f} nats. Mean top-two gap: {gap:.3f}.")
        return "\n".join(lines)


def _figure(mean: float | None, error: float | None) -> str:
    return f"{mean:9.4f} ± {error:.4f}"


@np.errstate(all="ignore")
def _means(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the columns, with their standard errors."""
    blocks = [block.mean(axis=0) for block in np.array_split(table, BLOCKS)]
    return table.mean(axis=0), np.std(blocks, axis=0, ddof=1) / BLOCKS**0.5


def lyapunov_spectrum(
    problem: Problem,
    *,
    count: int = 4,
    start: Points | None = None,
    transient: int = 300,
    measured: int = 300,
    device: str | None = None,
    precision: str | None = None,
    progress: bool = False,
) -> Spectrum:
    """The `count` largest Lyapunov exponents along one float trajectory, and the split of the first.

    The trajectory begins at the fixed start, or at the first row of `start`. Without a `precision` it is in
    float64, but with numpy takes float32 while it wanders, as in a scan. Raises BadInput, or NotProved if
    it overflows. The steps go into the cache, so an interrupted call resumes.
    """
    check_steps(transient, measured)
    (where := Device(device, "float64" if precision is None else precision)).check()
    system = System(problem, [], where, setting := resolve(problem))
    x = setting.start if start is None else given_states(setting, start, "start")[0]
    check_count("the count of exponents", count, 1, min(len(x), MAX_EXPONENTS))
    hurried = not (device or precision) and fitting(setting) > 0
    for closing in True, False:
        logs, terms, closed = [], [], False
        kept = deque[tuple[np.ndarray, int]](maxlen=min(measured, KEPT_STEPS, KEPT_NUMBERS // len(x)))
        with system.threads(), Workers(None, progress).bar("Steps", transient + measured) as advance:
            for stage in stages(system, x, count, range(-transient, measured), hurried, closing):
                logs.append(stage.logs)
                terms.append(stage.terms)
                kept.extend(zip(stage.states, stage.tokens, strict=True))
                closed |= stage.closed
                advance(len(stage.states))
        exponents, errors = _means(np.vstack(logs)[:, : stage.resolved])
        if not (
            closed and (exponents > 0).any()
        ):  # or else the cycle repels, and the trajectory may leave it
            break
    order, missing, table = np.argsort(-exponents), [None] * (count - stage.resolved), np.vstack(terms)
    states, tokens = zip(*kept, strict=True)
    mechanism, mechanism_errors = map(Mechanism.of, _means(table))
    return Spectrum(
        [*exponents[order].tolist(), *missing],
        [*errors[order].tolist(), *missing],
        kaplan_yorke(exponents[order], len(x)),
        LOST if missing else None,
        mechanism,
        mechanism_errors,
        Trajectory(setting, np.array(states), list(tokens), table[-len(kept) :]),
    )
