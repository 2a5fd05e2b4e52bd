"""An attracting orbit at every parameter value of a piece (Lemma 25)."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from flint import arb

from prover.arithmetic.balls import ball, balls, ceiling, floor, length, require, shown
from prover.arithmetic.forms import Form
from prover.arithmetic.matrices import Matrix
from prover.runtime.errors import Imprecise
from prover.theorems.branches import Cell, Phase, at_end, cover, separation
from prover.theorems.frames import SLACK
from prover.theorems.norms import closure, lipschitz
from witnesses.numbers import Dyadic
from witnesses.records import intervals

SLOWEST = 0.5  # the least rate assumed of a step, since a faster one only makes the norms larger


@dataclass(frozen=True)
class _Norms:
    """A cell's rate, its κ at positions 1 to p, and the largest comfortable size S."""

    record: intervals.Cell
    rate: float
    gains: list[arb]
    size: float
    separation: arb


class _Terms:
    """The matrices C_j / (θ √π_j), side by side and one below another."""

    def __init__(self, terms: list[Matrix], share: float, rate: float) -> None:
        shares = [1 - arb(share), *(arb(share) / 2**j for j in range(1, len(terms)))]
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

    def pace(self, cores: list[list[Matrix]]) -> float:
        """A float estimate of the slowest contraction in a step, from the cell's ends."""
        radii = []
        for side in (1, -1):
            monodromy = np.eye(len(cores[0][0].mid))
            for link, terms in zip(self.links, cores, strict=True):
                monodromy = link.mid @ sum(side**j * term.mid for j, term in enumerate(terms)) @ monodromy
            radii.append(np.abs(np.linalg.eigvals(monodromy)).max() ** (1 / len(cores)))
        return float(max(SLOWEST, *radii))

    def norms(self, cell: Cell) -> _Norms:
        cores = [cell.restricted(phase.core) for phase in self.phases]
        require((pace := self.pace(cores)) < 1, "a multiplier is not inside the unit circle")
        rate, period = (1 + pace) / 2, len(cores)
        share = 1 - pace / rate
        weighted = [_Terms(terms, share, rate) for terms in cores]

        def turn(form: Form) -> tuple[Form, list[arb]]:
            gains = [form.gain]
            for t in reversed(range(period)):
                inner = self.grams[t] + self.links[t].T @ (form.matrix @ self.links[t])
                gains.append((form := Form.above(weighted[t].pulled(inner), arb(0))).gain)
            return form, gains[::-1]

        last = closure(turn, len(cores[0][0].mid), period, (pace / rate) ** (period / 2))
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
        record = intervals.Cell(Dyadic.of(cell.high), Dyadic.of(share), last.record([rate] * period))
        return _Norms(record, rate, gains, size, separation(self.phases, cell))


def piece(phases: Sequence[Phase], low: float, high: float) -> tuple[intervals.Piece, float]:
    """The piece and its q, if q_t·r₀ + κ·gap_t ≤ r₀, 4r₀ ≤ r and κ·r ≤ S on each cell."""
    cycle = _Phases(phases)
    cells = [norms for _, norms in cover(cycle.norms)]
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
    record = intervals.Piece(
        low=Dyadic.of(low),
        high=Dyadic.of(high),
        phases=[phase.record for phase in phases],
        size=Dyadic.of(size),
        radius=Dyadic.of(radius),
        offset=Dyadic.of(offset),
        cells=[cell.record for cell in cells],
    )
    return record, bound


def join(pieces: Sequence[intervals.Piece]) -> None:
    """The pieces abut, write the same tokens and hold the same branch."""
    require(all(piece.low.fraction < piece.high.fraction for piece in pieces), "a piece is empty")
    tokens = {tuple(phase.token and phase.token.id for phase in piece.phases) for piece in pieces}
    require(len(tokens) == 1, "the tokens change")
    for a, b in itertools.pairwise(pieces):
        require(a.high.fraction == b.low.fraction, "two pieces do not abut")
        distance = length(at_end(balls(a.phases[0].center), 1) - at_end(balls(b.phases[0].center), -1))
        require(
            any(distance + ball(x.offset) <= ball(y.radius) for x, y in ((a, b), (b, a))),
            "two pieces are not proved to hold the same branch",
        )
