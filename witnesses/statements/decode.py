"""The statement about greedy decoding."""

from fractions import Fraction
from typing import Any, Self

import msgspec

from witnesses.archive import Archive, ArchiveError
from witnesses.records.decoding import Decode, Generation
from witnesses.sources.generation import GREEDY
from witnesses.statements.display import Bounds, below, outward, quoted
from witnesses.statements.facts import Facts
from witnesses.statements.reach import named
from witnesses.statements.tokens import Quote, writing


def call_options(generation: Generation, neutral: dict[str, Any], **always: Any) -> dict[str, Any]:
    """The arguments with which `generate` follows the theorem's rule."""
    if not set(generation.ignored) <= neutral.keys():
        raise ArchiveError("the claim names an unknown option of generation")
    return always | {key: neutral[key] for key in generation.ignored}


def rule_words(options: dict[str, Any], ignored: list[str]) -> list[str]:
    call = ", ".join(f"{key}={value}" for key, value in options.items())
    warning = f"  The model's files set {', '.join(ignored)}, which this theorem does not apply."
    return [
        f"  Given the logits, transformers chooses by this rule in generate({call}).",
        *[warning] * bool(ignored),
    ]


class ThinnestStep(msgspec.Struct, frozen=True):
    """`lead` holds the amount by which the token's logit exceeds the rival's."""

    step: int
    token_id: int
    text: str | None
    rival_id: int
    rival_text: str | None
    lead: Bounds


class DecodeFacts(Facts, frozen=True):
    token_ids: list[int]
    text: str | None
    margins: list[float]
    min_margin: float
    logit_tolerance: float
    thinnest: ThinnestStep
    context: int | None
    ended: bool
    stop_token_ids: list[int]
    transient_token_ids: list[int] | None
    transient_text: str | None
    cycle_token_ids: list[int] | None
    cycle_text: str | None
    generate_options: dict[str, Any]
    ignored_options: list[str]

    @classmethod
    def of(cls, archive: Archive) -> Self:
        claim = archive.claim
        assert isinstance(claim, Decode)
        ids, margins = [token.id for token in claim.tokens], [token.margin.fraction for token in claim.tokens]
        thin, loop, stops = claim.thinnest, claim.loop, claim.generation.stops
        if thin.step >= len(ids) or (loop and loop.start + loop.period > len(ids)):
            raise ArchiveError("the claim names a step that it does not hold")
        lead = outward(margins[thin.step], thin.ceiling.fraction, 8)
        return cls(
            token_ids=ids,
            text=claim.text,
            margins=list(map(below, margins)),
            min_margin=below(min(margins)),
            logit_tolerance=below(min(margins) / 2 * (1 - Fraction(1, 2**40))),  # strictly less than half
            thinnest=ThinnestStep(thin.step, ids[thin.step], thin.text, thin.rival, thin.rival_text, lead),
            context=claim.context,
            ended=ids[-1] in stops,
            stop_token_ids=stops,
            transient_token_ids=ids[: loop.start] if loop else None,
            transient_text=loop.transient_text if loop else None,
            cycle_token_ids=ids[loop.start : loop.start + loop.period] if loop else None,
            cycle_text=loop.cycle_text if loop else None,
            generate_options=call_options(claim.generation, GREEDY, do_sample=False),
            ignored_options=claim.generation.ignored,
        )

    def title(self, quote: Quote = quoted) -> str:
        rule = "greedy decoding" + f" with a context of {self.context}" * bool(self.context)
        if self.cycle_token_ids:
            return f"{rule} repeats {writing(self.cycle_text, self.cycle_token_ids, quote)} forever"
        return f"the first {len(self.token_ids)} tokens of {rule}"

    def outcome(self, quote: Quote = quoted) -> str:
        """What is written, in one clause."""
        if not self.cycle_token_ids:
            return writing(self.text, self.token_ids, quote) + ", and ends" * self.ended
        loop = f"{writing(self.cycle_text, self.cycle_token_ids, quote)} forever"
        if not self.transient_token_ids:
            return loop
        return f"{writing(self.transient_text, self.transient_token_ids, quote)}, and then {loop}"

    def words(self, quote: Quote = quoted) -> list[str]:
        thin, lines = self.thinnest, [f"Greedy decoding writes {self.outcome(quote)}."]
        if self.context:
            lines.append(
                f"  At each step the model reads the prefix and the last {self.context} tokens afresh."
            )
        if not (self.cycle_token_ids or self.ended):
            lines.append(f"  Nothing is claimed beyond these {len(self.token_ids)} tokens.")
        return [
            *lines,
            f"  Each token leads all other logits by at least {self.min_margin}.",
            f"  By the proved margins the thinnest step is {thin.step}, from 0, "
            f"where {named(thin.text, thin.token_id, quote)} "
            f"leads {named(thin.rival_text, thin.rival_id, quote)} by at most {thin.lead[1]}.",
            f"  Any run writes the same if its logits are within {self.logit_tolerance} of the exact ones, "
            "up to a common shift.",
            *rule_words(self.generate_options, self.ignored_options)[bool(self.context) :],
        ]
