"""The statement about tipping."""

from typing import Self

import msgspec

from witnesses.archive import Archive
from witnesses.records.forecasts import Bracket, Centroid, Forecast, Tipping, Turn
from witnesses.statements.display import Bounds, below, outward, quoted
from witnesses.statements.facts import Facts
from witnesses.statements.tokens import Quote, writing


def _bounds(interval: Bracket) -> Bounds:
    return outward(interval.low.fraction, interval.high.fraction)


def _phrases(centroid: Centroid) -> list[str | list[int]]:
    return [phrase.token_ids if phrase.text is None else phrase.text for phrase in centroid.phrases]


class TurnFacts(msgspec.Struct, frozen=True):
    """`lean` holds C·(D − B), and `tipping_step` ⌈n*⌉."""

    role: str
    content: str | None
    token_id: int | None
    token_text: str | None
    margin: float | None
    lean: Bounds | None
    forecast: Forecast
    log_tipping_step: Bounds | None
    tipping_step: tuple[int, int] | None

    @classmethod
    def of(cls, turn: Turn) -> Self:
        context, delay = turn.context, turn.delay
        return cls(
            role=turn.message.role if turn.message else "prompt",
            content=turn.message.content if turn.message else None,
            token_id=context.token.id if context else None,
            token_text=context.text if context else None,
            margin=below(context.token.margin.fraction) if context else None,
            lean=_bounds(context.lean) if context else None,
            forecast=turn.forecast,
            log_tipping_step=_bounds(delay.log_step) if delay else None,
            tipping_step=delay.steps if delay else None,
        )

    def words(self, quote: Quote = quoted) -> list[str]:
        after = "the prompt" if self.content is None else f"the {self.role}'s {quote(self.content)}"
        lines = [f"After {after}, the forecast is {self.forecast}."]
        if self.lean:
            token = writing(self.token_text, [self.token_id], quote)
            lines.append(f"  The greedy step writes {token}, with a lead of at least {self.margin}.")
            lines.append(f"  C·(D − B) is in {list(self.lean)}.")
        if self.log_tipping_step:
            lines.append(f"  ln n* is in {list(self.log_tipping_step)}.")
        if self.tipping_step:
            least, most = self.tipping_step
            lines.append(f"  The delay ⌈n*⌉ is {least if least == most else f'from {least} to {most}'}.")
        return lines


class TippingFacts(Facts, frozen=True):
    """The first five fields are those of the last turn. `drift` holds B·(D − B)."""

    forecast: Forecast
    log_tipping_step: Bounds | None
    tipping_step: tuple[int, int] | None
    token_id: int | None
    token_text: str | None
    drift: Bounds
    turns: list[TurnFacts]
    desirable: list[str | list[int]]
    undesirable: list[str | list[int]]

    @classmethod
    def of(cls, archive: Archive) -> Self:
        claim = archive.claim
        assert isinstance(claim, Tipping)
        turns = [TurnFacts.of(turn) for turn in claim.turns]
        last = turns[-1]
        return cls(
            forecast=last.forecast,
            log_tipping_step=last.log_tipping_step,
            tipping_step=last.tipping_step,
            token_id=last.token_id,
            token_text=last.token_text,
            drift=_bounds(claim.drift),
            turns=turns,
            desirable=_phrases(claim.desirable),
            undesirable=_phrases(claim.undesirable),
        )

    def title(self, quote: Quote = quoted) -> str:
        after = f" after the last of {len(self.turns)} turns" if len(self.turns) > 1 else ""
        return f"the tipping forecast{after} is {self.forecast}"

    def words(self, quote: Quote = quoted) -> list[str]:
        lines = [line for turn in self.turns for line in turn.words(quote)]
        lines.append(f"B·(D − B) is in {list(self.drift)}.")
        for name, phrases in ("B", self.desirable), ("D", self.undesirable):
            listed = ", ".join(quote(p) if isinstance(p, str) else str(p) for p in phrases)
            lines.append(f"  {name} is the centroid of {listed}.")
        lines.append(
            "  C is that of the prompt and its greedy token. All are residuals before the last layer."
        )
        return [*lines, "This is what the formula gives. It does not say that the forecast comes true."]
