"""From a curve model to the smaller one that an archive holds, with the slack of docs/format-intervals.md."""

import math
from functools import cached_property

import numpy as np
from flint import arb

from prover.arithmetic import chebyshev
from prover.arithmetic.balls import balls, floor, require
from prover.arithmetic.matrices import Matrix, matrix_of
from prover.certify.saving import (
    CUT_SLACK,
    SMALL_DIMENSION,
    quantized,
    require_finite,
    saved_bound,
    saved_token,
)
from prover.premises.curves import CurveModel, Path
from prover.theorems.branches import Phase, exact_curve
from witnesses.numbers import Array, Dyadic
from witnesses.records import intervals

FINEST = 2.0**-44  # spacing of a saved term, relative to the largest entry
# Room for an auditor, whose bounds on ellipses differ more from ours than those at a point do.
RADIUS_SLACK, BOUND_SLACK, PROBE_SLACK = 16, 8, 16
MARGIN_SLACK, PROBE_FLOOR = 2.0**-12, 2.0**-40


def _coarse(x: np.ndarray, spacing: float) -> Array:
    return quantized(x, max(spacing, FINEST * np.abs(x).max(), 2.0**-100))


class CurveSaver:
    """Saves one phase, at whichever tolerance a theorem turns out to need."""

    def __init__(self, path: Path, model: CurveModel, following: Array) -> None:
        bounds = model.radius, model.value_error, model.jacobian_error, model.growth, model.probe_error
        require_finite(model.jacobian, *bounds)
        require((model.probe is not None) == path.probed, "a curve model lacks the probe of its path")
        self.path, self.model = path, model
        self.miss = chebyshev.greatest_length(chebyshev.difference(balls(model.value), balls(following)))

    @cached_property
    def _spaces(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The squared singular values and the vectors of all terms' columns, and of their rows."""
        terms = self.model.jacobian
        return [np.linalg.eigh(sum(a @ a.T for a in side)) for side in (terms, terms.swapaxes(1, 2))]

    def _factors(self, tolerance: float) -> tuple[Array, Array, Array]:
        terms = self.model.jacobian
        dimension, sizes = terms.shape[1], np.linalg.norm(terms, axis=(1, 2))
        tolerance = max(tolerance * (dimension > SMALL_DIMENSION), self.model.jacobian_error / 8, 2.0**-30)
        terms = terms[: 1 + max(np.flatnonzero(sizes > tolerance / 8), default=0)]
        spacing = tolerance / (2 * len(terms) * math.sqrt(dimension))
        rank = max(1, *(int((squares > (tolerance / 2) ** 2).sum()) for squares, _ in self._spaces))
        if 2 * rank > dimension or dimension <= SMALL_DIMENSION:
            identity = Array.of(np.eye(dimension, dtype=np.int64), 0)
            return identity, _coarse(terms, spacing), identity
        fineness = min(spacing * len(terms) / max(1.0, 4 * sizes.sum()), 2.0**-16)
        left, right = (_coarse(vectors[:, : -rank - 1 : -1], fineness) for _, vectors in self._spaces)
        core = np.linalg.pinv(left.floats()) @ terms @ np.linalg.pinv(right.floats()).T
        return left, _coarse(core, spacing), right

    def _left_out(self, left: Array, core: Array, right: Array) -> arb:
        total, kept = arb(0), exact_curve(core).terms
        for j, term in enumerate(map(Matrix, self.model.jacobian)):
            if j < len(kept):
                term -= matrix_of(left) @ Matrix(kept[j]) @ matrix_of(right).T
            total += term.norm(2) if j < len(kept) + 2 else term.size
        return total

    def phase(self, tolerance: float) -> Phase:
        path, model, factors = self.path, self.model, self._factors(tolerance)
        slack = 4 if tolerance > model.jacobian_error else 2
        error = saved_bound(model.probe_error, PROBE_SLACK, PROBE_FLOOR)
        hints = intervals.Hints(path.value_bits, path.jacobian_bits, list(map(Dyadic.of, model.ellipses)))
        return Phase(
            intervals.CurveModel(
                center=path.center,
                radius=Dyadic.of(floor(arb(model.radius) / RADIUS_SLACK)),
                gap=saved_bound(model.value_error, BOUND_SLACK, self.miss * CUT_SLACK),
                left=factors[0],
                core=factors[1],
                right=factors[2],
                jacobian_error=saved_bound(model.jacobian_error, slack, self._left_out(*factors) * CUT_SLACK),
                growth=saved_bound(model.growth, BOUND_SLACK),
                probe=intervals.Probe(path.direction, model.probe, error) if model.probe else None,
                token=saved_token(model.token, floor(arb(model.margin) - MARGIN_SLACK)),
                hints=hints,
            )
        )
