"""The statement about where one start ends up."""

from typing import Self

from witnesses.archive import Archive
from witnesses.records import claims
from witnesses.statements.display import quoted
from witnesses.statements.facts import models_at
from witnesses.statements.orbits import OrbitFacts, OrbitsFacts, surviving, tolerances
from witnesses.statements.tokens import Quote, least_margin, token_ids, writing


class FateFacts(OrbitsFacts, frozen=True):
    fixed_start: bool
    transient_token_ids: list[int | None]
    transient_text: str | None
    transient_min_margin: float | None
    cycle_token_ids: list[int | None]
    cycle_text: str | None
    logit_tolerance: float | None
    state_tolerance: float | None

    @classmethod
    def of(cls, archive: Archive) -> Self:
        claim = archive.claim
        assert isinstance(claim, claims.Fate)
        orbit, models = OrbitFacts.of(archive, claim.orbit), models_at(archive, claim.models)
        cycle = orbit.token_ids[claim.phase :] + orbit.token_ids[: claim.phase]
        return cls(
            [orbit],
            claim.fixed_start,
            token_ids(models),
            claim.text,
            least_margin(models),
            cycle,
            claim.cycle_text,
            **tolerances(claim.tube),
        )

    def title(self, quote: Quote = quoted) -> str:
        return f"{'the fixed' if self.fixed_start else 'a'} start ends on {super().title(quote)}"

    def words(self, quote: Quote = quoted) -> list[str]:
        start = "The fixed start" if self.fixed_start else "The start saved in the archive"
        steps = len(self.transient_token_ids)
        lines = [f"{start} converges to the orbit below, and is in its basin ball after {steps} steps."]
        if self.transient_min_margin is not None:
            lines.append(f"  It writes {writing(self.transient_text, self.transient_token_ids, quote)},")
            lines.append(f"  and then {writing(self.cycle_text, self.cycle_token_ids, quote)} forever.")
        if self.logit_tolerance is not None:
            lines += surviving("that start", "the same", self.logit_tolerance, self.state_tolerance)
        return lines + super().words(quote)
