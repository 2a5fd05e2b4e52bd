"""What the prover derives from a claim about reach by Lemma F4. The auditor derives the same for itself."""

import functools
import math
from fractions import Fraction

from witnesses.archive import ArchiveError
from witnesses.records.forecasts import Reach
from witnesses.statements.reach import Derived, check_shapes, exact_row

PATH_BITS = 128


class Field:
    """The weights of Lemma F4, as exact numbers."""

    def __init__(self, claim: Reach) -> None:
        check_shapes(claim)
        self.claim, self.ids = claim, claim.goals + claim.states
        self.lower = functools.cache(lambda steps: exact_row(claim.lower, steps - 1))  # l_n, by state
        self._floors = functools.cache(lambda state: exact_row(claim.floors, state))

    def weights(self, steps: int, state: int) -> dict[int, Fraction]:
        """The positive w_n(i, ·), by column."""
        ahead = [Fraction(1)] * len(self.claim.goals) + (self.lower(steps - 1) if steps > 1 else [])
        pairs = enumerate(zip(self._floors(state), ahead, strict=False))
        return {column: floor * h for column, (floor, h) in pairs if floor and h}

    def along(self, token_ids: list[int]) -> Fraction:
        """The product of the floors along a path from the start, cut to its leading bits."""
        floors, goals = self.claim.floors, self.claim.goals
        if not set(token_ids) <= set(self.ids) or set(token_ids[:-1]) & set(goals):
            raise ArchiveError("a path leaves the expanded states")
        columns = [self.ids.index(token) for token in token_ids]
        rows = [0, *(column - len(goals) for column in columns[:-1])]
        product = math.prod(int(floors.row(i).integers()[j]) for i, j in zip(rows, columns, strict=True))
        cut = max(0, product.bit_length() - PATH_BITS)
        return (product >> cut) * Fraction(2) ** (floors.exponent * len(rows) + cut)

    def derived(self) -> Derived:
        steps, paths = self.claim.steps, [self.along(path.token_ids) for path in self.claim.paths]
        low, high = self.lower(steps)[0], exact_row(self.claim.upper, steps - 1)[0]
        if min(low, high) <= 0:
            return Derived({}, None, paths)
        least = {column: weight / high for column, weight in self.weights(steps, 0).items()}
        unplaced = 1 - sum(least.values())
        return Derived({column: (q, q + unplaced) for column, q in least.items()}, 1 - low / high, paths)
