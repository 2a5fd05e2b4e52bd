"""Runs tasks in this process or on an executor, and shows their progress."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from audits.failures import Rejected, Unavailable

Item = TypeVar("Item")
Progress = Callable[[str, int, int], None]  # the name of a phase, the tasks done, and the tasks in all

# One BLAS thread each, and a heap that keeps large temporary arrays mapped and is not taken for a leak.
WORKER_ENVIRONMENT = {
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",
    **dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    **dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(2**28)),
}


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
    import loky
    import psutil

    count = max(1, min(loky.cpu_count(), psutil.virtual_memory().available // bytes_each))
    return loky.get_reusable_executor(count, timeout=120, env=WORKER_ENVIRONMENT)


@contextmanager
def cluster_executor(address: str) -> Iterator[Executor]:
    """The workers of a Dask scheduler."""
    try:
        from distributed import Client
    except ImportError as error:
        raise Unavailable("--scheduler needs Dask: install the `cluster` extra") from error
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Unavailable(f"no Dask scheduler answers at {address}: {error}") from error
    with client:
        yield client.get_executor(pure=False)
