"""What a claim about an interval or a box rests on: cycles of curve models (Lemma 21), and their cells."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np
from gmpy2 import is_prime, mpq

from audits.arithmetic.chebyshev import Counts, applied_to_rows, at_end, difference, restrictor
from audits.arithmetic.matrices import FINE, Matrix
from audits.arithmetic.rationals import at_most, entries, exact, less, root, up
from audits.first_level.evidence import Evidence, Model, check_ids, check_state
from audits.first_level.frames import least_stretch
from audits.outcomes.failures import require, within
from audits.planning.curves import unpacked
from witnesses.numbers import Array, Dyadic
from witnesses.records.intervals import MAX_DEGREE, Box, CurveModel, Fold, Interval, Region, Varied
from witnesses.records.subjects import LanguageModel, Subject

Sides = list[tuple[mpq, mpq]]  # the ends of each side of a box
Cell = list[Matrix]  # for each axis, what restricts a curve to that side of a cell


class Curved(Model):
    """A well-formed curve model in so many variables, with A(s) = U C(s) Vᵀ."""

    def __init__(self, saved: CurveModel, dimension: int, bits: int = FINE, axes: int = 1) -> None:
        check_curve(saved.center, (dimension,), "center", axes)
        super().__init__(saved, dimension, bits)
        self.saved, self.probe, self.gap = saved, saved.probe, exact(saved.gap)
        require(self.rank > 0, "the factors have no columns")
        check_curve(saved.core, (self.rank, self.rank), "core", axes)
        self.counts = saved.core.shape[:axes]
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
        return rows_of(self.saved.core, len(self.counts))

    def terms(self, rows: Matrix | None = None) -> list[Matrix]:
        """The terms of C(s), or any `rows` made from `core`, as square matrices."""
        rows = rows or self.core()
        return [Matrix(row.reshape(self.rank, -1), rows.exponent, rows.radius) for row in rows.mid]


def restricted(cell: Cell, rows: Matrix, counts: Counts = ()) -> Matrix:
    """The terms of the restriction to a cell of the curve whose terms are these rows."""
    sides = zip(cell, counts or rows.shape[:1], strict=True)
    return applied_to_rows([side[:count, :count] for side, count in sides], rows)


def check_curve(array: Array, shape: tuple[int, ...], name: str, axes: int = 1) -> None:
    fitting = array.shape[axes:] == shape and all(1 <= n <= MAX_DEGREE + 1 for n in array.shape[:axes])
    terms = " by ".join([f"1 to {MAX_DEGREE + 1}"] * axes)
    require(fitting, f"the {name} is not a curve of {terms} terms of shape {shape}")


def rows_of(curve: Array, axes: int = 1) -> Matrix:
    return Matrix.of_integers(curve.integers().reshape(math.prod(curve.shape[:axes]), -1), curve.exponent)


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


def sides_of(box: Box) -> Sides:
    for low, high in box:
        less(exact(low), exact(high), "low < high")
    return [(exact(low), exact(high)) for low, high in box]


def check_tiling(parts: Sequence[Sides], whole: Sides, failure: str) -> None:
    """The boxes cover the whole, and nothing else, and no two of them share an inner point."""
    ends = [sorted({*side, *(x for part in parts for x in part[axis])}) for axis, side in enumerate(whole)]
    require([(own[0], own[-1]) for own in ends] == whole, failure)
    places, covered = (
        [{x: i for i, x in enumerate(own)} for own in ends],
        np.zeros([len(x) - 1 for x in ends], bool),
    )
    for part in parts:
        block = covered[tuple(slice(at[low], at[high]) for at, (low, high) in zip(places, part, strict=True))]
        require(not block.any(), failure)
        block[...] = True
    require(bool(covered.all()), failure)


def check_box(claim: Region | Interval, sides: Sides, first: CurveModel, evidence: Evidence) -> None:
    """The parameters can take all values of these sides. The first model sets D."""
    subject, evidence.dimension = evidence.subject, first.center.shape[-1]
    names = claim.varied if isinstance(claim, Region) else (claim.varied,)
    require(len(set(names)) == len(names), "a parameter is varied twice")
    if isinstance(subject, LanguageModel):
        check_state(subject, evidence.dimension)
    else:
        own = names == (None, 1)[: len(names)]
        require(own, "a custom map has no steering vector or other named parameter to vary")
    for varied, side in zip(names, sides, strict=True):
        check_varied(subject, varied, *side)


def check_interval(claim: Interval, first: CurveModel, evidence: Evidence) -> None:
    """The fields that a flip and a fold share, but for the text."""
    sides = sides_of(((claim.low, claim.high),))
    if isinstance(claim, Fold):  # its branch reaches further than its interval
        check_curve(claim.parameter, (), "parameter")
        middle, *others = entries(claim.parameter)
        reach = sum(map(abs, others), exact(claim.offset))
        sides = [(middle - reach, middle + reach)]
    check_box(claim, sides, first, evidence)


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


def cycle_of(phases: Sequence[CurveModel], evidence: Evidence, axes: int = 1) -> list[Curved]:
    cycle = []
    for t, saved in enumerate(phases):
        with within(f"phase {t}"):
            cycle.append(Curved(saved, evidence.dimension, evidence.bits, axes))
    evidence.budget.reserve(evidence.dimension, cycle, sum(map(unpacked, phases)))
    subject, written = evidence.subject, [model.token.id for model in cycle if model.token]
    if isinstance(subject, LanguageModel) and subject.logit_bias and written:
        check_ids(written, subject.logit_bias.shape[0])
    return cycle


def cells_of(boxes: Iterable[Box], cycle: Sequence[Curved]) -> Iterator[Cell]:
    """The cells, which must fill [−1, 1] on each axis."""
    cells, axes = [[(exact(a), exact(b)) for a, b in box] for box in boxes], len(cycle[0].counts)
    require(
        all(low < high for cell in cells for low, high in cell),
        failure := "the cells do not run from −1 to 1",
    )
    check_tiling(cells, [(mpq(-1), mpq(1))] * axes, failure)
    saved = (model.saved for model in cycle)
    arrays = [x for m in saved for x in (m.center, m.core, m.probe.image if m.probe else m.core)]
    counts = [max(x.shape[axis] for x in arrays) for axis in range(axes)]
    side = lru_cache(64)(lambda ends, count: restrictor(ends[0], ends[1], count).matrix())
    return (list(map(side, cell, counts)) for cell in cells)


def cells_between(ends: Sequence[Dyadic], cycle: Sequence[Curved]) -> Iterator[Cell]:
    return cells_of(((side,) for side in pairwise([Dyadic(-1, 0), *ends])), cycle)


def separations(cycle: Sequence[Curved]) -> dict[int, tuple[Matrix, Counts]]:
    """The terms of c_0 − c_(p/i) as rows, and their counts, for each prime i that divides p."""
    period, axes = len(cycle), len(cycle[0].counts)
    phases = (period // i for i in range(2, period + 1) if period % i == 0 and is_prime(i))
    apart = {t: difference(cycle[0].center(), cycle[t].center(), axes) for t in phases}
    return {t: (Matrix.of(d.reshape(-1, d.shape[-1])), d.shape[:-1]) for t, d in apart.items()}


def check_primitive(apart: dict[int, tuple[Matrix, Counts]], cell: Cell, offset: mpq) -> None:
    for t, terms in apart.items():
        d = restricted(cell, *terms)
        least = least_stretch(d[:1].T) - tail(d)
        less(2 * offset, least, f"2r₀ < ‖b_0‖ − Σ ‖b_j‖ for b = c_0 − c_{t} (Lemma 25)")
