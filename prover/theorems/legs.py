"""A chain of legs holds the trajectory of its first center (Lemma S2)."""

from collections.abc import Sequence

from flint import arb

from prover.arithmetic.balls import ball, balls, exponent_above, length, power, require
from prover.premises.legs import WIDTH, Leg
from prover.runtime.errors import Imprecise
from witnesses.numbers import Array, Dyadic
from witnesses.records import claims

KEPT = 16  # bits of a saved bound
ROOM = 1 + 2.0**-10  # for a checker whose midpoints differ
MARGIN_ROOM = 2.0**-32


def rounded_up(x: arb) -> Dyadic:
    """A short number that is at least every point of a ball that is not negative."""
    grid = exponent_above(x) - KEPT
    return Dyadic(0, 0) if x == 0 else Dyadic(int((x * power(-grid)).upper().ceil().unique_fmpz()), grid)


def chained(
    centers: Sequence[Array], legs: Sequence[tuple[Leg, range, int]], slack: float
) -> tuple[list[claims.Leg], arb]:
    """The records, and how far from the last center the trajectory of the first one ends.

    Each leg comes with its times and the bits that it was to keep. For a checker with rougher Jacobians, each
    step is stated to expand by the factor `slack` more than it is proved to.
    """
    records, radius = [], Dyadic(0, 0)
    for center, following, (leg, times, bits) in zip(centers, centers[1:], legs, strict=False):
        room, dropped = 2 * arb(slack) ** len(times), power(-min(leg.accuracy, bits))
        if not room * leg.peak * (ball(radius) + dropped) <= WIDTH:
            raise Imprecise(
                f"at step {times.start} the trajectory is only known within 2^{radius.exponent + KEPT}, "
                "which is too wide for the steps that follow; try fewer steps or a later start"
            )
        gain, gap = rounded_up(room * leg.gain), length(balls(leg.end) - balls(following))
        defect = rounded_up(2 * ball(gain) * dropped + gap * ROOM)
        tokens = [claims.Token(token, _margin(lead)) for token, lead in leg.tokens]
        records.append(claims.Leg(center, len(times), radius, gain, defect, bits, tokens))
        radius = rounded_up(ball(gain) * ball(radius) + ball(defect))
    return records, ball(radius)


def _margin(lead: float) -> Dyadic:
    """Below a positive lead, however the floats round."""
    require(lead > 2 * MARGIN_ROOM, "a token's lead is too thin")
    return Dyadic.of(lead * (1 - 2.0**-30) - MARGIN_ROOM)
