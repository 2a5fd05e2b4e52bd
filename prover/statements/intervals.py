"""The statements about windows, flips and folds."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Literal, Self

from prover.statements.dynamics import OrbitFacts
from prover.statements.facts import Facts
from prover.statements.subject import parameter_name
from prover.statements.tokens import least_margin, token_ids
from witnesses import intervals
from witnesses.archive import Archive, ArchiveError
from witnesses.display import Bounds, above, below, box_radius_log2, outward
from witnesses.numbers import Array, Dyadic


def _box(phases: Sequence[intervals.CurveModel], radius: Dyadic) -> int:
    return box_radius_log2(radius.fraction, max(1, phases[0].center.shape[-1]))


def _at_end(phases: Sequence[intervals.CurveModel], side: int) -> list[Array]:
    def center(terms: Array) -> Array:
        if len(terms.shape) != 2 or not terms.shape[0]:
            raise ValueError("a center is not a curve")
        rows = terms.integers().astype(object)
        return Array.of(rows[::2].sum(axis=0) + side * rows[1::2].sum(axis=0), terms.exponent)

    return [center(phase.center) for phase in phases]


def _inward(low: Fraction, high: Fraction, digits: int) -> Bounds | None:
    """Decimals between the two numbers, unless they are too close for that."""
    candidates = ((above(low, count), below(high, count)) for count in range(digits, 18))
    return next((ends for ends in candidates if ends[0] <= ends[1]), None)


def _exact_ends(claim: intervals.Interval) -> Bounds:
    """The ends as floats. Rounding one would put a statement at a value that no audit looks at."""
    if not all(abs(end.fraction) < 2**1000 and end.fraction == float(end) for end in (claim.low, claim.high)):
        raise ArchiveError("the ends of its interval are not binary64 numbers, so they cannot be printed")
    return float(claim.low), float(claim.high)


class WindowFacts(Facts, frozen=True):
    """`orbits` has one entry, which holds at every value of the interval."""

    parameter: str
    parameter_interval: Bounds
    pieces: int
    orbits: list[OrbitFacts]

    @classmethod
    def of(cls, archive: Archive) -> Self:
        claim = archive.claim
        assert isinstance(claim, intervals.Window)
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
            box_radius_log2=box,
            basin_radius_log2=box,
        )
        ends = _inward(claim.low.fraction, claim.high.fraction, 15) or _exact_ends(claim)
        return cls(parameter_name(archive.subject, claim.varied), ends, len(claim.pieces), [orbit])

    def words(self) -> list[str]:
        low, high = self.parameter_interval
        first, *others = self.orbits[0].words()
        return [
            f"For every {self.parameter} from {low} to {high}, {first}",
            *others,
            "  It moves continuously.",
        ]

    @staticmethod
    def centers(archive: Archive) -> list[list[Array]]:
        """The orbit at the two ends."""
        assert isinstance(archive.claim, intervals.Window)
        return [_at_end(archive.claim.pieces[0].phases, -1), _at_end(archive.claim.pieces[-1].phases, 1)]


class BifurcationFacts(Facts, frozen=True):
    """`orbits` and `critical_multipliers` have an entry for each end of the branch."""

    parameter: str
    parameter_interval: Bounds
    orbits: list[OrbitFacts]
    critical_multipliers: list[Bounds]
    other_multipliers_bound: float

    @staticmethod
    def _fields(archive: Archive) -> tuple[str, Bounds, list[OrbitFacts], list[Bounds], float]:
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
                box_radius_log2=_box(claim.phases, claim.radius)
                if isinstance(claim, intervals.Flip)
                else None,
                basin_radius_log2=None,
            )

        return (
            parameter_name(archive.subject, claim.varied),
            outward(claim.low.fraction, claim.high.fraction),
            list(map(orbit, claim.ends)),
            [outward(end.low.fraction, end.high.fraction, 9) for end in claim.ends],
            above(max(end.rest.fraction for end in claim.ends), 3),
        )

    def _ends(self, places: Sequence[str]) -> list[str]:
        lines = [
            f"  {place} it is {orbit.stability}: one multiplier is real and lies in {list(bounds)}."
            for place, orbit, bounds in zip(places, self.orbits, self.critical_multipliers, strict=True)
        ]
        return [
            *lines,
            f"  At both, all other multipliers are at most {self.other_multipliers_bound} in modulus.",
        ]

    @staticmethod
    def centers(archive: Archive) -> list[list[Array]]:
        assert isinstance(archive.claim, intervals.Bifurcation)
        return [_at_end(archive.claim.phases, side) for side in (-1, 1)]


class FlipFacts(BifurcationFacts, frozen=True):
    """`branch_interval` is the exact interval of the branch, whose ends print as the nearest binary64."""

    branch_interval: Bounds

    @classmethod
    def of(cls, archive: Archive) -> Self:
        assert isinstance(archive.claim, intervals.Flip)
        return cls(*cls._fields(archive), _exact_ends(archive.claim))

    def words(self) -> list[str]:
        (low, high), orbit = self.branch_interval, self.orbits[0]
        return [
            f"An orbit of primitive period {orbit.period} has the multiplier −1 at some {self.parameter} "
            f"in {list(self.parameter_interval)}.",
            f"  It exists and moves continuously from {low} to {high}, each read as its nearest binary64.",
            *orbit.token_words(),
            *self._ends([f"At {low}", f"At {high}"]),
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

    def words(self) -> list[str]:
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
            *orbit.token_words(),
            *self._ends(["At one end", "At the other"]),
            "  This says nothing about orbits that are not on the branch.",
        ]
