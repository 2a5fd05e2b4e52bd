"""`certify region`."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor

import numpy as np

from prover.arithmetic.balls import require
from prover.certify.branches import Effort, FamilyJob
from prover.certify.memory import is_small
from prover.certify.window import CLEAR, FINEST, MOST_FAILURES, Pieces, outward
from prover.maps.formula import FormulaFamily
from prover.model.problem import Problem
from prover.runtime.errors import BadInput, NotProved, check_number
from prover.search.collocation import FloatCurve
from prover.search.family import SCALES
from prover.search.given import Points
from prover.search.rays import Box, Place, Rays, between, edge
from prover.statements.result import Result
from prover.theorems.branches import Cell
from witnesses.records.intervals import MAX_PIECES
from witnesses.statements.intervals import RegionFacts

# The nodes grow as the square of the bits, so a region begins with fewer than a window.
EFFORT, FORMULA_EFFORT = Effort(value_bits=88, jacobian_bits=30), Effort(value_bits=56, jacobian_bits=30)
MOST_TERMS = 500  # of a piece's centers
CUTS = 4  # of each side, at which rays end if they cost little; else they end at the corners


class _Region(Pieces):
    def __init__(self, job: FamilyJob, names: list[str], box: Box, anchor: Place) -> None:
        super().__init__(job, EFFORT if job.language else FORMULA_EFFORT)
        self.box, self.anchor, self.failures = box, anchor, 0
        cycle = job.readable(job.cycle(anchor, self.effort, False), *anchor)
        self.rays = Rays(job.member, names, box, {anchor: cycle})

    def survey(self) -> None:
        """Refuses a box in which floats meet an obstacle, and names a smaller one about the anchor."""
        goals = [x for x in edge(self.box, CUTS if is_small(self.job.setting) else 1) if x != self.anchor]
        share, obstacle = 1.0, None
        with self.job.workers.bar("Following the orbit", 100 * len(goals)) as advance:
            for goal in goals:
                reached, found = self.rays.reach(
                    self.anchor, between(self.anchor, goal, share), lambda gain: advance(100 * gain)
                )
                share, obstacle = (share * reached * CLEAR, found) if found else (share, obstacle)
        if obstacle:
            raise NotProved(f"the search finds that {obstacle}{self._advice(share)}")

    def _advice(self, share: float) -> str:
        if share < FINEST:
            return ""
        options = []
        for name, side, own in zip(self.rays.names, self.box, self.anchor, strict=True):
            digits = 2 - math.floor(math.log10(share * (side[1] - side[0])))
            low, high = (round(own + share * (end - own), digits) + 0.0 for end in side)
            options.append(f"--vary {name} {low!r} {high!r}")
        return f"; ask for a part of the box, such as `{' '.join(options)}`"

    def _halves(self, box: Box, curve: FloatCurve | None, failure: NotProved) -> list[Box]:
        """Across the side that needs the higher degree. Refuses a box that halving will not help."""
        shares = np.ptp(box, axis=1) / np.ptp(self.box, axis=1)
        axis = int(np.argmax(self.job.degrees(curve, self.effort) if curve else shares))
        low, high = box[axis]
        if self.failures >= MOST_FAILURES or shares[axis] <= FINEST or (low + high) / 2 in (low, high):
            near, far = (self.rays.shown(corner) for corner in zip(*box, strict=True))
            raise NotProved(f"between ({near}) and ({far}), {failure}")
        return [half.sides for half in Cell.of(box).halves(axis)]

    def _look_inside(self, box: Box) -> None:
        """The first rays may have missed an obstacle."""
        middle = tuple(sum(side) / 2 for side in box)
        for goal in edge(box, 1):
            obstacle = self.rays.reach(middle, goal, lambda _: None)[1]
            require(not obstacle, f"the search finds that {obstacle}")

    def planned(self, boxes: list[Box], others: int) -> list[tuple[Box, FloatCurve]]:
        """Parts of the boxes that one polynomial each should cover, beside so many other pieces."""
        found: list[tuple[Box, FloatCurve]] = []
        while boxes:
            fitting = len(found) + len(boxes) + others <= MAX_PIECES
            require(fitting, f"more than {MAX_PIECES} pieces are needed; ask for a smaller box")
            box = boxes.pop()
            try:
                curve = self.fitted(box, self.rays.guess)
            except NotProved as failure:
                self._look_inside(box)
                boxes += self._halves(box, None, failure)
                continue
            degrees = np.array(self.job.degrees(curve, self.effort))
            if (degrees <= self.job.most_degrees).all() and (degrees + 1).prod() <= MOST_TERMS:
                found.append((box, curve))
            else:
                boxes += self._halves(box, curve, NotProved("the orbit moves too fast for one polynomial"))
        return found

    def fill(self) -> None:
        waiting = self.planned([self.box], 0)
        while waiting:
            done, (box, curve) = len(self.proved), waiting.pop()
            self.job.label = f"Curve models of piece {done + 1} of {done + 1 + len(waiting)}"
            try:
                self.proved.append(self.piece(curve, box))
            except NotProved as failure:
                self.failures += bool(self.job.language)  # a formula's cost little
                self._look_inside(box)
                waiting += self.planned(self._halves(box, curve, failure), done + len(waiting))


def _sides(vary: Sequence[tuple[str, float, float]], language: bool) -> dict[str, list[float]]:
    try:
        given = [(name, (low, high)) for name, low, high in vary]
    except (TypeError, ValueError):
        raise BadInput("give each side of the box as a name and its two ends") from None
    sides = {str(name): sorted(check_number(f"an end of `{name}`", x) for x in ends) for name, ends in given}
    if len(given) != 2 or len(sides) != 2 or (language and sides.keys() == SCALES.keys()):
        raise BadInput("a region needs two different parameters to vary")
    for name, (low, high) in sides.items():
        if low == high:
            raise BadInput(f"the ends of `{name}` are equal; `certify window` varies one parameter")
    return sides


def certify_region(
    problem: Problem | FormulaFamily,
    vary: Sequence[tuple[str, float, float]],
    *,
    period: int | None = None,
    centers: Points | None = None,
    executor: Executor | None = None,
    progress: bool = False,
) -> Result[RegionFacts]:
    """Prove an attracting orbit, its period and its tokens at every point of a box in two parameters.

    `vary` gives each side as (name, low, high), with the names of `certify_window` or of a formula's
    parameters. The orbit is the one that `certify_orbit` would take at the problem's values, or at the
    middle of a side that does not hold its value. A box in which the float search meets an obstacle, such as
    a flip, is refused at once, and the reason names a smaller one.
    """
    if not isinstance(problem, Problem | FormulaFamily):
        raise BadInput(f"a region needs a problem or a FormulaFamily, not a {type(problem).__name__}")
    sides = _sides(vary, isinstance(problem, Problem))
    job = FamilyJob(problem, sides, (), period, centers, executor, progress)
    own = problem.values if isinstance(problem, FormulaFamily) else job.language and job.language.values
    assert own
    anchor = tuple(own[x] if low <= own[x] <= high else (low + high) / 2 for x, (low, high) in sides.items())

    def prove() -> Result[RegionFacts]:
        found = _Region(job, list(sides), [outward(*ends) for ends in sides.values()], anchor)
        found.survey()
        found.fill()
        return job.result([], found.claim())

    return job.run(prove)
