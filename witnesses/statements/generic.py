"""The statements about generic flips, folds and cusps."""

from decimal import Context
from fractions import Fraction
from typing import Any, Self

from witnesses.archive import Archive, ArchiveError
from witnesses.records.generic import Generic
from witnesses.statements.display import Bounds, above, below, outward, quoted
from witnesses.statements.facts import Centers, Facts
from witnesses.statements.intervals import DIGITS, FlipFacts, FoldFacts
from witnesses.statements.orbits import OrbitFacts
from witnesses.statements.subject import parameter_name
from witnesses.statements.tokens import Quote, least_margin, token_ids

NAMES = {"flip": ["c", "speed"], "fold": ["a", "b"], "cusp": ["c", "determinant"]}  # of the coefficients
NEAR = Fraction(1, 10**9)  # any distance serves, since the orbits are described as they near the event


def _claim(archive: Archive) -> Generic:
    claim = archive.claim
    assert isinstance(claim, Generic)
    count = 1 + (claim.event == "cusp")
    if claim.parameters.shape != (count,) or len(claim.varied) != count:
        raise ArchiveError(f"a {claim.event} does not have {count} parameters")
    if sorted(claim.coefficients) != NAMES[claim.event]:
        raise ArchiveError(f"the coefficients of a {claim.event} are not {' and '.join(NAMES[claim.event])}")
    return claim


def _box(claim: Generic) -> list[tuple[Fraction, Fraction]]:
    unit, offset = Fraction(2) ** claim.parameters.exponent, claim.offset.fraction
    return [(n * unit - offset, n * unit + offset) for n in claim.parameters.integers().tolist()]


def _coefficients(claim: Generic) -> dict[str, Bounds]:
    return {name: outward(low.fraction, high.fraction) for name, (low, high) in claim.coefficients.items()}


def _orbit(claim: Generic, stability: Any) -> OrbitFacts:
    return OrbitFacts(
        period=len(claim.models),
        token_ids=token_ids(claim.models),
        text=claim.text,
        stability=stability,
        multiplier_bound=above(1 + NEAR, 12) if stability == "unstable" else 1.0,
        multiplier_floor=1.0 if stability == "unstable" else None,
        min_margin=least_margin(claim.models),
        box_radius_log2=None,
        basin_radius_log2=None,
    )


def _fields(archive: Archive, critical: int, first: int) -> dict[str, Any]:
    """Of the orbits on two sides of the event. The first is unstable if `first` is 1, and attracts if −1."""
    claim = _claim(archive)
    ends = [sorted((Fraction(critical), critical * (1 + side * NEAR))) for side in (first, -first)]
    return {
        "parameter": parameter_name(archive.subject, claim.varied[0]),
        "parameter_interval": outward(*_box(claim)[0], DIGITS),
        "orbits": [_orbit(claim, "unstable" if side > 0 else "attracting") for side in (first, -first)],
        "critical_multipliers": [(below(low, 12), above(high, 12)) for low, high in ends],
        "other_multipliers_bound": _rest(claim),
        "coefficients": _coefficients(claim),
    }


def _rest(claim: Generic) -> float:
    return above(claim.rest.fraction, 3 if claim.rest.fraction < 0.99 else DIGITS)


def _centers(archive: Archive, count: int) -> list[Centers]:
    return [([model.center for model in _claim(archive).models], 0)] * count


def _positive(coefficients: dict[str, Bounds] | None, *names: str) -> bool:
    """Whether the product of these coefficients is."""
    assert coefficients
    return sum(coefficients[name][0] < 0 for name in names) % 2 == 0


def _critical(facts: Any, multiplier: str, form: str, quote: Quote) -> list[str]:
    enclosed = " and ".join(f"{name} in {list(ends)}" for name, ends in facts.coefficients.items())
    return [
        *facts.orbits[0].token_words(quote),
        f"  There {multiplier} is a simple multiplier, and all others are at most "
        f"{facts.other_multipliers_bound} in modulus.",
        f"  Its normal form {form} has {enclosed}.",
    ]


class GenericFlipFacts(FlipFacts, frozen=True):
    """`orbits` and `critical_multipliers` hold for all values near enough below the flip, and above it."""

    @classmethod
    def of(cls, archive: Archive) -> Self:
        claim, decimal = _claim(archive), Context(prec=4000).divide  # which is exact for an archive's numbers
        low, high = (str(decimal(end.numerator, end.denominator)) for end in _box(claim)[0])
        rising = claim.coefficients["speed"][0].mantissa > 0
        return cls(**_fields(archive, -1, -1 if rising else 1), branch_interval=(low, high))

    @staticmethod
    def centers(archive: Archive) -> list[Centers]:
        return _centers(archive, 2)

    def title(self, quote: Quote = quoted) -> str:
        return f"a generic flip of period {self.orbits[0].period} in {self.parameter}"

    def words(self, quote: Quote = quoted) -> list[str]:
        period, (lower, upper) = self.orbits[0].period, self.orbits
        born = "an attracting" if _positive(self.coefficients, "c") else "an unstable"
        side = "above" if _positive(self.coefficients, "c", "speed") else "below"
        return [
            f"An orbit of primitive period {period} has a generic flip at some {self.parameter} "
            f"in {list(self.parameter_interval)}.",
            *_critical(self, "−1", "η′ = −(1 + speed · ε) η + c η³", quote),
            f"  So the orbit is {lower.stability} just below that value and {upper.stability} just above it.",
            f"  Just {side} it, {born} orbit of primitive period {2 * period} branches off.",
            "  These hold in some neighbourhood of the flip, whose size is not claimed.",
        ]


class GenericFoldFacts(FoldFacts, frozen=True):
    """`orbits` and `critical_multipliers` hold for the two orbits at all values near enough to the fold."""

    @classmethod
    def of(cls, archive: Archive) -> Self:
        fields = _fields(archive, 1, -1)
        greatest = _positive(fields["coefficients"], "a", "b")
        return cls(**fields, turn="greatest" if greatest else "least", two_orbits_interval=None)

    @staticmethod
    def centers(archive: Archive) -> list[Centers]:
        return _centers(archive, 2)

    def title(self, quote: Quote = quoted) -> str:
        return f"a generic fold of period {self.orbits[0].period} in {self.parameter}"

    def words(self, quote: Quote = quoted) -> list[str]:
        two, none = ("below", "above") if self.turn == "greatest" else ("above", "below")
        return [
            f"An orbit of primitive period {self.orbits[0].period} has a generic fold "
            f"at some {self.parameter} in {list(self.parameter_interval)}.",
            *_critical(self, "1", "u′ = u + a ε + b u²", quote),
            f"  So just {two} that value exactly two such orbits lie near it, and just {none} it none.",
            "  One of the two attracts, and the other is unstable.",
            "  These hold in some neighbourhood of the fold, whose size is not claimed.",
        ]


class CuspFacts(Facts, frozen=True):
    """`orbits` has one entry, for the orbit at the cusp."""

    parameters: list[str]
    parameter_box: list[Bounds]
    orbits: list[OrbitFacts]
    other_multipliers_bound: float
    coefficients: dict[str, Bounds]

    @classmethod
    def of(cls, archive: Archive) -> Self:
        claim = _claim(archive)
        names = [parameter_name(archive.subject, varied) for varied in claim.varied]
        box = [outward(low, high, DIGITS) for low, high in _box(claim)]
        return cls(names, box, [_orbit(claim, "undecided")], _rest(claim), _coefficients(claim))

    @staticmethod
    def centers(archive: Archive) -> list[Centers]:
        return _centers(archive, 1)

    def title(self, quote: Quote = quoted) -> str:
        return f"a generic cusp of period {self.orbits[0].period} in {' and '.join(self.parameters)}"

    def words(self, quote: Quote = quoted) -> list[str]:
        pairs = zip(self.parameters, self.parameter_box, strict=True)
        place = " and ".join(f"{name} in {list(ends)}" for name, ends in pairs)
        two, one = ("unstable", "attracting")[:: 1 if _positive(self.coefficients, "c") else -1]
        return [
            f"An orbit of primitive period {self.orbits[0].period} has a generic cusp at some {place}.",
            *_critical(self, "1", "u′ = u + β₁ + β₂ u + c u³", quote),
            "  The determinant is that of (β₁, β₂) by the two parameters. So two curves of folds meet there.",
            f"  In the wedge between them exactly three such orbits lie near it, two {two} and one {one}.",
            f"  Outside the wedge there is one, which is {two}.",
            "  These hold in some neighbourhood of the cusp, whose size is not claimed.",
        ]


class GenericFacts:
    @staticmethod
    def of(archive: Archive) -> Facts:
        kinds: dict[str, type[Facts]] = {
            "flip": GenericFlipFacts,
            "fold": GenericFoldFacts,
            "cusp": CuspFacts,
        }
        return kinds[_claim(archive).event].of(archive)
