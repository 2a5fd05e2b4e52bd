"""From a local or a curve model to the smaller one that an archive holds.

The slack is that of docs/format.md and docs/format-intervals.md.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from flint import arb
from msgspec import structs

from prover.arithmetic import chebyshev
from prover.arithmetic.balls import TINY, balls, ceiling, floor, require
from prover.arithmetic.matrices import Matrix, matrix_of
from prover.arithmetic.matrix_curves import MatrixCurve
from prover.premises.curves import CurveModel, Path
from prover.premises.local import LocalModel, SetModel
from prover.theorems.branches import Phase, exact_curve
from prover.theorems.steps import FINE_DIMENSION, Step
from witnesses.numbers import Array, Dyadic
from witnesses.records import claims, intervals

SMALL_DIMENSION = 64  # up to here, a Jacobian costs too little to be worth truncating
MARGIN_LOSS = 2.0**-15  # the validity ball shrinks until it costs the token's margin no more than this

# A saved bound is this many times the computed one, so that an auditor's own bound fits below it.
VALUE_SLACK, JACOBIAN_SLACK, GROWTH_SLACK = 16, 4, 1.25
CUT_SLACK = 1.125  # likewise, on what cutting a Jacobian to a low rank leaves out
MARGIN_SLACK = 2.0**-19  # comes off a token's margin, for the same reason
VALUE_FLOORS = {False: 2.0**-80, True: 2.0**-100}  # an auditor's rounding, by whether Arb holds the matrices

FINEST = 2.0**-44  # spacing of a saved curve's term, relative to the largest entry
# Room for an auditor, whose bounds on ellipses differ more from ours than those at a point do.
RADIUS_SLACK, BOUND_SLACK, PROBE_SLACK = 16, 8, 16
CURVE_MARGIN_SLACK, PROBE_FLOOR = 2.0**-12, 2.0**-40
HARMLESS = 2.0**-14  # a ρ that no window minds


def quantized(x: np.ndarray, spacing: float) -> Array:
    """x on a grid of at most `spacing`, with at most 50 bits to an entry."""
    grid = max(math.frexp(spacing)[1] - 1, math.frexp(np.abs(x).max(initial=0))[1] - 50)
    return Array.of(np.rint(np.ldexp(x, -grid)).astype(np.int64), grid)


def require_finite(jacobian: np.ndarray, *bounds: float) -> None:
    """A model may be the user's own."""
    usable = np.isfinite(jacobian).all() and all(0 <= bound < math.inf for bound in bounds)
    require(bool(usable), "a model holds a negative bound or a number that is not finite")


def saved_token(token: int | None, margin: float) -> claims.Token | None:
    return claims.Token(token, Dyadic.of(margin)) if token is not None and margin > 0 else None


def saved_bound(bound: float, slack: float, more: arb | float = 0.0) -> Dyadic:
    return Dyadic.of(ceiling(slack * arb(bound) + more))


class Cover(NamedTuple):
    """What a section shows on the ball of its `floor`: ρ, L, and the slope of the token's lead."""

    floor: float
    jacobian_error: float
    growth: float
    slope: float

    @staticmethod
    def of(model: SetModel, floor: float, scale: float) -> "Cover":
        """From the model of a shape with this floor, of which the section is `scale` times."""
        growth = float(np.linalg.norm(model.bend.mid)) / floor**2
        return Cover(floor * scale, model.image.rad / floor, growth, model.margin_gain / floor)


class Saver:
    """Saves one local model, at whichever tolerance a theorem turns out to need."""

    def __init__(self, model: LocalModel, margin_loss: float = MARGIN_LOSS) -> None:
        bounds = model.radius, model.value_error, model.jacobian_error, model.growth, model.margin_gain
        require_finite(model.jacobian, *bounds)
        self.model, self._margin_loss = model, margin_loss
        self._fine, share = len(model.jacobian) <= FINE_DIMENSION, 1.0
        if model.token is not None and (lead := model.margin + model.margin_gain) > 0:
            share = min(1.0, min(margin_loss, lead / 4) / (model.margin_gain + TINY))
        self.radius = floor(arb(model.radius) * share / 2)
        self._margin = floor(model.margin + (1 - arb(share)) * model.margin_gain - MARGIN_SLACK)
        self._svd: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None

    def under(self, cover: Cover) -> "Saver":
        """With weaker bounds that also follow from a section, so that an auditor needs one set, not two."""
        model = self.model
        gain = max(model.margin_gain, cover.slope * model.radius)
        weaker = structs.replace(
            model,
            jacobian_error=max(model.jacobian_error, cover.jacobian_error),
            growth=max(model.growth, cover.growth),
            margin=floor(arb(model.margin) + model.margin_gain - gain),
            margin_gain=gain,
        )
        saver = Saver(weaker, self._margin_loss)
        radius, saver.radius, saver._svd = saver.radius, cover.floor, self._svd
        while saver.radius > radius:
            saver.radius /= 2
        return saver

    def _leading(self, tolerance: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """All singular values, and the vectors of at least those above `tolerance`. A few more are kept
        for the next tolerance; the rest would triple the memory that a local model takes."""
        if self._svd is None or (self._svd[1] > tolerance).sum() > len(self._svd[2]):
            left, singular, right = np.linalg.svd(self.model.jacobian)
            kept = (singular > tolerance).sum() + len(singular) // 8
            self._svd = left[:, :kept].copy(), singular, right[:kept].copy()
        return self._svd

    def _factors(self, tolerance: float) -> tuple[Array, Array]:
        if (dimension := len(self.model.jacobian)) <= SMALL_DIMENSION:
            spacing = self.model.jacobian_error / dimension / 4 or TINY  # which adds a quarter to the error
            return quantized(self.model.jacobian, spacing), Array.of(np.eye(dimension, dtype=np.int64), 0)
        tolerance = max(tolerance, self.model.jacobian_error, 2.0**-60)
        left, singular, right = self._leading(tolerance)
        roots = np.sqrt(singular[singular > tolerance])
        spacing = tolerance / (2 * math.sqrt(len(singular) * max(singular[0], tolerance)))
        left, right = left[:, : len(roots)] * roots, right[: len(roots)].T * roots
        return quantized(left, spacing), quantized(right, spacing)

    def _left_out(self, left: Array, right: Array) -> Matrix:
        return Matrix(self.model.jacobian) - matrix_of(left, self._fine) @ matrix_of(right).T

    def step(self, tolerance: float, near: Step | None = None) -> Step:
        """The model with its Jacobian cut to about `tolerance`. If the factors of `near` do as well,
        they are shared, and the archive holds them once."""
        model = self.model
        factors = (near.record.left, near.record.right) if near else self._factors(tolerance)
        left_out = self._left_out(*factors).norm(2)
        if near and not left_out < max(tolerance, float(near.record.jacobian_error)):
            return self.step(tolerance)
        return Step(
            claims.LocalModel(
                center=model.center,
                radius=Dyadic.of(self.radius),
                value=model.value,
                value_error=saved_bound(model.value_error, VALUE_SLACK, VALUE_FLOORS[self._fine]),
                carry=Dyadic.of(model.carry),
                shift=model.shift,
                left=factors[0],
                right=factors[1],
                jacobian_error=saved_bound(model.jacobian_error, JACOBIAN_SLACK, left_out * CUT_SLACK),
                growth=saved_bound(model.growth, GROWTH_SLACK),
                token=saved_token(model.token, self._margin),
            )
        )


def _coarse(x: np.ndarray, spacing: float) -> Array:
    return quantized(x, max(spacing, FINEST * np.abs(x).max(), 2.0**-100))


class CurveSaver:
    """Saves one phase, at whichever tolerance a theorem turns out to need."""

    def __init__(self, path: Path, model: CurveModel, following: Array) -> None:
        bounds = model.radius, model.value_error, model.jacobian_error, model.growth, model.probe_error
        require_finite(model.jacobian, *bounds)
        require((model.probe is not None) == path.probed, "a curve model lacks the probe of its path")
        self.path, self.model = path, model
        misses = chebyshev.difference(balls(model.value), balls(following), len(path.spans))
        self.miss = chebyshev.greatest_length(misses)

    @cached_property
    def _spaces(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The squared singular values and the vectors of all terms' columns, and of their rows."""
        terms = MatrixCurve(self.model.jacobian).flat
        return [np.linalg.eigh(sum(a @ a.T for a in side)) for side in (terms, terms.swapaxes(1, 2))]

    def _factors(self, tolerance: float) -> tuple[Array, Array, Array]:
        terms = self.model.jacobian
        dimension, sizes = terms.shape[-1], np.linalg.norm(terms, axis=(-2, -1))
        tolerance = max(tolerance * (dimension > SMALL_DIMENSION), self.model.jacobian_error / 8, 2.0**-30)
        counts = 1 + np.argwhere(sizes > tolerance / 8).max(axis=0, initial=0)
        terms, count = terms[tuple(map(slice, counts))], counts.prod()
        spacing = tolerance / (2 * count * math.sqrt(dimension))
        rank = max(1, *(int((squares > (tolerance / 2) ** 2).sum()) for squares, _ in self._spaces))
        if 2 * rank > dimension or dimension <= SMALL_DIMENSION:
            identity = Array.of(np.eye(dimension, dtype=np.int64), 0)
            return identity, _coarse(terms, spacing), identity
        fineness = min(spacing * count / max(1.0, 4 * sizes.sum()), 2.0**-16)
        left, right = (_coarse(vectors[:, : -rank - 1 : -1], fineness) for _, vectors in self._spaces)
        core = np.linalg.pinv(left.floats()) @ terms @ np.linalg.pinv(right.floats()).T
        return left, _coarse(core, spacing), right

    def _left_out(self, left: Array, core: Array, right: Array) -> arb:
        total, kept = arb(0), exact_curve(core).terms
        for j in np.ndindex(self.model.jacobian.shape[:-2]):
            term, beyond = Matrix(self.model.jacobian[j]), np.subtract(j, kept.shape[:-2]).max()
            if beyond < 0:
                term -= matrix_of(left) @ Matrix(kept[j]) @ matrix_of(right).T
            total += term.norm(2) if beyond < 2 else term.size
        return total

    def phase(self, tolerance: float) -> Phase:
        path, model, factors = self.path, self.model, self._factors(tolerance)
        slack = 4 if max(tolerance, 0 if path.probed else HARMLESS) > model.jacobian_error else 2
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
                token=saved_token(model.token, floor(arb(model.margin) - CURVE_MARGIN_SLACK)),
                hints=hints,
            )
        )
