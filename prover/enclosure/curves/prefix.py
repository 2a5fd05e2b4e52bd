"""The prefix's keys and values as polynomials in a steering strength or a blend's weight (Lemma 24)."""

import dataclasses
import math
from functools import partial

import msgspec
import numpy as np
from flint import arb
from msgspec.structs import replace

from prover.arithmetic import chebyshev, long_curves
from prover.arithmetic.arcs import around
from prover.arithmetic.balls import (
    balls,
    bound,
    largest,
    midpoints,
    peak,
    power,
    precise,
    precision,
    require,
    up,
)
from prover.arithmetic.digits import BITS, Digits, places_for
from prover.arithmetic.ellipses import Ellipses
from prover.arithmetic.platform import check_platform
from prover.enclosure.cached import entry, remembered
from prover.enclosure.curves.along import Along, Continued, Past, moves_prefix, reach_of
from prover.enclosure.descent import GUARD, SCALARS, accuracy_of, descend
from prover.enclosure.prefix import ACCURACY, carried, passed, stored_prefix
from prover.model.forward import KeysValues
from prover.model.setting import Setting
from prover.premises.curves import Path
from prover.runtime.workers import Workers
from witnesses.numbers import Dyadic
from witnesses.records.intervals import Varied

PROBE_ACCURACY = 168
ARCS, REAL_ARCS = 16, 4
BATCH = 80  # rows of a block in one task, or the positions of one node
LEG = 8  # blocks after which the work is saved
NEAR = 2.0**-16  # of Lemma 22's r, the share that errors may use; a wide box grows at every norm in a block


def accuracy_for(value_bits: int, probed: bool) -> int:
    """Bits after the point of the prefix. Few values occur, so that paths share their prefixes."""
    least = max(value_bits + 16, PROBE_ACCURACY * probed)
    return ACCURACY + 16 * max(0, math.ceil((least - ACCURACY) / 16))


def _both(pair: KeysValues) -> Digits:
    """Keys and values along a new second axis."""
    return Digits.concatenate([x.reshape(-1, 1, *x.shape[-3:]) for x in pair], 1)


def _constant(pair: KeysValues, accuracy: int) -> Digits:
    both = _both(pair).at(places_for(accuracy + 2))
    require(accuracy_of(both) >= accuracy, "the prefix is not accurate enough")
    return both.center


def stored_past(setting: Setting, varied: Varied, path: Path, workers: Workers | None = None) -> list[Digits]:
    """For each layer, terms whose polynomials are within 2^-accuracy of the keys and values over the span."""
    accuracy = accuracy_for(path.value_bits, path.probed)
    if not moves_prefix(varied):
        return [_constant(pair, accuracy) for pair in stored_prefix(setting, accuracy)[1]]
    compute = partial(_moving, setting, varied, path.span, accuracy, workers or Workers())
    return remembered(setting, ("moving prefix", varied, path.span, accuracy), list[Digits], compute)


def past_over(setting: Setting, varied: Varied, path: Path) -> Past:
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
    forward = along.on_digits(0, np.array(along.parameter[0]), 3)
    node, seeds, losses = midpoints(forward.enter(forward.prefix()))[None], np.ones(1), []
    for index in range(along.network.prefix_blocks):
        block = along.block(along.on_arcs(index, 1.0, 1, 0), index, around(node, 1.0, 1), seeds)
        node = block.output.terms[0].real
        if index >= first:
            errors = _grown(block, seeds)
            seeds = errors / errors.max()
            losses.append(math.log2(errors.max()) + 0.5)
    return losses


class _Moving(msgspec.Struct):
    """After some blocks, position j of the true residual is within errors[j] · 2^-bits of `node`."""

    node: Digits
    errors: np.ndarray
    bits: int
    layers: list[Digits]
    ellipses: list[float]


def _at_nodes(
    setting: Setting,
    varied: Varied,
    span: tuple[float, float],
    index: int,
    degree: int,
    nodes: slice,
    h: Digits,
) -> list[Digits]:
    """A block's outputs, and its keys and values if it has any."""
    check_platform()
    with precision(BITS * h.places + SCALARS):
        along = _along(setting, varied, span)
        forward = along.on_digits(index, chebyshev.at_nodes(along.parameter, degree)[nodes], h.places)
        return [forward.block(index, h), *map(_both, forward.ops.seen.values())]


def _along(setting: Setting, varied: Varied, span: tuple[float, float]) -> Along:
    return Along(setting, varied, chebyshev.line(*span), Past([], arb(0), span))


def _steered(
    setting: Setting, varied: int, span: tuple[float, float], accuracy: int, bits: int, workers: Workers
) -> _Moving:
    """Up to the steered block, after which the residual is a line."""
    network, steering = setting.network, list(setting.subject.steering)
    blocks = min(network.blocks_before(steering[varied].layer + 1), network.prefix_blocks)
    steering[varied] = replace(steering[varied], alpha=Dyadic.of(0))
    unsteered = dataclasses.replace(setting, subject=replace(setting.subject, steering=steering))
    chunks = descend(lambda descent: list(passed(unsteered, descent, [], workers)), blocks, bits)
    h = Digits.concatenate([chunk.residual for chunk in chunks if chunk.residual is not None])
    past = chunks[0].past
    for chunk in chunks[1:]:
        past = [carried(chunk, *pair) for pair in zip(past, chunk.past, strict=True)]
    layers = [_constant(pair, accuracy) for pair in past]
    with precision(BITS * h.places + SCALARS):
        pushes = chebyshev.at_nodes(chebyshev.line(*span), 1)[:, None, None] * balls(steering[varied].vector)
        return _line(h + pushes, bits, layers)


def _blended(setting: Setting, span: tuple[float, float], bits: int) -> _Moving:
    """The first residual is a line."""
    with precision(BITS * (places := places_for(bits + GUARD)) + SCALARS):
        along = _along(setting, "blend", span)
        forward = along.on_digits(0, chebyshev.at_nodes(along.parameter, 1), places)
        return _line(forward.enter(forward.prefix()), bits, [])


def _line(values: Digits, bits: int, layers: list[Digits]) -> _Moving:
    node, error = long_curves.interpolant(values)
    return _Moving(node, np.full(1, bound(error * power(bits))), bits, layers, [])


def _further(
    setting: Setting,
    varied: Varied,
    span: tuple[float, float],
    accuracy: int,
    workers: Workers,
    before: _Moving,
    index: int,
    bits: int,
) -> _Moving:
    """Through block `index`, which may add errors of about 2^-bits."""
    along, floats, seeds = _along(setting, varied, span), long_curves.rounded(before.node), before.errors
    unit = power(-before.bits)
    require(unit * peak(seeds) < NEAR * reach_of(floats), "the prefix's error leaves the domain of a stage")
    real = _continued(along, index, floats, seeds, 1.0)
    ellipse, wide = Ellipses(*before.ellipses[-1:]).widest(
        floats, partial(_continued, along, index, floats, seeds)
    )
    size = peak((wide.output - floats[0]).lengths)
    size = largest([size, peak(wide.kept.value.size)]) if wide.kept else size
    degree = chebyshev.degree_for(ellipse, bits + 4 + math.log2(bound(size)))
    truncation, places, layers = (
        size * chebyshev.truncation(ellipse, degree),
        places_for(bits + GUARD + 8),
        before.layers,
    )
    with precision(BITS * places + SCALARS):
        h, step = long_curves.at_nodes(before.node, degree, places), max(BATCH // floats.shape[1], 1)
        parts = [slice(start, start + step) for start in range(0, degree + 1, step)]
        futures = [
            workers.submit(_at_nodes, setting, varied, span, index, degree, part, h[part]) for part in parts
        ]
        found = dataclasses.replace(workers, progress=False).gather("", futures)
        (node, rounding), *seen = (
            long_curves.interpolant(Digits.concatenate(x)) for x in zip(*found, strict=True)
        )
    if real.kept:
        ((terms, spread),) = seen
        layers = [*layers, _shortened(terms, unit * peak(real.kept.slope) + truncation + spread, accuracy)]
    errors = _grown(real, seeds) * bound(unit * power(bits)) + bound((truncation + rounding) * power(bits))
    return _Moving(node, up(errors), bits, layers, [*before.ellipses, ellipse])


@precise
def _moving(
    setting: Setting, varied: Varied, span: tuple[float, float], accuracy: int, workers: Workers
) -> list[Digits]:
    steering = setting.subject.steering
    first = setting.network.blocks_before(steering[varied].layer + 1) if isinstance(varied, int) else 0
    losses = _losses(_along(setting, varied, span), first)
    bits = [math.ceil(accuracy + 24 + sum(losses[i:])) for i in range(len(losses) + 1)]
    require(bits[0] < 900, f"the prefix needs {bits[0]} bits as a polynomial in the parameter")
    if isinstance(varied, int):
        state = _steered(setting, varied, span, accuracy, bits[0], workers)
    else:
        state = _blended(setting, span, bits[0])
    with workers.bar("Enclosing the moving prefix", len(losses)) as advance:
        for start in range(0, len(losses), LEG):
            own = range(start, min(start + LEG, len(losses)))
            place = entry(setting, ("moving prefix", varied, span, accuracy, start), _Moving)
            if saved := place.read():
                state = saved
                advance(len(own))
                continue
            for i in own:
                state = _further(setting, varied, span, accuracy, workers, state, first + i, bits[i + 1])
                advance()
            place.write(state)
    return state.layers


def _shortened(terms: Digits, error: arb, accuracy: int) -> Digits:
    """Fewer and shorter terms, which are within 2^-accuracy of what the given ones are within `error` of."""
    peaks = np.abs(long_curves.rounded(terms)).reshape(len(terms), -1).max(axis=1)
    tails = up(np.cumsum(np.ldexp(peaks, accuracy)[::-1])[::-1])  # in units of 2^-accuracy
    count = max(int((tails > 1 / 4).sum()), 1)
    kept = terms[:count].at(places := places_for(accuracy + 2 + count.bit_length()))
    error += count * arb(kept.radius) * power(-BITS * places) + tails[count:].max(initial=0) * power(
        -accuracy
    )
    require(error < power(-accuracy), "the prefix's polynomials are not accurate enough")
    return kept.center
