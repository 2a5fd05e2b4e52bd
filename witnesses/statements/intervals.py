"""The statements about windows, regions, flips and folds."""

import itertools
import math
from collections.abc import Sequence
from decimal import Context
from fractions import Fraction
from typing import Literal, Self

from witnesses.archive import Archive, ArchiveError
from witnesses.numbers import Dyadic
from witnesses.records import intervals
from witnesses.statements.display import Bounds, above, below, box_radius_log2, outward, quoted
from witnesses.statements.facts import Centers, Facts
from witnesses.statements.orbits import OrbitFacts, holding
from witnesses.statements.subject import parameter_name
from witnesses.statements.tokens import Quote, least_margin, token_ids

DIGITS = 15  # of a parameter
Ends = Bounds | tuple[str, str]  # texts hold exact decimals that no binary64 can


def _box(phases: Sequence[intervals.CurveModel], radius: Dyadic) -> int:
    return box_radius_log2(radius.fraction, max(1, phases[0].center.shape[-1]))


def _inward(low: Fraction, high: Fraction, digits: int) -> Bounds | None:
    """Decimals between the two numbers, unless they are too close for that."""
    candidates = ((above(low, count), below(high, count)) for count in range(digits, 18))
    return next((ends for ends in candidates if ends[0] <= ends[1]), None)


def _exact_ends(ends: tuple[Dyadic, Dyadic]) -> Ends:
    """The ends themselves. Rounding one would put a statement at a value that no audit looks at."""
    low, high = (end.fraction for end in ends)
    if all(abs(end) < 2**1000 and end == float(end) for end in (low, high)):
        return float(low), float(high)
    decimal = Context(prec=2000).divide  # which is exact for every scalar of an archive
    return str(decimal(low.numerator, low.denominator)), str(decimal(high.numerator, high.denominator))


def _span(ends: Ends, exact: bool) -> str:
    read = ", each read as its nearest binary64" if exact and isinstance(ends[0], float) else ""
    return f"from {ends[0]} to {ends[1]}{read}"


def _end_centers(first: intervals.Phases, last: intervals.Phases) -> list[Centers]:
    return [([phase.center for phase in first], -1), ([phase.center for phase in last], 1)]


def _throughout(claim: intervals.Region) -> tuple[list[Ends], OrbitFacts]:
    """Sides within those of the box, and what holds of the orbit on all of it."""
    phases = claim.pieces[0].phases
    box = min(_box(phases, piece.radius) for piece in claim.pieces)
    orbit = OrbitFacts(
        period=len(phases),
        token_ids=token_ids(phases),
        text=claim.text,
        stability="attracting",
        multiplier_bound=above(claim.multiplier_bound.fraction),
        multiplier_floor=None,
        min_margin=least_margin([phase for piece in claim.pieces for phase in piece.phases]),
        box_radius_log2=holding(box, max((x.offset for x in claim.pieces), key=lambda x: x.fraction)),
        basin_radius_log2=box,
    )
    return [_inward(a.fraction, b.fraction, DIGITS) or _exact_ends((a, b)) for a, b in claim.box], orbit


def _for_every(names: Sequence[str], sides: Sequence[Ends], orbit: list[str]) -> list[str]:
    def every(name: str, ends: Ends) -> str:
        low, high = ends
        narrow = isinstance(low, float) and float(high) - low <= 8 * math.ulp(low)  # so perhaps not inward
        return f"every {name} {_span(ends, narrow)}"

    return [
        f"For {' and '.join(map(every, names, sides))}, {orbit[0]}",
        *orbit[1:],
        "  It moves continuously.",
    ]


class RegionFacts(Facts, frozen=True):
    """`orbits` has one entry, which holds at every point of the box."""

    parameters: list[str]
    parameter_box: list[Ends]
    pieces: int
    orbits: list[OrbitFacts]

    @classmethod
    def of(cls, archive: Archive) -> Self:
        claim = archive.claim
        assert isinstance(claim, intervals.Region)
        sides, orbit = _throughout(claim)
        cls.centers(archive)  # which refuses pieces that miss a corner
        return cls(
            [parameter_name(archive.subject, x) for x in claim.varied], sides, len(claim.pieces), [orbit]
        )

    @staticmethod
    def centers(archive: Archive) -> list[Centers]:
        """At the corners (low, low), (low, high), (high, low) and (high, high)."""
        claim = archive.claim
        assert isinstance(claim, intervals.Region)

        def at(corner: tuple[int, ...]) -> Centers:
            for piece in claim.pieces:
                sides = zip(piece.box, claim.box, corner, strict=True)
                if all(own[end].fraction == whole[end].fraction for own, whole, end in sides):
                    return [phase.center for phase in piece.phases], tuple(2 * end - 1 for end in corner)
            raise ArchiveError("no piece holds a corner of the box")

        return list(map(at, itertools.product((0, 1), repeat=2)))

    def title(self, quote: Quote = quoted) -> str:
        return f"a region of {' and '.join(self.parameters)} with {self.orbits[0].title(quote)}"

    def words(self, quote: Quote = quoted) -> list[str]:
        return _for_every(self.parameters, self.parameter_box, self.orbits[0].words(quote))


class WindowFacts(Facts, frozen=True):
    """`orbits` has one entry, which holds at every value of the interval."""

    parameter: str
    parameter_interval: Ends
    pieces: int
    orbits: list[OrbitFacts]

    @classmethod
    def of(cls, archive: Archive) -> Self:
        claim = archive.claim
        assert isinstance(claim, intervals.Window)
        (ends,), orbit = _throughout(claim.region())
        return cls(parameter_name(archive.subject, claim.varied), ends, len(claim.pieces), [orbit])

    @staticmethod
    def centers(archive: Archive) -> list[Centers]:
        assert isinstance(archive.claim, intervals.Window)
        return _end_centers(archive.claim.pieces[0].phases, archive.claim.pieces[-1].phases)

    def title(self, quote: Quote = quoted) -> str:
        return f"a window of {self.parameter} with {self.orbits[0].title(quote)}"

    def words(self, quote: Quote = quoted) -> list[str]:
        return _for_every([self.parameter], [self.parameter_interval], self.orbits[0].words(quote))


class BifurcationFacts(Facts, frozen=True):
    """`orbits` and `critical_multipliers` have an entry for each end of the branch.

    Only an event that is proved generic has `coefficients`.
    """

    parameter: str
    parameter_interval: Bounds
    orbits: list[OrbitFacts]
    critical_multipliers: list[Bounds]
    other_multipliers_bound: float
    coefficients: dict[str, Bounds] | None

    @staticmethod
    def _fields(archive: Archive) -> tuple[str, Bounds, list[OrbitFacts], list[Bounds], float, None]:
        claim = archive.claim
        assert isinstance(claim, intervals.Bifurcation)

        def orbit(end: intervals.End) -> OrbitFacts:
            least, most = sorted(abs(bound.fraction) for bound in (end.low, end.high))
            return OrbitFacts(
                period=len(claim.phases),
                token_ids=token_ids(claim.phases),
                text=claim.text,
                stability="unstable" if least > 1 else "attracting",
                multiplier_bound=above(max(most, end.rest.fraction), 12),
                multiplier_floor=below(least, 12) if least > 1 else None,
                min_margin=least_margin(claim.phases),
                box_radius_log2=holding(_box(claim.phases, claim.radius), claim.offset)
                if isinstance(claim, intervals.Flip)
                else None,
                basin_radius_log2=None,
            )

        return (
            parameter_name(archive.subject, claim.varied),
            outward(claim.low.fraction, claim.high.fraction, DIGITS),
            list(map(orbit, claim.ends)),
            [outward(end.low.fraction, end.high.fraction) for end in claim.ends],
            above(max(end.rest.fraction for end in claim.ends), 3),
            None,
        )

    @staticmethod
    def centers(archive: Archive) -> list[Centers]:
        assert isinstance(archive.claim, intervals.Bifurcation)
        return _end_centers(archive.claim.phases, archive.claim.phases)

    def _ends(self, places: Sequence[str]) -> list[str]:
        lines = [
            f"  {place} it is {orbit.stability}: one multiplier is real and lies in {list(bounds)}."
            for place, orbit, bounds in zip(places, self.orbits, self.critical_multipliers, strict=True)
        ]
        return [
            *lines,
            f"  At both, all other multipliers are at most {self.other_multipliers_bound} in modulus.",
        ]


class FlipFacts(BifurcationFacts, frozen=True):
    """`branch_interval` is the exact interval of the branch."""

    branch_interval: Ends

    @classmethod
    def of(cls, archive: Archive) -> Self:
        assert isinstance(archive.claim, intervals.Flip)
        return cls(*cls._fields(archive), _exact_ends((archive.claim.low, archive.claim.high)))

    def title(self, quote: Quote = quoted) -> str:
        return f"a flip of period {self.orbits[0].period} in {self.parameter}"

    def words(self, quote: Quote = quoted) -> list[str]:
        (low, high), orbit = self.branch_interval, self.orbits[0]
        return [
            f"An orbit of primitive period {orbit.period} has the multiplier −1 at some {self.parameter} "
            f"in {list(self.parameter_interval)}.",
            f"  It exists and moves continuously {_span(self.branch_interval, True)}.",
            *orbit.token_words(quote),
            *self._ends([f"At {low}", f"At {high}"]),
            "  The flip is not proved generic.",
            "  This does not say that −1 is passed only once, nor that an orbit of twice the period is born.",
        ]


class FoldFacts(BifurcationFacts, frozen=True):
    """The branch holds two orbits at each parameter value of `two_orbits_interval`."""

    turn: Literal["greatest", "least"]
    two_orbits_interval: Bounds | None

    @classmethod
    def of(cls, archive: Archive) -> Self:
        claim = archive.claim
        assert isinstance(claim, intervals.Fold)
        outer, low, high = claim.outer.fraction, claim.low.fraction, claim.high.fraction
        hair = (high - low) / 2**20  # the end next to the fold is open
        first, last = (outer, low - hair) if outer < low else (high + hair, outer)
        return cls(*cls._fields(archive), "greatest" if outer < low else "least", _inward(first, last, 12))

    def title(self, quote: Quote = quoted) -> str:
        return f"a fold of period {self.orbits[0].period} in {self.parameter}"

    def words(self, quote: Quote = quoted) -> list[str]:
        orbit, two = self.orbits[0], []
        if self.two_orbits_interval:
            low, high = self.two_orbits_interval
            two = [
                f"  For every {self.parameter} from {low} to {high} the branch holds two different orbits."
            ]
        return [
            f"A connected branch of orbits of primitive period {orbit.period} turns round: its {self.turn} "
            f"{self.parameter} lies in {list(self.parameter_interval)}, and there 1 is a multiplier.",
            *two,
            *orbit.token_words(quote),
            *self._ends(["At one end", "At the other"]),
            "  The fold is not proved generic.",
            "  This says nothing about orbits that are not on the branch.",
        ]
