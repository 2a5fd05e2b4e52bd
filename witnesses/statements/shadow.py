"""The statement that an exact trajectory stays near a run."""

from typing import Self

from witnesses.archive import Archive, ArchiveError
from witnesses.records import claims
from witnesses.statements.display import above, below, quoted
from witnesses.statements.facts import Centers, Facts
from witnesses.statements.tokens import Quote, writing


def _claim(archive: Archive) -> claims.Shadow:
    claim = archive.claim
    assert isinstance(claim, claims.Shadow)
    if len(claim.run.shape) != 2 or claim.run.shape[0] != 1 + sum(leg.steps for leg in claim.legs):
        raise ArchiveError("the run does not have one state more than the legs have steps")
    return claim


class ShadowFacts(Facts, frozen=True):
    steps: int
    fixed_start: bool
    distance: float
    token_ids: list[int] | None
    text: str | None
    min_margin: float | None

    @classmethod
    def of(cls, archive: Archive) -> Self:
        claim = _claim(archive)
        tokens = [token for leg in claim.legs for token in leg.tokens]
        return cls(
            steps=claim.run.shape[0] - 1,
            fixed_start=claim.fixed_start,
            distance=above(claim.distance.fraction, 3),
            token_ids=[token.id for token in tokens] or None,
            text=claim.text,
            min_margin=below(min(token.margin.fraction for token in tokens)) if tokens else None,
        )

    @staticmethod
    def centers(archive: Archive) -> list[Centers]:
        """The run."""
        run = _claim(archive).run
        return [([run.row(index) for index in range(run.shape[0])], 0)]

    def title(self, quote: Quote = quoted) -> str:
        return f"an exact trajectory stays within {self.distance} of a run of {self.steps} steps"

    def words(self, quote: Quote = quoted) -> list[str]:
        lines = [
            f"An exact trajectory of F stays within {self.distance} of the run saved in the archive, "
            f"for all its {self.steps} steps.",
            f"  {'The run begins at the fixed start. ' * self.fixed_start}"
            "The trajectory has a start of its own, which is also within that Euclidean distance.",
        ]
        if self.token_ids:
            lines.append(f"  It writes {writing(self.text, self.token_ids, quote)}.")
            lines.append(f"  Each token leads all other logits by at least {self.min_margin}.")
        return lines
