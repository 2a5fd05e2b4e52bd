"""`lyapunov`."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from prover.errors import BadInput, NotProved
from prover.model.forward import fixed_start
from prover.model.problem import Problem
from prover.model.setting import resolve
from prover.scan.atlas import NUMERICAL
from prover.search.devices import Device
from prover.search.family import Family
from prover.search.given import Points, given_states
from prover.search.labels import check_steps
from prover.search.lockstep import alone
from prover.search.tangents import directions, kaplan_yorke, twin_step
from prover.workers import Workers

ALIGNING = 20  # the last transient steps, in which the twins turn into the leading directions
BLOCKS = 10  # of the measured steps, for the standard errors
MAX_EXPONENTS = 128


@dataclass(frozen=True)
class Spectrum:
    """Numerical exponents in nats per step, largest first. No dimension means that they are too few."""

    exponents: list[float]
    standard_errors: list[float]
    kaplan_yorke_dimension: float | None

    def json(self) -> dict[str, Any]:
        return {"numerical": True, **asdict(self)}

    def words(self) -> str:
        pairs = zip(self.exponents, self.standard_errors, strict=True)
        dimension = self.kaplan_yorke_dimension
        size = "needs more exponents" if dimension is None else f"{dimension:.3f}"
        return "\n".join(
            [
                f"{NUMERICAL}. Lyapunov exponents in nats per step, with standard errors:",
                *(f"{exponent:9.4f} ± {error:.4f}" for exponent, error in pairs),
                f"Kaplan–Yorke dimension: {size}",
            ]
        )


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
    NotProved if it overflows.
    """
    check_steps(transient, measured)
    (where := Device(device, precision)).check()
    setting = resolve(problem)
    x = (
        fixed_start(setting.network, setting.subject)
        if start is None
        else given_states(setting, start, "start")[0]
    )
    if not 0 < count <= (most := min(len(x), MAX_EXPONENTS)):
        raise BadInput(f"the count of exponents must be from 1 to {most}, not {count}")
    step, twins, logs = Family(setting, [], where, 1).at(()), directions(count, len(x)), []
    for time in Workers(None, progress).track("Steps", range(-transient, measured), transient + measured):
        if time < -ALIGNING:
            x = step(x[None])[0]
        else:
            x, _, twins, stretches = alone(twin_step(x, twins, where.resolution.offset), step)
            logs.append(stretches)
    if not np.isfinite(logs).all():
        raise NotProved(f"the trajectory overflows in {precision}")
    table = np.array(logs[-measured:])
    table = table[:, np.argsort(-table.mean(axis=0))]
    errors = (
        np.std([block.mean(axis=0) for block in np.array_split(table, BLOCKS)], axis=0, ddof=1) / BLOCKS**0.5
    )
    return Spectrum(table.mean(axis=0).tolist(), errors.tolist(), kaplan_yorke(table.mean(axis=0), len(x)))
