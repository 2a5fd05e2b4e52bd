"""The statement about periodic orbits."""

from fractions import Fraction
from typing import Literal, Self

import msgspec

from witnesses.archive import Archive
from witnesses.numbers import Dyadic
from witnesses.records import claims
from witnesses.records.cells import Graph
from witnesses.statements.display import above, below, box_radius_log2, quoted
from witnesses.statements.facts import Centers, Facts, models_at
from witnesses.statements.tokens import Quote, least_margin, token_ids, writing


def basin_radii(stability: claims.Attracting) -> list[Fraction]:
    """For each phase, the radius of a ball about its center that the orbit attracts (Lemmas 13 and 13a)."""
    floors = [section.floor for section in stability.tube.sections] if stability.tube else stability.radii
    return [max(a.fraction, b.fraction) for a, b in zip(stability.radii, floors, strict=False)]


def holding(box: int, offset: Dyadic) -> int | None:
    """The log2 of a box's radius, if the box holds an orbit that is within `offset` of the centers."""
    return box if offset.fraction <= Fraction(2) ** box else None


def tolerances(tube: claims.Tube | None) -> dict[str, float | None]:
    return {
        "logit_tolerance": below(tube.logit_tolerance.fraction, 3) if tube else None,
        "state_tolerance": below(tube.state_tolerance.fraction, 3) if tube else None,
    }


def surviving(start: str, tokens: str, logit: float, state: float | None) -> list[str]:
    return [
        f"  Any run from within {state} of {start} writes {tokens} tokens forever, if at each step",
        f"    its logits are within {logit} of the exact ones, up to a common shift, and",
        f"    its next state is within {state} of the exact one for those logits, in Euclidean distance.",
    ]


class OrbitFacts(msgspec.Struct, frozen=True):
    period: int
    token_ids: list[int | None]
    text: str | None
    stability: Literal["attracting", "unstable", "undecided"]
    multiplier_bound: float
    multiplier_floor: float | None
    min_margin: float | None
    box_radius_log2: int | None
    basin_radius_log2: int | None
    logit_tolerance: float | None = None
    state_tolerance: float | None = None

    @classmethod
    def of(cls, archive: Archive, orbit: claims.Orbit) -> Self:
        models, stability = models_at(archive, orbit.models), orbit.stability
        dimension = max(1, models[0].center.shape[0])
        box, basin, floor, tube = box_radius_log2(orbit.radius.fraction, dimension), None, None, None
        if isinstance(stability, claims.Attracting):
            basin, tube = box_radius_log2(min(basin_radii(stability)), dimension), stability.tube
            box = max(box, basin)  # a cycle that the orbit attracts is that orbit
        elif isinstance(stability, claims.Unstable):
            floor = below(stability.multiplier_floor.fraction)
        return cls(
            period=len(models),
            token_ids=token_ids(models),
            text=orbit.text,
            stability="attracting" if basin is not None else "undecided" if floor is None else "unstable",
            multiplier_bound=above(orbit.multiplier_bound.fraction),
            multiplier_floor=floor,
            min_margin=least_margin(models),
            box_radius_log2=holding(box, orbit.offset),
            basin_radius_log2=basin,
            **tolerances(tube),
        )

    def token_words(self, quote: Quote = quoted) -> list[str]:
        if self.min_margin is None:
            return []
        return [
            f"  It writes {writing(self.text, self.token_ids, quote)}.",
            f"  Each token leads all other logits by at least {self.min_margin}.",
        ]

    def _kind(self) -> str:
        return "an orbit" if self.stability == "undecided" else f"an {self.stability} orbit"

    def title(self, quote: Quote = quoted) -> str:
        written = (
            "" if self.min_margin is None else f" that writes {writing(self.text, self.token_ids, quote)}"
        )
        return f"{self._kind()} of period {self.period}{written}"

    def words(self, quote: Quote = quoted) -> list[str]:
        lines = [f"F has {self._kind()} of primitive period {self.period}.", *self.token_words(quote)]
        if self.box_radius_log2 is not None:
            lines.append(
                f"  It is the only {self.period}-step cycle with each coordinate of each phase "
                f"within 2^{self.box_radius_log2} of its center."
            )
        lines.append(f"  Every multiplier is at most {self.multiplier_bound} in modulus.")
        if self.multiplier_floor is not None:
            lines.append(f"  Some multiplier is at least {self.multiplier_floor} in modulus.")
        if self.basin_radius_log2 is not None:
            lines.append(
                f"  It attracts every point within 2^{self.basin_radius_log2} of a center in each coordinate."
            )
        if self.logit_tolerance is not None:
            lines += surviving("a center", "the orbit's", self.logit_tolerance, self.state_tolerance)
        if self.stability == "undecided":
            lines.append("  Its stability is not decided.")
        return lines


class OrbitsFacts(Facts, frozen=True):
    orbits: list[OrbitFacts]

    @classmethod
    def of(cls, archive: Archive) -> Self:
        assert isinstance(archive.claim, claims.Orbits)
        return cls([OrbitFacts.of(archive, orbit) for orbit in archive.claim.orbits])

    @staticmethod
    def centers(archive: Archive) -> list[Centers]:
        claim = archive.claim
        assert isinstance(claim, claims.Orbits | claims.Fate | claims.Chaos | Graph)
        orbits = claim.orbits if isinstance(claim, claims.Orbits) else [claim.orbit]
        return [([model.center for model in models_at(archive, orbit.models)], 0) for orbit in orbits]

    def title(self, quote: Quote = quoted) -> str:
        return "; ".join(orbit.title(quote) for orbit in self.orbits)

    def words(self, quote: Quote = quoted) -> list[str]:
        different = [f"These {len(self.orbits)} orbits are different."] if len(self.orbits) > 1 else []
        return [line for orbit in self.orbits for line in orbit.words(quote)] + different
