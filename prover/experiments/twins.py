"""`twins`."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import ml_dtypes
import numpy as np

from prover.enclosure.cached import remembered
from prover.experiments import growth
from prover.experiments.growth import STAGE, Advance
from prover.experiments.programs import Feedback, Program, Step
from prover.files.figures import caption
from prover.model.problem import Problem
from prover.model.setting import check_sequence, resolve
from prover.replay.library import LibraryMap
from prover.replay.run import DTYPES
from prover.runtime.errors import BadInput, NotProved, check_count, check_number
from prover.runtime.workers import Workers
from prover.scan.wording import NUMERICAL, shown
from prover.search.given import Points, given_states

APART = 1e-2  # the relative distance past which two runs have separated
FARTHEST = 10  # of a forecast; two states are seldom more than 2 apart
DISPLACEMENT, TOP = 1e-10, 15  # the paper's, and Soft Thinking's
GROWS = 1e-3  # the least exponent that counts as growth, as in a scan
MAX_STEPS, MAX_BATCH = 10_000, 256
QUOTED = 12  # tokens on each side of the first difference


@dataclass(frozen=True)
class Run:
    program: str
    token_ids: list[int]
    text: str | None


@dataclass(frozen=True)
class Parting:
    """The last tokens that both runs write, and the next ones of each, as printable text."""

    shared: str
    first: str
    second: str


@dataclass(frozen=True)
class Twins:
    """Two runs. Steps count from 0: the state of step 0 is the start, and writes token 0."""

    runs: tuple[Run, Run]
    growing: bool
    top: int | None  # None if the average is over all tokens
    difference: str  # "displacement", "batch" or "dtype"
    distances: list[float]  # between the states of each step, relative to the first run's
    initial_distance: float  # d: the displacement, or what one step of rounding makes
    exponent: float | None  # λ; None for a growing context, or if it is not resolved
    forecast_distances: list[float]  # d·exp(λ·step), or d times a tangent's gain; they end once past 10
    forecast_step: float | None  # at which the forecast passes 1e-2, if it does
    separation_step: int | None  # the first with a distance above 1e-2
    first_difference: int | None  # the first with different tokens
    parting: Parting | None
    caption: str  # of its figure

    def json(self) -> dict[str, Any]:
        facts = {key: value for key, value in asdict(self).items() if key not in ("parting", "caption")}
        return {"numerical": True} | facts

    def _forecast(self) -> str:
        if not self.initial_distance:
            return f"none, as both programs give the same numbers in the first {STAGE} steps"
        if self.growing and self.forecast_step is None:
            return f"by exact tangents, they stay within {max(self.forecast_distances):.2g} in these steps"
        if self.growing:
            return f"by exact tangents, they are more than {APART} apart at step {self.forecast_step:.0f}"
        if self.initial_distance >= APART:
            return f"d is already past {APART}"
        if self.exponent is None:
            return "none, as the exponent is lost in rounding"
        rate = f"the first run's exponent is λ = {self.exponent:.3f} nats per step, so"
        if self.forecast_step is None:
            return f"{rate} the distance does not grow"
        return f"{rate} they part at step ln({APART} / d) / λ = {self.forecast_step:.0f}"

    def words(self) -> str:
        steps, (first, second) = len(self.distances), self.runs
        tokens = f"the top {self.top}" if self.top else "all"
        loop = f"Soft Thinking with {tokens} tokens" if self.growing else "F"
        cause = "at the start" if self.difference == "displacement" else "from one step's rounding"
        lines = [
            f"{NUMERICAL}. Two runs of {loop}, {steps} steps each, counted from 0.",
            f"  First run:  {first.program}",
            f"  Second run: {second.program}",
            f"  Relative distance {cause}: d = {self.initial_distance:.2g}",
            f"  Forecast: {self._forecast()}",
            f"The states stay within {max(self.distances):.2g} of each other."
            if self.separation_step is None
            else f"The states are more than {APART} apart at step {self.separation_step}.",
        ]
        if self.parting is None:
            return "\n".join([*lines, f"Both write {shown(first.text, first.token_ids, 200)}"])
        lines.append(f"The texts part at step {self.first_difference}, after {self.parting.shared}:")
        return "\n".join([*lines, f"  first:  {self.parting.first}", f"  second: {self.parting.second}"])


def _distances(states: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.linalg.norm(states - others, axis=-1) / growth.sizes(states)


def _trajectory(
    program: Program, x: np.ndarray, steps: int, advance: Advance
) -> tuple[list[int], np.ndarray]:
    """The tokens of so many steps, and the states from `x` to the one after the last step.

    The first stage is always computed and joins the key of the others, so that a run is resumed only by a
    program that rounds in the same way. A growing context would need its keys and values, and is not resumed.
    """
    step, feedback = program.begin(), program.feedback

    def stage(x: np.ndarray, count: int) -> tuple[list[int], np.ndarray]:
        tokens, states = [], []
        for _ in range(count):
            token, x = step(x)
            if not np.isfinite(x).all():
                raise NotProved(f"the run overflows in {program.words()}")
            tokens.append(token)
            states.append(x)
        return tokens, np.array(states)

    tokens: list[int] = []
    stages = [x[None]]
    for first in range(0, steps, STAGE):
        compute = functools.partial(stage, stages[-1][-1], count := min(STAGE, steps - first))
        if first and not feedback.growing:
            key = "twins", program.dtype, program.rows, stages[1], stages[-1][-1], count
            own, states = remembered(feedback.setting, key, tuple[list[int], np.ndarray], compute)
        else:
            own, states = compute()
        tokens += own
        stages.append(states)
        advance(count)
    return tokens, np.vstack(stages)


def _rounding(step: Step, states: np.ndarray, advance: Advance) -> float:
    """The root mean square of the distances by which `step` misses the next of a run's states."""
    images = []
    for x in states[:-1]:
        images.append(step(x)[1])
        advance()
    return float(np.sqrt(np.mean(_distances(states[1:], np.array(images)) ** 2)))


def _forecast(d: float, exponent: float | None, gains: np.ndarray) -> tuple[list[float], float | None]:
    """The forecast's distances and its step."""
    distances = list(itertools.takewhile(lambda distance: distance <= FARTHEST, (d * gains).tolist()))
    if exponent is not None and 0 < d < APART:
        return distances, math.log(APART / d) / exponent if exponent > GROWS else None
    passed = np.flatnonzero(d * gains >= APART)
    return distances, float(passed[0]) if len(passed) else None


def _units(seed: int, dimension: int) -> Iterator[np.ndarray]:
    random = np.random.default_rng(seed)
    while True:
        yield (direction := random.normal(size=dimension)) / np.linalg.norm(direction)


def _difference(displacement: float | None, batch: int | None, dtype: str | None, other: str | None) -> str:
    """In what the runs differ. Raises BadInput unless that is one thing which can show."""
    for name in filter(None, (dtype, other)):
        if name not in DTYPES:
            raise BadInput(f"the dtype must be one of {', '.join(DTYPES)}, not {name}")
    options = {"displacement": displacement, "batch": batch, "dtype": other}
    given = [name for name, value in options.items() if value is not None]
    if len(given) > 1 or (dtype and not given):
        raise BadInput("the runs must differ in exactly one of a displacement, a batch and another dtype")
    if other and dtype in (None, other):
        raise BadInput(f"to compare with {other}, give the first run a different dtype")
    if batch is not None:
        check_count("the batch", batch, 2, MAX_BATCH)
    least = float(ml_dtypes.finfo(dtype or "float64").eps)
    if displacement is not None and not least <= check_number("the displacement", displacement) <= 1:
        raise BadInput(
            f"the displacement must be from {least:.3g}, the spacing of {dtype or 'float64'}, "
            f"to 1, not {displacement}"
        )
    return given[0] if given else "displacement"


def _feedback(problem: Problem, growing: bool, top: int | None, steps: int) -> Feedback:
    if top is not None and not growing:
        raise BadInput("only a growing context keeps the top tokens; F averages all of them")
    if top is not None:
        check_count("the number of top tokens", top, 0, 2**31)
    if growing and (problem.window != 1 or problem.memory):
        raise BadInput("a growing context has no `window` and no `memory`; remove them from the problem")
    setting = resolve(problem)
    if growing:
        check_sequence(setting.network, setting.subject.token_ids, steps - 1, f"a run of {steps} steps")
    kept, vocabulary = TOP if growing and top is None else top, setting.network.vocabulary
    return Feedback(setting, growing, min(kept or vocabulary, vocabulary))


@np.errstate(all="ignore")
def twin_runs(
    problem: Problem,
    *,
    displacement: float | None = None,
    batch: int | None = None,
    dtype: str | None = None,
    other_dtype: str | None = None,
    growing: bool = False,
    top: int | None = None,
    steps: int = 128,
    start: Points | None = None,
    seed: int = 0,
    device: str | None = None,
    progress: bool = False,
) -> Twins:
    """Run the problem's loop twice, find where the runs part, and forecast that from the exponent.

    With a `dtype` both runs are in transformers, on `device`, and otherwise in our float64. The second one
    begins at a relative `displacement` (1e-10 by default, in a direction drawn from `seed`), or is one of
    `batch` copies, or is in `other_dtype`. If `growing`, each soft token is appended to the context, and is
    the average of the `top` tokens (15 by default, and 0 for all). Raises BadInput, or NotProved on overflow.
    """
    difference = _difference(displacement, batch, dtype, other_dtype)
    check_count("the number of steps", steps, 2, MAX_STEPS)
    check_count("the seed", seed, 0, 2**63)
    if device and not dtype:
        raise BadInput("a device is for runs in transformers; give a dtype too")
    setting = (feedback := _feedback(problem, growing, top, steps)).setting
    x = feedback.start() if start is None else given_states(setting, start, "start")[0]
    unit = next(units := _units(seed, len(x)))

    library = functools.cache(lambda name: name and LibraryMap(setting, name, device or "cpu"))
    probed = 0 if difference == "displacement" else min(steps, STAGE)
    shift = 0 if probed else (displacement or DISPLACEMENT) * growth.sizes(x) * unit
    with Workers(None, progress).bar("Steps of both runs and a tangent", 3 * steps + probed) as advance:
        one = Program(feedback, dtype, 1, library(dtype))
        other = Program(feedback, other_dtype or dtype, batch or 1, library(other_dtype or dtype))
        tokens, states = _trajectory(one, one.stored(x), steps, advance)
        other_tokens, others = _trajectory(other, other.stored(x + shift), steps, advance)
        distances = _distances(states[:-1], others[:-1])
        d = _rounding(other.begin(), states[: probed + 1], advance) if probed else float(distances[0])
        if growing:  # a displacement acts once, and rounding at every later step
            kicks = itertools.chain([0 * unit], units) if probed else iter([unit])
            exponent, gains = None, growth.gains(feedback, states[:-1], kicks, advance)
        else:
            exponent = growth.exponent(feedback, states[:-1], unit, advance)
            gains = np.ones(1) if exponent is None else np.exp(exponent * np.arange(steps))
    if not np.isfinite([d, *distances]).all():
        raise NotProved(f"the distance of the runs overflows in {other.words()}")

    def quote(ids: list[int]) -> str:
        return shown(setting.decode(ids), ids)

    forecast_distances, forecast_step = _forecast(d, exponent, gains)
    parted = next((n for n in range(steps) if tokens[n] != other_tokens[n]), None)
    parting = None
    if parted is not None:
        before, after = slice(max(parted - QUOTED, 0), parted), slice(parted, parted + QUOTED)
        parting = Parting(quote(tokens[before]), quote(tokens[after]), quote(other_tokens[after]))
    return Twins(
        runs=(
            Run(one.words(), tokens, setting.decode(tokens)),
            Run(other.words() + ", displaced" * (not probed), other_tokens, setting.decode(other_tokens)),
        ),
        growing=growing,
        top=feedback.top if feedback.truncated else None,
        difference=difference,
        distances=distances.tolist(),
        initial_distance=d,
        exponent=exponent,
        forecast_distances=forecast_distances,
        forecast_step=forecast_step,
        separation_step=next((n for n in range(steps) if distances[n] > APART), None),
        first_difference=parted,
        parting=parting,
        caption=caption(setting.subject),
    )
