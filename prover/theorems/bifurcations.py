"""Flips and folds (Lemmas 26 to 28)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from flint import arb, arb_poly, fmpz_poly

from prover.arithmetic import chebyshev
from prover.arithmetic.balls import ball, balls, ceiling, floor, length, require, shown
from prover.arithmetic.matrices import Matrix, matrix_of
from prover.runtime.errors import Imprecise
from prover.theorems.branches import Cell, Phase, at_end, cover, exact_curve, least_length, separation
from prover.theorems.frames import SLACK, invariant_cone
from prover.theorems.norms import CycleNorms, lipschitz
from prover.theorems.orbits import Krawczyk
from prover.theorems.stability import cycle_passages
from prover.theorems.steps import Linear, SavedJacobian
from witnesses.numbers import Array, Dyadic
from witnesses.records.intervals import End

COMFORT = 0.875  # the largest Z of a cell


@dataclass(frozen=True)
class Cells:
    """Lemma 10 holds with r = `radius` and r₀ = `offset` on the cells that have these `ends`."""

    radius: float
    offset: float
    ends: list[float]


def _branch(phases: Sequence[Phase], frozen: Callable[[Cell], list[Linear]]) -> Cells:
    def test(cell: Cell) -> Krawczyk:
        result = Krawczyk(frozen(cell), [phase.gap for phase in phases])
        if not result.contraction(0) < COMFORT:
            raise Imprecise(f"Krawczyk's Z = {shown(result.contraction(0))} leaves no room", True)
        return result

    cells = cover(test)
    radius = min(test.radius for _, test in cells)
    return Cells(radius, max(test.offset(radius) for _, test in cells), [end for end, _ in cells])


def flip_branch(phases: Sequence[Phase]) -> Cells:
    """The first half of Lemma 27."""
    branch = _branch(phases, lambda cell: [phase.frozen(cell) for phase in phases])
    for low, high in zip([-1.0, *branch.ends], branch.ends, strict=False):
        require(separation(phases, Cell(low, high)) > 2 * branch.offset, "the period is not proved primitive")
    return branch


def _bordered(phase: Phase, cell: Cell, reader: Matrix) -> Linear:
    """The step of Lemma 28, whose matrix has the rows (A, w) and (−readerᵀ, 1)."""
    assert phase.record.probe
    step, (image, *others) = phase.frozen(cell), cell.restricted(exact_curve(phase.record.probe.image))
    inner, stack = step.jacobian, Matrix.stack
    last = np.eye(2, inner.left.mid.shape[1] + 2, inner.left.mid.shape[1])
    zeros = Matrix(np.zeros((step.dimension, 1)))
    left = stack([stack([inner.left, image, zeros], 1), Matrix(last[1:])])
    right = stack([stack([inner.right, zeros, reader * arb(-1)], 1), Matrix(last.sum(0, keepdims=True))])
    extra = ball(phase.record.probe.error) + sum((term.size for term in others), arb(0)) * SLACK
    return Linear(SavedJacobian(left, right), step.least_error + extra, step.growth, step.radius)


def fold_branch(phases: Sequence[Phase], reader: Array) -> Cells:
    """The conditions of Lemma 28 on the centers."""
    column = matrix_of(reader)[:, None]
    readers = [column, *[Matrix(np.zeros_like(column.mid))] * (len(phases) - 1)]
    branch = _branch(
        phases,
        lambda cell: [_bordered(*pair) for pair in zip(phases, [cell] * len(phases), readers, strict=True)],
    )
    first = phases[0].center
    b = chebyshev.padded((first * balls(reader)).sum(axis=1), 2)
    require(
        abs(b[1]) > sum((j * j * abs(b[j]) for j in range(2, len(b))), arb(0)),
        "the branch is not proved monotone along the fold's direction",
    )
    for i, phase in enumerate(phases[1:], 1):
        moving = chebyshev.greatest_length(first[1:]) + chebyshev.greatest_length(phase.center[1:])
        require(
            least_length(first[0] - phase.center[0]) > moving + 2 * branch.offset,
            f"phases 0 and {i} are not apart: the orbit may be merging with one of a shorter period",
        )
    return branch


def turn(parameter: Array, offset: float) -> tuple[float, float, float]:
    """(low, high, outer) of Lemma 28."""
    terms = chebyshev.padded(balls(parameter), 3)
    sign = 1 if terms[2] < 0 else -1
    terms = terms * sign
    powers = sum((arb_poly(fmpz_poly.chebyshev_t(j)) * term for j, term in enumerate(terms)), arb_poly())
    bend = -powers[2] - sum(abs(powers[k]) for k in range(3, len(terms)))
    require(bend > 0, "the parameter is not proved to turn round")
    near, far = floor(powers[0] - offset), ceiling(powers[0] + powers[1] * powers[1] / (4 * bend) + offset)
    outer = max(ceiling(at_end(terms, side) + offset) for side in (1, -1))
    require(outer < near, "the parameter is not proved to turn round")
    return min(sign * near, sign * far), max(sign * near, sign * far), sign * outer


def leading(phases: Sequence[Phase], side: int, norms: CycleNorms, offset: float) -> End:
    """Lemma 26 at s = `side`, with the norms and frames of the steps that are frozen there."""
    frames, passages = norms.frames, cycle_passages(norms)
    rows = []
    for t, (phase, step, p) in enumerate(zip(phases, norms.steps, passages, strict=True)):
        following, delta, probe = frames[(t + 1) % len(frames)], step.error(arb(offset)), phase.record.probe
        if probe and probe.direction:
            aim = at_end(balls(probe.direction), side) - balls(frames[t].record.exits)[:, 0]
            require(length(aim).is_zero(), "a frame does not follow its probe")
            image = Matrix.of(at_end(balls(probe.image), side)[:, None])
            blur = ball(probe.error) + step.growth * offset
        else:
            image, blur = step.jacobian.apply(frames[t].exits), delta * p.exit
        factor, room = following.readers.T @ image, image.size * p.reader * 2.0**-35
        tilt = p.gain * ((image - following.exits @ factor).size * SLACK + room + blur)
        middle = arb(factor.mid.item(), (factor.rad + room + p.reader * blur).upper())
        rows.append((middle, p.leak + p.reader * delta, tilt, lipschitz(norms.rates[t], p.gain, delta)))

    def factor_range(t: int, aperture: float) -> arb:
        """J_t."""
        return rows[t][0] + arb(0, (rows[t][1] * aperture).upper())

    def next_aperture(t: int, aperture: float) -> float:
        if not (least := factor_range(t, aperture).abs_lower()) > 0:
            raise Imprecise("the leading direction is not proved to persist", True)
        _, _, tilt, q = rows[t]
        return ceiling((tilt + q * aperture) / least * SLACK)

    if not (apertures := invariant_cone(next_aperture, len(rows), 2.0**-60)):
        raise Imprecise("no cone about the leading direction is proved invariant", True)
    multiplier = math.prod(factor_range(t, a) for t, a in enumerate(apertures))
    arrivals = zip(rows, [*apertures[1:], apertures[0]], strict=True)
    rest = math.prod(q + arrival * leak for (_, leak, _, q), arrival in arrivals)
    bounds = map(Dyadic.of, (floor(multiplier), ceiling(multiplier), ceiling(rest)))
    return End([f.record for f in frames], norms.record, list(map(Dyadic.of, apertures)), *bounds)


def crossing(ends: Sequence[End], critical: int) -> None:
    """The real multiplier is inside the unit circle at one end and beyond `critical` at the other."""
    for end in ends:
        if not ball(end.rest) < 1:
            raise Imprecise(f"the other multipliers are only proved below {float(end.rest):.3g}, not 1", True)
    inner, outer = sorted(
        (sorted(critical * float(x) for x in (end.low, end.high)) for end in ends), key=math.fsum
    )
    if not (inner[0] > 0 and inner[1] < 1 < outer[0]):
        found = " and ".join(f"[{float(end.low):.9g}, {float(end.high):.9g}]" for end in ends)
        raise Imprecise(f"the critical multiplier lies in {found}, which {critical} does not separate", True)
