"""The statement about chaos."""

from typing import Self

from witnesses.archive import Archive
from witnesses.records import claims
from witnesses.statements.display import below, quoted
from witnesses.statements.facts import models_at
from witnesses.statements.orbits import OrbitFacts, OrbitsFacts
from witnesses.statements.tokens import Quote, token_ids, writing


class ChaosFacts(OrbitsFacts, frozen=True):
    entropy_lower_bound: float
    loop_token_ids: list[int | None]
    loop_text: str | None

    @classmethod
    def of(cls, archive: Archive) -> Self:
        claim = archive.claim
        assert isinstance(claim, claims.Chaos)
        models = models_at(archive, [claim.orbit.models[0], *claim.models])
        entropy = below(claim.entropy.fraction, 4)
        return cls([OrbitFacts.of(archive, claim.orbit)], entropy, token_ids(models), claim.text)

    def title(self, quote: Quote = quoted) -> str:
        return f"a chaotic invariant set, and {super().title(quote)}"

    def words(self, quote: Quote = quoted) -> list[str]:
        saddle = self.orbits[0]
        lines = [
            f"F is chaotic on a compact invariant set: its topological entropy is at least "
            f"{self.entropy_lower_bound} nats per step.",
            f"  For every infinite sequence of the letters A and B, some start follows a loop of length "
            f"{saddle.period} for each A and one of length {len(self.loop_token_ids)} for each B.",
        ]
        if any(token is not None for token in self.loop_token_ids):
            lines.append(f"  A writes {writing(saddle.text, saddle.token_ids, quote)}.")
            lines.append(f"  B writes {writing(self.loop_text, self.loop_token_ids, quote)}.")
        lines.append("  This is about an invariant set. It says nothing about typical starts.")
        return [*lines, "Loop A follows this orbit:", *super().words(quote)]
