"""The forward sweep of Lemma 23, as a record that can be stored between two stages."""

import math

import msgspec
import numpy as np
from flint import arb

from prover.arithmetic import chebyshev
from prover.arithmetic.balls import balls, ceiling, floor, on_grid
from prover.arithmetic.forms import Form
from prover.arithmetic.matrices import Matrix
from prover.arithmetic.matrix_curves import MatrixCurve, aliasing
from prover.enclosure.curves.stages import CurveStage, Stages
from witnesses.numbers import Array


class Sweep(msgspec.Struct, frozen=True, kw_only=True):
    """All that the first k stages leave. The floats are upper bounds, but for `room`."""

    node: Array  # h_k
    probe: Array | None  # v_k
    product: np.ndarray  # P_k
    form: np.ndarray  # X_k
    size: float  # N_k
    gain: float = 0.0  # G_k
    worst: float = 0.0  # Γ
    squares: tuple[float, ...] = (0.0,) * 4  # of |e_k|, S, S′ and C
    room: float = math.inf  # for R + ε
    ellipses: list[float] = []

    @staticmethod
    def start(center: np.ndarray, probe: np.ndarray | None) -> "Sweep":
        identity = np.eye(center[0].size)[None]
        node, size = _exactly(center), ceiling(1 + _length(probe))
        own = None if probe is None else _exactly(probe)
        return Sweep(node=node, probe=own, product=identity, form=0 * identity, size=size)

    def stage(self, stages: Stages) -> CurveStage:
        probe = balls(self.probe) if self.probe else None
        return stages.stage(balls(self.node), probe, arb(self.size), self.ellipses)

    def after(self, stage: CurveStage) -> "Sweep":
        """P ← A·P and X ← A·X·Aᵀ + μ²I, each of the least degree whose error is small against the others."""
        step, product, form = stage.jacobian.exact, MatrixCurve(self.product), MatrixCurve(self.form)
        weight, most = ((1 + stage.bounds.slope) * self.size).upper(), max(step.degree, product.degree)

        degree, error = aliasing([step, product], stage.jacobian.rad * self.size, most)
        pairs = zip(step.at_nodes(degree), product.at_nodes(degree), strict=True)
        product = MatrixCurve.through([a @ p for a, p in pairs], error)

        degree, error = aliasing([step, form, step], weight * weight, most)
        pairs = zip(step.at_nodes(degree), form.at_nodes(degree), strict=True)
        form = MatrixCurve.through([a @ x @ a.T for a, x in pairs], error)
        form.terms[0] = Form.above(Matrix(form.terms[0], form.rad), weight * weight).matrix.mid

        errors = (
            stage.defect,
            product.rad + stage.jacobian.rad * self.size,
            stage.probe_defect,
            stage.curvature,
        )
        shares = [(error / weight).upper() for error in errors]
        size = sum(product.norms[1:], Matrix(product.terms[0]).norm(1)) + _length(stage.probe)
        return Sweep(
            node=_exactly(stage.node),
            probe=None if stage.probe is None else _exactly(stage.probe),
            product=product.terms,
            form=form.terms,
            size=max(ceiling(size), 1.0),
            gain=ceiling(2 * form.exact.size.sqrt()),
            worst=max(self.worst, ceiling(arb(self.gain) / self.size)),
            squares=tuple(ceiling(x * x + total) for x, total in zip(shares, self.squares, strict=True)),
            room=min(self.room, floor(stage.reach / (4 * arb(self.size)))),
            ellipses=[*self.ellipses, stage.ellipse],
        )


def _length(probe: np.ndarray | None) -> arb:
    return arb(0) if probe is None else chebyshev.greatest_length(probe)


def _exactly(terms: np.ndarray) -> Array:
    """Exact balls, on a grid that holds them all."""
    return on_grid(terms, min(int(term.man_exp()[1]) for term in terms.flat))
