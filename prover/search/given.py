"""The states and the period from which a user asks a search to begin."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from prover.errors import BadInput, check_count
from prover.model.setting import Setting
from prover.model.vectors import read_array
from prover.search.orbits import STEPS

Points = np.ndarray | Sequence[Any] | str | os.PathLike[str]  # states, or a file that holds them

MAX_COORDINATE = 1e100
MAX_ROWS = 300
MAX_GIVEN_PERIOD = STEPS // 2


def read_states(given: Points, what: str, dimension: int, window: int = 1) -> np.ndarray:
    """Rows of `dimension` finite floats. Each may also be given as `window` positions."""
    try:
        array = (
            read_array(os.fspath(given)) if isinstance(given, str | os.PathLike) else np.array(given, float)
        )
    except (TypeError, ValueError) as error:
        raise BadInput(f"{what}: {error}") from error
    if array.shape[-2:] == (window, dimension // window):
        array = array.reshape(*array.shape[:-2], dimension)
    array = np.atleast_2d(array)
    if array.ndim != 2 or array.shape[1] != dimension or not 0 < len(array) <= MAX_ROWS:
        raise BadInput(
            f"{what}: expected 1 to {MAX_ROWS} rows of {dimension} numbers, not shape {array.shape}"
        )
    if not np.abs(array).max() < MAX_COORDINATE:
        raise BadInput(f"{what}: an entry is NaN, infinite or beyond {MAX_COORDINATE:g}")
    return array


def given_states(setting: Setting, given: Points, what: str) -> np.ndarray:
    window = setting.subject.window
    return read_states(given, what, window * setting.network.width, window)


def check_period(period: int | None, given: Sequence[np.ndarray]) -> None:
    if period is not None:
        check_count("the period", period, 1, MAX_GIVEN_PERIOD)
    for states in given:
        if period not in (None, len(states)):
            raise BadInput(f"the period is given as {period}, but the centers have {len(states)} rows")
