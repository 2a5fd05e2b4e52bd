"""A user's own finite Markov chain."""

import math
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from numbers import Rational
from typing import Any

import numpy as np

from prover.enclosure.transitions import Row
from prover.runtime.errors import BadInput, check_index

ROW_SUM_ERROR = Fraction(1, 10**9)


def _exact(number: Any) -> Fraction:
    if isinstance(number, Rational):
        return Fraction(int(number.numerator), int(number.denominator))
    return Fraction(*number.as_integer_ratio())


def _float_below(number: Fraction) -> float:
    nearest = float(number)
    return nearest if nearest <= number else math.nextafter(nearest, 0)


class MarkovChain:
    """A chain on the states 0, 1, …, with one row of transition probabilities for each.

    A row is a sequence, or a mapping from states, of fractions, integers or floats. They are read
    exactly, and divided by their exact sum, which must be within 1e-9 of 1.
    """

    def __init__(
        self, rows: Iterable[Sequence[Any] | Mapping[int, Any]], start: int = 0, name: str = "Markov chain"
    ) -> None:
        given = list(rows)
        if not given:
            raise BadInput("a chain needs at least one state")
        check_index("the start", start, len(given))
        self.start, self.name = int(start), name
        self.rows = [self._normalized(row, state, len(given)) for state, row in enumerate(given)]

    @staticmethod
    def _normalized(row: Sequence[Any] | Mapping[int, Any], state: int, size: int) -> dict[int, Fraction]:
        try:
            entries = row.items() if isinstance(row, Mapping) else zip(range(size), row, strict=True)
            weights = {target: _exact(weight) for target, weight in entries}
        except (AttributeError, TypeError, ValueError, OverflowError) as error:
            raise BadInput(f"row {state} must hold {size} finite numbers, or map states to them") from error
        if not all(isinstance(target, int | np.integer) and 0 <= target < size for target in weights):
            raise BadInput(f"row {state} names a state that is not from 0 to {size - 1}")
        total = sum(weights.values(), Fraction(0))
        if abs(total - 1) > ROW_SUM_ERROR or min(weights.values()) < 0:
            raise BadInput(f"row {state} must be nonnegative and sum to 1")
        return {int(target): weight / total for target, weight in sorted(weights.items()) if weight}

    def row(self, state: int, goals: list[int]) -> Row:
        row = self.rows[state]
        miss = Fraction(1 - sum(row.get(goal, 0) for goal in goals))
        return Row(np.array(list(row)), np.array([_float_below(p) for p in row.values()]), _float_below(miss))
