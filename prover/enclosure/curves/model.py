"""From a network and a path to a curve model (Lemma 23)."""

from dataclasses import dataclass

import numpy as np
from flint import arb

from prover.arithmetic import chebyshev
from prover.arithmetic.balls import TINY, balls, ceiling, floor, largest, point, precision, require, shown
from prover.arithmetic.forms import Form
from prover.arithmetic.matrices import Matrix
from prover.arithmetic.matrix_curves import MatrixCurve, aliasing
from prover.arithmetic.platform import check_platform
from prover.enclosure.curves.along import Along
from prover.enclosure.curves.prefix import accuracy_for, past_over
from prover.enclosure.curves.stages import WIGGLE, CurveStage, Stages
from prover.model.setting import Setting
from prover.premises.curves import PROBE_BITS, CurveModel, Path
from prover.runtime.errors import Imprecise
from witnesses.numbers import Array

MAX_RADIUS = 2.0**-32
MARGIN_LOSS = 2.0**-16  # the most that the validity ball may cost the token's margin
GUARD = 24  # bits beyond the prefix's accuracy


class RunningProduct:
    """The running product P_k, the form X_k, and the squares of the sums of Lemma 23."""

    def __init__(self, dimension: int, probe: np.ndarray | None) -> None:
        self.product = MatrixCurve(np.eye(dimension)[None])
        self.form = MatrixCurve(np.zeros((1, dimension, dimension)))
        self.size = 1 + _length(probe)  # N_k
        self.gain = self.worst = arb(0)  # G_k and Γ
        self.defects = self.residuals = self.probe_defects = self.curvatures = arb(0)
        self.rooms: list[arb] = []  # bounds on R + ε

    def add(self, stage: CurveStage) -> None:
        weight = ((1 + stage.bounds.slope) * self.size).upper()
        self.worst = largest([self.worst, self.gain / self.size])
        self.rooms.append(stage.reach / (4 * self.size))
        residual = self._multiply(stage.jacobian.exact, weight) + stage.jacobian.rad * self.size
        self.defects += _square(stage.defect / weight)
        self.residuals += _square(residual / weight)
        self.probe_defects += _square(stage.probe_defect / weight)
        self.curvatures += _square(stage.curvature / weight)
        product = sum(self.product.norms[1:], Matrix(self.product.terms[0]).norm(1))
        self.size = largest([product + _length(stage.probe), arb(1)])
        self.gain = 2 * self.form.size.sqrt()

    def _multiply(self, step: MatrixCurve, weight: arb) -> arb:
        """P ← A·P and X ← A·X·Aᵀ + μ²I. Returns π_k."""
        degree = max(step.degree, self.product.degree)
        steps = step.at_nodes(degree)
        products = [a @ p for a, p in zip(steps, self.product.at_nodes(degree), strict=True)]
        product = MatrixCurve.through(products, aliasing([step, self.product], degree))
        forms = [a @ x @ a.T for a, x in zip(steps, self.form.at_nodes(degree), strict=True)]
        form = MatrixCurve.through(forms, aliasing([step, self.form, step], degree))
        form.terms[0] = Form.above(Matrix(form.terms[0], form.rad), weight * weight).matrix.mid
        self.product, self.form = product.exact, form.exact
        return product.rad


def _square(x: arb) -> arb:
    return x.upper() * x.upper()


def _length(probe: np.ndarray | None) -> arb:
    return arb(0) if probe is None else chebyshev.greatest_length(probe)


@dataclass(frozen=True)
class ModelBounds:
    """ε, e, ρ, ρ′, L and the largest R of Lemma 23."""

    drift: arb
    value_error: arb
    jacobian_error: arb
    probe_error: arb
    growth: arb
    radius: float


def chain_bounds(chain: RunningProduct) -> ModelBounds:
    sums = chain.defects, chain.residuals, chain.probe_defects, chain.curvatures
    defect, residual, probe_defect, curvature = ((total + TINY * TINY).upper().sqrt() for total in sums)
    drift, budget = (chain.worst * defect).upper(), 1 / chain.worst - residual - probe_defect
    if not budget > 0:
        raise Imprecise(f"Γ·(S + S′) = {shown(1 - budget * chain.worst)} is not below 1", jacobian=True)
    radius = min(
        MAX_RADIUS, WIGGLE / 2, *(floor(room - drift) for room in [budget / curvature, *chain.rooms])
    )
    if not radius > 0:
        raise Imprecise(f"the nodes' defects, {shown(drift)}, leave no validity ball")
    error, probe_error = (chain.gain * (own + curvature * drift) for own in (residual, probe_defect))
    return ModelBounds(drift, 2 * chain.gain * defect, error, probe_error, chain.gain * curvature, radius)


def _token_within(token: int, lead: arb, slope: arb, bounds: ModelBounds) -> tuple[float, int | None, float]:
    """(radius, token, margin): the ball shrinks if it would cost a thin margin too much."""
    radius = bounds.radius
    if lead > 0:
        radius = min(radius, floor(min(MARGIN_LOSS, floor(lead / 4)) / slope))
    margin = floor(lead - slope * (radius + bounds.drift))
    return (radius, token, margin) if margin > 0 and radius > 0 else (bounds.radius, None, 0.0)


def _stages(setting: Setting, varied: int | None, path: Path) -> tuple[Stages, np.ndarray]:
    require(path.within_span(MAX_RADIUS), "the parameter leaves the span of its path")
    along = Along(setting, varied, balls(path.parameter), past_over(setting, varied, path))
    return Stages(along, path), _positions(setting, path.center)


def _positions(setting: Setting, terms: Array) -> np.ndarray:
    return balls(terms).reshape(terms.shape[0], setting.subject.window, -1)


def _advanced(stages: Stages, state: np.ndarray, token: np.ndarray, bits: int) -> tuple[Array, arb]:
    """The terms of the next state, and their rounding."""
    forward = stages.along.on_balls(len(stages.network.blocks), stages.along.parameter[:1])
    image = forward.advance(chebyshev.padded(state, len(token)), chebyshev.padded(token, len(state)))
    image = image.reshape(len(image), -1)
    terms = point(image, bits)
    return terms, chebyshev.greatest_length(image - balls(terms))


def _whole_jacobian(product: MatrixCurve, memory: float, window: int) -> tuple[np.ndarray, arb]:
    """The terms of βI + (1 − β)(S + JP), and their rounding."""
    _, width, dimension = product.terms.shape
    terms = [Matrix(np.pad(term, ((dimension - width, 0), (0, 0)))) for term in product.terms]
    if window > 1 or memory:
        terms[0] += Matrix(np.eye(dimension, k=width))
        terms = [term * (1 - arb(memory)) for term in terms]
        terms[0] += Matrix(memory * np.eye(dimension))
    return np.stack([term.mid for term in terms]), sum((term.rad for term in terms), arb(0))


def curve_model(setting: Setting, varied: int | None, path: Path) -> CurveModel:
    check_platform()
    with precision((bits := accuracy_for(path.value_bits, path.probed)) + GUARD):
        return _curve_model(setting, varied, path, bits)


def _curve_model(setting: Setting, varied: int | None, path: Path, bits: int) -> CurveModel:
    stages, center = _stages(setting, varied, path)
    direction = _positions(setting, path.direction) if path.direction else center[:1] * 0
    node, probe = center, direction if path.probed else None
    chain, ellipses = RunningProduct(center[0].size, probe), []
    for index in range(len(setting.network.blocks) + 1):
        size = chain.size
        chain.add(stage := stages.stage(index, node, probe, size))
        node, probe = stage.node, stage.probe
        ellipses.append(stage.ellipse)
    bounds = chain_bounds(chain)
    assert stage.lead is not None and stage.bounds.logit_slope is not None
    radius, token, margin = _token_within(
        stages.token, stage.lead, 2 * size * stage.bounds.logit_slope, bounds
    )

    value, value_rounding = _advanced(stages, center, node, bits)
    image, image_rounding = (
        (None, arb(0)) if probe is None else _advanced(stages, direction, probe, PROBE_BITS)
    )
    jacobian, rounding = _whole_jacobian(chain.product, float(setting.subject.memory), setting.subject.window)
    return CurveModel(
        radius=radius,
        value=value,
        value_error=ceiling(bounds.value_error + value_rounding),
        jacobian=jacobian,
        jacobian_error=ceiling(bounds.jacobian_error + rounding),
        growth=ceiling(bounds.growth),
        probe=image,
        probe_error=ceiling(bounds.probe_error + image_rounding),
        token=token,
        margin=margin,
        ellipses=ellipses,
    )


def approximate_image(setting: Setting, varied: int | None, path: Path) -> Array:
    """The interpolant of F along the path, of the center's degree. It only serves to choose centers."""
    with precision((bits := accuracy_for(path.value_bits, path.probed)) + GUARD):
        stages, center = _stages(setting, varied, path)
        h, parameters = (chebyshev.at_nodes(x, len(center) - 1) for x in (center, stages.along.parameter))
        for index in range(len(setting.network.blocks) + 1):
            h = np.frompyfunc(arb.mid, 1, 1)(stages.values(index, h, parameters)[0])
        return _advanced(stages, center, chebyshev.interpolant(h)[0], bits)[0]
