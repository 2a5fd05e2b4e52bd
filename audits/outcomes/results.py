"""What an audit returns, and its JSON form."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal

import msgspec

from witnesses.archive import Archive
from witnesses.records.claims import Attracting, Orbit
from witnesses.statements.display import above, below, quoted
from witnesses.statements.facts import Facts
from witnesses.statements.orbits import basin_radii
from witnesses.statements.subject import Hypotheses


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
class Audit:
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


@dataclass(frozen=True)
class Placement:
    """The basin ball or the tube that holds a point, or else the ball that it misses by the least."""

    inside: bool
    orbit: int
    phase: int
    distance: Fraction  # from the center, rounded up if inside and down if not
    radius: Fraction  # of a tube, its extent towards the point
    region: Literal["ball", "tube"] = "ball"

    def json(self) -> dict[str, Any]:
        rounded = above if self.inside else below
        return {
            "verdict": "inside" if self.inside else "not proved",
            "region": self.region,
            "orbit": self.orbit,
            "phase": self.phase,
            "distance": rounded(self.distance),
            "distance_in_radii": rounded(self.distance / self.radius),
        }


@dataclass(frozen=True)
class Basin:
    """The audit of an archive's witnesses, and where each given point lies."""

    audit: Audit
    verdict: Literal["inside", "not proved", "consistent", "rejected"]
    reason: str | None = None
    points: list[Placement] = field(default_factory=list)

    def json(self) -> dict[str, Any]:
        outcome = {"verdict": self.verdict, "audit": self.audit.verdict}
        reason = {"reason": self.reason} if self.reason else {}
        return self.audit.json() | outcome | reason | {"points": [point.json() for point in self.points]}
