"""The statement about where one start ends up."""

from typing import Self, TypeVar

from msgspec.structs import replace

from witnesses.archive import Archive, ArchiveError
from witnesses.numbers import Array
from witnesses.records import claims
from witnesses.statements.display import below, quoted
from witnesses.statements.facts import models_at
from witnesses.statements.orbits import OrbitFacts, OrbitsFacts, surviving, tolerances
from witnesses.statements.tokens import Quote, writing

T = TypeVar("T")


def shortest(transient: list[T], cycle: list[T]) -> tuple[list[T], list[T]]:
    """The shortest opening and loop that spell the same endless sequence as `transient` and `cycle`."""
    period = next(q for q in range(1, len(cycle) + 1) if cycle[q:] + cycle[:q] == cycle)
    count = len(transient)
    while count and transient[count - 1] == cycle[(count - 1 - len(transient)) % period]:
        count -= 1
    return transient[:count], (transient + cycle)[count : count + period]


def start_of(archive: Archive, claim: claims.Fate) -> Array:
    return claim.legs[0].center if claim.legs else models_at(archive, claim.models)[0].center


def transient_tokens(archive: Archive, claim: claims.Fate) -> list[claims.Token | None]:
    """That of each step before the basin."""
    if bool(claim.models) == bool(claim.legs):
        raise ArchiveError("a fate must have either local models or legs")
    if claim.models:
        return [model.token for model in models_at(archive, claim.models)]
    return [leg.tokens[t] if t < len(leg.tokens) else None for leg in claim.legs for t in range(leg.steps)]


class FateFacts(OrbitsFacts, frozen=True):
    fixed_start: bool
    transient_token_ids: list[int | None]
    transient_text: str | None
    transient_min_margin: float | None
    cycle_token_ids: list[int | None]
    cycle_text: str | None
    opening_token_ids: list[int | None]
    opening_text: str | None
    loop_token_ids: list[int | None]
    loop_text: str | None
    logit_tolerance: float | None
    state_tolerance: float | None

    @classmethod
    def of(cls, archive: Archive) -> Self:
        claim = archive.claim
        assert isinstance(claim, claims.Fate)
        orbit, tokens = OrbitFacts.of(archive, claim.orbit), transient_tokens(archive, claim)
        ids, margins = [t.id if t else None for t in tokens], [t.margin.fraction for t in tokens if t]
        cycle = orbit.token_ids[claim.phase :] + orbit.token_ids[: claim.phase]
        (opening, loop), texts = (ids, cycle), (claim.text, claim.cycle_text)
        spelled = claim.shortest or claim.text is None  # or else only the longer texts are saved
        if spelled and None not in ids + cycle:
            opening, loop = shortest(ids, cycle)
            texts = (claim.shortest.opening, claim.shortest.loop) if claim.shortest else (None, None)
        return cls(
            orbits=[orbit],
            fixed_start=claim.fixed_start,
            transient_token_ids=ids,
            transient_text=claim.text,
            transient_min_margin=below(min(margins)) if len(margins) == len(ids) else None,
            cycle_token_ids=cycle,
            cycle_text=claim.cycle_text,
            opening_token_ids=opening,
            opening_text=texts[0],
            loop_token_ids=loop,
            loop_text=texts[1],
            **tolerances(claim.tube),
        )

    def title(self, quote: Quote = quoted) -> str:
        orbit = replace(self.orbits[0], token_ids=self.loop_token_ids, text=self.loop_text)
        return f"{'the fixed' if self.fixed_start else 'a'} start ends on {orbit.title(quote)}"

    def words(self, quote: Quote = quoted) -> list[str]:
        start = "The fixed start" if self.fixed_start else "The start saved in the archive"
        steps, (orbit,) = len(self.transient_token_ids), self.orbits
        lines = [f"{start} converges to the orbit below, and is in its basin ball after {steps} steps."]
        if self.transient_min_margin is not None and orbit.min_margin is not None:
            loop = f"{writing(self.loop_text, self.loop_token_ids, quote)} forever."
            opening = writing(self.opening_text, self.opening_token_ids, quote)
            lines += (
                [f"  It writes {opening},", f"  and then {loop}"]
                if self.opening_token_ids
                else [f"  It writes {loop}"]
            )
            margin = min(self.transient_min_margin, orbit.min_margin)
            lines.append(f"  Each token leads all other logits by at least {margin}.")
            orbit = replace(orbit, min_margin=None)  # so that it does not spell the loop again
        if self.logit_tolerance is not None:
            lines += surviving("that start", "the same", self.logit_tolerance, self.state_tolerance)
        return lines + orbit.words(quote)
