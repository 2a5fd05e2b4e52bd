"""The states and the period from which a user asks a search to begin."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from prover.files.reading import reading
from prover.model.setting import Setting
from prover.runtime.errors import BadInput, check_count
from prover.runtime.workers import Workers
from prover.search.orbits import STEPS, find_cycle, refine_cycle, trajectory
from prover.search.shooting import FloatStep
from witnesses.sources.points import read_points

Points = np.ndarray | Sequence[Any] | str | os.PathLike[str]  # states, or a file that holds them

MAX_COORDINATE = 1e100
MAX_ROWS = 300
MAX_GIVEN_PERIOD = STEPS // 2


def read_states(
    given: Points,
    what: str,
    dimension: int,
    window: int = 1,
    exact: bool = False,
    most: int | None = MAX_ROWS,
) -> np.ndarray:
    """Rows of `dimension` floats. Any other number is rounded, or refused if they must be `exact`."""
    with reading(what):
        rows = read_points(given, dimension, window)
        if most and len(rows) > most:
            raise BadInput(f"expected 1 to {most} rows of {dimension} numbers, not {len(rows)}")
        if not np.abs(rows).max() < MAX_COORDINATE:
            raise BadInput(f"an entry is beyond {MAX_COORDINATE:g}")
        states = rows.astype(float)
        if exact and len(rounded := np.argwhere(rows != states)):
            raise BadInput(
                f"coordinate {rounded[0][1]} is not exactly a binary64 number, and rounding it would give a "
                "theorem about another state; give floats, or a .npy file"
            )
    return states


def given_states(setting: Setting, given: Points, what: str) -> np.ndarray:
    window = setting.subject.window
    return read_states(given, what, window * setting.network.width, window)


@dataclass(frozen=True)
class Sought:
    """The period that the user asks for, if any, and the rough states of any number of cycles."""

    period: int | None = None
    given: Sequence[np.ndarray] = ()

    def __post_init__(self) -> None:
        if self.period is not None:
            check_count("the period", self.period, 1, MAX_GIVEN_PERIOD)
        for rows in map(len, self.given):
            if self.period not in (None, rows):
                raise BadInput(f"the period is given as {self.period}, but the centers have {rows} rows")

    def cycles(self, step: FloatStep, start: np.ndarray, workers: Workers) -> list[np.ndarray]:
        """The given ones refined, or else the one that a search from `start` finds."""
        if self.given:
            return [refine_cycle(step, states) for states in self.given]
        states = workers.track("Searching, at worst", trajectory(step, start), STEPS + 1)
        return [find_cycle(step, states, self.period)]
