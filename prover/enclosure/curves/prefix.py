"""The prefix's keys and values as polynomials in steering strengths or a blend's weight (Lemma 24)."""

import dataclasses
import math
from collections.abc import Sequence
from functools import partial

import msgspec
import numpy as np
from flint import arb
from msgspec.structs import replace

from prover.arithmetic import chebyshev, long_curves
from prover.arithmetic.arcs import Arcs, Rim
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
from prover.arithmetic.ellipses import WIDEST, face, widest
from prover.arithmetic.platform import check_platform
from prover.enclosure.cached import entry, remembered
from prover.enclosure.curves.along import Along, Continued, Past, Spans, first_term, moves_prefix, reach_of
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
MOST_NODES = 2048  # of a block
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


def _spans(varied: Sequence[Varied], path: Path) -> Spans:
    return {name: span for name, span in zip(varied, path.spans, strict=True) if moves_prefix(name)}


def stored_past(
    setting: Setting, varied: Sequence[Varied], path: Path, workers: Workers | None = None
) -> list[Digits]:
    """For each layer, terms whose polynomials are within 2^-accuracy of the keys and values over the spans.

    They are constant, or have an axis for each parameter that moves the prefix.
    """
    accuracy, spans = accuracy_for(path.value_bits, path.probed), _spans(varied, path)
    if not spans:
        return [_constant(pair, accuracy) for pair in stored_prefix(setting, accuracy)[1]]
    compute = partial(_moving, setting, spans, accuracy, workers or Workers())
    return remembered(setting, ("moving prefix", list(spans.items()), accuracy), list[Digits], compute)


def past_over(setting: Setting, varied: Sequence[Varied], path: Path) -> Past:
    error = power(-accuracy_for(path.value_bits, path.probed))
    return Past(stored_past(setting, varied, path), error, _spans(varied, path))


def _continued(along: Along, index: int, node: np.ndarray, seeds: np.ndarray, rim: Rim) -> Continued:
    h = rim.around(node).widened(0 if rim.ellipse > 1 else NEAR * reach_of(node))
    return along.block(along.on_arcs(index, rim, 0), index, h, seeds)


def _grown(blocks: Sequence[Continued], seeds: np.ndarray) -> np.ndarray:
    """Bounds on the error at each position after a block, from those before it."""
    return up(seeds + np.concatenate([block.slope for block in blocks]).max(axis=0))


def _losses(along: Along, first: int) -> list[float]:
    """Estimates of the bits that errors gain in each block from `first` on."""
    forward = along.on_digits(0, along.middle, 3)
    node, seeds, losses = midpoints(forward.enter(forward.prefix()))[None], np.ones(1), []
    rim = Rim(1.0, 1, cells=along.axes - 1)
    for index in range(along.network.prefix_blocks):
        block = along.block(along.on_arcs(index, rim, 0), index, Arcs.rounded(node), seeds)
        node = block.output.terms[0].real
        if index >= first:
            errors = _grown([block], seeds)
            seeds = errors / errors.max()
            losses.append(math.log2(errors.max()) + 0.5)
    return losses


class _Moving(msgspec.Struct):
    """After some blocks, position j of the true residual is within errors[j] · 2^-bits of `node`."""

    node: Digits
    errors: np.ndarray
    bits: int
    layers: list[Digits]
    ellipses: tuple[float, ...]  # of the latest block


def _at_nodes(
    setting: Setting, spans: Spans, index: int, degrees: chebyshev.Index, nodes: slice, h: Digits
) -> list[Digits]:
    """A block's outputs, and its keys and values if it has any."""
    check_platform()
    with precision(BITS * h.places + SCALARS):
        along = _along(setting, spans)
        forward = along.on_digits(index, along.at_nodes(degrees)[nodes], h.places)
        return [forward.block(index, h), *map(_both, forward.ops.seen.values())]


def _along(setting: Setting, spans: Spans) -> Along:
    return Along(setting, {name: chebyshev.line(*span) for name, span in spans.items()}, Past([], arb(0), {}))


def _entry(setting: Setting, varied: Varied) -> int:
    """The number of blocks before a parameter enters the residual."""
    if not isinstance(varied, int):
        return 0
    return setting.network.blocks_before(setting.subject.steering[varied].layer + 1)


def _steered(
    setting: Setting, spans: Spans, first: int, accuracy: int, bits: int, workers: Workers
) -> _Moving:
    """Through the `first` blocks, after which the residual is linear in the strengths."""
    steering, blocks = setting.subject.steering, min(first, setting.network.prefix_blocks)
    fixed = [replace(entry, alpha=Dyadic.of(0)) if i in spans else entry for i, entry in enumerate(steering)]
    unsteered = dataclasses.replace(setting, subject=replace(setting.subject, steering=fixed))
    chunks = descend(lambda descent: list(passed(unsteered, descent, [], workers)), blocks, bits)
    h = Digits.concatenate([chunk.residual for chunk in chunks if chunk.residual is not None])
    past = chunks[0].past
    for chunk in chunks[1:]:
        past = [carried(chunk, *pair) for pair in zip(past, chunk.past, strict=True)]
    layers = [_constant(pair, accuracy) for pair in past]
    with precision(BITS * h.places + SCALARS):
        nodes = _along(setting, spans).at_nodes((1,) * len(spans))
        pushes = sum(
            nodes[:, axis, None, None] * balls(steering[index].vector)
            for axis, index in enumerate(spans)
            if isinstance(index, int) and _entry(setting, index) == first
        )
        return _line(h + pushes, len(spans), bits, layers)


def _blended(setting: Setting, spans: Spans, bits: int) -> _Moving:
    """The first residual is linear in the weight."""
    with precision(BITS * (places := places_for(bits + GUARD)) + SCALARS):
        along = _along(setting, spans)
        forward = along.on_digits(0, along.at_nodes((1,) * len(spans)), places)
        return _line(forward.enter(forward.prefix()), len(spans), bits, [])


def _line(values: Digits, axes: int, bits: int, layers: list[Digits]) -> _Moving:
    node, error = long_curves.interpolant(values, (1,) * axes)
    return _Moving(node, np.full(1, bound(error * power(bits))), bits, layers, (WIDEST,) * axes)


def _further(
    setting: Setting, spans: Spans, accuracy: int, workers: Workers, before: _Moving, index: int, bits: int
) -> _Moving:
    """Through block `index`, which may add errors of about 2^-bits."""
    along, floats, seeds = _along(setting, spans), long_curves.rounded(before.node), before.errors
    unit = power(-before.bits)
    require(unit * peak(seeds) < NEAR * reach_of(floats), "the prefix's error leaves the domain of a stage")
    continued = partial(_continued, along, index, floats, seeds)

    def size_on(rim: Rim) -> arb:
        wide = continued(rim)
        size = peak((wide.output - first_term(floats)).lengths)
        return largest([size, peak(wide.kept.value.size)]) if wide.kept else size

    real = list(map(continued, face((1.0,) * along.axes, REAL_ARCS, 0)))
    ellipses, sizes = widest(
        floats, before.ellipses, lambda own, axis: [*map(size_on, face(own, ARCS, axis))]
    )
    degrees = chebyshev.degrees_for(ellipses, bits + 4 + math.log2(bound(size := largest(sizes))), MOST_NODES)
    truncation, places, layers = (
        size * chebyshev.truncation(ellipses, degrees),
        places_for(bits + GUARD + 8),
        before.layers,
    )
    with precision(BITS * places + SCALARS):
        h, step = long_curves.at_nodes(before.node, degrees, places), max(BATCH // floats.shape[-2], 1)
        parts = [slice(start, start + step) for start in range(0, len(h), step)]
        futures = [workers.submit(_at_nodes, setting, spans, index, degrees, part, h[part]) for part in parts]
        found = dataclasses.replace(workers, progress=False).gather("", futures)
        (node, rounding), *seen = (
            long_curves.interpolant(Digits.concatenate(x), degrees) for x in zip(*found, strict=True)
        )
    if slopes := [peak(block.kept.slope) for block in real if block.kept]:
        ((terms, spread),) = seen
        layers = [*layers, _shortened(terms, unit * largest(slopes) + truncation + spread, accuracy)]
    errors = _grown(real, seeds) * bound(unit * power(bits)) + bound((truncation + rounding) * power(bits))
    return _Moving(node, up(errors), bits, layers, ellipses)


@precise
def _moving(setting: Setting, spans: Spans, accuracy: int, workers: Workers) -> list[Digits]:
    first = min(_entry(setting, varied) for varied in spans)
    losses = _losses(_along(setting, spans), first)
    bits = [math.ceil(accuracy + 24 + sum(losses[i:])) for i in range(len(losses) + 1)]
    require(bits[0] < 900, f"the prefix needs {bits[0]} bits as a polynomial in the parameter")
    if "blend" in spans:
        state = _blended(setting, spans, bits[0])
    else:
        state = _steered(setting, spans, first, accuracy, bits[0], workers)
    with workers.bar("Enclosing the moving prefix", len(losses)) as advance:
        for start in range(0, len(losses), LEG):
            own = range(start, min(start + LEG, len(losses)))
            place = entry(setting, ("moving prefix", list(spans.items()), accuracy, start), _Moving)
            if saved := place.read():
                state = saved
                advance(len(own))
                continue
            for i in own:
                state = _further(setting, spans, accuracy, workers, state, first + i, bits[i + 1])
                advance()
            place.write(state)
    return state.layers


def _shortened(terms: Digits, error: arb, accuracy: int) -> Digits:
    """Fewer and shorter terms, which are within 2^-accuracy of what the given ones are within `error` of."""
    peaks = np.ldexp(np.abs(long_curves.rounded(terms)).max(axis=(-4, -3, -2, -1)), accuracy)
    dropped, counts = 0.0, []  # in units of 2^-accuracy
    for axis in range(peaks.ndim):
        sums = peaks.swapaxes(0, axis).reshape(peaks.shape[axis], -1).sum(axis=1)
        tails = up(np.cumsum(sums[::-1])[::-1])
        counts.append(max(int((tails > 1 / (4 * peaks.ndim)).sum()), 1))
        dropped = up(dropped + tails[counts[-1] :].max(initial=0))
    count = math.prod(counts)
    kept = terms[tuple(map(slice, counts))].at(places := places_for(accuracy + 2 + count.bit_length()))
    error += count * arb(kept.radius) * power(-BITS * places) + dropped * power(-accuracy)
    require(error < power(-accuracy), "the prefix's polynomials are not accurate enough")
    return kept.center
