"""What `follow` and `trace` work on: a problem or a formula, with some of its parameters set free."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from prover.certify.memory import is_small
from prover.enclosure.cached import remembered
from prover.files.figures import caption
from prover.maps.formula import FormulaFamily
from prover.model.problem import Problem
from prover.model.setting import Setting, resolve
from prover.runtime.errors import BadInput, check_number
from prover.runtime.workers import Workers
from prover.search.derivatives import Maps, OwnMaps, Parameters
from prover.search.devices import Device
from prover.search.family import FloatFamily, check_parameter, problem_at, value_of
from prover.search.given import Points, Sought, given_states, read_states
from prover.search.orbits import shortest
from prover.search.products import idle_threads
from witnesses.records.subjects import Custom

T = TypeVar("T")

PREFIXES = 8  # that stay ready, which is enough for a difference in each parameter
QUIET = 2  # seconds between lines of progress, at least


class System:
    """Making one only checks the input. The model is read when it is first needed."""

    def __init__(
        self,
        given: Problem | FormulaFamily,
        names: Sequence[str],
        device: Device,
        resolved: Setting | None = None,
    ) -> None:
        self.names, self.device, self._resolved = list(names), device, resolved
        if len({str(name).removeprefix("log10_") for name in names}) < len(names):
            raise BadInput("vary two different parameters")
        self.given: Problem | FormulaFamily
        if isinstance(given, Problem):
            self.given = problem = given.checked()
            for name in names:
                check_parameter(problem, name)
            self.values = tuple(value_of(problem, name) for name in names)
        elif isinstance(given, FormulaFamily):
            self.given = family = given.along(*names)
            self.values = tuple(family.values.values())
        else:
            raise BadInput(f"give a Problem or a FormulaFamily, not {type(given).__name__}")
        device.check()

    def check(self, name: str, value: float) -> None:
        """Refuse a value that the parameter cannot take."""
        if isinstance(self.given, Problem):
            problem_at(self.given, {name: check_number(f"`{name}`", value)})
        else:
            check_number(f"`{name}`", value)

    def files(self) -> Sequence[object]:
        return self.given.files() if isinstance(self.given, Problem) else []

    @cached_property
    def setting(self) -> Setting | None:
        return self._resolved or resolve(self.given) if isinstance(self.given, Problem) else None

    @cached_property
    def _floats(self) -> tuple[Maps, np.ndarray]:
        if isinstance(self.given, FormulaFamily):
            return OwnMaps(self.given.step), self.given.start
        assert self.setting
        return FloatFamily(self.setting, self.names, self.device, PREFIXES), self.setting.start

    @property
    def maps(self) -> Maps:
        return self._floats[0]

    @property
    def start(self) -> np.ndarray:
        return self._floats[1]

    @property
    def caption(self) -> str:
        """Of a figure in which its parameters vary."""
        if isinstance(self.given, FormulaFamily):
            return caption(Custom(self.given.name))
        assert self.setting
        return caption(self.setting.subject, self.names)

    def threads(self) -> AbstractContextManager[object]:
        return nullcontext() if is_small(self.setting) else idle_threads()

    def writes(self, tokens: list[int]) -> tuple[list[int], str | None]:
        """The ids and the text of a cycle. A formula has neither."""
        return (tokens, self.setting.decode(tokens)) if self.setting else ([], None)

    def memory(self, question: object, kind: Any, compute: Callable[[], T]) -> T:
        """A model's results go into the cache."""
        key = "float search", self.names, self.device, question
        return remembered(self.setting, key, kind, compute) if self.setting else compute()

    def sought(self, period: int | None, centers: Points | None) -> Sought:
        if centers is None:
            return Sought(period)
        if self.setting:
            return Sought(period, [given_states(self.setting, centers, "centers")])
        return Sought(period, [read_states(centers, "centers", len(self.start))])

    def cycle(self, sought: Sought, values: Parameters, workers: Workers) -> np.ndarray:
        """The orbit that `certify orbit` would take at these values."""
        return self.memory(
            (sought, values),
            np.ndarray,
            lambda: shortest(sought.cycles(self.maps.at(values), self.start, workers)[0]),
        )


def reported(items: Iterable[T], words: Callable[[T, int, float], tuple[str, bool]]) -> Iterator[T]:
    """Say where a path has got to. A bar would not do, as it may turn back.

    `words` gets an item, its number and the seconds since the first, and says whether the line is urgent.
    """
    said, began = -np.inf, None
    for count, item in enumerate(items, 1):
        began = began or time.monotonic()
        line, urgent = words(item, count, (now := time.monotonic()) - began)
        if urgent or now > said + QUIET:
            said = now
            print(f"Point {count}: {line}", file=sys.stderr)
        yield item
