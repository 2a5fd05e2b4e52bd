"""Where independent pieces of work run, and the progress bars that follow them."""

import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, as_completed
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import loky
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from prover.errors import BadInput, NotProved

A = TypeVar("A")
T = TypeVar("T")

_ENVIRONMENT = {
    **dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",  # loky would take loaded weights for a leak, and restart the worker
}


def local_processes(most: int) -> Executor:
    """A pool of one-threaded processes, which later calls reuse with the weights that it has loaded."""
    count = max(1, min(most, loky.cpu_count()))
    deaf = {
        "initializer": signal.signal,
        "initargs": (signal.SIGINT, signal.SIG_IGN),
    }  # Ctrl-C is the caller's
    return loky.get_reusable_executor(count, timeout=120, env=_ENVIRONMENT, **deaf)


@dataclass(frozen=True)
class Workers:
    """Runs tasks on `executor`, or in this process without one. Progress goes to standard error."""

    executor: Executor | None = None
    progress: bool = False

    @contextmanager
    def bar(self, label: str, total: int | None) -> Iterator[Callable[[], None]]:
        """Show a bar with the time remaining; yields the function that advances it by one."""
        console = Console(stderr=True)
        if self.progress and not console.is_terminal:
            print(f"{label}...", file=sys.stderr, flush=True)
        columns = *Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn()
        hidden = not (self.progress and console.is_terminal)
        with Progress(
            *columns, console=console, transient=True, disable=hidden, redirect_stdout=False
        ) as bars:
            task = bars.add_task(label, total=total)
            yield lambda: bars.advance(task)

    def track(self, label: str, items: Iterable[T], total: int | None = None) -> Iterator[T]:
        with self.bar(label, total) as advance:
            for item in items:
                yield item
                advance()

    def submit(self, function: Callable[..., T], *args: Any) -> Future[T]:
        if self.executor:
            return self.executor.submit(function, *args)
        future: Future[T] = Future()
        future.set_result(function(*args))
        return future

    def gather(self, label: str, futures: Sequence[Future[T]]) -> list[T]:
        """Every result, in order. A task that was lost ends the proof; it is never skipped."""
        try:
            with self.bar(label, len(futures)) as advance:
                for future in as_completed(futures):
                    future.result()
                    advance()
        except (BadInput, NotProved):
            raise
        except Exception as error:
            raise NotProved(f"a worker failed ({error!r}); run again to take up the finished work") from error
        finally:
            for future in futures:
                future.cancel()
        return [future.result() for future in futures]

    def map(self, label: str, function: Callable[[A], T], items: Sequence[A]) -> list[T]:
        if self.executor:
            return self.gather(label, [self.submit(function, item) for item in items])
        return list(self.track(label, map(function, items), len(items)))
