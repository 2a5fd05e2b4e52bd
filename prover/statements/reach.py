"""What the prover derives from a claim about reach by Lemma F4. The auditor derives the same for itself."""

import functools
import math
from abc import ABC, abstractmethod
from fractions import Fraction

from witnesses.archive import ArchiveError
from witnesses.records.decoding import Growing
from witnesses.records.forecasts import Reach
from witnesses.statements.growing import check_tree
from witnesses.statements.reach import Derived, check_shapes, exact_row

PATH_BITS = 128


class Field(ABC):
    """The weights of Lemma F4, as exact numbers."""

    def __init__(self, claim: Reach | Growing) -> None:
        self.claim, self.ids = claim, claim.goals + claim.states

    @abstractmethod
    def lower(self, steps: int) -> list[Fraction]:
        """l_n, by state."""

    @abstractmethod
    def weights(self, steps: int, state: int) -> dict[int, Fraction]:
        """The positive w_n(i, ·), by column: the goals, and then the states."""

    @abstractmethod
    def along(self, token_ids: list[int]) -> Fraction:
        """At most the product of the floors along a path from the start."""

    def derived(self) -> Derived:
        steps, paths = self.claim.steps, [self.along(path.token_ids) for path in self.claim.paths]
        low, high = self.lower(steps)[0], exact_row(self.claim.upper, -1)[0]
        if min(low, high) <= 0:
            return Derived({}, None, paths)
        least = {column: weight / high for column, weight in self.weights(steps, 0).items()}
        unplaced = 1 - sum(least.values())
        return Derived({column: (q, q + unplaced) for column, q in least.items()}, 1 - low / high, paths)


class ChainField(Field):
    claim: Reach

    def __init__(self, claim: Reach) -> None:
        check_shapes(claim)
        super().__init__(claim)
        self._lower = functools.cache(lambda steps: exact_row(claim.lower, steps - 1))
        self._floors = functools.cache(lambda state: exact_row(claim.floors, state))

    def lower(self, steps: int) -> list[Fraction]:
        return self._lower(steps)

    def weights(self, steps: int, state: int) -> dict[int, Fraction]:
        ahead = [Fraction(1)] * len(self.claim.goals) + (self.lower(steps - 1) if steps > 1 else [])
        pairs = enumerate(zip(self._floors(state), ahead, strict=False))
        return {column: floor * h for column, (floor, h) in pairs if floor and h}

    def along(self, token_ids: list[int]) -> Fraction:
        floors, goals = self.claim.floors, self.claim.goals
        if not set(token_ids) <= set(self.ids) or set(token_ids[:-1]) & set(goals):
            raise ArchiveError("a path leaves the expanded states")
        columns = [self.ids.index(token) for token in token_ids]
        rows = [0, *(column - len(goals) for column in columns[:-1])]
        product = math.prod(int(floors.row(i).integers()[j]) for i, j in zip(rows, columns, strict=True))
        cut = max(0, product.bit_length() - PATH_BITS)
        return (product >> cut) * Fraction(2) ** (floors.exponent * len(rows) + cut)


class TreeField(Field):
    """A state is a text, which also fixes the steps that remain."""

    claim: Growing

    def __init__(self, claim: Growing) -> None:
        check_tree(claim)
        super().__init__(claim)
        self._lower, self._entries = exact_row(claim.lower, 0), exact_row(claim.entries, 0)
        self._children: list[dict[int, int]] = [{} for _ in claim.states]  # by token
        for node in range(1, len(claim.states)):
            self._children[claim.parents[node]][claim.states[node]] = node

    def lower(self, steps: int) -> list[Fraction]:
        return self._lower

    def weights(self, steps: int, state: int) -> dict[int, Fraction]:
        weights, goals = dict(enumerate(exact_row(self.claim.hits, state))), len(self.claim.goals)
        for node in self._children[state].values() if steps > 1 else ():
            weights[goals + node] = self._entries[node] * self._lower[node]
        return {column: weight for column, weight in weights.items() if weight}

    def along(self, token_ids: list[int]) -> Fraction:
        node, product = 0, Fraction(1)
        try:
            for token in token_ids[:-1]:
                product *= self._entries[node := self._children[node][token]]
            return product * exact_row(self.claim.hits, node)[self.claim.goals.index(token_ids[-1])]
        except (KeyError, ValueError) as error:
            raise ArchiveError("a path leaves the expanded texts") from error


def field_of(claim: Reach | Growing) -> Field:
    return ChainField(claim) if isinstance(claim, Reach) else TreeField(claim)
