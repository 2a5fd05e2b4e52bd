"""What a claim about an interval rests on: cycles of curve models (Lemma 21), and their cells."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from gmpy2 import is_prime, mpq

from audits.arithmetic.chebyshev import at_end, difference, restrictor
from audits.arithmetic.matrices import FINE, Matrix
from audits.arithmetic.rationals import at_most, entries, exact, less, root, up
from audits.first_level.evidence import Evidence, Model, check_ids, check_state
from audits.first_level.frames import least_stretch
from audits.outcomes.failures import require, within
from audits.planning.curves import unpacked
from witnesses.numbers import Array, Dyadic
from witnesses.records.intervals import MAX_DEGREE, CurveModel, Fold, Interval, Varied
from witnesses.records.subjects import LanguageModel, Subject


class Curved(Model):
    """A well-formed curve model, with A(s) = U C(s) Vᵀ."""

    def __init__(self, saved: CurveModel, dimension: int, bits: int = FINE) -> None:
        check_curve(saved.center, (dimension,), "center")
        super().__init__(saved, dimension, bits)
        self.saved, self.probe, self.gap = saved, saved.probe, exact(saved.gap)
        require(self.rank > 0, "the factors have no columns")
        check_curve(saved.core, (self.rank, self.rank), "core")
        at_most(0, self.gap, "0 ≤ gap")
        if saved.probe:
            at_most(0, exact(saved.probe.error), "0 ≤ ρ′")
            check_curve(saved.probe.image, (dimension,), "probe's image")
            if saved.probe.direction:
                check_curve(saved.probe.direction, (dimension,), "probe's direction")

    def center(self) -> np.ndarray:
        return entries(self.saved.center)

    def direction(self) -> np.ndarray:
        """v_0 of Lemma 23."""
        given = self.probe and self.probe.direction
        return entries(given) if given else np.zeros((1, self.dimension), object)

    def core(self) -> Matrix:
        """The terms of C(s), one in each row."""
        return rows_of(self.saved.core)

    def terms(self, rows: Matrix | None = None) -> list[Matrix]:
        """The terms of C(s), or any `rows` made from `core`, as square matrices."""
        rows = rows or self.core()
        return [Matrix(row.reshape(self.rank, -1), rows.exponent, rows.radius) for row in rows.mid]


def restricted(cell: Matrix, rows: Matrix) -> Matrix:
    """The terms of the restriction to a cell of the curve whose terms are these rows."""
    return cell[: rows.shape[0], : rows.shape[0]] @ rows


def check_curve(array: Array, shape: tuple[int, ...], name: str) -> None:
    fitting = array.shape[1:] == shape and 1 <= array.shape[0] <= MAX_DEGREE + 1
    require(fitting, f"the {name} is not a curve of 1 to {MAX_DEGREE + 1} terms of shape {shape}")


def rows_of(curve: Array) -> Matrix:
    return Matrix.of_integers(curve.integers().reshape(curve.shape[0], -1), curve.exponent)


def tail(rows: Matrix) -> mpq:
    """At least the sum of the norms of all rows but the first."""
    return up(sum((rows[j : j + 1].norm for j in range(1, rows.shape[0])), mpq(0)))


def stretch(factor: Matrix) -> mpq:
    """ν(U), which is at least ‖U‖."""
    return root(1 + (factor.T @ factor - Matrix.identity(factor.shape[1])).norm)


def end_of(curve: Array, side: int) -> np.ndarray:
    return at_end(entries(curve), side)


def parameter(low: Dyadic, high: Dyadic) -> np.ndarray:
    """The terms of the λ(s) that runs linearly from `low` to `high`."""
    return np.array([exact(high) + exact(low), exact(high) - exact(low)]) / 2


def check_interval(claim: Interval, first: CurveModel, evidence: Evidence) -> None:
    """The fields of all three claims, but for the text. The first model sets D."""
    low, high = exact(claim.low), exact(claim.high)
    less(low, high, "low < high")
    subject, evidence.dimension = evidence.subject, first.center.shape[-1]
    if isinstance(subject, LanguageModel):
        check_state(subject, evidence.dimension)
    else:
        require(claim.varied is None, "a custom map has no steering vector or other named parameter to vary")
    if isinstance(claim, Fold):  # its branch reaches further than its interval
        check_curve(claim.parameter, (), "parameter")
        middle, *others = entries(claim.parameter)
        reach = sum(map(abs, others), exact(claim.offset))
        low, high = middle - reach, middle + reach
    check_varied(subject, claim.varied, low, high)


def check_varied(subject: Subject, varied: Varied, low: mpq, high: mpq) -> None:
    """A language model has this parameter, and it can take every value from `low` to `high`."""
    if not isinstance(subject, LanguageModel):
        return
    if varied is None:
        require(subject.temperature_scale == "log10", "log10 T varies, but the temperature's scale is plain")
    elif varied == "temperature":
        require(subject.temperature_scale == "plain", "T varies, but the temperature's scale is log10")
        less(0, low, "0 < T")
    elif varied == "memory":
        require(low >= 0 and high < 1, "the memory leaves [0, 1)")
    elif varied == "blend":
        require(subject.blend is not None, "there is no blend to vary")
        require(low >= 0 and high <= 1, "the blend's weight leaves [0, 1]")
    else:
        require(varied < len(subject.steering), f"there is no steering vector {varied} to vary")


def cycle_of(phases: Sequence[CurveModel], evidence: Evidence) -> list[Curved]:
    cycle = []
    for t, saved in enumerate(phases):
        with within(f"phase {t}"):
            cycle.append(Curved(saved, evidence.dimension, evidence.bits))
    evidence.budget.reserve(evidence.dimension, cycle, sum(map(unpacked, phases)))
    subject, written = evidence.subject, [model.token.id for model in cycle if model.token]
    if isinstance(subject, LanguageModel) and subject.logit_bias and written:
        check_ids(written, subject.logit_bias.shape[0])
    return cycle


def cells_of(ends: Sequence[Dyadic], cycle: Sequence[Curved]) -> Iterator[Matrix]:
    """The cells, which must cover [−1, 1], each as the matrix that restricts a curve to it."""
    points = [mpq(-1), *map(exact, ends)]
    require(all(a < b for a, b in pairwise(points)) and points[-1] == 1, "the cells do not run from −1 to 1")
    saved = (model.saved for model in cycle)
    count = max(x.shape[0] for m in saved for x in (m.center, m.core, m.probe.image if m.probe else m.core))
    return (restrictor(start, end, count).matrix() for start, end in pairwise(points))


def separations(cycle: Sequence[Curved]) -> dict[int, Matrix]:
    """The terms of c_0 − c_(p/i), for each prime i that divides p."""
    period = len(cycle)
    phases = (period // i for i in range(2, period + 1) if period % i == 0 and is_prime(i))
    return {t: Matrix.of(difference(cycle[0].center(), cycle[t].center())) for t in phases}


def check_primitive(apart: dict[int, Matrix], cell: Matrix, offset: mpq) -> None:
    for t, terms in apart.items():
        d = restricted(cell, terms)
        least = least_stretch(d[:1].T) - tail(d)
        less(2 * offset, least, f"2r₀ < ‖d_0‖ − Σ ‖d_j‖ for d = c_0 − c_{t} (Lemma 25)")
