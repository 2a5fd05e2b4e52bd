"""Running the trajectories of a grid in batches, on workers.

The steps are cut into stages. After each stage the unsettled runs are gathered into new batches, so
the batches stay full however few runs are left, and an interruption loses at most a stage.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import contextmanager
from dataclasses import dataclass, replace

import loky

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
    steps: range
    runs: list[int]
    values: list[Parameters]
    states: list[Underway]

    def advance(self) -> Results:
        family = FloatFamily(self.setting, self.names, self.device, len(self.runs))
        walks = [self.labeller.walk(state, self.steps) for state in self.states]
        results = together(walks, lambda owners, ask: family.reply([self.values[i] for i in owners], ask))
        return list(zip(self.runs, results, strict=True))


def _fitting(setting: Setting) -> int:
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
        pool = processes.pool(count := max(1, min(_fitting(setting), loky.cpu_count())))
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


def sweep(
    grid: Grid, labeller: Labeller, journal: Journal, device: Device, rows: int, workers: Workers
) -> None:
    """Label every run that the journal lacks, in batches of at most `rows` states."""
    total = labeller.transient + labeller.measured
    stages = math.ceil(total / STAGE)
    order = sorted(range(grid.size), key=grid.prefix_key)
    labeller = replace(labeller, hurried=device == Device() and _fitting(grid.setting) > 0)

    def batch(runs: list[int], steps: range) -> Batch:
        values = [tuple(grid.parameters(run).values()) for run in runs]
        states = [
            journal.underway(run) if steps.start else Underway(grid.start(run).tolist()) for run in runs
        ]
        return Batch(grid.setting, grid.names, device, labeller, steps, runs, values, states)

    with _pool(grid.setting, device, workers.executor) as (executor, at_once):
        for stage in range(stages):
            steps, past = range(stage * total // stages, (stage + 1) * total // stages), journal.past(stage)
            if not (runs := [run for run in order if run not in past]):
                continue
            most = rows if steps.stop <= labeller.transient else max(1, rows // 2)
            quick = {run for run in runs if stage and labeller.hurried and journal.underway(run).wandering}
            groups = [run for run in runs if run in quick], [run for run in runs if run not in quick]
            cores = min(at_once, loky.cpu_count())
            portions = [portion for own in groups if own for portion in _portions(grid, own, most, cores)]
            finished = _finished(Workers(executor), (batch(portion, steps) for portion in portions), at_once)
            label = f"Steps {steps.start + 1} to {steps.stop} of {len(runs)} trajectories"
            for results in workers.track(label, finished, len(portions)):
                journal.save(stage + 1, results)
