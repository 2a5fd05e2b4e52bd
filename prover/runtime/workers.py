"""Where independent pieces of work run, and the progress bars that follow them."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed, wait
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import loky

from prover.runtime.errors import BadInput, NotProved
from witnesses.system import cores
from witnesses.system.progress import progress

A = TypeVar("A")
T = TypeVar("T")

_ONE_TASK = threading.RLock()


def _alone(threads: int, function: Callable[..., T], *args: Any) -> T:
    """Arb's precision is global to a process, so a worker with several threads runs one task at a time."""
    with _ONE_TASK, cores.spreading(threads):
        return function(*args)


@contextmanager
def _delegating() -> Iterator[None]:
    """A task that was lost ends the proof; it is never skipped."""
    try:
        yield
    except (BadInput, NotProved):
        raise
    except Exception as error:  # each executor reports a lost worker by a type of its own
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        raise NotProved(f"a worker failed ({cause}); run again to take up the finished work") from error


def counted(function: Callable[[A], T], advance: Callable[[], None]) -> Callable[[A], T]:
    """The function, with each call advancing a bar however it ends."""

    def call(argument: A) -> T:
        try:
            return function(argument)
        finally:
            advance()

    return call


@dataclass(frozen=True)
class Workers:
    """Runs tasks on `executor`, or in this process without one. Progress goes to standard error."""

    executor: Executor | None = None
    progress: bool = False
    processes: int = 0  # of the executor, if it is a pool of our own on this machine

    @property
    def count(self) -> int:
        """About how many tasks run at once. An executor does not say, and a wrong guess only costs time."""
        return self.processes or (loky.cpu_count() if self.executor else 1)

    @contextmanager
    def bar(self, label: str, total: float | None) -> Iterator[Callable[..., None]]:
        """Show a count and the time remaining; yields the function that advances it, by default by one."""
        done = 0.0

        def advance(amount: float = 1) -> None:
            nonlocal done
            report(label, done := done + amount, total)

        with progress() if self.progress else nullcontext(lambda *_: None) as report:
            advance(0)
            yield advance

    def track(self, label: str, items: Iterable[T], total: int | None = None) -> Iterator[T]:
        with self.bar(label, total) as advance:
            for item in items:
                yield item
                advance()

    def submit(self, function: Callable[..., T], *args: Any, threads: int = 1) -> Future[T]:
        future: Future[T] = Future()
        if not self.executor:
            future.set_result(function(*args))
            return future
        with _delegating():
            future = self.executor.submit(_alone, threads, function, *args)
        if isinstance(self.executor, ThreadPoolExecutor):  # whose tasks would share the caller's precision
            wait([future])
        return future

    def call(self, function: Callable[..., T], *args: Any) -> T:
        future = self.submit(function, *args)
        with _delegating():
            return future.result()

    @staticmethod
    @contextmanager
    def cancelling(futures: Iterable[Future[Any]]) -> Iterator[None]:
        """Tasks that have not begun at the end of this are dropped."""
        try:
            yield
        finally:
            for future in futures:
                future.cancel()

    @staticmethod
    def first(futures: Iterable[Future[T]]) -> Future[T]:
        """One that has a result."""
        with _delegating():
            (future := next(as_completed(futures))).result()
        return future

    def gather(self, label: str, futures: Sequence[Future[T]]) -> list[T]:
        """Every result, in order."""
        with self.cancelling(futures), _delegating(), self.bar(label, len(futures)) as advance:
            for future in as_completed(futures):
                future.result()
                advance()
        return [future.result() for future in futures]

    def each(self, label: str, function: Callable[[A], T], items: Sequence[A]) -> Iterator[T]:
        """The results in order. None is held once it has been passed on."""
        if not self.executor:
            yield from self.track(label, map(function, items), len(items))
            return
        shares = (
            cores.share(i, len(items), self.processes) if self.processes else 1 for i in range(len(items))
        )
        futures = deque(self.submit(function, x, threads=n) for x, n in zip(items, shares, strict=True))
        with self.cancelling(futures), self.bar(label, len(items)) as advance:
            while futures:
                with _delegating():
                    result = futures[0].result()
                futures.popleft()
                advance()
                yield result

    def map(self, label: str, function: Callable[[A], T], items: Sequence[A]) -> list[T]:
        return list(self.each(label, function, items))
