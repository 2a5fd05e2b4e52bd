"""Runs tasks in this process or on an executor. Each must answer under its own number, or have a receipt."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from audits.outcomes.failures import Rejected, Unavailable
from audits.second_level.receipts import CODE, Receipts
from witnesses.system import cores

Item = TypeVar("Item")
Progress = Callable[[str, int, int], None]  # the name of a phase, the tasks done, and the tasks in all


@dataclass(frozen=True)
class Workers:
    executor: Executor | None = None
    progress: Progress | None = None
    receipts: Receipts = field(default_factory=Receipts)
    local: bool = False  # whether the executor is a pool of our own on this machine

    def run(
        self, function: Callable[..., Item], tasks: Sequence[tuple[Any, ...]], name: str = ""
    ) -> list[Item]:
        """The result of every task, in order. A task that is lost raises Unavailable."""
        mapper = self.executor.map if self.executor else map
        results, keep = self.receipts.open(function, tasks, bool(name))
        numbers = [number for number in range(len(tasks)) if number not in results]
        threads = [cores.share(i, len(numbers)) if self.local else 1 for i in range(len(numbers))]
        try:
            answers = mapper(partial(_numbered, function), numbers, [tasks[n] for n in numbers], threads)
            shown = self.shown(answers, len(numbers), name)
            for number, (own, result, code) in zip(numbers, shown, strict=True):
                if own != number:
                    raise Unavailable("a task was not confirmed under its own number")
                if code != CODE:
                    self.receipts.foreign = True
                results[number] = keep(number, result)
        except (Rejected, Unavailable):
            raise
        except Exception as error:  # each executor reports a lost worker by a type of its own
            reason = str(error).strip().partition("\n")[0]
            raise Unavailable(f"a task did not finish: {type(error).__name__}: {reason}") from error
        return [results[number] for number in range(len(tasks))]

    def shown(self, items: Iterable[Item], total: int, name: str) -> Iterator[Item]:
        report = self.progress if self.progress and name else lambda *_: None
        report(name, 0, total)
        for done, item in enumerate(items, 1):
            yield item
            report(name, done, total)


def _numbered(
    function: Callable[..., Item], number: int, arguments: tuple[Any, ...], threads: int
) -> tuple[int, Item, bytes]:
    with cores.spreading(threads):
        return number, function(*arguments), CODE
