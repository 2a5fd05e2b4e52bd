"""The second level of a window, a flip or a fold: every curve model holds for the network.

The keys and values of a prefix that moves with a steering strength or a blend are curves too (Lemma 24).
"""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.analytic import basis, disc, evaluated
from audits.arithmetic.balls import Balls
from audits.arithmetic.chebyshev import at_nodes, interpolant, tau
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
from audits.second_level.curves.slopes import Sloped, Slopes
from audits.second_level.curves.varying import Moving, Varying, side_by_side
from audits.second_level.matrices import weights
from audits.second_level.sequences import Caches, attending, compute_prefix, run_prefix
from audits.second_level.verification import Hire
from audits.second_level.workers import Workers
from witnesses.records.intervals import CurveModel, Flip, Fold, Window


class Cycle(NamedTuple):
    """The curve models that share one λ(s)."""

    place: str
    parameter: np.ndarray
    models: list[Curved]

    @property
    def accuracy(self) -> int:
        return max(planning.prefix_accuracy(model.saved.hints, bool(model.probe)) for model in self.models)

    def tasks(self, maps: Varying) -> list[Phase]:
        pairs = zip(self.models, [*self.models[1:], self.models[0]], strict=True)
        return [Phase(maps, self.parameter, *pair, f"{self.place}phase {t}") for t, pair in enumerate(pairs)]


def confirm(evidence: Evidence, network: Network, hire: Hire) -> None:
    claim = evidence.archive.claim
    assert isinstance(claim, Window | Flip | Fold)
    maps, cycles = Varying.of(network, claim.varied), list(_cycles(claim, network))
    models = [model for cycle in cycles for model in cycle.models]
    for model in models:
        check_ids([model.token.id if model.token else 0], network.vocabulary)
        count = len(model.saved.hints.ellipses)
        require(count == len(network.blocks) + 1, f"there are hints for {count} stages")
    need = max(planning.task_memory(network, model.saved) for model in models)
    workers = hire(need)
    if maps.steered is None or maps.steered + 1 >= attending(network):  # the prefix does not move
        accuracy = max(cycle.accuracy for cycle in cycles)
        with within("the prefix"):
            bits = accuracy + planning.FIXED_GUARD
            caches = compute_prefix(maps.network, bits, accuracy, workers)
            maps = replace(maps, prefix=[cache and cache.at(bits) for cache in caches])
        confirm_phases([task for cycle in cycles for task in cycle.tasks(maps)], workers)
        return
    for cycle in cycles:
        half = up(np.abs(cycle.parameter[1:]).sum() + (REACH if isinstance(claim, Fold) else mpq(0)))
        spanning = replace(maps, span=(cycle.parameter[0], half))
        width = planning.prefix_width(cycle.models[0].saved.hints, half)
        with within(f"{cycle.place}the prefix"):
            moved = with_moving_prefix(spanning, cycle.accuracy, width, workers, evidence.budget.memory)
        workers = hire(need + planning.held(moved.prefix))
        confirm_phases(cycle.tasks(moved), workers)


def _cycles(claim: Window | Flip | Fold, network: Network) -> Iterator[Cycle]:
    def models(phases: Sequence[CurveModel]) -> list[Curved]:
        return [Curved(saved, network.dimension) for saved in phases]

    if isinstance(claim, Window):
        for index, piece in enumerate(claim.pieces):
            yield Cycle(f"piece {index}: ", parameter(piece.low, piece.high), models(piece.phases))
    else:
        terms = entries(claim.parameter) if isinstance(claim, Fold) else parameter(claim.low, claim.high)
        yield Cycle("", terms, models(claim.phases))


class Residual(NamedTuple):
    """Position j of the true residual is within errors[j] of the exact curve."""

    curve: Balls
    errors: list[mpq]


class _TooCoarse(Rejected):
    """The error has grown faster than guessed."""


def with_moving_prefix(maps: Varying, accuracy: int, width: float, workers: Workers, limit: int) -> Varying:
    """The maps for λ in their span. The ellipse 2^width is tried first."""
    attempt = partial(_attempt, maps, accuracy, width, workers, limit)
    return replace(maps, prefix=retried(attempt, precision.growing(planning.LOSS_PER_BLOCK), _TooCoarse))


def _attempt(maps: Varying, accuracy: int, width: float, workers: Workers, limit: int, loss: int) -> Caches:
    """Each block may cost `loss` bits, so its target is that much finer than the next one's."""
    network, (middle, half), guard = maps.network, maps.span, planning.PREFIX_GUARD
    first, stop = (maps.steered or 0) + 1, attending(network)
    bits = accuracy + loss * (stop - first) + guard
    if maps.varied == "blend":
        fixed, h = Caches(), maps.blended(0, bits)
        change = maps.blended(1, bits) - h
    else:
        fixed, h = run_prefix(network, first, bits, bits - guard // 2, workers)
        change = h.center * 0 + maps.vector(h.bits)
    prefix = [cache and cache.at(bits) for cache in fixed]
    residual = _exact(Balls.join([(h + change * middle)[None], (change * half)[None]]), mpq(0))
    for k in workers.shown(range(first, stop), stop - first, "moving prefix"):
        block, target = network.blocks[k], accuracy + loss * (stop - k)
        at_most(max(residual.errors), power(-accuracy), "the error of the residual ≤ its target", _TooCoarse)
        tasks = partial(_size, block, residual.curve, width), partial(_slopes, block, residual)
        (width, size), slopes = workers.run(operator.call, [(task,) for task in tasks])
        count = planning.nodes_for(width, target + max(magnitude(size), 0))
        require(count <= planning.MAX_PREFIX_NODES, f"{count} nodes would be needed, which is too many")
        need = planning.prefix_memory(network, max(count, residual.curve.shape[0]), target + guard)
        memory.fit(need + planning.held(prefix), limit, "it")
        error = up(size * tau(planning.ellipse_of(width), count))
        out, *cache = _interpolated(block, residual.curve, count, target + guard, workers)
        curves = [_curve(x, error, moved, accuracy) for x, moved in zip(cache, slopes[1:], strict=True)]
        prefix.append(Moving(*curves) if curves else None)
        curve, errors = _exact(out, error)
        residual = Residual(curve, [up(sum(x)) for x in zip(errors, residual.errors, slopes[0], strict=True)])
    return prefix + [None] * (len(network.blocks) - stop)


def _size(block: Block, curve: Balls, widest: float) -> tuple[float, mpq]:
    """The first ellipse from 2^widest down that can be enclosed, and one M for all positions and results."""

    def attempt(width: float) -> tuple[float, mpq]:
        exact = Residual(curve, [mpq(0)] * curve.shape[1])
        results = _on_arcs(block, exact, planning.ellipse_of(width), planning.ARCS[0])
        values = (x.value for own in results for x in own)
        return width, max(x.reshape(x.shape[0], -1).norm().upper() for x in values)

    return retried(attempt, planning.narrowing(widest), Imprecise)


def _slopes(block: Block, residual: Residual) -> list[list[mpq]]:
    """For real s and each position, the most that the errors move the branches, and any key and value."""
    results = retried(partial(_on_arcs, block, residual, mpq(1)), planning.REAL_ARCS, Imprecise)
    return [[x.whole.norm().upper() for x in own] for own in results]


def _on_arcs(block: Block, residual: Residual, ellipse: mpq, arcs: int) -> list[list[Sloped]]:
    """The block's output at each position, and then any keys and any values."""
    (curve, errors), slopes = residual, Slopes(partial(weights, bits=FINE))
    polynomials, ball = basis(ellipse, arcs, curve.shape[0]), disc(max(errors))
    h = [Sloped(evaluated(curve[:, j], polynomials) + ball, disc(error)) for j, error in enumerate(errors)]
    out = list(slopes.block(block, h))
    return [out, *map(list, zip(*slopes.cache, strict=True))]


def _interpolated(block: Block, curve: Balls, count: int, bits: int, workers: Workers) -> list[Balls]:
    """The interpolants of the block's output, and of any keys and values."""
    values, step = at_nodes(curve.at(bits), count), max(planning.PREFIX_BATCH // curve.shape[1], 1)
    parts = workers.run(_values, [(block, values[start : start + step]) for start in range(0, count, step)])
    return [interpolant(Balls.join(column)) for column in zip(*parts, strict=True)]


def _values(block: Block, h: Balls) -> list[Balls]:
    nodes, positions, hidden = h.shape
    values = Values(side_by_side(nodes, positions))
    out = values.block(block, h.reshape(-1, hidden))
    return [x.reshape(nodes, positions, *x.shape[1:]) for x in (out, *(values.cache or ()))]


def _exact(terms: Balls, error: mpq) -> Residual:
    """The midpoints of a curve that is within `error` of the truth at each position."""
    spreads = terms.rad.sum(0).max(-1) * root(terms.shape[-1]) * power(-terms.bits)
    return Residual(terms.center, [up(spread + error) for spread in spreads])


def _curve(terms: Balls, error: mpq, moved: list[mpq], accuracy: int) -> Balls:
    """The terms that matter, with all else in the radii of the first. Position j has `moved[j]` more."""
    sizes = np.abs(terms.mid).reshape(terms.shape[0], -1).max(1) * power(-terms.bits)
    count = max(sum(tail > power(-accuracy - 1) for tail in np.cumsum(sizes[::-1])), 1)
    rest = error + sum(sizes[count:]) + terms.rad.sum(0).max() * power(-terms.bits)
    at_most(rest + max(moved), power(-accuracy), "the error of the cache ≤ its target", _TooCoarse)
    rad = np.zeros(terms[:count].shape, object)
    rad[0] = ((np.array(moved) + rest) * power(terms.bits) // 1 + 1)[:, None, None]
    return Balls(terms.mid[:count], rad, terms.bits)
