"""Running the trajectories of a grid in batches, on workers.

The steps are cut into stages. After each stage the unsettled runs are gathered into new batches, so
the batches stay full however few runs are left, and an interruption loses at most a stage.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import contextmanager
from dataclasses import dataclass, replace

import loky
import numpy as np

from prover.certify.memory import SMALL_MODEL, memory_needs, workers_for
from prover.model.setting import Setting
from prover.runtime.workers import Workers
from prover.scan.grid import Grid
from prover.scan.journal import Journal
from prover.search.derivatives import Parameters
from prover.search.devices import Device
from prover.search.family import FloatFamily
from prover.search.labels import Ended, Labeller, Underway
from prover.search.lockstep import together
from witnesses.system import processes
from witnesses.system.machine import total_memory

STAGE = 100  # steps, at most
FEWEST_ROWS = 16  # a smaller batch takes nearly as long
PREFIX_BYTES = 2**29  # of all the prefixes of one batch
IN_FLIGHT = 256  # batches that wait on a cluster
Results = list[tuple[int, Underway | Ended]]


@dataclass(frozen=True)
class Batch:
    setting: Setting
    names: list[str]
    device: Device
    labeller: Labeller
    steps: list[range]
    runs: list[int]
    values: list[Parameters]
    states: list[Underway]

    def advance(self) -> Results:
        family = FloatFamily(self.setting, self.names, self.device, len(self.runs))
        walks = [self.labeller.walk(*own) for own in zip(self.states, self.steps, strict=True)]
        results = together(walks, lambda owners, ask: family.reply([self.values[i] for i in owners], ask))
        return list(zip(self.runs, results, strict=True))


def fitting(setting: Setting) -> int:
    """How many processes can hold the weights in both precisions."""
    return int(0.8 * total_memory()) // (memory_needs(setting)[0] * 3 // 2 + 2 * PREFIX_BYTES)


@contextmanager
def _pool(
    setting: Setting, device: Device, executor: Executor | None
) -> Iterator[tuple[Executor | None, int]]:
    """Where batches run, and how many at a time. Every process holds its own float weights."""
    weights, _ = memory_needs(setting)
    if executor:
        yield executor, IN_FLIGHT
    elif device.name or weights <= 8 * SMALL_MODEL:
        yield None, 1
    else:
        workers_for(setting, None, False)  # refuses a model that cannot fit
        pool = processes.pool(count := max(1, min(fitting(setting), loky.cpu_count())))
        try:
            yield pool, count
        except BaseException:
            pool.shutdown(kill_workers=True)  # type: ignore[call-arg]
            raise


def _finished(workers: Workers, batches: Iterable[Batch], at_once: int) -> Iterator[Results]:
    """The batches' results as they come."""
    waiting, pending = iter(batches), set[Future[Results]]()
    try:
        while True:
            room = itertools.islice(waiting, at_once - len(pending))
            pending |= {workers.submit(Batch.advance, batch) for batch in room}
            if not pending:
                return
            done, pending = wait(pending, return_when=FIRST_COMPLETED)
            for future in done:
                yield from Workers().gather("", [future])
    finally:
        for future in pending:
            future.cancel()


def _portions(grid: Grid, runs: list[int], most: int, cores: int) -> Iterator[list[int]]:
    """Even portions of at most `most` runs, for `cores` to share, with room for the prefixes of each."""
    network = grid.setting.network
    prefixes = max(
        1, PREFIX_BYTES // (16 * len(network.layers) * network.width * len(grid.setting.subject.token_ids))
    )
    count = math.ceil(len(runs) / most)
    count = max(count, min(cores * math.ceil(count / cores), len(runs) // FEWEST_ROWS))
    for index in range(count):
        portion = runs[index * len(runs) // count : (index + 1) * len(runs) // count]
        groups = [list(group) for _, group in itertools.groupby(portion, grid.prefix_key)]
        for first in range(0, len(groups), prefixes):
            yield list(itertools.chain(*groups[first : first + prefixes]))


@dataclass(frozen=True)
class Sweeper:
    """Advances runs in batches of at most `rows` states, of which `at_once` are with the workers."""

    grid: Grid
    labeller: Labeller
    journal: Journal
    device: Device
    rows: int
    workers: Workers
    at_once: int

    @property
    def stages(self) -> int:
        return math.ceil((self.labeller.transient + self.labeller.measured) / STAGE)

    def _steps(self, stage: int) -> range:
        total = self.labeller.transient + self.labeller.measured
        return range(stage * total // self.stages, (stage + 1) * total // self.stages)

    def advance(self, stages: Mapping[int, int], start: Callable[[int], np.ndarray], label: str) -> None:
        """Each of these runs takes its stage, unless the journal has that. Stage 0 begins at `start(run)`."""
        grid, journal = self.grid, self.journal
        runs = sorted((run for run in stages if journal.progress(run)[0] <= stages[run]), key=grid.prefix_key)
        if not runs:
            return

        def batch(runs: list[int]) -> Batch:
            values = [tuple(grid.parameters(run).values()) for run in runs]
            states = [journal.underway(run) if stages[run] else Underway(start(run).tolist()) for run in runs]
            steps = [self._steps(stages[run]) for run in runs]
            return Batch(grid.setting, grid.names, self.device, self.labeller, steps, runs, values, states)

        measuring = self._steps(max(stages.values())).stop > self.labeller.transient
        most, cores = max(1, self.rows // 2) if measuring else self.rows, min(self.at_once, loky.cpu_count())
        quick = {
            run for run in runs if stages[run] and self.labeller.hurried and journal.underway(run).wandering
        }
        groups = [run for run in runs if run in quick], [run for run in runs if run not in quick]
        portions = [portion for own in groups if own for portion in _portions(grid, own, most, cores)]
        finished = _finished(Workers(self.workers.executor), map(batch, portions), self.at_once)
        for results in self.workers.track(label, finished, len(portions)):
            journal.save(results, stages)

    def sweep(self) -> None:
        """Label every run that the journal lacks."""
        runs: Iterable[int] = range(self.grid.size)
        for stage in range(self.stages):
            runs, steps = [run for run in runs if not self.journal.progress(run)[1]], self._steps(stage)
            label = f"Steps {steps.start + 1} to {steps.stop} of {len(runs)} trajectories"
            self.advance(dict.fromkeys(runs, stage), self.grid.start, label)


@contextmanager
def sweeping(
    grid: Grid, labeller: Labeller, journal: Journal, device: Device, rows: int, workers: Workers
) -> Iterator[Sweeper]:
    labeller = replace(labeller, hurried=device == Device() and fitting(grid.setting) > 0)
    with _pool(grid.setting, device, workers.executor) as (executor, at_once):
        yield Sweeper(grid, labeller, journal, device, rows, replace(workers, executor=executor), at_once)
