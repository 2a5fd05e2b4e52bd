"""What an audit returns, with what a pass has not checked, and its JSON form."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal

import msgspec
from gmpy2 import mpq

from witnesses.archive import Archive
from witnesses.records.claims import Attracting, Orbit
from witnesses.records.subjects import Formula, LanguageModel, Source
from witnesses.statements.display import above, below, quoted
from witnesses.statements.facts import Facts
from witnesses.statements.orbits import basin_radii
from witnesses.statements.shown import Shown
from witnesses.statements.subject import Hypotheses, source_name

MAX_REASON = 600  # characters, since a reason may quote the archive
FLOATS = "That any floating-point run keeps within a tolerance, or follows the exact map."
TUBES = "The tolerances, and the tubes that prove them, from which the basin radii may come."
AFTER_FORMULA = (
    "That the formula is the map that its name suggests.",
    "That any floating-point run follows the exact map.",
)


@dataclass(frozen=True)
class OrbitFacts:
    """What was checked about one orbit. Radii are Euclidean."""

    models: list[int]  # none if the claim holds curve models
    period: int
    dimension: int
    token_ids: list[int] | None
    text: str | None
    stability: str
    multiplier_bound: Fraction
    min_margin: Fraction | None
    radius: Fraction | None  # within which the orbit is unique
    basin_radii: list[Fraction]
    contraction: Fraction | None  # per period, in the adapted norm of Lemma 13, on its sets
    tube: bool = False

    @staticmethod
    def of(
        cycle: Sequence[Any], text: str | None, stability: str, bound: Fraction, radius: Fraction | None
    ) -> "OrbitFacts":
        """Of a cycle of saved local models or curve models."""
        tokens = [model.token for model in cycle if model.token]
        ids = [token.id for token in tokens] if len(tokens) == len(cycle) else None
        margin = min(token.margin.fraction for token in tokens) if ids else None
        size = cycle[0].center.shape[-1]
        return OrbitFacts([], len(cycle), size, ids, text, stability, bound, margin, radius, [], None)

    @staticmethod
    def of_orbit(archive: Archive, orbit: Orbit) -> "OrbitFacts":
        cycle, claim = [archive.models[index] for index in orbit.models], orbit.stability
        stated = str(claim.__struct_config__.tag), orbit.multiplier_bound.fraction, orbit.radius.fraction
        facts = replace(OrbitFacts.of(cycle, orbit.text, *stated), models=orbit.models)
        if not isinstance(claim, Attracting):
            return facts
        contraction = claim.contraction.fraction
        return replace(facts, basin_radii=basin_radii(claim), contraction=contraction, tube=bool(claim.tube))

    def json(self) -> dict[str, Any]:
        """The keys that the auditor adds to those of the statement."""
        return {
            "token_ids": self.token_ids,
            "basin_radii": [below(radius) for radius in self.basin_radii],
            "contraction": None if self.contraction is None else above(self.contraction),
            "contraction_norm": None if self.contraction is None else "adapted",
        }


@dataclass(frozen=True)
class Theorem:
    """A claim that has been checked. `facts` states it, and `extras` holds the auditor's own JSON keys."""

    kind: str
    orbits: list[OrbitFacts]
    facts: Facts
    extras: Mapping[str, Any] = field(default_factory=dict)

    def json(self) -> dict[str, Any]:
        stated = json.loads(json.dumps({**msgspec.to_builtins(self.facts), **self.extras}))  # tuples to lists
        pairs = zip(stated.get("orbits", []), self.orbits, strict=True)
        return {"kind": self.kind, **stated, "orbits": [keys | orbit.json() for keys, orbit in pairs]}


@dataclass(frozen=True)
class Audit(Shown):
    """The verdict on one archive: the reason if it is rejected, and else the theorem and its limits."""

    path: Path
    verdict: Literal["verified", "consistent", "rejected"]
    reason: str | None = None
    theorem: Theorem | None = None
    hypotheses: Hypotheses | None = None
    not_checked: list[str] = field(default_factory=list)

    def quote(self, text: str) -> str:
        """A text that stands for tokens, which only the checkpoint's tokenizer can confirm."""
        return quoted(text) if self.verdict == "verified" else f"{quoted(text)} [text not checked]"

    def lines(self) -> Iterator[str]:
        """The verdict on one line. After a pass, the theorem, its hypotheses and its limits, all indented."""
        if not (self.theorem and self.hypotheses):
            yield f"{self.path}: rejected: {(self.reason or '')[:MAX_REASON]}"
            return
        facts = self.theorem.facts
        given = "" if self.verdict == "verified" else ", if the saved bounds are true"
        yield f"{self.path}: {self.verdict}: {facts.title(self.quote)}"
        for heading, lines in (
            (f"Theorem{given}", facts.words(self.quote)),
            ("Hypotheses", self.hypotheses.words(self.quote)),
            ("Not checked", self.not_checked),
        ):
            yield f"  {heading}:"
            yield from (f"    {line}" for line in lines)

    def _shown(self) -> list[str]:
        return list(self.lines())

    def json(self) -> dict[str, Any]:
        head = {"archive": str(self.path), "verdict": self.verdict}
        if not (self.theorem and self.hypotheses):
            return head | {"reason": self.reason}
        return {
            **head,
            **self.theorem.json(),
            "subject": self.hypotheses.json(),
            "statement": self.theorem.facts.words(self.quote),
            "hypotheses": self.hypotheses.words(self.quote),
            "not_checked": self.not_checked,
        }


def fraction(x: mpq) -> Fraction:
    return Fraction(int(x.numerator), int(x.denominator))


def consistent(path: Path, archive: Archive, theorem: Theorem) -> Audit:
    limits = after_first_level(archive, any(orbit.tube for orbit in theorem.orbits))
    return Audit(path, "consistent", None, theorem, Hypotheses.of(archive), limits)


def after_first_level(archive: Archive, tubes: bool = False) -> list[str]:
    if isinstance(archive.subject, Formula):
        return ["That the formula satisfies the saved bounds.", *AFTER_FORMULA]
    if not isinstance(archive.subject, LanguageModel):
        return ["That the map of that name satisfies the saved bounds."]
    return [
        "The hypotheses, and the model's name and hashes. Everything was rechecked from the saved bounds, "
        "not from the checkpoint.",
        "That those bounds hold for the model, with its tokens, their leads and any fixed start.",
        *([TUBES] if tubes else []),
        "That any text or prompt is that of its token ids.",
        FLOATS,
    ]


def after_second_level(archive: Archive, model: str | Path | None, adapter: str | Path | None) -> list[str]:
    """`model` and `adapter` are what the caller gave in place of the archive's own."""
    subject = archive.subject
    assert isinstance(subject, LanguageModel)
    sources = ("model", subject.checkpoint, model), ("adapter", subject.adapter, adapter)
    return [*(_name(role, source, given) for role, source, given in sources if source), FLOATS]


def _name(role: str, source: Source, given: str | Path | None) -> str:
    # Was the hub, or its cache, asked for the very name and revision that the archive states?
    if source.place == "hub" and (given is None or (given == source.name and not os.path.isdir(given))):
        return f"Who published that revision of the {role}."
    name = quoted(source_name(source)) + " and revision" * bool(source.revision)
    return f"The {role}'s name {name}. Only the hashes of its files were compared."
