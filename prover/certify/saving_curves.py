"""From a curve model to the smaller one that an archive holds, with the slack of docs/format-intervals.md."""

import math
from functools import cached_property

import numpy as np
from flint import arb

from prover.arithmetic import chebyshev
from prover.arithmetic.balls import balls, ceiling, floor, require
from prover.arithmetic.matrices import Matrix, matrix_of
from prover.certify.saving import SMALL_DIMENSION, quantized
from prover.curves import CurveModel, Path
from prover.theorems.branches import Phase, exact_curve
from witnesses.numbers import Array, Dyadic
from witnesses.records import intervals
from witnesses.records.claims import Token

FINEST = 2.0**-44  # spacing of a saved term, relative to the largest entry


def _coarse(x: np.ndarray, spacing: float) -> Array:
    return quantized(x, max(spacing, FINEST * np.abs(x).max(), 2.0**-100))


class CurveSaver:
    """Saves one phase, at whichever tolerance a theorem turns out to need."""

    def __init__(self, path: Path, model: CurveModel, following: Array) -> None:
        bounds = np.array(
            [model.radius, model.value_error, model.jacobian_error, model.growth, model.probe_error]
        )
        require(
            bool(np.isfinite(model.jacobian).all() and np.isfinite(bounds).all() and bounds.min() >= 0),
            "a curve model holds a negative bound or a number that is not finite",
        )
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
        margin = floor(arb(model.margin) - 2.0**-12)
        error = Dyadic.of(ceiling(16 * arb(model.probe_error) + 2.0**-40))
        return Phase(
            intervals.CurveModel(
                center=path.center,
                radius=Dyadic.of(floor(arb(model.radius) / 16)),
                gap=Dyadic.of(ceiling(8 * arb(model.value_error) + self.miss * 1.125)),
                left=factors[0],
                core=factors[1],
                right=factors[2],
                jacobian_error=Dyadic.of(
                    ceiling(slack * arb(model.jacobian_error) + self._left_out(*factors) * 1.125)
                ),
                growth=Dyadic.of(ceiling(8 * arb(model.growth))),
                probe=intervals.Probe(path.direction, model.probe, error) if model.probe else None,
                token=Token(model.token, Dyadic.of(margin))
                if model.token is not None and margin > 0
                else None,
                hints=intervals.Hints(
                    path.value_bits, path.jacobian_bits, list(map(Dyadic.of, model.ellipses))
                ),
            )
        )
