"""The last stage of Lemma 7, from the last residual to the new soft token (Lemma 9)."""

from dataclasses import replace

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
from prover.enclosure.weights import linear_part
from prover.model.activations import TANH
from prover.model.forward import Forward

HEAD_ROWS = 1024  # rows of the vocabulary handled at once
FAINT = 2.0**-150  # added to every weight, as room for a checker with a coarser grid
LIKELY = 4096  # tokens whose segments keep their directions; those of the others make one ball


class Head:
    """`stage` is the head at the residual h. The other members need a set of `slopes`."""

    def __init__(self, forward: Forward, h: np.ndarray, slopes: Slopes | None = None) -> None:
        assert isinstance(forward.ops, Balls)
        self.forward, self.network, unseen = forward, forward.network, h[:-1].size
        last = slopes and replace(slopes, axes=slopes.axes[unseen:])
        own = stage(forward.ops, self.network.final_norm, self._body, h[-1:], last)
        jacobian = Matrix(np.pad(own.jacobian.mid, ((0, 0), (unseen, 0))), own.jacobian.rad)
        self.stage: Stage = replace(own, jacobian=jacobian)

    def _body(self, n: np.ndarray, axes: Matrix | None) -> Jet:
        """The Jacobian is Σ p_j (E_j − o)(Z_j − z̄)ᵀ / T, where Z_j is that of logit j and z̄ = Σ p_j Z_j."""
        forward, network, width = self.forward, self.network, self.network.width
        logits, tanh = forward.readout(n)
        p = forward.probabilities(logits)
        token = forward.average(p)
        self._logits, self._weights, self._token = logits[0], up(sizes(p[0]) + FAINT), Matrix.of(token)
        steepness = None if tanh is None else TANH.slope(forward.ops, None, tanh[0])
        outward = network.outward and linear_part(network.outward)
        axes = outward @ axes if outward and axes else axes

        def slopes(rows: slice) -> Matrix:
            linear = linear_part(network.output, rows)
            return linear if steepness is None else linear.scale_rows(steepness[rows])

        chunks = [slice(start, start + HEAD_ROWS) for start in range(0, network.vocabulary, HEAD_ROWS)]
        mean = sum((Matrix.of(p[:, rows]) @ slopes(rows) for rows in chunks), Matrix(np.zeros((1, width))))
        covariance = Matrix(np.zeros((width, width)))
        self._distances, self._moves = np.zeros((2, network.vocabulary))
        for rows in chunks:
            inputs, outputs = self._deviations(rows), slopes(rows).minus_row(mean)
            covariance = covariance + inputs.scale_rows(p[0, rows]).T @ outputs
            if axes:
                self._distances[rows], self._moves[rows] = inputs.row_norms(), Rows.of(outputs, axes).sizes
        self._coldness = 1 / forward.temperature
        jacobian = (covariance @ outward if outward else covariance) * self._coldness
        if axes is None:
            return Jet(token, jacobian)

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
