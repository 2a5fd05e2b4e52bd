"""Adapted norms (Lemmas 4 and 5), kept in the low-rank form of the Jacobians."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from gmpy2 import mpq

from audits.arithmetic.matrices import Matrix
from audits.arithmetic.rationals import at_most, exact, less, root
from audits.first_level.evidence import Step, positive
from audits.outcomes.failures import require
from witnesses.records import claims
from witnesses.records.base import MAX_SWEPT

if TYPE_CHECKING:
    from audits.first_level.frames import Frame


@dataclass
class Adapted:
    """An upper bound X = scale · ΠᵀΠ + W G Wᵀ on some Q, with W = `outer` and G = `inner`."""

    scale: mpq
    frame: "Frame | None"
    outer: Matrix
    inner: Matrix

    @staticmethod
    def euclidean(scale: mpq, dimension: int) -> "Adapted":
        return Adapted(scale, None, Matrix.zeros(dimension, 0), Matrix.zeros(0, 0))

    @cached_property
    def kappa(self) -> mpq:
        projector = self.frame.exits.norm * self.frame.readers.norm if self.frame else 1
        return root(self.scale * projector**2 + (self.outer @ self.inner @ self.outer.T).norm)

    def parts(self, x: Matrix) -> tuple[Matrix, Matrix]:
        """S and K with xᵀXx = S + KᵀGK. Neither depends on G."""
        projected = self.frame.project(x) if self.frame else x
        return projected.T @ projected * self.scale, self.outer.T @ x

    def gram(self, parts: tuple[Matrix, Matrix]) -> Matrix:
        plain, coupling = parts
        return plain + coupling.T @ (self.inner @ coupling)

    def of(self, x: Matrix) -> mpq:
        """At least ‖x‖_Q."""
        return root(self.gram(self.parts(x)).norm)

    def before(self, model: Step, rate: mpq, frame: "Frame | None" = None) -> "Adapted":
        """One step of a sweep: a bound on Πᵀ (I + AᵀQA / θ²) Π."""
        left, right = model.factors()
        outer = frame.project_back(right) if frame else right
        return Adapted(mpq(1), frame, outer, self.pulled(self.parts(left), rate))

    def pulled(self, parts: tuple[Matrix, Matrix], rate: mpq) -> Matrix:
        """The G of the preceding norm, given the parts of the preceding left factor."""
        return (self.gram(parts) * (1 / rate**2)).ceiling()


def lipschitz(rate: mpq, kappa: mpq, deviation: mpq) -> mpq:
    """q of Lemma 4."""
    return root(rate**2 + (kappa * deviation) ** 2)


def read_norms(saved: claims.Norms, period: int) -> tuple[list[mpq], mpq]:
    """The rates and C."""
    rates, ceiling = positive(saved.rates, period, "rates"), exact(saved.ceiling)
    less(0, ceiling, "0 < C")
    require(saved.sweeps * period <= MAX_SWEPT, f"a sweep has more than {MAX_SWEPT} steps")
    return rates, ceiling


def around(
    saved: claims.Norms, cycle: Sequence[Step], frames: "Sequence[Frame | None] | None" = None
) -> tuple[list[mpq], list[Adapted]]:
    """The rates, and bounds on the periodic Q_0, …, Q_p = Q_0 of Lemma 5."""
    period = len(cycle)
    rates, ceiling = read_norms(saved, period)
    norms = [Adapted.euclidean(ceiling**2, cycle[0].dimension)]
    for t in reversed(range(period)):
        norms.insert(0, norms[0].before(cycle[t], rates[t], frames[t] if frames else None))
    norms[period] = norms[0]
    if saved.sweeps > 1:
        parts = [norms[t + 1].parts(cycle[t].factors()[0]) for t in range(period)]
        for _ in range(saved.sweeps - 1):
            for t in reversed(range(period)):
                norms[t] = replace(norms[t], inner=norms[t + 1].pulled(parts[t], rates[t]))
            norms[period] = norms[0]
    at_most(norms[0].kappa, ceiling, "κ_0 ≤ C (Lemma 5)")
    return rates, norms
