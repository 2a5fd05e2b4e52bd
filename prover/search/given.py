"""The states and the period from which a user asks a search to begin."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from prover.errors import BadInput, check_count
from prover.model.reading import reading
from prover.model.setting import Setting
from prover.search.orbits import STEPS
from witnesses.sources.points import read_points

Points = np.ndarray | Sequence[Any] | str | os.PathLike[str]  # states, or a file that holds them

MAX_COORDINATE = 1e100
MAX_ROWS = 300
MAX_GIVEN_PERIOD = STEPS // 2


def read_states(given: Points, what: str, dimension: int, window: int = 1, exact: bool = False) -> np.ndarray:
    """Rows of `dimension` floats. Any other number is rounded, or refused if they must be `exact`."""
    with reading(what):
        rows = read_points(given, dimension, window)
        if len(rows) > MAX_ROWS:
            raise BadInput(f"expected 1 to {MAX_ROWS} rows of {dimension} numbers, not {len(rows)}")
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


def check_period(period: int | None, given: Sequence[np.ndarray]) -> None:
    if period is not None:
        check_count("the period", period, 1, MAX_GIVEN_PERIOD)
    for states in given:
        if period not in (None, len(states)):
            raise BadInput(f"the period is given as {period}, but the centers have {len(states)} rows")
