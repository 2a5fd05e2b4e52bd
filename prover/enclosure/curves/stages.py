"""One block, or the head, enclosed along a curve of nodes: the hypotheses of Lemma 23."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
from flint import arb

from prover.arithmetic import chebyshev, long_curves
from prover.arithmetic.arcs import Arcs, Rim
from prover.arithmetic.balls import largest, peak, power, require, up
from prover.arithmetic.chebyshev import Index
from prover.arithmetic.digits import Digits
from prover.arithmetic.ellipses import SHRINK, WIDEST, face, widest
from prover.arithmetic.matrices import Matrix, row_norms
from prover.arithmetic.matrix_curves import MatrixCurve
from prover.enclosure.curves.along import Along, first_term, reach_of
from prover.enclosure.curves.head import head_jacobians
from prover.enclosure.curves.nodes import block_jacobians
from prover.enclosure.curves.slopes import OnArcs
from prover.enclosure.head import HEAD_ROWS
from prover.enclosure.weights import linear_part
from prover.model.activations import TANH
from prover.model.forward import Forward
from prover.premises.curves import Path
from prover.runtime.errors import NotProved
from witnesses.records.intervals import MAX_DEGREE

WIGGLE = 2.0**-18  # r′ of Lemma 22
NUDGE = -96  # the exponent of a probe's step η
JACOBIAN_PLACES = 4
JACOBIAN_NODES, VALUE_NODES = MAX_DEGREE + 1, 1296  # the most of a stage
BATCH = 2**19  # logits evaluated at once, or 16 times the coordinates of a block
ARCS = 48
LONG_CENTER = 40  # terms beyond which twice the arcs save more nodes than they cost
HEAD_ARCS = 12  # of a first try, since the head has many entries and is seldom the narrowest stage


@dataclass(frozen=True)
class StageBounds:
    """M and α of Lemma 22. For the head, also M and a slope for the differences of the logits."""

    size: arb
    slope: arb
    logit_size: arb | None = None
    logit_slope: arb | None = None

    @staticmethod
    def over(parts: Sequence["StageBounds"]) -> "StageBounds":
        """Those that hold wherever one of these does."""
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return StageBounds(*(largest(column) for column in columns if column[0] is not None))


@dataclass(frozen=True)
class CurveStage:
    """The next node and probe, e_k, the ball (A_k, ρ_k), the probe's residual, and C_k on radius r_k / 2."""

    node: Digits
    defect: arb
    jacobian: MatrixCurve
    probe: Digits | None
    probe_defect: arb
    curvature: arb
    reach: float
    ellipses: tuple[float, ...]
    bounds: StageBounds
    lead: arb | None


class Stages:
    """The stages of a path. Stage `len(blocks)` is the head."""

    def __init__(self, along: Along, path: Path, places: int) -> None:
        self.along, self.path, self.network, self.places = along, path, along.network, places
        self.wiggle = WIGGLE if path.free else 0.0
        self.token, self.arcs = 0, 2 * ARCS if max(path.center.shape[:-1]) > LONG_CENTER else ARCS

    def at_nodes(self, node: Digits, degrees: Index, places: int) -> tuple[Digits, np.ndarray]:
        return long_curves.at_nodes(node, degrees, places), self.along.at_nodes(degrees)

    def _batches(self, index: int, h: Digits, parameters: np.ndarray) -> Iterator[tuple[Forward, Digits]]:
        each = self.network.vocabulary if index == len(self.network.blocks) else 16 * h[0].size
        count = min(len(h), -(-len(h) * each // BATCH))
        for ends in pairwise(len(h) * i // count for i in range(count + 1)):
            yield self.along.on_digits(index, parameters[slice(*ends)], h.places), h[slice(*ends)]

    def values(self, index: int, h: Digits, parameters: np.ndarray) -> tuple[Digits, list[Matrix]]:
        """A stage's outputs at some nodes, and the logits if it is the head."""
        outputs, logits = [], []
        for forward, x in self._batches(index, h, parameters):
            if index < len(self.network.blocks):
                outputs.append(forward.block(index, x if index else forward.enter(x)))
            else:
                z = forward.logits(x[:, -1:])
                outputs.append(forward.soft_token(z))
                logits.append(Matrix.of(z[:, 0]))
        return Digits.concatenate(outputs).at(h.places), logits

    def _jacobians(self, index: int, h: Digits, parameters: np.ndarray, allowed: float) -> list[Matrix]:
        batches = self._batches(index, h, parameters)
        if index == len(self.network.blocks):
            return head_jacobians(batches, self.token, allowed)
        return [x for forward, own in batches for x in block_jacobians(forward, index, own)]

    def _reach(self, index: int, node: np.ndarray) -> float:
        """r of Lemma 22. A cold softmax needs a smaller one."""
        if index < len(self.network.blocks):
            return reach_of(node)
        temperature = self.along.on_digits(index, self.along.middle, 1).temperature
        return reach_of(node) * 2.0 ** min(0, math.frexp(float(temperature))[1] + 1)

    def _block_bounds(self, index: int, node: np.ndarray, rim: Rim) -> StageBounds:
        forward = self.along.on_arcs(index, rim, self.wiggle)
        h = rim.around(node).widened(self._reach(index, node))
        block = self.along.block(forward, index, h if index else forward.enter(h), np.ones(1))
        size = (block.output - first_term(node)).reshape(rim.arcs, -1).lengths
        slope = peak(row_norms(block.slope))
        if index == 0 and self.network.squared_scale:  # s (I + J) − I, for the entry's factor s ≥ 1
            slope = (arb(self.network.squared_scale).sqrt() * (1 + slope) - 1).upper()
        return _finite(StageBounds(peak(size), slope))

    def _head_bounds(self, node: np.ndarray, rows: np.ndarray, rim: Rim) -> StageBounds:
        forward = self.along.on_arcs(len(self.network.blocks), rim, self.wiggle)
        assert isinstance(forward.ops, OnArcs) and self.network.final_norm
        h = rim.around(node[..., -1:, :]).widened(self._reach(len(self.network.blocks), node))
        if "temperature" in self.along.varied:
            forward.temperature.off_the_cut()
        n, inner = self.network.final_norm.on_arcs(forward.ops, h)
        logits, tanh = forward.readout(n)
        p, (inputs, outputs) = forward.probabilities(logits).size, rows
        if tanh is not None:  # then `outputs` are the rows' own lengths
            outputs = up(outputs * TANH.slope_on_arcs(forward.ops, tanh, tanh))
            outputs = up(outputs + outputs[..., [self.token]]) * (np.arange(len(inputs)) != self.token)
        size = up((p * inputs).sum(-1, keepdims=True))
        coldness = Arcs.of(1 / forward.temperature).size
        slope = up((p * (inputs + size) * outputs).sum(-1, keepdims=True)) * coldness * inner[..., None]
        return _finite(
            StageBounds(peak(size), peak(slope), 2 * peak(logits.size), peak(outputs) * peak(inner))
        )

    def _distances(self) -> np.ndarray:
        """How far each row of the embedding is from the token's; the same, or with a cap from 0, for Z."""
        network, own = self.network, slice(self.token, self.token + 1)
        origins = Matrix(network.embedding[own].astype(float)), linear_part(network.output, own)
        distances = np.empty((2, network.vocabulary))
        for start in range(0, network.vocabulary, HEAD_ROWS):
            rows = slice(start, start + HEAD_ROWS)
            distances[0, rows] = (
                Matrix(network.embedding[rows].astype(float)).minus_row(origins[0]).row_norms()
            )
            outputs = linear_part(network.output, rows)
            distances[1, rows] = (outputs if network.cap else outputs.minus_row(origins[1])).row_norms()
        return distances

    def _bounds(
        self, node: Digits, earlier: Sequence[tuple[float, ...]]
    ) -> tuple[tuple[float, ...], list[StageBounds]]:
        """The ellipses, and bounds on the parts of their faces."""
        floats, index, axes = long_curves.rounded(node), len(earlier), self.along.axes
        latest = earlier[-1] if earlier else (WIDEST,) * axes
        if index < len(self.network.blocks):
            return widest(
                floats, latest, partial(_on_face, partial(self._block_bounds, index, floats), self.arcs)
            )
        middle = self.at_nodes(node, (0,) * axes, JACOBIAN_PLACES)
        self.token = int(self.values(index, *middle)[1][0].mid.argmax())
        attempt = partial(_on_face, partial(self._head_bounds, floats, self._distances()))
        with contextlib.suppress(NotProved):
            return latest, [x for axis in range(axes) for x in attempt(HEAD_ARCS, latest, axis)]
        return widest(floats, [ellipse**SHRINK for ellipse in latest], partial(attempt, self.arcs))

    def _lead(self, logits: list[Matrix], degrees: Index, error: arb) -> arb:
        """A lower bound on the token's lead along the curve, from the logits at the nodes."""
        values = Matrix.stack(logits)
        others = np.delete(np.arange(self.network.vocabulary), self.token)
        leads = values[:, others].T.minus_row(values[:, [self.token]].T).T * arb(-1)
        terms = chebyshev.float_matrix(map(chebyshev.analysis, degrees)) @ leads
        return chebyshev.least(terms, chebyshev.counts_of(degrees)) - error

    def stage(
        self, node: Digits, probe: Digits | None, size: arb, earlier: list[tuple[float, ...]], allowed: float
    ) -> CurveStage:
        """The stage after those with these ellipses. `size` is N_k, and the head may add `allowed`."""
        index, (ellipses, parts) = len(earlier), self._bounds(node, earlier)
        bounds = StageBounds.over(parts)
        reach = self._reach(index, long_curves.rounded(node))
        curvature = 8 * bounds.slope * size * size / reach
        if self.path.free:
            curvature += 8 * (bounds.slope * size + bounds.size / WIGGLE) / WIGGLE

        more = index == len(self.network.blocks)  # one place, as the head sums over the vocabulary
        degrees, places = (
            chebyshev.degrees_for(ellipses, self.path.value_bits, VALUE_NODES),
            self.places + more,
        )
        coarse = chebyshev.degrees_for(ellipses, self.path.jacobian_bits, JACOBIAN_NODES)
        truncation = chebyshev.truncation(ellipses, degrees)
        h, parameters = self.at_nodes(node, degrees, places)
        values, logits = self.values(index, h, parameters)
        following, rounding = long_curves.interpolant(values, degrees)
        lead = (
            None if bounds.logit_size is None else self._lead(logits, degrees, truncation * bounds.logit_size)
        )

        probe_defect = arb(0)
        if probe is not None:
            nudge, (rim,) = power(NUDGE), face(ellipses, self.arcs, 0)
            tangent = rim.around(long_curves.rounded(probe)).reshape(self.arcs, -1)
            quotient = (1 + bounds.slope) * peak(tangent.lengths) + 2 * bounds.size / WIGGLE * self.path.free
            require(
                nudge * peak(tangent.lengths) < reach and 2 * nudge * size < reach,
                "the probe's step leaves the domain of a stage",
            )
            moved = h + long_curves.at_nodes(probe, degrees, places) * 2.0**NUDGE
            change = self.values(index, moved, parameters + nudge * self.path.free)[0] - values
            probe, probe_defect = long_curves.interpolant(change * 2.0**-NUDGE, degrees)
            probe_defect += truncation * quotient + nudge * curvature / 2

        jacobians = self._jacobians(index, *self.at_nodes(node, coarse, JACOBIAN_PLACES + more), allowed)
        jacobian = MatrixCurve.through(
            jacobians, coarse, chebyshev.truncation(ellipses, coarse) * bounds.slope
        )
        defect = rounding + truncation * bounds.size
        return CurveStage(
            following, defect, jacobian, probe, probe_defect, curvature, reach, ellipses, bounds, lead
        )


def _on_face(
    bounds: Callable[[Rim], StageBounds], arcs: int, ellipses: Sequence[float], axis: int
) -> list[StageBounds]:
    return list(map(bounds, face(ellipses, arcs, axis)))


def _finite(bounds: StageBounds) -> StageBounds:
    require(bounds.size.is_finite() and bounds.slope.is_finite(), "a bound on the ellipse is not finite")
    return bounds
