"""Cores that no task needs are lent to the BLAS of those that still run."""

import contextlib
import signal
from collections.abc import Iterator

import loky
import psutil
from threadpoolctl import threadpool_limits

LOOK = 0.25  # processor seconds between two looks at the machine


def _idle(interval: float | None) -> int:
    return int((psutil.cpu_count() or 1) * (1 - psutil.cpu_percent(interval) / 100) + 0.4)


def idle_cores() -> int:
    """At least 1. Threads of BLAS wait for each other, so on a busy machine more of them are far slower."""
    return max(1, min(_idle(0.1), loky.cpu_count()))


def share(index: int, total: int, processes: int | None = None) -> int:
    """The cores for one of `total` tasks on a local pool, which matters in a last round that is not full."""
    processes = processes or loky.cpu_count()
    return loky.cpu_count() // min(processes, total - index // processes * processes)


@contextlib.contextmanager
def spreading(threads: int) -> Iterator[None]:
    """In a worker of a local pool: BLAS takes up to so many threads, once other cores have become idle.

    Python runs a signal's handler between two of its own steps, so never during a product.
    """
    if threads <= 1 or not hasattr(signal, "setitimer"):
        yield
        return

    def look(*_: object) -> None:
        if idle := _idle(None):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            threadpool_limits(min(threads, 1 + idle))

    _idle(None)
    signal.signal(signal.SIGVTALRM, look)
    with threadpool_limits(1):
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, LOOK, LOOK)
            yield
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
