"""The statement about reach."""

import math
from fractions import Fraction
from typing import Self

import msgspec

from prover.statements.facts import Facts
from witnesses.archive import Archive, ArchiveError
from witnesses.display import Bounds, above, below, outward, quoted
from witnesses.forecasts import Reach
from witnesses.numbers import Array
from witnesses.subjects import LanguageModel

SHOWN = 5
CHAIN = (
    "  It starts at the prefix's last token, and each drawn token replaces the one before in the position "
    "after the prefix. This is not ordinary sampling."
)


def _exact(array: Array) -> list[list[Fraction]]:
    unit = Fraction(2) ** array.exponent
    return [[entry * unit for entry in row] for row in array.integers().tolist()]


def probability(claim: Reach) -> Bounds:
    return outward(_exact(claim.lower)[-1][0], _exact(claim.upper)[-1][0])


class Field:
    """The arrays of a claim as exact numbers, and the weights of Lemma F4."""

    def __init__(self, claim: Reach) -> None:
        self.claim, self.ids = claim, claim.goals + claim.states
        shape = claim.steps, len(claim.states)
        shapes = claim.floors.shape, claim.lower.shape, claim.upper.shape
        labelled = claim.labels is None or len(claim.labels) == len(self.ids)
        if shapes != ((len(claim.states), len(self.ids)), shape, shape) or not labelled:
            raise ArchiveError("the claim's arrays do not fit its goals, states and steps")
        self.lower, self.upper = _exact(claim.lower), _exact(claim.upper)
        if not all(0 <= bound <= 1 for row in self.lower + self.upper for bound in row):
            raise ArchiveError("the claim's field is not between 0 and 1")
        self._floors, self._unit = claim.floors.integers(), Fraction(2) ** claim.floors.exponent

    def label(self, column: int) -> str | None:
        return self.claim.labels[column] if self.claim.labels else None

    def floor(self, state: int, column: int) -> Fraction:
        return int(self._floors[state, column]) * self._unit

    def weights(self, steps: int, state: int) -> dict[int, Fraction]:
        """The positive w_n(i, ·), by column."""
        ahead = [Fraction(1)] * len(self.claim.goals) + (self.lower[steps - 2] if steps > 1 else [])
        weights = {column: self.floor(state, column) * h for column, h in enumerate(ahead)}
        return {column: weight for column, weight in weights.items() if weight > 0}

    def along(self, token_ids: list[int]) -> Fraction:
        """The product of the floors along a path from the start."""
        if not set(token_ids) <= set(self.ids) or set(token_ids[:-1]) & set(self.claim.goals):
            raise ArchiveError("a path leaves the expanded states")
        columns = [self.ids.index(token) for token in token_ids]
        rows = [0, *(column - len(self.claim.goals) for column in columns[:-1])]
        return math.prod(map(self.floor, rows, columns), start=Fraction(1))


class State(msgspec.Struct, frozen=True):
    """`field[n − 1]` holds the probability of a goal within the n steps after this state."""

    token_id: int
    text: str | None
    field: list[Bounds]


class SteeredStep(msgspec.Struct, frozen=True):
    token_id: int
    text: str | None
    probability: Bounds


class PathFacts(msgspec.Struct, frozen=True):
    token_ids: list[int]
    text: str | None
    probability_floor: float


def named(text: str | None, ids: int | list[int]) -> str:
    return str(ids) if text is None else f"{quoted(text)} {ids if isinstance(ids, list) else [ids]}"


def _steered(field: Field) -> list[SteeredStep]:
    if min(field.lower[-1][0], field.upper[-1][0]) <= 0:
        return []
    least = {j: w / field.upper[-1][0] for j, w in field.weights(field.claim.steps, 0).items()}
    unplaced = 1 - sum(least.values())
    return [
        SteeredStep(field.ids[j], field.label(j), outward(least[j], least[j] + unplaced))
        for j in sorted(least, key=least.__getitem__, reverse=True)
    ]


class ReachFacts(Facts, frozen=True):
    probability: Bounds
    goal_ids: list[int]
    goal_texts: list[str | None]
    steps: int
    sampled: bool  # whether the chain is that of a language model
    states: list[State]
    steered_step: list[SteeredStep]
    sampler_distance: float | None
    paths: list[PathFacts]

    @classmethod
    def of(cls, archive: Archive) -> Self:
        claim = archive.claim
        assert isinstance(claim, Reach)
        field, goals = Field(claim), len(claim.goals)
        steered, rows = _steered(field), list(zip(field.lower, field.upper, strict=True))
        return cls(
            probability=probability(claim),
            goal_ids=claim.goals,
            goal_texts=[field.label(j) for j in range(goals)],
            steps=claim.steps,
            sampled=isinstance(archive.subject, LanguageModel),
            states=[
                State(token, field.label(goals + i), [outward(low[i], high[i]) for low, high in rows])
                for i, token in enumerate(claim.states)
            ],
            steered_step=steered,
            sampler_distance=above(1 - field.lower[-1][0] / field.upper[-1][0], 3) if steered else None,
            paths=[PathFacts(p.token_ids, p.text, below(field.along(p.token_ids), 4)) for p in claim.paths],
        )

    def words(self) -> list[str]:
        goals = " or ".join(map(named, self.goal_texts, self.goal_ids))
        lines = [
            f"The chain reaches {goals} within {self.steps} steps with a probability in "
            f"{list(self.probability)}.",
            *([CHAIN] if self.sampled else []),
            f"States expanded: {len(self.states)}. The field with {self.steps} steps left, at the first few:",
        ]
        lines += [f"  {_short(s.field[-1])}  from {named(s.text, s.token_id)}" for s in self.states[:SHOWN]]
        if self.steered_step:
            lines.append("Given that it reaches a goal, its first step has these probabilities:")
            for step in self.steered_step[:SHOWN]:
                lines.append(f"  {_short(step.probability)}  to {named(step.text, step.token_id)}")
            lines.append(
                f"The steered sampler always arrives, and is within {self.sampler_distance} of that law "
                "of paths in total variation."
            )
        if self.paths:
            lines.append("Paths to a goal:")
        return lines + [f"  at least {p.probability_floor}  {named(p.text, p.token_ids)}" for p in self.paths]


def _short(bounds: Bounds) -> list[float]:
    return list(outward(Fraction(bounds[0]), Fraction(bounds[1]), 4))
