"""The jet of attention at the state's positions (Lemma 9)."""

from dataclasses import dataclass

import numpy as np
from flint import arb

from prover.arithmetic.balls import bound, nearly, sizes, up
from prover.arithmetic.ellipsoids import Blocks, Ellipsoid
from prover.arithmetic.matrices import Matrix
from prover.enclosure.averages import Softmax, capped_bends, drifts_of
from prover.enclosure.jets import Jet
from prover.enclosure.values import Balls
from prover.model.activations import TANH
from prover.model.network import Heads

ByHead = list[list[Matrix]]  # by position, and then by head or by group


def _by_head(ops: Balls, heads: Heads, whole: Matrix, count: int, rotate: bool = True) -> ByHead:
    """The rows of each head's vector."""
    size, each, result = heads.size, len(whole.mid) // count, []
    for position in range(count):
        part = whole[position * each : (position + 1) * each]
        if rotate and heads.rotary:
            cos, sin = (nearly(table[position]) for table in ops.turns(heads.rotary, size, count))
            rotated, rest = 2 * len(cos), np.full(size - 2 * len(cos), arb(0))
            partner = np.arange(each).reshape(-1, size)
            partner[:, :rotated] = np.roll(partner[:, :rotated], rotated // 2, axis=1)
            straight, crossed = (
                np.tile(np.concatenate(row), each // size)
                for row in ((cos, cos, rest + 1), (-sin, sin, rest))
            )
            part = part.scale_rows(straight) + part[partner.ravel()].scale_rows(crossed)
        result.append([part[start : start + size] for start in range(0, each, size)])
    return result


@dataclass(frozen=True)
class _Look:
    """One head at one position of the state. It sees the state's positions `moving`, which come last."""

    position: int
    moving: range
    head: int
    group: int
    query: Matrix  # times the scale of the scores
    keys: Matrix  # likewise; less their average, unless the scores have a cap
    weights: np.ndarray
    deviations: Matrix  # v_j − o
    steepness: np.ndarray | None  # the derivative of the cap at each score

    def scores(self, queries: ByHead, keys: ByHead) -> Matrix:
        """The first-order change of the scores before any cap. Without one they are centered."""
        moving = len(self.moving)
        own = Matrix.stack([self.query @ keys[j][self.group] for j in self.moving])
        shares = Matrix(np.eye(len(self.weights), moving, moving - len(self.weights)))
        if self.steepness is None:
            shares = shares.minus_row(Matrix.of(self.weights[None, -moving:]))
        return self.keys @ queries[self.position][self.head] + shares @ own

    def tangent(self, queries: ByHead, keys: ByHead, values: ByHead) -> Matrix:
        weights = self.weights if self.steepness is None else self.weights * self.steepness
        tangent = self.deviations.scale_rows(weights).T @ self.scores(queries, keys)
        for j, weight in zip(self.moving, self.weights[-len(self.moving) :], strict=True):
            tangent = tangent + values[j][self.group] * weight
        return tangent


class _Sets:
    """The sets of the queries, keys and values, each without its bend, and the reach of the bends."""

    def __init__(self, ops: Balls, heads: Heads, axes: Matrix, q: Jet, k: Jet, v: Jet) -> None:
        assert v.bend is None, "the values are linear"
        self.scale, self.cap, stretch = ops.score_scale(heads), heads.cap, ops.stretch(heads.rotary)
        self.queries, self.keys, values = (
            _by_head(ops, heads, jet.jacobian @ axes, len(q.value), jet is not v) for jet in (q, k, v)
        )
        self.key_axes = [[Ellipsoid.of(part).axes for part in parts] for parts in self.keys]
        self.values = [[Ellipsoid.of(part) for part in parts] for parts in values]
        self.query_bend, self.key_bend = (jet.bend.reach * stretch if jet.bend else arb(0) for jet in (q, k))

    def bend(self, look: _Look) -> Ellipsoid:
        weights, query = sizes(look.weights), self.queries[look.position][look.head]
        bends = up(look.keys.row_norms() * bound(self.query_bend))
        rows = list(enumerate(look.moving, -len(look.moving)))  # of the moving positions, from the end
        for row, j in rows:
            key = self.key_axes[j][look.group]
            product = (key.T @ query).size + self.query_bend * key.size
            product += self.key_bend * (query.size + self.query_bend)
            bends[row] += bound(2 * self.scale * product + look.query.size * self.key_bend)
        bends, linear = up(bends), look.scores(self.queries, self.keys)
        if self.cap and look.steepness is not None:
            bends = capped_bends(self.cap, look.steepness, linear.row_norms(), bends)
            linear = linear.scale_rows(look.steepness)
            linear = linear.minus_row(Matrix.of(look.weights[None]) @ linear)
        softmax = Softmax.of(weights, drifts_of(weights, linear.row_norms(), bends), bends)
        own = (self.values[j][look.group] * (2 * arb(softmax.slopes[row])) for row, j in rows)
        return Ellipsoid.sum([Ellipsoid.of_segments(look.deviations, softmax.lengths), *own])


def attend(ops: Balls, axes: Matrix | None, layer: int, heads: Heads, q: Jet, k: Jet, v: Jet) -> Jet:
    count, size, share = len(q.value), heads.size, heads.count // heads.groups
    value, scaled_queries, all_weights, tanh = ops.attention(layer, heads, q.value, k.value, v.value)
    all_keys, all_values = (
        [Matrix.stack([Matrix.of(x[group]) for x in runs]) for group in range(heads.groups)]
        for runs in zip(ops.past[layer], ops.seen[layer], strict=True)
    )
    all_weights, tanh = nearly(all_weights), None if tanh is None else nearly(tanh)

    looks, outputs = [], Matrix.of(value)
    for position, head in np.ndindex(count, heads.count):
        group, row, stop = head // share, head % share * count + position, ops.offset + position + 1
        seen = slice(max(stop - (heads.lookback or stop), 0), stop)
        keys, values, p = all_keys[group][seen], all_values[group][seen], all_weights[group, row, seen]
        if tanh is None:
            keys = keys.minus_row(Matrix.of(p[None]) @ keys)
        output = outputs[position : position + 1, head * size : (head + 1) * size]
        look = _Look(
            position=position,
            moving=range(max(seen.start - ops.offset, 0), position + 1),
            head=head,
            group=group,
            query=Matrix.of(scaled_queries[group, row][None]),
            keys=keys * ops.score_scale(heads),
            weights=p,
            deviations=values.minus_row(output),
            steepness=None if tanh is None else TANH.slope(Balls(), None, tanh[group, row, seen]),
        )
        looks.append(look)

    tangents = [_by_head(ops, heads, jet.jacobian, count, jet is not v) for jet in (q, k, v)]
    bend = Blocks.product(list(map(_Sets(ops, heads, axes, q, k, v).bend, looks))) if axes else None
    return Jet(value, Matrix.stack([look.tangent(*tangents) for look in looks]), bend)
