"""From a network and a path to a curve model (Lemma 23)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from flint import arb

from prover.arithmetic import chebyshev, long_curves
from prover.arithmetic.balls import TINY, ball, balls, ceiling, floor, point, precision, require, shown
from prover.arithmetic.digits import Digits, places_for
from prover.arithmetic.matrices import Matrix
from prover.arithmetic.platform import check_platform
from prover.enclosure.curves.along import Along
from prover.enclosure.curves.prefix import accuracy_for, past_over
from prover.enclosure.curves.stages import WIGGLE, Stages
from prover.enclosure.curves.sweep import Sweep
from prover.enclosure.descent import at_head
from prover.model.setting import Setting
from prover.premises.curves import PROBE_BITS, CurveModel, Path
from prover.runtime.errors import Imprecise
from witnesses.numbers import Array
from witnesses.records.intervals import Varied

MAX_RADIUS = 2.0**-32
MARGIN_LOSS = 2.0**-16  # the most that the validity ball may cost the token's margin
GUARD = 12  # bits of the digits beyond the prefix's accuracy
SCALARS = 128  # and of Arb's numbers
LEG = 12  # blocks in one task


@dataclass(frozen=True)
class ModelBounds:
    """ε, e, ρ, ρ′, L and the largest R of Lemma 23."""

    drift: arb
    value_error: arb
    jacobian_error: arb
    probe_error: arb
    growth: arb
    radius: float


def chain_bounds(chain: Sweep) -> ModelBounds:
    defect, residual, probe_defect, curvature = ((arb(x) + TINY * TINY).upper().sqrt() for x in chain.squares)
    drift, budget = (chain.worst * defect).upper(), 1 / arb(chain.worst) - residual - probe_defect
    if not budget > 0:
        raise Imprecise(f"Γ·(S + S′) = {shown(1 - budget * chain.worst)} is not below 1", jacobian=True)
    radius = min(MAX_RADIUS, WIGGLE / 2, *(floor(room - drift) for room in (budget / curvature, chain.room)))
    if not radius > 0:
        raise Imprecise(f"the nodes' defects, {shown(drift)}, leave no validity ball")
    gain = chain.gain * (1 + chain.worst * residual) / 2
    error, probe_error = (gain * (own + curvature * drift) for own in (residual, probe_defect))
    return ModelBounds(drift, 2 * defect * gain, error, probe_error, gain * curvature, radius)


def _token_within(token: int, lead: arb, slope: arb, bounds: ModelBounds) -> tuple[float, int | None, float]:
    """(radius, token, margin): the ball shrinks if it would cost a thin margin too much."""
    radius = bounds.radius
    if lead > 0:
        radius = min(radius, floor(min(MARGIN_LOSS, floor(lead / 4)) / slope))
    margin = floor(lead - slope * (radius + bounds.drift))
    return (radius, token, margin) if margin > 0 and radius > 0 else (bounds.radius, None, 0.0)


def _stages(setting: Setting, varied: Varied, path: Path) -> Stages:
    check_platform()
    require(path.within_span(MAX_RADIUS), "the parameter leaves the span of its path")
    along = Along(setting, varied, balls(path.parameter), past_over(setting, varied, path))
    return Stages(along, path, places_for(_bits(path) + GUARD))


def _bits(path: Path) -> int:
    return accuracy_for(path.value_bits, path.probed)


def _positions(setting: Setting, terms: Array) -> Digits:
    return long_curves.exactly(terms).reshape(terms.shape[0], setting.subject.window, -1)


def _memory(setting: Setting, varied: Varied, path: Path) -> np.ndarray:
    """The terms of β(s). With |1 − β| ≤ 1 the bounds of the soft token hold for the map."""
    if varied != "memory":
        return np.array([ball(setting.subject.memory)])
    require(path.span[0] >= 0 and path.span[1] < 1, "the memory leaves [0, 1)")
    return balls(path.parameter)


def _shifted(state: Digits, token: Digits) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the state, and those of the next one without the memory."""
    count = max(len(state), len(token))
    old, new = (chebyshev.padded(x.balls(), count) for x in (state, token))
    return old.reshape(count, -1), np.concatenate([old[:, 1:], new], 1).reshape(count, -1)


def _mixed(memory: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """The terms of β · old + (1 − β) · new."""
    return chebyshev.difference(new, np.array(chebyshev.product(memory, list(new - old))))


def _rounded(terms: np.ndarray, bits: int) -> tuple[Array, arb]:
    return (near := point(terms, bits)), chebyshev.greatest_length(terms - balls(near))


def _whole_jacobian(product: np.ndarray, memory: np.ndarray) -> tuple[np.ndarray, arb]:
    """The terms of βI + (1 − β)(S + JP), and their rounding."""
    _, width, dimension = product.shape
    terms = [Matrix(np.pad(term, ((dimension - width, 0), (0, 0)))) for term in product]
    if dimension > width:
        terms[0] += Matrix(np.eye(dimension, k=width))
    if not all(term.is_zero() for term in memory):
        terms = chebyshev.product(chebyshev.difference(np.array([arb(1)]), memory), terms)
        for j, term in enumerate(memory):
            terms[j] += Matrix(np.eye(dimension)) * term
    return np.stack([term.mid for term in terms]), sum((term.rad for term in terms), arb(0))


def _start(setting: Setting, path: Path) -> tuple[Digits, Digits | None]:
    """h_0 and v_0."""
    center = _positions(setting, path.center)
    direction = _positions(setting, path.direction) if path.direction else center[:1].arranged(np.zeros_like)
    return center, direction if path.probed else None


def _swept(setting: Setting, varied: Varied, path: Path, stop: int, sweep: Sweep | None) -> Sweep:
    """Through the blocks before `stop`."""
    with precision(_bits(path) + SCALARS):
        stages, sweep = _stages(setting, varied, path), sweep or Sweep.start(*_start(setting, path))
        while len(sweep.ellipses) < stop:
            sweep = sweep.after(sweep.stage(stages))
        return sweep


def _closed(setting: Setting, varied: Varied, path: Path, before: Sweep) -> CurveModel:
    """Through the head, after all the blocks."""
    assert len(before.ellipses) == len(setting.network.blocks)
    with precision(_bits(path) + SCALARS):
        stages, (center, direction) = _stages(setting, varied, path), _start(setting, path)
        bounds = chain_bounds(chain := before.after(head := before.stage(stages)))
        assert head.lead is not None and head.bounds.logit_slope is not None
        slope = 2 * head.bounds.logit_slope * before.size
        radius, token, margin = _token_within(stages.token, head.lead, slope, bounds)

        memory, states, growth = _memory(setting, varied, path), _shifted(center, head.node), bounds.growth
        value, value_rounding = _rounded(_mixed(memory, *states), _bits(path))
        image, image_rounding = None, arb(0)
        if direction is not None and head.probe is not None:
            probe = _mixed(memory, *_shifted(direction, head.probe))
            if varied == "memory" and path.free:
                probe = chebyshev.difference(probe, states[1] - states[0])
                growth += 2 + arb(chain.size)
            image, image_rounding = _rounded(probe, PROBE_BITS)
        jacobian, rounding = _whole_jacobian(chain.product, memory)
        return CurveModel(
            radius=radius,
            value=value,
            value_error=ceiling(bounds.value_error + value_rounding),
            jacobian=jacobian,
            jacobian_error=ceiling(bounds.jacobian_error + rounding),
            growth=ceiling(growth),
            probe=image,
            probe_error=ceiling(bounds.probe_error + image_rounding),
            token=token,
            margin=margin,
            ellipses=chain.ellipses,
        )


def legs(setting: Setting, varied: Varied, path: Path) -> list[Callable[[Any], Any]]:
    """The tasks of a curve model. Each takes the `Sweep` of the one before, and the last gives the model."""
    count = len(setting.network.blocks)
    stops = [*range(LEG, count, LEG), count]
    return [
        *(partial(_swept, setting, varied, path, stop) for stop in stops),
        partial(_closed, setting, varied, path),
    ]


def images(setting: Setting, varied: Varied, path: Path, nodes: range) -> Array:
    """F along the path, at some nodes of the center's degree. It only serves to choose centers."""
    with precision(_bits(path) + SCALARS):
        stages, center = _stages(setting, varied, path), _positions(setting, path.center)
        state, parameters = stages.at_nodes(center, len(center) - 1, places_for(path.value_bits + GUARD))
        h = state = state[nodes.start : nodes.stop].center
        for index in range(len(setting.network.blocks) + 1):
            h = stages.values(index, h, parameters[nodes])[0].center
        forward = at_head(setting)
        if varied == "memory":
            forward.memory = parameters[nodes.start : nodes.stop, None, None]
        image = forward.advance(state.balls(), h.balls())
        return point(image.reshape(len(nodes), -1), _bits(path))


def interpolated(path: Path, parts: Sequence[Array]) -> Array:
    """The interpolant of the `images` at all nodes."""
    with precision(_bits(path) + SCALARS):
        return point(chebyshev.interpolant(np.concatenate(list(map(balls, parts))))[0], _bits(path))
