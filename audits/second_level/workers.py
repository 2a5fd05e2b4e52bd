"""Runs tasks in this process or on an executor. Every task must answer under its own number."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from audits.outcomes.failures import Rejected, Unavailable

Item = TypeVar("Item")
Progress = Callable[[str, int, int], None]  # the name of a phase, the tasks done, and the tasks in all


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
            answers = mapper(partial(_numbered, function), range(len(tasks)), tasks)
            receipts, results = zip(*self.shown(answers, len(tasks), name), strict=True)
        except (Rejected, Unavailable):
            raise
        except Exception as error:  # each executor reports a lost worker by a type of its own
            reason = str(error).strip().partition("\n")[0]
            raise Unavailable(f"a task did not finish: {type(error).__name__}: {reason}") from error
        if receipts != tuple(range(len(tasks))):
            raise Unavailable("a task was not confirmed under its own number")
        return list(results)

    def shown(self, items: Iterable[Item], total: int, name: str) -> Iterator[Item]:
        report = self.progress if self.progress and name else lambda *_: None
        report(name, 0, total)
        for done, item in enumerate(items, 1):
            yield item
            report(name, done, total)


Hire = Callable[[int], Workers]  # workers for tasks that need so many bytes each


def _numbered(function: Callable[..., Item], number: int, arguments: tuple[Any, ...]) -> tuple[int, Item]:
    return number, function(*arguments)
