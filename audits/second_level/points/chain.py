"""Lemma 7: the map at a point, and on sets about it."""

from collections.abc import Sequence
from functools import partial
from pkgutil import resolve_name
from typing import NamedTuple

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.ellipsoids import Ellipsoid, image
from audits.arithmetic.matrices import Matrix
from audits.arithmetic.rationals import up
from audits.network.map import Network
from audits.network.values import Values
from audits.outcomes.failures import within
from audits.planning.points import LEAST_ACCURACY
from audits.planning.precision import kept_bits
from audits.second_level.matrices import BITS, entry, weights
from audits.second_level.points.head import HeadOnSets, Readout
from audits.second_level.points.jets import Jet, Jets, by_residual, mapped
from audits.second_level.points.sets import Spread
from audits.second_level.sequences import Caches


class OnSet(NamedTuple):
    """For v and w in a set, and 0 ≤ s ≤ 1: DG(c + sv) w − Bw lies within `rounding` of s · `bend`."""

    bend: Ellipsoid
    rounding: mpq
    readout: Readout


class Expansion(NamedTuple):
    """F(c), and for the soft token G its Jacobian B and its bounds on each set."""

    value: Balls
    jacobian: Matrix
    sets: list[OnSet]


def expand(
    network: Network, prefix: Caches, center: np.ndarray, shapes: Sequence[Ellipsoid], bits: int
) -> Expansion:
    """`center` holds rationals. Raises Imprecise if the prefix has too few bits for this position."""
    state, paths = Balls.of(center, max(cache.keys.bits for cache in prefix if cache)), network.state_paths
    h, sets, links = network.entered(state, paths), [Spread.of(shape, bits) for shape in shapes], []

    def link(stage: Jet) -> list[Spread]:
        """Keep A_k, and each V_k with the reach of its Y_k. Returns the sets A_k Y_k + V_k."""
        links.append((stage.pull, [x.bend for x in stage.spreads], [x.reach for x in sets]))
        return [Spread.of(x.plus(Ellipsoid.of(x.linear, bits), bits), bits) for x in stage.spreads]

    if matrix := entry(network):
        sets = link(mapped(matrix.at(bits), Jet(lambda left: left, sets), bits))
    for block, cache in zip(network.blocks, prefix, strict=True):
        values = Values(paths, cache)
        h = values.block(block, h)
        h = h.at(kept_bits(h, BITS, LEAST_ACCURACY))
        jets = Jets(values.traces, slice(0, len(paths)), partial(weights, bits=bits), bits, sets)
        sets = link(jets.block(block, jets.input))
    with within("the head"):
        token, product, found = head_stage(network, h, sets, bits)

    for pull, bends, reaches in reversed(links):
        left = product.center  # B_(k+1)
        product = pull(left)
        for i, (on, bend, reach) in enumerate(zip(found, bends, reaches, strict=True)):
            total = Ellipsoid.sum([on.bend, Ellipsoid.of(image(left, bend, bits), bits)])
            found[i] = OnSet(total, up(on.rounding + product.radius * reach), on.readout)
    return Expansion(network.feedback(state, token), product.center, found)


def head_stage(network: Network, h: Balls, sets: Sequence[Spread], bits: int) -> Expansion:
    """The soft token as a function of the last residual."""
    head = network.head(h[-1:].at(BITS), network.coldness(BITS))
    lasts = [Spread(spread.linear[-network.hidden :], known=spread.reach) for spread in sets]
    jets = Jets(head.traces, slice(0, 1), partial(weights, bits=bits), bits, lasts)
    read = jets.final(network, jets.input)
    kind = resolve_name("audits.second_level.points.caps:CappedOnSets") if network.cap else HeadOnSets
    rule = kind(network, head, [spread.whole for spread in read.spreads], bits)
    jacobian = by_residual(network, read, rule.jacobian)
    found = []
    for own, before, readout in zip(sets, read.spreads, rule.readouts, strict=True):
        bend = before.mapped(rule.jacobian, bits).plus(readout.bend(), bits)
        found.append(OnSet(bend, jacobian.radius * own.reach, readout))
    return Expansion(head.out, jacobian, found)
