"""An attracting orbit at every parameter value of a piece of a window or a region (Lemma 25)."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from flint import arb

from prover.arithmetic import chebyshev
from prover.arithmetic.balls import ball, balls, ceiling, floor, length, require, shown
from prover.arithmetic.forms import Form
from prover.arithmetic.matrices import Matrix
from prover.runtime.errors import Imprecise
from prover.theorems.branches import Cell, Phase, cover, separation
from prover.theorems.frames import SLACK
from prover.theorems.norms import closure, lipschitz
from prover.theorems.steps import FINE_DIMENSION
from witnesses.numbers import Dyadic
from witnesses.records import intervals

SLOWEST = 0.5  # the least rate assumed of a step, since a faster one only makes the norms larger
POWER_SWEEPS = 10  # of the power method, where the Jacobians are large


@dataclass(frozen=True)
class _Norms:
    """A cell's rate, its κ at positions 1 to p, and the largest comfortable size S."""

    record: intervals.Patch
    rate: float
    gains: list[arb]
    size: float
    separation: arb


class _Terms:
    """The matrices C_j / (θ √π_j), side by side and one below another."""

    def __init__(self, terms: list[Matrix], counts: Sequence[int], share: float, rate: float) -> None:
        rest = arb(share) / (2 ** len(counts) - 1)
        shares = [rest / 2 ** sum(j) if any(j) else 1 - arb(share) for j in np.ndindex(*counts)]
        scaled = [term * (1 / (rate * pi.sqrt())) for term, pi in zip(terms, shares, strict=True)]
        self.row, self.column = Matrix.stack(scaled, 1), Matrix.stack(scaled)
        self.root = arb(len(terms)).sqrt()

    def pulled(self, inner: Matrix) -> Matrix:
        """Σ C_jᵀ · inner · C_j / (π_j θ²)."""
        row, rank = inner @ self.row, len(inner.mid)
        column = row.mid.reshape(rank, -1, rank).swapaxes(0, 1).reshape(-1, rank)
        return self.column.T @ Matrix(column, row.rad * self.root)


class _Phases:
    def __init__(self, phases: Sequence[Phase]) -> None:
        self.phases, self.following = phases, [*phases[1:], phases[0]]
        self.steps = [phase.linear(phase.left) for phase in phases]
        self.grams = [phase.left.T @ phase.left for phase in phases]
        self.links = [b.right.T @ a.left for a, b in zip(phases, self.following, strict=True)]

    def speeds(self) -> list[float]:
        """Float estimates of how fast the steps change along each axis."""
        axes = range(len(self.phases[0].core.counts))
        norms = ([x for phase in self.phases for x in enumerate(phase.core.norms_along(a))] for a in axes)
        return [sum(j * float(norm) for j, norm in own) + 2.0**-500 for own in norms]

    def pace(self, cores: list[list[Matrix]]) -> float:
        """A float estimate of the slowest contraction in a step, from the cell's corners."""
        radii, counts = [], [phase.core.counts for phase in self.phases]
        for corner in itertools.product((1, -1), repeat=len(counts[0])):
            monodromy = np.eye(len(cores[0][0].mid))
            for link, terms, own in zip(self.links, cores, counts, strict=True):
                signs = np.prod(np.power(corner, list(np.ndindex(own))), axis=1)
                monodromy = (
                    link.mid @ sum(x * term.mid for x, term in zip(signs, terms, strict=True)) @ monodromy
                )
            radii.append(np.abs(np.linalg.eigvals(monodromy)).max() ** (1 / len(cores)))
        return float(max(SLOWEST, *radii))

    def growth(self, weighted: list[_Terms]) -> float:
        """A float estimate of the factor by which a sweep multiplies a large form.

        It spares a cell that is too long the hundreds of sweeps in which its norm would diverge.
        """
        pairs = zip(self.links, weighted, strict=True)
        cycle = [link.mid @ x.column.mid.reshape(-1, *[len(x.row.mid)] * 2) for link, x in pairs]
        if max(steps.shape[-1] for steps in cycle) <= FINE_DIMENSION:
            turn = np.eye(cycle[0].shape[-1] ** 2)
            for steps in cycle:
                turn = np.einsum("jab,jcd->acbd", steps, steps).reshape(-1, len(turn)) @ turn
            return float(np.abs(np.linalg.eigvals(turn)).max())
        form, factor = np.eye(cycle[0].shape[-1]), 0.0
        for _ in range(POWER_SWEEPS):
            for steps in cycle:
                form = (steps @ form @ steps.swapaxes(1, 2)).sum(axis=0)
            factor = float(np.linalg.norm(form))
            form /= factor or 1.0
        return factor

    def norms(self, cell: Cell) -> _Norms:
        cores = [cell.restricted(phase.core) for phase in self.phases]
        require((pace := self.pace(cores)) < 1, "a multiplier is not inside the unit circle")
        rate, period = (1 + pace) / 2, len(cores)
        share = 1 - pace / rate
        decay = (pace / rate) ** (period / 2)
        weighted = constant = [_Terms(x[:1], (1,), share, rate) for x in cores]
        if any(low < high for low, high in cell.sides):  # at a point the later terms are 0
            pairs = zip(cores, self.phases, strict=True)
            weighted = [_Terms(x, phase.core.counts, share, rate) for x, phase in pairs]
            # The constant terms grow by about decay² at most. What the estimate adds to that is a transient.
            growth = self.growth(weighted) / decay**0.5
            slow = growth < 1 or growth < self.growth(constant) / decay**2
            require(slow, "the steps change too fast for one norm")

        def turn(form: Form) -> tuple[Form, list[arb]]:
            gains = [form.gain]
            for t in reversed(range(period)):
                inner = self.grams[t] + self.links[t].T @ (form.matrix @ self.links[t])
                gains.append((form := Form.above(weighted[t].pulled(inner), arb(0))).gain)
            return form, gains[::-1]

        last = closure(turn, len(cores[0][0].mid), period, decay)
        sizes = [
            gain * phase.right_stretch for gain, phase in zip(last.gains[1:], self.following, strict=True)
        ]
        gains = [(1 + size * size).sqrt() * SLACK**2 for size in sizes]
        room, size = (1 - arb(rate) * rate).sqrt(), math.inf
        for t, (step, gain) in enumerate(zip(self.steps, gains, strict=True)):
            if not 2 * gain * step.least_error < room:
                raise Imprecise(
                    f"at phase {t}, κ·ρ = {shown(gain * step.least_error)} spoils the contraction", True
                )
            size = min(size, floor(step.radius), floor(room / (8 * gain * (step.growth + 2.0**-500))))
        record = intervals.Patch(exactly(cell.sides), Dyadic.of(share), last.record([rate] * period))
        return _Norms(record, rate, gains, size, separation(self.phases, cell))


def exactly(box: Sequence[tuple[float, float]]) -> intervals.Box:
    return tuple((Dyadic.of(low), Dyadic.of(high)) for low, high in box)


def piece(phases: Sequence[Phase], *box: tuple[float, float]) -> tuple[intervals.Tile, float]:
    """The piece and its q, if q_t·r₀ + κ·gap_t ≤ r₀, 4r₀ ≤ r and κ·r ≤ S on each cell."""
    cycle = _Phases(phases)
    cells = [norms for _, norms in cover(cycle.norms, cycle.speeds())]
    size = min(cell.size for cell in cells)
    radius = min(floor(size / gain) for cell in cells for gain in cell.gains)
    offset, bound = 2.0**-500, 0.0
    for cell in cells:
        pairs = list(zip(cycle.steps, cell.gains, strict=True))
        factors = [lipschitz(cell.rate, gain, step.error(arb(size))) for step, gain in pairs]
        require(all(q < 1 for q in factors), "a step is not proved to contract")
        gaps = (
            gain * phase.gap / (1 - q) for phase, gain, q in zip(phases, cell.gains, factors, strict=True)
        )
        offset, bound = max(offset, *map(ceiling, gaps)), max(bound, ceiling(math.prod(factors)))
    if not 4 * offset <= radius:
        raise Imprecise(
            f"the orbit is only known within {offset:.3g}, and the basin's radius is {radius:.3g}"
        )
    require(bound < 1, "the cycle is not proved to contract")
    require(all(cell.separation > 2 * offset for cell in cells), "the period is not proved primitive")
    record = intervals.Tile(
        box=exactly(box),
        phases=[phase.record for phase in phases],
        size=Dyadic.of(size),
        radius=Dyadic.of(radius),
        offset=Dyadic.of(offset),
        cells=[cell.record for cell in cells],
    )
    return record, bound


def _center(tile: intervals.Tile, place: Sequence[float]) -> np.ndarray:
    """c_0 at these values of the parameters."""
    terms = balls(tile.phases[0].center)
    for value, (low, high) in zip(place, tile.box, strict=True):
        s = (2 * arb(value) - ball(low) - ball(high)) / (ball(high) - ball(low))
        (terms,) = chebyshev.transformed(chebyshev.basis(np.array([s]), len(terms)), terms)
    return terms


def join(pieces: Sequence[intervals.Tile]) -> None:
    """The pieces fill a box and write the same tokens, and any two that touch hold the same cycles."""
    boxes = np.array([[list(map(float, side)) for side in piece.box] for piece in pieces])
    lows, highs = boxes[..., 0], boxes[..., 1]
    require(bool((lows < highs).all()), "a piece is empty")
    tokens = {tuple(phase.token and phase.token.id for phase in piece.phases) for piece in pieces}
    require(len(tokens) == 1, "the tokens change")
    require(sum(map(_area, lows, highs)) == _area(lows.min(0), highs.max(0)), "the pieces do not abut")
    for (i, a), (j, b) in itertools.combinations(enumerate(pieces), 2):
        place, beyond = np.maximum(lows[i], lows[j]), np.minimum(highs[i], highs[j])
        require(bool((place >= beyond).any()), "two pieces overlap")
        if (place <= beyond).all():
            distance = length(_center(a, place.tolist()) - _center(b, place.tolist()))
            require(
                any(distance + ball(x.offset) <= ball(y.radius) for x, y in ((a, b), (b, a))),
                "two pieces are not proved to hold the same branch",
            )


def _area(lows: np.ndarray, highs: np.ndarray) -> Fraction | int:
    return math.prod(Fraction(high) - Fraction(low) for low, high in zip(lows, highs, strict=True))
