"""Runs tasks in this process or on an executor, and shows their progress."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, TypeVar

import psutil

from audits.failures import Rejected, Unavailable
from witnesses.system.machine import total_memory
from witnesses.system.processes import pool

Item = TypeVar("Item")
Progress = Callable[[str, int, int], None]  # the name of a phase, the tasks done, and the tasks in all

# A heap that keeps large temporary arrays mapped.
WORKER_ENVIRONMENT = dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(2**28))


@dataclass(frozen=True)
class Workers:
    executor: Executor | None = None
    progress: Progress | None = None

    def run(
        self, function: Callable[..., Item], tasks: Sequence[tuple[Any, ...]], name: str = ""
    ) -> list[Item]:
        """The result of every task, in order. A task that is lost raises Unavailable."""
        mapper = self.executor.map if self.executor else map
        try:
            results = list(self.shown(mapper(function, *zip(*tasks, strict=True)), len(tasks), name))
        except (Rejected, Unavailable):
            raise
        except Exception as error:  # each executor reports a lost worker by a type of its own
            reason = str(error).strip().partition("\n")[0]
            raise Unavailable(f"a task did not finish: {type(error).__name__}: {reason}") from error
        if len(results) != len(tasks) or any(result is None for result in results):
            raise Unavailable("a task returned no result")
        return results

    def shown(self, items: Iterable[Item], total: int, name: str) -> Iterator[Item]:
        report = self.progress if self.progress and name else lambda *_: None
        report(name, 0, total)
        for done, item in enumerate(items, 1):
            yield item
            report(name, done, total)


def local_executor(bytes_each: int) -> Executor:
    """One process for each core, as far as the free memory allows."""
    free = min(psutil.virtual_memory().available, total_memory() - psutil.Process().memory_info().rss)
    return pool(free // bytes_each, WORKER_ENVIRONMENT)
