"""`certify window`, and what `certify region` shares with it."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from fractions import Fraction

import numpy as np

from prover.arithmetic.balls import require
from prover.certify.branches import Effort, FamilyJob, Request
from prover.certify.memory import is_small
from prover.maps.protocol import Family
from prover.model.problem import Problem
from prover.runtime.errors import BadInput, NotProved, check_number
from prover.search.collocation import RESOLVED_BITS, FloatCurve, across
from prover.search.given import Points
from prover.search.marching import Walker, guesser
from prover.statements.result import Result
from prover.theorems import window
from prover.theorems.branches import Phase
from witnesses.numbers import Array, Dyadic
from witnesses.records.intervals import MAX_PIECES, Region, Tile, Window
from witnesses.statements.display import above, below
from witnesses.statements.intervals import WindowFacts

EFFORT = Effort(value_bits=96, jacobian_bits=32)
DIGITS = 15  # of the interval's ends, which are rounded outward
FIRST_REACH = 0.125  # of a window that is not given, on each side and relative to max(1, the parameter)
SINGLE_DEGREE = 48  # the most for such a window's centers
ROUGH_HALVINGS = 2  # of the stride that meets an obstacle, if that only leads to a refusal
CLEAR = 0.75  # how much of the way to an obstacle a refusal suggests
MOST_FAILURES = 6  # pieces that may fail in the proof itself; each costs as much as one that is proved
FINEST = 2.0**-12  # piece, relative to the interval

Box = Sequence[tuple[float, float]]


class Pieces:
    """The pieces that are proved so far."""

    def __init__(self, job: FamilyJob, effort: Effort) -> None:
        self.job, self.effort = job, effort
        self.proved: list[Tile] = []
        self.multiplier_bound = 0.0

    def fitted(self, box: Box, guess: Callable[..., np.ndarray]) -> FloatCurve:
        with self.job.workers.bar("Fitting the branch", RESOLVED_BITS) as advance:
            still = self.job.still(len(guess(*(low for low, _ in box))))
            return across(self.job.map.step, box, guess, advance, still)

    def piece(self, curve: FloatCurve, box: Box) -> Tile:
        def theorem(phases: list[Phase], _: Array) -> tuple[Tile, float]:
            self.job.require_tokens([phase.record for phase in phases], "phase")
            return window.piece(phases, *box)

        request = Request(curve, box[0], second=box[1] if len(box) > 1 else None)
        new, bound = self.job.proved(request, self.effort, theorem)
        self.multiplier_bound = max(self.multiplier_bound, bound)
        return new

    def claim(self) -> Region:
        """About the box that they fill, if they join up."""
        window.join(pieces := sorted(self.proved, key=_corner))
        box = tuple(
            (low, high) for (low, _), (_, high) in zip(pieces[0].box, max(pieces, key=_far).box, strict=True)
        )
        return Region(
            self.job.axes, box, self.job.text(pieces[0].phases), pieces, Dyadic.of(self.multiplier_bound)
        )


def _corner(piece: Tile) -> list[Fraction]:
    return [low.fraction for low, _ in piece.box]


def _far(piece: Tile) -> list[Fraction]:
    return [high.fraction for _, high in piece.box]


class _Window(Pieces):
    """Its pieces always join up and hold the anchor."""

    def __init__(self, job: FamilyJob, anchor: float) -> None:
        super().__init__(job, EFFORT)
        self.anchor, cycle = anchor, job.readable(job.cycle(anchor, EFFORT, False), anchor)
        self.walker = Walker(job.member, anchor, {anchor: cycle})
        self.obstacles: list[str] = []
        self.attempts = 0  # at a proof; those that gave no piece are the failures

    def reach(self, low: float, high: float) -> tuple[float, float]:
        """The part of the interval that floats can follow."""
        with self.job.workers.bar("Following the branch", 100) as advance:
            percent = 100 / (high - low)
            (low, below_it), (high, above_it) = (
                self.walker.reach(end, lambda gain: advance(gain * percent)) for end in (low, high)
            )
        self.obstacles = [obstacle for obstacle in (below_it, above_it) if obstacle]
        require(low < high, "; ".join(self.obstacles) or "the interval is too narrow to follow")
        return low, high

    def refusal(self, asked: list[float], reached: tuple[float, float]) -> NotProved:
        """It names a part that keeps clear of the obstacles, next to which a proof is slowest."""
        digits = 2 - math.floor(math.log10(reached[1] - reached[0]))
        low, high = (
            round(self.anchor + CLEAR * (end - self.anchor), digits) if asked[0] < end < asked[1] else own
            for own, end in zip(asked, reached, strict=True)
        )
        return NotProved(
            f"the search finds that {'; '.join(self.obstacles)}; "
            f"ask for a part of the interval, such as `--from {low!r} --to {high!r}`"
        )

    def branch(self, low: float, high: float, most: float = math.inf) -> FloatCurve:
        curve = self.fitted([(low, high)], guesser(self.walker.cycles))
        (degree,), (limit,) = self.job.degrees(curve, EFFORT), self.job.most_degrees
        require(degree <= min(most, limit), "the orbit moves too fast for one polynomial")
        return curve

    def widest(self) -> tuple[float, float]:
        """Within a factor of 2, the widest interval about the anchor that one modest piece covers."""
        reach, (least, most) = FIRST_REACH * max(1.0, abs(self.anchor)), self.job.limits
        low, high = self.reach(max(self.anchor - reach, least), min(self.anchor + reach, most))
        self.obstacles = []
        while True:
            digits = 3 - math.floor(math.log10(high - low))
            inner = round(low + 10.0**-digits, digits), round(high - 10.0**-digits, digits)
            ends = outward(min(inner[0], self.anchor), max(inner[1], self.anchor))
            try:
                self.branch(*ends, SINGLE_DEGREE)
                return ends
            except NotProved:
                if high - low < reach * FINEST:
                    raise
            half = max(self.anchor - low, high - self.anchor) / 2
            low, high = max(low, self.anchor - half), min(high, self.anchor + half)

    def fill(self, low: float, high: float, finest: float) -> None:
        """Prove as much as joins up, splitting where one piece will not do."""
        middle = (low + high) / 2
        try:
            require(len(self.proved) < MAX_PIECES, f"more than {MAX_PIECES} pieces are needed")
            curve = self.branch(low, high)
            self.attempts += 1
            window.join(pieces := [*self.proved, self.piece(curve, [(low, high)])])
            self.proved = pieces
            return
        except NotProved as failure:
            spent = self.attempts - len(self.proved) >= MOST_FAILURES
            if spent or high - low <= finest or middle in (low, high):
                self.obstacles.append(f"between {low:.15g} and {high:.15g}, {failure}")
                return
        near, far = [(low, middle), (middle, high)][:: 1 if self.anchor < middle else -1]
        self.fill(*near, finest)
        if any(Dyadic.of(middle) in piece.box[0] for piece in self.proved):
            self.fill(*far, finest)

    def result(self, asked: list[float]) -> Result[WindowFacts]:
        """With a reason if the pieces do not cover the interval that was `asked`."""
        require(bool(self.proved), obstacles := "; ".join(self.obstacles))
        result = self.job.result([], claim := Window.of(self.claim()))
        if asked and not claim.low.fraction <= asked[0] < asked[1] <= claim.high.fraction:
            part = list(result.facts.parameter_interval)
            return Result(result.archive, f"only the part {part} is proved: {obstacles}")
        return result


def outward(low: float, high: float) -> tuple[float, float]:
    """Ends that hold these floats, and that still hold their decimals once rounded inward for print."""
    down, up = (Context(DIGITS, rounding).create_decimal for rounding in (ROUND_FLOOR, ROUND_CEILING))
    return below(Fraction(down(repr(low))), DIGITS), above(Fraction(up(repr(high))), DIGITS)


def certify_window(
    problem: Problem | Family,
    vary: str | None = None,
    *,
    low: float | None = None,
    high: float | None = None,
    period: int | None = None,
    centers: Points | None = None,
    partial: bool | None = None,
    executor: Executor | None = None,
    progress: bool = False,
) -> Result[WindowFacts]:
    """Prove an attracting orbit, its period and its tokens at every value of `vary` from `low` to `high`.

    `vary` is "temperature", "log10_temperature", "alpha", "alpha2", …, "memory" or "blend", and is left
    out for a family of maps with one parameter.
    The orbit is the one that `certify_orbit` would take at the problem's value, or at the middle of an
    interval that does not hold that value. Without `low` and `high`, the interval is about the widest
    that one piece covers. An interval in which the float search meets an obstacle, such as a flip, is
    refused at once, unless `partial` asks for a proof of the part before it. That is the default where it is
    quick: for a family of maps or a tiny model. If only a part is proved, the result has both its archive
    and a `reason`.
    """
    if (low is None) != (high is None):
        raise BadInput("give both ends of the interval, or neither")
    asked = sorted(check_number("an end of the interval", end) for end in (low, high) if end is not None)
    if asked and asked[0] == asked[1]:
        raise BadInput("the ends of the interval are equal; `certify orbit` proves an orbit at one value")
    job = FamilyJob(problem, vary, asked, period, centers, executor, progress)
    anchor = job.map.value if not asked or asked[0] <= job.map.value <= asked[1] else sum(asked) / 2
    partial = is_small(job.setting) if partial is None else partial

    def prove() -> Result[WindowFacts]:
        found = _Window(job, anchor)
        if asked and not partial:
            found.walker.halvings = ROUGH_HALVINGS
        low, high = found.reach(*outward(*asked)) if asked else found.widest()
        if found.obstacles and not partial:
            raise found.refusal(asked, (low, high))
        found.fill(low, high, (high - low) * FINEST)
        return found.result(asked)

    return job.run(prove)
