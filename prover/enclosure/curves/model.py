"""From a network and a path to a curve model (Lemma 23)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from flint import arb

from prover.arithmetic import chebyshev, long_curves
from prover.arithmetic.balls import TINY, ball, balls, ceiling, floor, point, precision, require, shown
from prover.arithmetic.chebyshev import Index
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

Names = tuple[Varied, ...]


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


def _seen(varied: Names, path: Path) -> list[int]:
    """The axes along which the network's input moves. In a region, the memory's need not be one."""
    return [
        a
        for a, name in enumerate(varied)
        if not (path.second and name == "memory" and path.center.shape[a] == 1)
    ]


def _stages(setting: Setting, varied: Names, path: Path) -> Stages:
    check_platform()
    require(path.within_span(MAX_RADIUS), "the parameter leaves the span of its path")
    assert len(varied) == len(path.spans) == len(path.center.shape) - 1 and not (path.second and path.probed)
    parameters = {varied[axis]: balls(path.parameters[axis]) for axis in _seen(varied, path)}
    return Stages(
        Along(setting, parameters, past_over(setting, varied, path)), path, places_for(_bits(path) + GUARD)
    )


def _bits(path: Path) -> int:
    return accuracy_for(path.value_bits, path.probed)


def _memory(setting: Setting, varied: Names, path: Path) -> np.ndarray:
    """The terms of β(s). With |1 − β| ≤ 1 the bounds of the soft token hold for the map."""
    if "memory" not in varied:
        return np.full((1,) * len(varied), ball(setting.subject.memory))
    low, high = path.spans[axis := varied.index("memory")]
    require(low >= 0 and high < 1, "the memory leaves [0, 1)")
    return chebyshev.laid(balls(path.parameters[axis]), axis, len(varied))


def _shifted(state: np.ndarray, token: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The terms of the state, and those of the next one without the memory."""
    old, new = chebyshev.padded(state, *token.shape[:-2]), chebyshev.padded(token, *state.shape[:-2])
    moved = np.concatenate([old[..., 1:, :], new], -2)
    return old.reshape(*old.shape[:-2], -1), moved.reshape(*old.shape[:-2], -1)


def _mixed(memory: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """The terms of β · old + (1 − β) · new."""
    change = chebyshev.stacked(chebyshev.product(memory, chebyshev.indexed(new - old)))
    return chebyshev.difference(new, change, memory.ndim)


def _rounded(terms: np.ndarray, bits: int) -> tuple[Array, arb]:
    return (near := point(terms, bits)), chebyshev.greatest_length(terms - balls(near))


def _whole_jacobian(product: np.ndarray, memory: np.ndarray) -> tuple[np.ndarray, arb]:
    """The terms of βI + (1 − β)(S + JP), and their rounding."""
    *counts, width, dimension = product.shape
    terms = {j: Matrix(np.pad(product[j], ((dimension - width, 0), (0, 0)))) for j in np.ndindex(*counts)}
    if dimension > width:
        terms[min(terms)] += Matrix(np.eye(dimension, k=width))
    if not all(term.is_zero() for term in memory.flat):
        kept = chebyshev.difference(np.full((1,) * memory.ndim, arb(1)), memory, memory.ndim)
        terms = chebyshev.product(kept, terms)
        for j, term in np.ndenumerate(memory):
            terms[j] += Matrix(np.eye(dimension)) * term
    rounding = sum((term.rad for term in terms.values()), arb(0))
    return chebyshev.stacked({j: term.mid for j, term in terms.items()}), rounding


def _start(setting: Setting, varied: Names, path: Path) -> tuple[Digits, Digits | None]:
    """h_0 and v_0."""

    def positions(terms: Array) -> Digits:
        counts = (terms.shape[axis] for axis in _seen(varied, path))
        return long_curves.exactly(terms).reshape(*counts, setting.subject.window, -1)

    center = positions(path.center)
    direction = positions(path.direction) if path.direction else center[:1].arranged(np.zeros_like)
    return center, direction if path.probed else None


def _swept(setting: Setting, varied: Names, path: Path, stop: int, sweep: Sweep | None) -> Sweep:
    """Through the blocks before `stop`."""
    with precision(_bits(path) + SCALARS):
        stages, sweep = _stages(setting, varied, path), sweep or Sweep.start(*_start(setting, varied, path))
        while len(sweep.ellipses) < stop:
            sweep = sweep.after(sweep.stage(stages))
        return sweep


def _closed(setting: Setting, varied: Names, path: Path, before: Sweep) -> CurveModel:
    """Through the head, after all the blocks."""
    assert len(before.ellipses) == len(setting.network.blocks)
    with precision(_bits(path) + SCALARS):
        stages, (center, direction) = _stages(setting, varied, path), _start(setting, varied, path)
        bounds = chain_bounds(chain := before.after(head := before.stage(stages)))
        assert head.lead is not None and head.bounds.logit_slope is not None
        slope = 2 * head.bounds.logit_slope * before.size
        radius, token, margin = _token_within(stages.token, head.lead, slope, bounds)

        whole = partial(np.expand_dims, axis=tuple({*range(len(varied))} - {*_seen(varied, path)}))
        memory, growth = _memory(setting, varied, path), bounds.growth
        states = _shifted(whole(center.balls()), whole(head.node.balls()))
        value, value_rounding = _rounded(_mixed(memory, *states), _bits(path))
        image, image_rounding = None, arb(0)
        if direction is not None and head.probe is not None:
            probe = _mixed(memory, *_shifted(direction.balls(), head.probe.balls()))
            if "memory" in varied and path.free:
                probe = chebyshev.difference(probe, states[1] - states[0])
                growth += 2 + arb(chain.size)
            image, image_rounding = _rounded(probe, PROBE_BITS)
        jacobian, rounding = _whole_jacobian(whole(chain.product), memory)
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
            ellipses=[ellipse for own in chain.ellipses for ellipse in own],
        )


def legs(setting: Setting, varied: Names, path: Path) -> list[Callable[[Any], Any]]:
    """The tasks of a curve model. Each takes the `Sweep` of the one before, and the last gives the model."""
    count = len(setting.network.blocks)
    stops = [*range(LEG, count, LEG), count]
    return [
        *(partial(_swept, setting, varied, path, stop) for stop in stops),
        partial(_closed, setting, varied, path),
    ]


def images(setting: Setting, varied: Names, path: Path, nodes: range) -> Array:
    """F along the path, at some nodes of the center's degrees. It only serves to choose centers."""
    with precision(_bits(path) + SCALARS):
        stages, center = _stages(setting, varied, path), _start(setting, varied, path)[0]
        degrees, own = chebyshev.degrees_of(center.shape[:-2]), slice(nodes.start, nodes.stop)
        state, parameters = stages.at_nodes(center, degrees, places_for(path.value_bits + GUARD))
        h = state = state[own].center
        for index in range(len(setting.network.blocks) + 1):
            h = stages.values(index, h, parameters[own])[0].center
        forward = at_head(setting)
        forward.memory = chebyshev.at_nodes(_memory(setting, varied, path), *_degrees(path))[own, None, None]
        image = forward.advance(state.balls(), h.balls())
        return point(image.reshape(len(nodes), -1), _bits(path))


def _degrees(path: Path) -> Index:
    return chebyshev.degrees_of(path.center.shape[:-1])


def interpolated(path: Path, parts: Sequence[Array]) -> Array:
    """The interpolant of the `images` at all nodes."""
    with precision(_bits(path) + SCALARS):
        values = np.concatenate(list(map(balls, parts)))
        return point(chebyshev.interpolant(values, *_degrees(path))[0], _bits(path))
