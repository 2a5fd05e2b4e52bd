"""The cells of a scan, and the starts of each."""

import itertools
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from prover.model.problem import Problem
from prover.model.setting import Setting, resolve
from prover.runtime.errors import BadInput, check_count
from prover.search.family import changes_prefix, check_parameter, problem_at
from prover.search.given import Points, given_states
from witnesses.sources.points import is_binary
from witnesses.statements.display import quoted

MAX_RUNS = 2**18
PLANE = ("start1", "start2")  # axes that move the start instead of changing the map


@dataclass(frozen=True)
class Axis:
    """`count` evenly spaced values of the parameter `name`, both ends included."""

    name: str
    low: float
    high: float
    count: int

    @cached_property
    def values(self) -> list[float]:
        spaced = np.linspace(self.low, self.high, self.count)
        digits = 12 - math.floor(math.log10(self.high - self.low))  # short decimals, for commands
        inner = np.clip([round(float(value), digits) for value in spaced[1:-1]], self.low, self.high)
        return [float(value) + 0.0 for value in (self.low, *inner, self.high)]


def _check_axes(problem: Problem, axes: Sequence[Axis], starts: int) -> None:
    if len(axes) not in (1, 2) or len({axis.name.removeprefix("log10_") for axis in axes}) < len(axes):
        raise BadInput("a scan varies one parameter, or two different ones")
    for axis in axes:
        check_parameter(problem, axis.name, PLANE)
        if not (-1e100 < axis.low < axis.high < 1e100 and axis.count >= 2):
            raise BadInput(f"`{axis.name}` needs a finite range from low to high, and at least 2 values")
        for end in axis.low, axis.high:
            problem_at(problem, {axis.name: end})
    _check_size(axes, starts)


def _check_size(axes: Sequence[Axis], starts: int) -> None:
    check_count("cells times starts", starts * math.prod(axis.count for axis in axes), 1, MAX_RUNS)


def _corner(setting: Setting, given: Points | int) -> np.ndarray:
    """A token's id, a token's text, or else one state or its file."""
    if isinstance(given, int):
        return setting.token_state(given)
    if isinstance(given, str) and not is_binary(given):
        if len(ids := setting.encode(given, special_tokens=False)) != 1:
            raise BadInput(f"towards: {quoted(given[:40])} is {len(ids)} tokens, not one")
        return setting.token_state(ids[0])
    return given_states(setting, given, "towards")[0]


@dataclass(frozen=True)
class Grid:
    """A run is one start of one cell. Runs are numbered with the start changing fastest."""

    problem: Problem
    setting: Setting
    axes: Sequence[Axis]
    starts: np.ndarray  # the fixed start comes first
    directions: np.ndarray  # one row for each axis, which is zero unless the axis moves the start

    @staticmethod
    def of(
        problem: Problem,
        axes: Sequence[Axis],
        starts: int,
        more: Points | None,
        towards: Sequence[Points | int],
    ) -> "Grid":
        _check_axes(problem := problem.checked(), axes, starts)
        moving = sorted(axis.name for axis in axes if axis.name in PLANE)
        if (
            isinstance(towards, str | os.PathLike)
            or moving != list(PLANE[: len(towards)])
            or len(towards) > 2
        ):
            raise BadInput("the first `towards` goes with the axis `start1`, and a second with `start2`")
        if moving and (starts > 1 or more is not None):
            raise BadInput("an axis of starts cannot be combined with several starts in each cell")
        setting = resolve(problem)
        origin = setting.start
        tokens = np.random.RandomState(0).permutation(setting.network.vocabulary)
        if starts > len(tokens):
            raise BadInput(f"the starts are tokens, so there can be at most {len(tokens)}")
        states = [origin, *(setting.token_state(token) for token in tokens[: starts - 1])]
        states += [] if more is None else list(given_states(setting, more, "starts"))
        _check_size(axes, len(states))
        corners = {name: _corner(setting, given) for name, given in zip(PLANE, towards, strict=False)}
        directions = [corners.get(axis.name, origin) - origin for axis in axes]
        return Grid(problem, setting, axes, np.array(states), np.array(directions))

    @property
    def shape(self) -> tuple[int, ...]:
        return *(axis.count for axis in self.axes), len(self.starts)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def cells(self) -> range:
        """The first run of each cell, which is that of the fixed start."""
        return range(0, self.size, len(self.starts))

    @property
    def names(self) -> list[str]:
        """The parameters of the map that vary."""
        return [axis.name for axis in self.axes if axis.name not in PLANE]

    def position(self, run: int) -> dict[str, float]:
        indices = np.unravel_index(run, self.shape)
        return {axis.name: axis.values[index] for axis, index in zip(self.axes, indices, strict=False)}

    def neighbours(self, run: int) -> Iterator[tuple[int, list[int]]]:
        """The same start of each cell next to the run's, across corners too, and the axes that lead there."""
        own = np.unravel_index(run, self.shape)
        for step in itertools.product(*[(-1, 0, 1)] * len(self.axes), [0]):
            if any(step) and ((other := np.add(own, step)) >= 0).all() and (other < self.shape).all():
                yield int(np.ravel_multi_index(tuple(other), self.shape)), np.flatnonzero(step).tolist()

    def parameters(self, run: int) -> dict[str, float]:
        return {name: value for name, value in self.position(run).items() if name not in PLANE}

    def prefix_key(self, run: int) -> list[float]:
        """Equal for runs that share their prefix."""
        return [value for name, value in self.position(run).items() if changes_prefix(name)]

    def start(self, run: int) -> np.ndarray:
        return self.starts[run % len(self.starts)] + list(self.position(run).values()) @ self.directions
