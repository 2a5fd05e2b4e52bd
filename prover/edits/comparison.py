"""The table that compares a loop in the base model, under an edit and under its control."""

import itertools
from dataclasses import dataclass
from typing import Any

from prover.statements.result import Result
from witnesses.statements.decode import DecodeFacts
from witnesses.statements.display import printable
from witnesses.statements.fate import FateFacts
from witnesses.statements.orbits import OrbitsFacts
from witnesses.statements.tokens import writing

NOT_PROVED = "not proved"
COLUMNS = "", "orbit from the loop's centers", "loop's tokens", "multiplier", "fate of the start"


@dataclass(frozen=True)
class Variant:
    """The proofs for one model: the orbit from the loop's centers, the start's fate and the greedy text."""

    name: str
    orbit: Result[OrbitsFacts]
    fate: Result[FateFacts]
    decode: Result[DecodeFacts]

    def results(self) -> dict[str, Result[Any]]:
        return {"orbit": self.orbit, "fate": self.fate, "decode": self.decode}


def _greedy(result: Result[DecodeFacts]) -> str:
    if result.archive is None:
        return NOT_PROVED
    rest = "" if result.proved else f"; the rest is {NOT_PROVED}"
    return f"{result.facts.outcome()}, with a margin of {result.facts.min_margin}{rest}"


@dataclass(frozen=True)
class Comparison:
    loop_token_ids: list[int | None]
    variants: list[Variant]
    context: int | None  # of the greedy texts

    @property
    def proved(self) -> bool:
        return not self.failures()

    def failures(self) -> list[str]:
        return [
            f"{variant.name}, {kind}: {result.reason}"
            for variant in self.variants
            for kind, result in variant.results().items()
            if not result.proved
        ]

    def keeps_tokens(self, variant: Variant) -> bool | None:
        """Whether the proved orbit writes the loop's tokens, up to a rotation. None without a proof."""
        if not variant.orbit.proved:
            return None
        ids = variant.orbit.facts.orbits[0].token_ids
        return any(ids[i:] + ids[:i] == self.loop_token_ids for i in range(len(ids)))

    def _row(self, variant: Variant) -> list[str]:
        loop, fate = [NOT_PROVED, "-", "-"], NOT_PROVED
        if variant.orbit.proved:
            orbit = variant.orbit.facts.orbits[0]
            floor = "" if orbit.multiplier_floor is None else f"≥ {orbit.multiplier_floor}, "
            loop = [
                f"{orbit.stability}, {writing(orbit.text, orbit.token_ids)}",
                "yes" if self.keeps_tokens(variant) else "no",
                f"{floor}≤ {orbit.multiplier_bound}",
            ]
        if variant.fate.proved:
            facts = variant.fate.facts
            cycle = writing(facts.cycle_text, facts.cycle_token_ids)
            fate = f"{cycle} forever, from step {len(facts.transient_token_ids)} at the latest"
        return [variant.name, *loop, fate]

    def words(self) -> str:
        rows = [list(COLUMNS), *map(self._row, self.variants)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join(itertools.starmap(str.ljust, zip(row, widths, strict=True))).rstrip() for row in rows
        ]
        lines += [
            "",
            "A multiplier is the spectral radius of the monodromy. Bounds alone do not order two of them.",
            "",
            f"Greedy decoding with a context of {self.context} writes after the prompt:"
            if self.context
            else "Ordinary greedy decoding after the prompt writes:",
            *(f"  {variant.name:{widths[0]}}  {_greedy(variant.decode)}" for variant in self.variants),
        ]
        if failures := self.failures():
            lines.append('"Not proved" does not mean that an orbit is gone. The reasons:')
            lines += [f"  {printable(failure)}" for failure in failures]
        return "\n".join(lines)

    def json(self) -> dict[str, Any]:
        return {
            "verdict": "proved" if self.proved else NOT_PROVED,
            "reason": "; ".join(self.failures()) or None,
            "loop_token_ids": self.loop_token_ids,
            "variants": {
                v.name: {"keeps_tokens": self.keeps_tokens(v)}
                | {kind: x.json() for kind, x in v.results().items()}
                for v in self.variants
            },
        }
