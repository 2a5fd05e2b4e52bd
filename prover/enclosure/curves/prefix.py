"""The prefix's keys and values as polynomials in a steering strength (Lemma 24)."""

import dataclasses
import math
from functools import partial

import numpy as np
from flint import arb
from msgspec.structs import replace

from prover.arithmetic import chebyshev
from prover.arithmetic.arcs import around
from prover.arithmetic.balls import (
    balls,
    bound,
    largest,
    length,
    midpoints,
    objects,
    on_grid,
    peak,
    power,
    precise,
    precision,
    require,
    up,
)
from prover.arithmetic.digits import Digits, places_for
from prover.arithmetic.ellipses import Ellipses
from prover.enclosure.cached import remembered
from prover.enclosure.curves.along import Along, Continued, Past, reach_of
from prover.enclosure.descent import GUARD, accuracy_of, descend
from prover.enclosure.prefix import ACCURACY, passed, stored_prefix
from prover.model.forward import KeysValues
from prover.model.setting import Setting
from prover.premises.curves import Path
from prover.runtime.workers import Workers
from witnesses.numbers import Array, Dyadic

PROBE_ACCURACY = 168
ARCS, REAL_ARCS = 16, 4
NEAR = 2.0**-16  # of Lemma 22's r, the share that errors may use; a wide box grows at every norm in a block


def accuracy_for(value_bits: int, probed: bool) -> int:
    """Bits after the point of the prefix. Few values occur, so that paths share their prefixes."""
    least = max(value_bits + 16, PROBE_ACCURACY * probed)
    return ACCURACY + 16 * max(0, math.ceil((least - ACCURACY) / 16))


def _constant(pair: KeysValues, accuracy: int) -> Array:
    both = Digits.concatenate([x.at(places_for(accuracy + 2))[None, None] for x in pair], 1)
    require(accuracy_of(both) >= accuracy, "the prefix is not accurate enough")
    integers, exponent = both.integers()
    return Array.of(objects(integers, both.shape), exponent)


def stored_past(setting: Setting, varied: int | None, path: Path) -> list[Array]:
    """For each layer, terms whose polynomials are within 2^-accuracy of the keys and values over the span."""
    accuracy = accuracy_for(path.value_bits, path.probed)
    if varied is None:
        return [_constant(pair, accuracy) for pair in stored_prefix(setting, accuracy)[1]]
    key = "moving prefix", varied, path.span, accuracy
    return remembered(setting, key, list[Array], lambda: _moving(setting, varied, path.span, accuracy))


def past_over(setting: Setting, varied: int | None, path: Path) -> Past:
    error = power(-accuracy_for(path.value_bits, path.probed))
    return Past(stored_past(setting, varied, path), error, path.span)


def _continued(along: Along, index: int, node: np.ndarray, seeds: np.ndarray, ellipse: float) -> Continued:
    arcs = ARCS if ellipse > 1 else REAL_ARCS
    h = around(node, ellipse, arcs).widened(0 if ellipse > 1 else NEAR * reach_of(node))
    return along.block(along.on_arcs(index, ellipse, arcs, 0), index, h, seeds)


def _grown(block: Continued, seeds: np.ndarray) -> np.ndarray:
    """Bounds on the error at each position after a block, from those before it."""
    return up(seeds + block.slope.max(axis=0))


def _losses(along: Along, first: int) -> list[float]:
    """Estimates of the bits that errors gain in each block from `first` on."""
    forward = along.on_balls(0, np.array(along.parameter[0]))
    node, seeds, losses = midpoints(forward.enter(forward.prefix()))[None], np.ones(1), []
    for index in range(along.network.prefix_blocks):
        block = along.block(along.on_arcs(index, 1.0, 1, 0), index, around(node, 1.0, 1), seeds)
        node = block.output.terms[0].real
        if index >= first:
            errors = _grown(block, seeds)
            seeds = errors / errors.max()
            losses.append(math.log2(errors.max()) + 0.5)
    return losses


def _at_nodes(along: Along, index: int, node: np.ndarray, degree: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """A block's outputs, and its keys and values if it has any. One node at a time, to save memory."""
    outputs: list[np.ndarray] = []
    seen: list[np.ndarray] = []
    for h, parameter in zip(*(chebyshev.at_nodes(x, degree) for x in (node, along.parameter)), strict=True):
        forward = along.on_balls(index, np.array(parameter))
        outputs.append(forward.block(index, h))
        seen += map(np.stack, forward.ops.seen.values())
    return np.stack(outputs), seen


@precise
def _moving(setting: Setting, varied: int, span: tuple[float, float], accuracy: int) -> list[Array]:
    network, steering = setting.network, list(setting.subject.steering)
    first, parameter = network.blocks_before(steering[varied].layer + 1), chebyshev.line(*span)
    along = Along(setting, varied, parameter, Past([], arb(0), span))
    losses = _losses(along, first)
    bits = accuracy + 24 + sum(losses)  # the errors are about 2^-bits
    require(bits < 900, f"the prefix needs {bits:.0f} bits as a polynomial in the steering strength")

    steering[varied] = replace(steering[varied], alpha=Dyadic.of(0))
    unsteered = dataclasses.replace(setting, subject=replace(setting.subject, steering=steering))
    blocks = min(first, network.prefix_blocks)
    chunks = descend(lambda descent: list(passed(unsteered, descent, [], Workers())), blocks, math.ceil(bits))
    h = np.concatenate([chunk.residual.balls() for chunk in chunks if chunk.residual])
    layers = [
        (
            np.concatenate([[keys.balls(), values.balls()] for keys, values in parts], -2)[None],
            power(-math.ceil(bits)),
        )
        for parts in zip(*(chunk.past for chunk in chunks), strict=True)
    ]
    with precision(math.ceil(bits) + 2 * GUARD):
        ends = h + chebyshev.at_nodes(parameter, 1)[:, None, None] * balls(steering[varied].vector)
        node, error = chebyshev.interpolant(ends)
    ellipses, seeds = Ellipses(), np.ones(1)  # position j is within error · seeds[j] of the node

    for index, loss in enumerate(losses, first):
        floats = midpoints(node)
        require(
            error * peak(seeds) < NEAR * reach_of(floats), "the prefix's error leaves the domain of a stage"
        )
        real = _continued(along, index, floats, seeds, 1.0)
        ellipse, wide = ellipses.widest(floats, partial(_continued, along, index, floats, seeds))
        size = peak((wide.output - floats[0]).lengths)
        size = largest([size, peak(wide.kept.value.size)]) if wide.kept else size
        bits -= loss
        degree = chebyshev.degree_for(ellipse, bits + 4 + math.log2(bound(size)))
        truncation = size * chebyshev.truncation(ellipse, degree)
        with precision(math.ceil(bits) + 3 * GUARD):
            outputs, seen = _at_nodes(along, index, node, degree)
            node, rounding = chebyshev.interpolant(outputs)
            if real.kept:
                terms, spread = chebyshev.interpolant(np.stack(seen))
                layers.append((terms, error * peak(real.kept.slope) + truncation + spread))
        errors = up(_grown(real, seeds) + bound((truncation + rounding) / error))
        error, seeds = (error * errors.max()).upper(), up(errors / errors.max())
    return [_rounded(terms, error, accuracy) for terms, error in layers]


def _rounded(terms: np.ndarray, error: arb, accuracy: int) -> Array:
    """Fewer and shorter terms, which are within 2^-accuracy of what the given ones are within `error` of."""
    while len(terms) > 1 and (last := length(terms[-1])) < power(-accuracy - 2) / len(terms) ** 2:
        terms, error = terms[:-1], error + last
    grid = -accuracy - 2 - len(terms).bit_length()
    require(error < power(-accuracy) * 0.75, "the prefix's polynomials are not accurate enough")
    return on_grid(terms, grid)
