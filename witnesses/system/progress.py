"""Progress on standard error: bars on a terminal, and otherwise a line every few seconds."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

Report = Callable[[str, float, float | None], None]  # a phase's name, the work done, and all of it if known

PAUSE = 5.0  # seconds before the first line of a phase; later ones come ever more seldom
FIRST = 5  # of hundreds of pieces: the time of fewer is mostly start-up, and gives no estimate


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


def status(name: str, done: float, total: float | None, elapsed: float) -> str:
    count = f"{done:.0f} of {total:.0f} after" if total else f"{done:.0f} after" if done else "running for"
    line = f"{name}: {count} {_duration(elapsed)}"
    if total and done >= min(FIRST, total / 100):
        line += f", about {_duration(elapsed * max(total - done, 0) / done)} left"
    return line


class _Lines:
    """Names each phase as it begins. `tick` runs in a thread, so that a long task is not silent either."""

    def __init__(self) -> None:
        self.latest: tuple[str, float, float | None, float] | None = None
        self.ended = threading.Event()

    def report(self, name: str, done: float, total: float | None) -> None:
        if self.latest and self.latest[0] == name and self.latest[1] <= done:
            self.latest = name, done, total, self.latest[3]
        else:
            self.latest = name, done, total, time.monotonic()
            print(f"{name}...", file=sys.stderr, flush=True)

    def tick(self) -> None:
        elapsed = 0.0
        while not self.ended.wait(max(PAUSE, min(elapsed / 4, 60))):
            if latest := self.latest:
                elapsed = time.monotonic() - latest[3]
                print(status(*latest[:3], elapsed), file=sys.stderr, flush=True)


@contextmanager
def progress() -> Iterator[Report]:
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

        columns = *Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn()
        with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
            task = cache(lambda name: bars.add_task(name, total=None))
            yield lambda name, done, total: bars.update(task(name), completed=done, total=total)
        return
    lines = _Lines()
    threading.Thread(target=lines.tick, daemon=True).start()
    try:
        yield lines.report
    finally:
        lines.ended.set()
