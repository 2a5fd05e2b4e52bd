"""The forward sweep of Lemma 23, as a record that can be stored between two stages."""

import math

import msgspec
import numpy as np
from flint import arb

from prover.arithmetic import long_curves
from prover.arithmetic.balls import ceiling, floor
from prover.arithmetic.digits import Digits
from prover.arithmetic.forms import Form
from prover.arithmetic.matrices import Matrix
from prover.arithmetic.matrix_curves import MatrixCurve, aliasing
from prover.enclosure.curves.stages import CurveStage, Stages


class Sweep(msgspec.Struct, frozen=True, kw_only=True):
    """All that the first k stages leave. The floats are upper bounds, but for `room`."""

    node: Digits  # h_k
    probe: Digits | None  # v_k
    product: np.ndarray  # P_k
    form: np.ndarray  # X_k
    size: float  # N_k
    gain: float = 0.0  # G_k
    worst: float = 0.0  # Γ
    squares: tuple[float, ...] = (0.0,) * 4  # of |e_k|, S, S′ and C
    room: float = math.inf  # for R + ε
    ellipses: list[tuple[float, ...]] = []

    @staticmethod
    def start(center: Digits, probe: Digits | None) -> "Sweep":
        *counts, positions, width = center.shape
        identity, size = np.eye(positions * width)[(None,) * len(counts)], ceiling(1 + _length(probe))
        return Sweep(node=center, probe=probe, product=identity, form=0 * identity, size=size)

    @property
    def share(self) -> float:
        """About the root mean square of the terms of S so far. It only guides choices."""
        return math.sqrt(self.squares[1] / max(len(self.ellipses), 1))

    def stage(self, stages: Stages) -> CurveStage:
        return stages.stage(
            self.node, self.probe, arb(self.size), self.ellipses, math.sqrt(self.squares[1]) / 8
        )

    def after(self, stage: CurveStage) -> "Sweep":
        """P ← A·P and X ← A·X·Aᵀ + μ²I, each of the least degree whose error is small against the others."""
        step, product, form = stage.jacobian.exact, MatrixCurve(self.product), MatrixCurve(self.form)
        weight, most = (
            ((1 + stage.bounds.slope) ** 0.75 * self.size).upper(),
            tuple(map(max, step.degrees, product.degrees)),
        )

        degrees, error = aliasing(
            [step, product], (stage.jacobian.rad * self.size).max(self.share * weight) / 2, most
        )
        pairs = zip(step.at_nodes(degrees), product.at_nodes(degrees), strict=True)
        product = MatrixCurve.through([a @ p for a, p in pairs], degrees, error)

        degrees, error = aliasing([step, form, step], weight * weight, most)
        pairs = zip(step.at_nodes(degrees), form.at_nodes(degrees), strict=True)
        form = MatrixCurve.through([a @ x @ a.T for a, x in pairs], degrees, error)
        form.terms[(0,) * len(degrees)] = Form.above(
            Matrix(form.flat[0], form.rad), weight * weight
        ).matrix.mid

        errors = (
            stage.defect,
            product.rad + stage.jacobian.rad * self.size,
            stage.probe_defect,
            stage.curvature,
        )
        shares = [(error / weight).upper() for error in errors]
        size = sum(product.norms[1:], Matrix(product.flat[0]).norm(1)) + _length(stage.probe)
        return Sweep(
            node=stage.node,
            probe=stage.probe,
            product=product.terms,
            form=form.terms,
            size=max(ceiling(size), 1.0),
            gain=ceiling(2 * form.exact.size.sqrt()),
            worst=max(self.worst, ceiling(arb(self.gain) / self.size)),
            squares=tuple(ceiling(x * x + total) for x, total in zip(shares, self.squares, strict=True)),
            room=min(self.room, floor(stage.reach / (4 * arb(self.size)))),
            ellipses=[*self.ellipses, stage.ellipses],
        )


def _length(probe: Digits | None) -> arb:
    return arb(0) if probe is None else long_curves.greatest_length(probe)
