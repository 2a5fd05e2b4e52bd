"""The second level of a window, a region, a flip or a fold: every curve model holds for the network.

The keys and values of a prefix that moves with steering strengths or a blend are curves too (Lemma 24).
"""

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.analytic import Part, disc, face
from audits.arithmetic.balls import Balls
from audits.arithmetic.chebyshev import Counts, at_nodes, by_degree, interpolant, laid, padded, tau
from audits.arithmetic.matrices import FINE
from audits.arithmetic.rationals import at_most, entries, magnitude, power, root, up
from audits.first_level.curves import Curved, parameter
from audits.first_level.evidence import Evidence, check_ids
from audits.network.layers import Block
from audits.network.map import Network
from audits.network.values import Values
from audits.outcomes.failures import Imprecise, Rejected, require, within
from audits.outcomes.handling import retried
from audits.planning import curves as planning
from audits.planning import memory, precision
from audits.second_level.curves.chains import REACH
from audits.second_level.curves.phases import Phase, confirm_phases
from audits.second_level.curves.rebuild import seen
from audits.second_level.curves.slopes import Sloped, Slopes
from audits.second_level.curves.varying import Moving, Parameters, Varying, side_by_side
from audits.second_level.matrices import weights
from audits.second_level.sequences import Caches, attending, compute_prefix, run_prefix
from audits.second_level.verification import Hire
from audits.second_level.workers import Workers
from witnesses.records.intervals import CurveModel, Flip, Fold, Region, Varied, Window


class Cycle(NamedTuple):
    """The curve models that share one λ(s)."""

    place: str
    parameters: Parameters
    models: list[Curved]

    @property
    def accuracy(self) -> int:
        return max(planning.prefix_accuracy(model.saved.hints, bool(model.probe)) for model in self.models)

    def tasks(self, maps: Varying) -> list[Phase]:
        pairs = zip(self.models, [*self.models[1:], self.models[0]], strict=True)
        return [Phase(maps, self.parameters, *pair, f"{self.place}phase {t}") for t, pair in enumerate(pairs)]


def confirm(evidence: Evidence, network: Network, hire: Hire) -> None:
    claim = evidence.archive.claim
    assert isinstance(claim, Window | Region | Flip | Fold)
    cycles = list(_cycles(claim.region() if isinstance(claim, Window) else claim, network))
    maps, need = Varying.of(network, *cycles[0].parameters), 0
    for cycle in cycles:
        for model in cycle.models:
            check_ids([model.token.id if model.token else 0], network.vocabulary)
            count, axes = len(model.saved.hints.ellipses), len(seen(cycle.parameters, model))
            require(count == axes * (len(network.blocks) + 1), f"there are hints for {count / axes:g} stages")
            need = max(need, planning.task_memory(network, model.saved, axes))
    workers = hire(need)
    moving = [name for name, block in maps.steered.items() if block + 1 < attending(network)]
    if not moving:
        accuracy = max(cycle.accuracy for cycle in cycles)
        with within("the prefix"):
            bits = accuracy + planning.FIXED_GUARD
            caches = compute_prefix(maps.network, bits, accuracy, workers)
            maps = replace(maps, prefix=[cache and cache.at(bits) for cache in caches])
        confirm_phases([task for cycle in cycles for task in cycle.tasks(maps)], workers)
        return
    for cycle in cycles:
        reach, first = REACH if isinstance(claim, Fold) else mpq(0), cycle.models[0]
        spans = {
            x: (cycle.parameters[x][0], up(np.abs(cycle.parameters[x][1:]).sum() + reach)) for x in moving
        }
        axes_of = list(seen(cycle.parameters, first))
        widths = [
            planning.prefix_width(first.saved.hints, axes_of.index(x), len(axes_of), spans[x][1])
            for x in moving
        ]
        with within(f"{cycle.place}the prefix"):
            spanning = replace(maps, spans=spans)
            moved = with_moving_prefix(spanning, cycle.accuracy, widths, workers, evidence.budget.memory)
        workers = hire(need + planning.held(moved.prefix))
        confirm_phases(cycle.tasks(moved), workers)


def _cycles(claim: Region | Flip | Fold, network: Network) -> Iterator[Cycle]:
    def cycle(place: str, parameters: Parameters, phases: Sequence[CurveModel]) -> Cycle:
        return Cycle(place, parameters, [Curved(x, network.dimension, axes=len(parameters)) for x in phases])

    if isinstance(claim, Region):
        for index, piece in enumerate(claim.pieces):
            lines = {name: parameter(*side) for name, side in zip(claim.varied, piece.box, strict=True)}
            yield cycle(f"piece {index}: ", lines, piece.phases)
    else:
        terms = entries(claim.parameter) if isinstance(claim, Fold) else parameter(claim.low, claim.high)
        yield cycle("", {claim.varied: terms}, claim.phases)


class Residual(NamedTuple):
    """Position j of the true residual is within errors[j] of the exact curve."""

    curve: Balls
    errors: list[mpq]


class _TooCoarse(Rejected):
    """The error has grown faster than guessed."""


def with_moving_prefix(
    maps: Varying, accuracy: int, widths: list[float], workers: Workers, limit: int
) -> Varying:
    """The maps for λ in their spans. The ellipses 2^width are tried first."""
    attempt = partial(_attempt, maps, accuracy, widths, workers, limit)
    return replace(maps, prefix=retried(attempt, precision.growing(planning.LOSS_PER_BLOCK), _TooCoarse))


def _attempt(
    maps: Varying, accuracy: int, widths: list[float], workers: Workers, limit: int, loss: int
) -> Caches:
    """Each block may cost `loss` bits, so its target is that much finer than the next one's."""
    network, guard = maps.network, planning.PREFIX_GUARD
    first, stop = min(maps.steered[name] for name in maps.spans) + 1, attending(network)
    bits = accuracy + loss * (stop - first) + guard
    changes: dict[Varied, Balls]
    if "blend" in maps.spans:
        fixed, h = Caches(), maps.blended(0, bits)
        changes = {"blend": maps.blended(1, bits) - h}
    else:
        fixed, h = run_prefix(network, first, bits, bits - guard // 2, workers)
        changes = maps.vectors(first - 1, h.bits)
    prefix = [cache and cache.at(bits) for cache in fixed]
    residual = _exact(_pushed(maps, h[(None,) * len(widths)], changes), mpq(0))
    for k in workers.shown(range(first, stop), stop - first, "moving prefix"):
        block, target = network.blocks[k], accuracy + loss * (stop - k)
        at_most(max(residual.errors), power(-accuracy), "the error of the residual ≤ its target", _TooCoarse)
        tasks = partial(_size, block, residual.curve, widths), partial(_slopes, block, residual)
        (widths, size), slopes = workers.run(operator.call, [(task,) for task in tasks])
        counts = tuple(planning.nodes_for(width, target + max(magnitude(size), 0)) for width in widths)
        fitting = max(counts) <= planning.MAX_PREFIX_NODES and math.prod(counts) <= planning.MAX_PREFIX_GRID
        require(fitting, f"{math.prod(counts)} nodes would be needed, which is too many")
        need = planning.prefix_memory(
            network, math.prod(map(max, counts, residual.curve.shape)), target + guard
        )
        memory.fit(need + planning.held(prefix), limit, "it")
        error = up(size * tau(list(map(planning.ellipse_of, widths)), counts))
        out, *cache = _interpolated(block, residual.curve, counts, target + guard, workers)
        curves = [_curve(x, error, moved, accuracy) for x, moved in zip(cache, slopes[1:], strict=True)]
        prefix.append(Moving(*curves) if curves else None)
        curve, errors = _exact(_pushed(maps, out, maps.vectors(k, out.bits)), error)
        residual = Residual(curve, [up(sum(x)) for x in zip(errors, residual.errors, slopes[0], strict=True)])
    return prefix + [None] * (len(network.blocks) - stop)


def _pushed(maps: Varying, curve: Balls, changes: dict[Varied, Balls]) -> Balls:
    """Plus each of the parameters that have spans times its change, if it has one."""
    for axis, (name, span) in enumerate(maps.spans.items()):
        if name in changes:
            line = Balls.of(laid(np.array(span), axis, len(maps.spans))[..., None, None], curve.bits)
            pad = partial(padded, counts=list(map(max, line.shape[:-2], curve.shape)))
            curve = curve.arranged(pad) + (line * changes[name]).arranged(pad)
    return curve


def _size(block: Block, curve: Balls, widest: list[float]) -> tuple[list[float], mpq]:
    """On each axis the first ellipse from 2^widest down whose face can be enclosed, and one M for all
    positions and results."""
    widths, sizes, exact = list(widest), [], Residual(curve, [mpq(0)] * curve.shape[-2])

    def attempt(axis: int, width: float) -> mpq:
        widths[axis] = width
        parts = face(list(map(planning.ellipse_of, widths)), planning.ARCS[0], axis)
        values = (x.value for part in parts for own in _on_arcs(block, exact, part) for x in own)
        return max(x.reshape(x.shape[0], -1).norm().upper() for x in values)

    for axis in reversed(range(len(widths))):
        sizes.append(retried(partial(attempt, axis), planning.narrowing(widest[axis]), Imprecise))
    return widths, max(sizes)


def _slopes(block: Block, residual: Residual) -> list[list[mpq]]:
    """For real s and each position, the most that the errors move the branches, and any key and value."""

    def attempt(arcs: int) -> list[list[mpq]]:
        parts = face([mpq(1)] * len(residual.curve.shape[:-2]), arcs, 0)
        results = (_on_arcs(block, residual, part) for part in parts)
        return np.max(
            [[[x.whole.norm().upper() for x in own] for own in each] for each in results], 0
        ).tolist()

    return retried(attempt, planning.REAL_ARCS, Imprecise)


def _on_arcs(block: Block, residual: Residual, part: Part) -> list[list[Sloped]]:
    """The block's output at each position, and then any keys and any values."""
    (curve, errors), slopes = residual, Slopes(partial(weights, bits=FINE))
    ball = disc(max(errors))
    h = [Sloped(part.along(curve[..., j, :]) + ball, disc(error)) for j, error in enumerate(errors)]
    out = list(slopes.block(block, h))
    return [out, *map(list, zip(*slopes.cache, strict=True))]


def _interpolated(block: Block, curve: Balls, counts: Counts, bits: int, workers: Workers) -> list[Balls]:
    """The interpolants of the block's output, and of any keys and values."""
    values, step = at_nodes(curve.at(bits), *counts), max(planning.PREFIX_BATCH // curve.shape[-2], 1)
    parts = workers.run(
        _values, [(block, values[start : start + step]) for start in range(0, math.prod(counts), step)]
    )
    return [interpolant(Balls.join(column), *counts) for column in zip(*parts, strict=True)]


def _values(block: Block, h: Balls) -> list[Balls]:
    nodes, positions, hidden = h.shape
    values = Values(side_by_side(nodes, positions))
    out = values.block(block, h.reshape(-1, hidden))
    return [x.reshape(nodes, positions, *x.shape[1:]) for x in (out, *(values.cache or ()))]


def _exact(terms: Balls, error: mpq) -> Residual:
    """The midpoints of a curve that is within `error` of the truth at each position."""
    spreads = (
        terms.rad.reshape(-1, *terms.shape[-2:]).sum(0).max(-1) * root(terms.shape[-1]) * power(-terms.bits)
    )
    return Residual(terms.center, [up(spread + error) for spread in spreads])


def _curve(terms: Balls, error: mpq, moved: list[mpq], accuracy: int) -> Balls:
    """The terms that matter, with all else in the radii of the first. Position j has `moved[j]` more."""
    whole = terms.shape[:-3]
    flat = terms.reshape(math.prod(whole), -1)
    sizes, share = np.abs(flat.mid).max(1) * power(-terms.bits), power(-accuracy - len(whole))
    tails = (np.cumsum(by_degree(list(sizes), whole, axis)[::-1]) for axis in range(len(whole)))
    kept = tuple(slice(max(sum(tail > share for tail in own), 1)) for own in tails)
    rest = error + sizes.sum() - sizes.reshape(whole)[kept].sum() + flat.rad.sum(0).max() * power(-terms.bits)
    at_most(rest + max(moved), power(-accuracy), "the error of the cache ≤ its target", _TooCoarse)
    rad = np.zeros(terms[kept].shape, object)
    rad[(0,) * len(whole)] = ((np.array(moved) + rest) * power(terms.bits) // 1 + 1)[:, None, None]
    return Balls(terms.mid[kept], rad, terms.bits)
