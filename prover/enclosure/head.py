"""The last stage of Lemma 7, from the last residual to the new soft token (Lemma 9)."""

import operator
from dataclasses import replace
from functools import reduce

import numpy as np
from flint import arb

from prover.arithmetic.balls import UNIT, bound, exp_above, floor, midpoints, radii, sizes, up
from prover.arithmetic.ellipsoids import Ellipsoid
from prover.arithmetic.matrices import Matrix
from prover.arithmetic.rows import Rows
from prover.enclosure.averages import Softmax, capped_bends, drifts_of
from prover.enclosure.jets import Jet
from prover.enclosure.stages import Slopes, Stage, stage
from prover.enclosure.values import Balls
from prover.enclosure.weights import gains, linear_part
from prover.model.activations import TANH
from prover.model.forward import Forward

HEAD_ROWS = 1024  # rows of the vocabulary handled at once
FAINT = 2.0**-150  # added to every weight, as room for a checker with a coarser grid
LIKELY = 4096  # tokens whose segments keep their directions; those of the others make one ball


class Head:
    """`stage` is the head at the residual h. The other members are about the set of `slopes`."""

    def __init__(self, forward: Forward, h: np.ndarray, slopes: Slopes) -> None:
        assert isinstance(forward.ops, Balls)
        self.forward, self.network, unseen = forward, forward.network, h[:-1].size
        last = replace(slopes, axes=slopes.axes[unseen:])
        own = stage(forward.ops, self.network.final_norm, self._body, h[-1:], last)
        jacobian = Matrix(np.pad(own.jacobian.mid, ((0, 0), (unseen, 0))), own.jacobian.rad)
        self.stage: Stage = replace(own, jacobian=jacobian)

    def _body(self, n: np.ndarray, axes: Matrix | None) -> Jet:
        """The Jacobian is Σ p_j (E_j − o)(Z_j − z̄)ᵀ / T, where Z_j is that of logit j and z̄ = Σ p_j Z_j."""
        assert axes
        forward, network = self.forward, self.network
        logits, tanh = forward.readout(n)
        p = forward.probabilities(logits)
        token = forward.average(p)
        self._logits, self._weights, self._token = logits[0], up(sizes(p[0]) + FAINT), Matrix.of(token)
        steepness = None if tanh is None else TANH.slope(forward.ops, None, tanh[0])
        outward = network.outward and linear_part(network.outward)
        axes = outward @ axes if outward else axes

        chunks = [slice(start, start + HEAD_ROWS) for start in range(0, network.vocabulary, HEAD_ROWS)]
        self._distances, self._moves = np.zeros((2, network.vocabulary))
        if network.output.weight is network.embedding and not (network.output.update or network.cap):
            covariance = self._tied(p[0], axes, chunks)
        else:
            covariance = self._apart(p[0], steepness, axes, chunks)
        self._coldness = 1 / forward.temperature
        jacobian = (covariance @ outward if outward else covariance) * self._coldness

        bends = np.zeros(network.vocabulary)
        if network.cap and steepness is not None:
            moves = np.concatenate(
                [Rows.of(linear_part(network.output, rows), axes).sizes for rows in chunks]
            )
            bends = capped_bends(network.cap, steepness, moves, 0.0)
            self._moves = drifts_of(self._weights, self._moves, bends)
            bends = up(bends * bound(self._coldness))
        self._drifts = up(self._moves * bound(self._coldness))
        return Jet(token, jacobian, self._segments(Softmax.of(self._weights, self._drifts, bends).lengths))

    def _apart(
        self, p: np.ndarray, steepness: np.ndarray | None, axes: Matrix, chunks: list[slice]
    ) -> Matrix:
        """Σ p_j (E_j − o)(Z_j − z̄)ᵀ. On the way it measures each token."""

        def slopes(rows: slice) -> Matrix:
            linear = linear_part(self.network.output, rows)
            return linear if steepness is None else linear.scale_rows(steepness[rows])

        mean = reduce(operator.add, (Matrix.of(p[None, rows]) @ slopes(rows) for rows in chunks))

        def term(rows: slice) -> Matrix:
            inputs, outputs = self._deviations(rows), slopes(rows).minus_row(mean)
            self._measure(rows, inputs, outputs, axes)
            return inputs.scale_rows(p[rows]).T @ outputs

        return reduce(operator.add, map(term, chunks))

    def _tied(self, p: np.ndarray, axes: Matrix, chunks: list[slice]) -> Matrix:
        """The same at half the cost, where Z_j − z̄ is E_j − o times the final gain."""
        before = self.network.output.before
        gain = gains(before) if before else np.ones(self.network.width)
        axes = axes.scale_rows(gain)

        def term(rows: slice) -> Matrix:
            inputs = self._deviations(rows)
            self._measure(rows, inputs, inputs, axes)
            weighted = inputs.scale_rows(np.array([x.nonnegative_part().sqrt() for x in p[rows]]))
            return weighted.T @ weighted

        return reduce(operator.add, map(term, chunks)).scale_columns(gain)

    def _measure(self, rows: slice, inputs: Matrix, outputs: Matrix, axes: Matrix) -> None:
        self._distances[rows], self._moves[rows] = inputs.row_norms(), Rows.of(outputs, axes).sizes

    def _deviations(self, rows: slice | np.ndarray) -> Matrix:
        return Matrix(self.network.embedding[rows].astype(float)).minus_row(self._token)

    def _segments(self, lengths: np.ndarray) -> Ellipsoid:
        """Holds every Σ t_j (E_j − o) with |t_j| ≤ `lengths[j]`."""
        order = np.argsort(-self._weights, kind="stable")
        likely, others = order[:LIKELY], order[LIKELY:]
        rest = arb(up(float((lengths * self._distances)[others].sum())))
        segments = Ellipsoid.of_segments(self._deviations(likely), lengths[likely])
        return Ellipsoid.sum([segments, Ellipsoid.ball(self.network.width, rest)])

    def noise(self, logit_error: float) -> Ellipsoid:
        """Logit errors of at most e ≤ `logit_error` move the soft token within e times this set."""
        growth = exp_above(up(self._drifts + bound(2 * self._coldness * logit_error)))
        shares = np.minimum(up(self._weights * up(2 * growth - 1)), 2)
        return self._segments(up(shares * bound(self._coldness)))

    def lead(self) -> tuple[int, float, float]:
        """The likeliest token, a lower bound on its lead on the set, and what the center adds to that."""
        token = int(midpoints(self._logits).argmax())
        leads = np.delete(self._logits[token] - self._logits, token)
        mids, moves = midpoints(leads), np.delete(self._moves, token) + self._moves[token]
        errors = radii(leads) + 4 * UNIT * np.abs(mids)  # with the rounding of the subtractions below
        on_set, at_center = (arb(float((mids - up(errors + loss)).min())) for loss in (moves, 0))
        return token, floor(on_set), max(0.0, floor(at_center - on_set))
