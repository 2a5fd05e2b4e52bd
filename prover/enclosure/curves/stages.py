"""One block, or the head, enclosed along a curve of nodes: the hypotheses of Lemma 23."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
from flint import arb

from prover.arithmetic import chebyshev, long_curves
from prover.arithmetic.arcs import Arcs, around
from prover.arithmetic.balls import peak, power, require, up
from prover.arithmetic.digits import Digits
from prover.arithmetic.ellipses import SHRINK, Ellipses
from prover.arithmetic.matrices import Matrix, row_norms
from prover.arithmetic.matrix_curves import MatrixCurve
from prover.enclosure.curves.along import Along, reach_of
from prover.enclosure.curves.head import head_jacobians
from prover.enclosure.curves.nodes import block_jacobians
from prover.enclosure.curves.slopes import OnArcs
from prover.enclosure.head import HEAD_ROWS
from prover.enclosure.weights import linear_part
from prover.model.activations import TANH
from prover.model.forward import Forward
from prover.premises.curves import Path
from prover.runtime.errors import NotProved

WIGGLE = 2.0**-18  # r′ of Lemma 22
NUDGE = -96  # the exponent of a probe's step η
JACOBIAN_PLACES = 4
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
    ellipse: float
    bounds: StageBounds
    lead: arb | None


class Stages:
    """The stages of a path. Stage `len(blocks)` is the head."""

    def __init__(self, along: Along, path: Path, places: int) -> None:
        self.along, self.path, self.network, self.places = along, path, along.network, places
        self.wiggle = WIGGLE if path.free else 0.0
        self.token, self.arcs = 0, 2 * ARCS if path.center.shape[0] > LONG_CENTER else ARCS

    def at_nodes(self, node: Digits, degree: int, places: int) -> tuple[Digits, np.ndarray]:
        return long_curves.at_nodes(node, degree, places), chebyshev.at_nodes(self.along.parameter, degree)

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
        temperature = self.along.on_digits(index, np.array(self.along.parameter[0]), 1).temperature
        return reach_of(node) * 2.0 ** min(0, math.frexp(float(temperature))[1] + 1)

    def _block_bounds(self, index: int, node: np.ndarray, ellipse: float) -> StageBounds:
        forward = self.along.on_arcs(index, ellipse, self.arcs, self.wiggle)
        h = around(node, ellipse, self.arcs).widened(self._reach(index, node))
        block = self.along.block(forward, index, h if index else forward.enter(h), np.ones(1))
        size = (block.output - node[0]).reshape(self.arcs, -1).lengths
        slope = peak(row_norms(block.slope))
        if index == 0 and self.network.squared_scale:  # s (I + J) − I, for the entry's factor s ≥ 1
            slope = (arb(self.network.squared_scale).sqrt() * (1 + slope) - 1).upper()
        return _finite(StageBounds(peak(size), slope))

    def _head_bounds(self, node: np.ndarray, rows: np.ndarray, arcs: int, ellipse: float) -> StageBounds:
        forward = self.along.on_arcs(len(self.network.blocks), ellipse, arcs, self.wiggle)
        assert isinstance(forward.ops, OnArcs) and self.network.final_norm
        h = around(node[:, -1:], ellipse, arcs).widened(self._reach(len(self.network.blocks), node))
        if self.along.varied == "temperature":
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

    def _bounds(self, node: Digits, earlier: Sequence[float]) -> tuple[float, StageBounds]:
        floats, index, search = long_curves.rounded(node), len(earlier), Ellipses(*earlier[-1:])
        if index < len(self.network.blocks):
            return search.widest(floats, partial(self._block_bounds, index, floats))
        middle = self.at_nodes(node, 0, JACOBIAN_PLACES)
        self.token = int(self.values(index, *middle)[1][0].mid.argmax())
        attempt = partial(self._head_bounds, floats, self._distances())
        with contextlib.suppress(NotProved):
            return earlier[-1], attempt(HEAD_ARCS, earlier[-1])
        return Ellipses(earlier[-1] ** SHRINK).widest(floats, partial(attempt, self.arcs))

    def _lead(self, logits: list[Matrix], error: arb) -> arb:
        """A lower bound on the token's lead along the curve, from the logits at the nodes."""
        values = Matrix.stack(logits)
        others = np.delete(np.arange(self.network.vocabulary), self.token)
        leads = values[:, others].T.minus_row(values[:, [self.token]].T).T * arb(-1)
        return (
            chebyshev.least(chebyshev.float_matrix(chebyshev.analysis(len(values.mid) - 1)) @ leads) - error
        )

    def stage(
        self, node: Digits, probe: Digits | None, size: arb, ellipses: list[float], allowed: float
    ) -> CurveStage:
        """The stage after those with these ellipses. `size` is N_k, and the head may add `allowed`."""
        index, (ellipse, bounds) = len(ellipses), self._bounds(node, ellipses)
        reach = self._reach(index, long_curves.rounded(node))
        curvature = 8 * bounds.slope * size * size / reach
        if self.path.free:
            curvature += 8 * (bounds.slope * size + bounds.size / WIGGLE) / WIGGLE

        more = index == len(self.network.blocks)  # one place, as the head sums over the vocabulary
        degree, places = chebyshev.degree_for(ellipse, self.path.value_bits), self.places + more
        truncation = chebyshev.truncation(ellipse, degree)
        h, parameters = self.at_nodes(node, degree, places)
        values, logits = self.values(index, h, parameters)
        following, rounding = long_curves.interpolant(values)
        lead = None if bounds.logit_size is None else self._lead(logits, truncation * bounds.logit_size)

        probe_defect = arb(0)
        if probe is not None:
            nudge = power(NUDGE)
            tangent = around(long_curves.rounded(probe), ellipse, self.arcs).reshape(self.arcs, -1)
            quotient = (1 + bounds.slope) * peak(tangent.lengths) + 2 * bounds.size / WIGGLE * self.path.free
            require(
                nudge * peak(tangent.lengths) < reach and 2 * nudge * size < reach,
                "the probe's step leaves the domain of a stage",
            )
            moved = h + long_curves.at_nodes(probe, degree, places) * 2.0**NUDGE
            change = self.values(index, moved, parameters + nudge * self.path.free)[0] - values
            probe, probe_defect = long_curves.interpolant(change * 2.0**-NUDGE)
            probe_defect += truncation * quotient + nudge * curvature / 2

        degree = chebyshev.degree_for(ellipse, self.path.jacobian_bits)
        jacobians = self._jacobians(index, *self.at_nodes(node, degree, JACOBIAN_PLACES + more), allowed)
        jacobian = MatrixCurve.through(jacobians, chebyshev.truncation(ellipse, degree) * bounds.slope)
        defect = rounding + truncation * bounds.size
        return CurveStage(
            following, defect, jacobian, probe, probe_defect, curvature, reach, ellipse, bounds, lead
        )


def _finite(bounds: StageBounds) -> StageBounds:
    require(bounds.size.is_finite() and bounds.slope.is_finite(), "a bound on the ellipse is not finite")
    return bounds
