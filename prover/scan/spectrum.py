"""`lyapunov`."""

import functools
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from prover.enclosure.cached import remembered
from prover.model.problem import Problem
from prover.model.setting import resolve
from prover.runtime.errors import NotProved, check_count
from prover.runtime.workers import Workers
from prover.scan.system import System
from prover.scan.wording import NUMERICAL, resolution
from prover.search.devices import Device
from prover.search.exponents import ALIGNING, benettin_step, kaplan_yorke
from prover.search.given import Points, given_states
from prover.search.labels import check_steps
from prover.search.lockstep import alone
from prover.search.multipliers import LOST, directions
from prover.search.shooting import FloatStep

BLOCKS = 10  # of the measured steps, for the standard errors
MAX_EXPONENTS = 128
STAGE = 20  # steps, after which the trajectory goes into the cache


@dataclass(frozen=True)
class Spectrum:
    """Numerical exponents in nats per step, largest first. Those that are not resolved come last, as None.

    No dimension means that the resolved ones are too few.
    """

    exponents: list[float | None]
    standard_errors: list[float | None]
    kaplan_yorke_dimension: float | None
    unresolved: str | None

    def json(self) -> dict[str, Any]:
        return {"numerical": True, **asdict(self)}

    def words(self) -> str:
        lines = [f"{NUMERICAL}. Lyapunov exponents in nats per step, with standard errors:"]
        for exponent, error in zip(self.exponents, self.standard_errors, strict=True):
            lines.append(
                resolution(self.unresolved) if exponent is None else f"{exponent:9.4f} ± {error:.4f}"
            )
        dimension, lacking = self.kaplan_yorke_dimension, " to be resolved" if self.unresolved else ""
        size = f"needs more exponents{lacking}" if dimension is None else f"{dimension:.3f}"
        return "\n".join([*lines, f"Kaplan–Yorke dimension: {size}"])


@dataclass(frozen=True)
class _Stage:
    """Where some steps end, with the log stretches of the measured ones."""

    state: np.ndarray
    tangents: np.ndarray
    logs: np.ndarray
    resolved: int  # how many exponents are, so far

    def onward(self, step: FloatStep, times: range) -> "_Stage":
        """The next stage. The measured steps begin at time 0."""
        x, tangents, logs, resolved = self.state, self.tangents, [self.logs[:0]], self.resolved
        for time in times:
            if time < -ALIGNING:
                x = step(x[None])[0]
            else:
                reply, tangents, stretched = alone(benettin_step(x, tangents, resolved), step)
                x = reply.images
            if not np.isfinite(x).all():
                break
            if time >= 0:
                logs.append(stretched)
                resolved = min(resolved, int(np.isfinite(stretched).sum()))
        return _Stage(x, tangents, np.vstack(logs), resolved)


def lyapunov_spectrum(
    problem: Problem,
    *,
    count: int = 4,
    start: Points | None = None,
    transient: int = 300,
    measured: int = 300,
    device: str | None = None,
    precision: str = "float64",
    progress: bool = False,
) -> Spectrum:
    """The `count` largest Lyapunov exponents along one float trajectory, and the Kaplan–Yorke dimension.

    The trajectory begins at the fixed start, or at the first row of `start`. Raises BadInput, or
    NotProved if it overflows. The steps go into the cache, so an interrupted call resumes.
    """
    check_steps(transient, measured)
    (where := Device(device, precision)).check()
    system = System(problem, [], where, setting := resolve(problem))
    x = setting.start if start is None else given_states(setting, start, "start")[0]
    check_count("the count of exponents", count, 1, min(len(x), MAX_EXPONENTS))
    step, origin = system.maps.at(()), ("lyapunov", x, count, where)
    stage, logs = _Stage(x, directions(count, len(x)), np.zeros((0, count)), count), []
    with system.threads(), Workers(None, progress).bar("Steps", transient + measured) as advance:
        for first in range(-transient, measured, STAGE):
            times = range(first, min(first + STAGE, measured))
            key = origin, transient, times.start, times.stop
            stage = remembered(setting, key, _Stage, functools.partial(stage.onward, step, times))
            if not np.isfinite(stage.state).all():
                raise NotProved(f"the trajectory overflows in {precision}")
            logs.append(stage.logs)
            advance(len(times))
    table = np.vstack(logs)[:, : (resolved := stage.resolved)]
    table = table[:, np.argsort(-table.mean(axis=0))]
    means = [block.mean(axis=0) for block in np.array_split(table, BLOCKS)]
    errors, missing = np.std(means, axis=0, ddof=1) / BLOCKS**0.5, [None] * (count - resolved)
    return Spectrum(
        [*table.mean(axis=0).tolist(), *missing],
        [*errors.tolist(), *missing],
        kaplan_yorke(table.mean(axis=0), len(x)),
        LOST if missing else None,
    )
