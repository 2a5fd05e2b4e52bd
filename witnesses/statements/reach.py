"""The statement about reach."""

import functools
from fractions import Fraction
from typing import NamedTuple, Self

import msgspec

from witnesses.archive import Archive, ArchiveError
from witnesses.numbers import Array
from witnesses.records.decoding import Growing
from witnesses.records.forecasts import MAX_WORK, Reach
from witnesses.records.subjects import LanguageModel
from witnesses.statements.display import Bounds, above, below, outward, quoted
from witnesses.statements.facts import Facts
from witnesses.statements.tokens import Quote

DIGITS = 12
SHOWN = 5
CHAIN = (
    "  It starts at the prefix's last token, and each drawn token replaces the one before in the position "
    "after the prefix. This is not ordinary sampling."
)


def check_shapes(claim: Reach) -> None:
    count, columns = len(claim.states), len(claim.goals) + len(claim.states)
    if claim.steps * count**2 > MAX_WORK:
        raise ArchiveError(f"{claim.steps} steps times the square of {count} states exceed {MAX_WORK}")
    shapes, field = (claim.floors.shape, claim.lower.shape, claim.upper.shape), (claim.steps, count)
    if shapes != ((count, columns), field, field) or (
        claim.labels is not None and len(claim.labels) != columns
    ):
        raise ArchiveError("the claim's arrays do not fit its goals, states and steps")


def exact_row(array: Array, index: int) -> list[Fraction]:
    """A row of probabilities."""
    scale, one = 1 << max(0, array.exponent), 1 << max(0, -array.exponent)
    entries = [entry * scale for entry in array.row(index).integers().tolist()]
    if not 0 <= min(entries) <= max(entries) <= one:
        raise ArchiveError("the claim holds a probability that is not between 0 and 1")
    known = {entry: Fraction(entry, one) for entry in set(entries)}
    return [known[entry] for entry in entries]


def probability(claim: Reach | Growing) -> Bounds:
    return outward(exact_row(claim.lower, -1)[0], exact_row(claim.upper, -1)[0], DIGITS)


class Derived(NamedTuple):
    """The bounds of Lemma F4, which the archive does not hold. `first_step` goes by the floors' columns."""

    first_step: dict[int, tuple[Fraction, Fraction]]
    sampler_distance: Fraction | None
    path_floors: list[Fraction]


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


def named(text: str | None, ids: int | list[int], quote: Quote = quoted) -> str:
    return f"{quote(text)} {ids if isinstance(ids, list) else [ids]}" if text else str(ids)


class ReachFacts(Facts, frozen=True):
    """The last three fields are empty until `completed` fills them in."""

    probability: Bounds
    goal_ids: list[int]
    goal_texts: list[str | None]
    steps: int
    sampled: bool  # whether the chain is that of a language model
    states: list[State]
    steered_step: list[SteeredStep] = msgspec.field(default_factory=list)
    sampler_distance: float | None = None
    paths: list[PathFacts] = msgspec.field(default_factory=list)

    @classmethod
    def of(cls, archive: Archive) -> Self:
        claim = archive.claim
        assert isinstance(claim, Reach)
        check_shapes(claim)
        goals, labels, bounds = len(claim.goals), labels_of(claim), functools.cache(outward)
        rows = [
            list(map(bounds, exact_row(claim.lower, n), exact_row(claim.upper, n)))
            for n in range(claim.steps)
        ]
        states = zip(claim.states, labels[goals:], map(list, zip(*rows, strict=True)), strict=True)
        return cls(
            probability=probability(claim),
            goal_ids=claim.goals,
            goal_texts=labels[:goals],
            steps=claim.steps,
            sampled=isinstance(archive.subject, LanguageModel),
            states=[State(token, text, field) for token, text, field in states],
        )

    def completed(self, claim: Reach | Growing, derived: Derived) -> Self:
        ids, labels, (first, distance, floors) = claim.goals + claim.states, labels_of(claim), derived
        return msgspec.structs.replace(
            self,
            steered_step=[
                SteeredStep(ids[j], labels[j], outward(*first[j], DIGITS))
                for j in sorted(first, key=first.__getitem__, reverse=True)
            ],
            sampler_distance=None if distance is None else above(distance, DIGITS),
            paths=[
                PathFacts(path.token_ids, path.text, below(floor, DIGITS))
                for path, floor in zip(claim.paths, floors, strict=True)
            ],
        )

    def title(self, quote: Quote = quoted) -> str:
        return f"bounds on the probability that the one-token chain reaches a goal within {self.steps} steps"

    def opening(self, goals: str, quote: Quote) -> list[str]:
        return [
            f"The chain reaches {goals} within {self.steps} steps with a probability in "
            f"{list(self.probability)}.",
            *([CHAIN] if self.sampled else []),
            f"States expanded: {len(self.states)}. The field with {self.steps} steps left, at the first few:",
            *(
                f"  {_short(s.field[-1])}  from {named(s.text, s.token_id, quote)}"
                for s in self.states[:SHOWN]
            ),
        ]

    def words(self, quote: Quote = quoted) -> list[str]:
        name = functools.partial(named, quote=quote)
        lines = self.opening(" or ".join(map(name, self.goal_texts, self.goal_ids)), quote)
        if self.sampler_distance is not None:
            distance = above(Fraction(self.sampler_distance), 3)
            lines.append("Given that it reaches a goal, its first step has these probabilities:")
            for step in self.steered_step[:SHOWN]:
                lines.append(f"  {_short(step.probability)}  to {name(step.text, step.token_id)}")
            lines.append(
                f"The steered sampler always arrives, and is within {distance} of that law "
                "of paths in total variation."
            )
        if self.paths:
            lines.append("Paths to a goal:")
        for path in self.paths:
            floor = below(Fraction(path.probability_floor), 4)
            lines.append(f"  at least {floor}  {name(path.text, path.token_ids)}")
        return lines


def labels_of(claim: Reach | Growing) -> list[str | None]:
    return list(claim.labels) if claim.labels else [None] * (len(claim.goals) + len(claim.states))


def _short(bounds: Bounds) -> list[float]:
    return list(outward(Fraction(bounds[0]), Fraction(bounds[1]), 4))
