"""The statement about reach under ordinary sampling."""

from typing import Any, Self

import msgspec

from witnesses.archive import Archive, ArchiveError
from witnesses.records.decoding import Growing
from witnesses.sources.generation import SAMPLING
from witnesses.statements.decode import call_options, rule_words
from witnesses.statements.display import outward, quoted
from witnesses.statements.reach import ReachFacts, State, exact_row, labels_of, probability
from witnesses.statements.tokens import Quote


def check_tree(claim: Growing) -> None:
    count, goals = len(claim.states), len(claim.goals)
    rows = {array.shape for array in (claim.entries, claim.misses, claim.lower, claim.upper)}
    labelled = claim.labels is None or len(claim.labels) == goals + count
    if (
        rows != {(1, count)}
        or claim.hits.shape != (count, goals)
        or len(claim.parents) != count
        or not labelled
    ):
        raise ArchiveError("the claim's arrays do not fit its goals and nodes")
    if any(parent >= max(node, 1) for node, parent in enumerate(claim.parents)):
        raise ArchiveError("a node does not come after its parent")


class Node(State, frozen=True):
    """Its `field` has one interval, for the steps that remain. `parent` counts in the list of nodes."""

    parent: int | None


class GrowingFacts(ReachFacts, frozen=True):
    growing: bool = True
    stop_token_ids: list[int] = msgspec.field(default_factory=list)
    generate_options: dict[str, Any] = msgspec.field(default_factory=dict)
    ignored_options: list[str] = msgspec.field(default_factory=list)

    @classmethod
    def of(cls, archive: Archive) -> Self:
        claim = archive.claim
        assert isinstance(claim, Growing)
        check_tree(claim)
        goals, labels = len(claim.goals), labels_of(claim)
        fields = (
            [outward(*ends)]
            for ends in zip(exact_row(claim.lower, 0), exact_row(claim.upper, 0), strict=True)
        )
        return cls(
            probability=probability(claim),
            goal_ids=claim.goals,
            goal_texts=labels[:goals],
            steps=claim.steps,
            sampled=True,
            states=list(map(Node, claim.states, labels[goals:], fields, [None, *claim.parents[1:]])),
            stop_token_ids=claim.generation.stops,
            generate_options=call_options(claim.generation, SAMPLING, do_sample=True, top_k=0),
            ignored_options=claim.generation.ignored,
        )

    def title(self, quote: Quote = quoted) -> str:
        return f"bounds on the probability that ordinary sampling writes a goal within {self.steps} steps"

    def opening(self, goals: str, quote: Quote) -> list[str]:
        ends = f", and a text ends at any of the tokens {self.stop_token_ids}" * bool(self.stop_token_ids)
        return [
            f"Ordinary sampling writes {goals} within {self.steps} steps with a probability in "
            f"{list(self.probability)}.",
            f"  Every token stays in the context{ends}.",
            *rule_words(self.generate_options | {"temperature": "T"}, self.ignored_options),
            f"Texts expanded: {len(self.states)}.",
        ]
