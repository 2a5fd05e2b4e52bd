"""What an audit returns, and its JSON form."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal

from witnesses.display import above, below, box_radius_log2

DIGITS = 12  # of the bounds of a forecast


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
    contraction: Fraction | None

    def json(self) -> dict[str, Any]:
        basin = box_radius_log2(min(self.basin_radii), self.dimension) if self.basin_radii else None
        return {
            "period": self.period,
            "token_ids": self.token_ids,
            "text": self.text,
            "stability": self.stability,
            "multiplier_bound": above(self.multiplier_bound),
            "min_margin": None if self.min_margin is None else below(self.min_margin),
            "box_radius_log2": None if self.radius is None else box_radius_log2(self.radius, self.dimension),
            "basin_radius_log2": basin,
            "basin_radii": [below(radius) for radius in self.basin_radii],
            "contraction": None if self.contraction is None else above(self.contraction),
        }


@dataclass(frozen=True)
class Theorem:
    """A claim that has been checked. `summary` and `details` hold the words and JSON keys of its kind."""

    kind: str
    orbits: list[OrbitFacts]
    summary: str = ""
    details: Mapping[str, Any] = field(default_factory=dict)

    def json(self) -> dict[str, Any]:
        return {"kind": self.kind, "orbits": [orbit.json() for orbit in self.orbits], **self.details}


@dataclass(frozen=True)
class Audit:
    """The verdict on one archive, with the reason if it is rejected and the theorem if it is not."""

    path: Path
    verdict: Literal["verified", "consistent", "rejected"]
    reason: str | None = None
    theorem: Theorem | None = None

    def json(self) -> dict[str, Any]:
        outcome = self.theorem.json() if self.theorem else {"reason": self.reason}
        return {"archive": str(self.path), "verdict": self.verdict, **outcome}


@dataclass(frozen=True)
class Placement:
    """The basin ball that holds a point, or else the one that it misses by the smallest factor."""

    inside: bool
    orbit: int
    phase: int
    distance: Fraction  # from the center, rounded up if inside and down if not
    radius: Fraction

    def json(self) -> dict[str, Any]:
        rounded = above if self.inside else below
        return {
            "verdict": "inside" if self.inside else "not proved",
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
