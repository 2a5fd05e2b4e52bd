"""The Jacobians and the bends of an MLP (Lemma 8) and of attention (Lemma 9).

With the centered scores t_j = s_j − Σ p_i s_i, one head's output o has the derivative
Σ p_j (v_j − o) dt_j + Σ p_j dv_j. Only the positions of the state move.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.ellipsoids import Ellipsoid, image, inverse_shares, segments
from audits.arithmetic.matrices import FINE, MEDIUM, SHORT, SPARE, ZERO, Matrix
from audits.arithmetic.rationals import hypot, root
from audits.arithmetic.sizes import Sizes
from audits.network.layers import Attention, Mlp, Norm
from audits.network.values import Traces
from audits.planning.points import blurred
from audits.second_level.matrices import BITS, Weights, turn
from audits.second_level.points.norms import LinearNorm
from audits.second_level.points.sets import Spread, centered, moving_weights


def finer(weight: Matrix) -> Matrix:
    """For a result whose rounding the next projection magnifies."""
    return weight.at(min(weight.bits + SPARE, FINE))


class LinearMlp:
    """An MLP at some rows of its trace, which are the positions of the state."""

    def __init__(self, mlp: Mlp, traces: Traces, rows: slice, weights: Weights) -> None:
        self.mlp, self.gate, self.down = mlp, weights(mlp.gate), weights(mlp.down)
        self.up = mlp.up and weights(mlp.up)
        self.g, self.switch, self.u = (x and x[rows].at(BITS) for x in traces[mlp])
        self.first = mlp.activation.first(self.g, self.switch)
        self.jacobian = Matrix.diagonal([self._jacobian(i) for i in range(self.g.shape[0])])

    def _jacobian(self, i: int) -> Matrix:
        """down (diag(f′u) gate + diag(f) up)."""
        inner = finer(self.gate) * (self.first[i] * self.u[i] if self.up else self.first[i]).matrix().T
        if self.up:
            inner += finer(self.up) * (self.g[i] * self.switch[i]).matrix().T
        return self.down @ inner

    @cached_property
    def second(self) -> tuple[Balls, Balls]:
        """f″, and its product with any u."""
        second = self.mlp.activation.second(self.g, self.switch)
        return second, second * self.u if self.up else second

    def _lengths(self, i: int, gates: Matrix, drifts: Sizes, axes: Matrix, bits: int) -> Sizes:
        """c of Lemma 8: neuron j bends by at most c_j times a size that its gate takes on the set."""
        second, own = (x[i] for x in self.second)
        change = drifts * self.mlp.activation.third(self.g[i], self.switch[i], drifts, self.mlp.gate)
        if not self.up:
            return drifts * (change * mpq(1, 2) + second)
        ups, its = image(self.up, axes, bits).at(MEDIUM).at(SHORT), self.first[i] + self.first[i]
        both = gates.center * own.matrix().T + ups.center * its.matrix().T  # ℓ on the axes
        combined = Sizes.row_norms(both) + Sizes.of(own) * gates.radius + Sizes.of(its) * ups.radius
        return combined + drifts * (change * self.u[i] + (change + second) * Sizes.row_norms(ups) * 3)

    def bend(self, axes: Matrix, bits: int) -> Ellipsoid:
        """down · λ diag(c / μ), where the neurons of all positions make one vector."""
        scaled, ratios, blurs = [], [], []
        for i, own in enumerate(axes.split(self.g.shape[0])):
            gates = image(self.gate, own, bits).at(MEDIUM).at(SHORT)
            drifts = Sizes.row_norms(gates)
            mu, ratio = self._lengths(i, gates, drifts, own, bits).balanced(drifts)
            scaled.append((gates.center * mu.matrix().T).T)
            ratios.append(ratio)
            blurs.append(gates.radius * mu.upper())
        square = Ellipsoid.of(Matrix.blocks([scaled]), MEDIUM)
        fourth = Ellipsoid.of(square.gram, MEDIUM)
        reach = root(root(fourth.gram.norm) + fourth.spare) + square.spare + hypot(blurs)  # λ, by Lemma 2
        parts = [Ellipsoid.of(self.down.at(SHORT) * (x * reach).matrix(), bits) for x in ratios]
        return Ellipsoid(Matrix.diagonal([x.gram for x in parts]), max(x.spare for x in parts))


class Look(NamedTuple):
    """One head at one position of the state. Its queries and keys are taken before the rotation."""

    position: int
    head: int
    group: int
    p: Balls
    slopes: Balls | None  # of any cap, at each score
    deviations: Matrix  # v_j − o
    by_query: Matrix  # the derivative of t by the query; with a cap, that of the scores before it
    by_keys: dict[int, Matrix]  # for each position that moves and is seen, that of its score by its key

    def place(self, position: int) -> np.ndarray:
        """True at the score of that position of the state alone."""
        return np.arange(self.p.shape[0])[::-1] == self.position - position

    def column(self, position: int) -> Matrix:
        """How the score of a position enters the quantities of `by_query`."""
        place = self.place(position)
        unit = Balls.of(place.astype(int), BITS)
        return (unit if self.slopes else unit - self.p[place]).matrix().T


class LinearAttention:
    """Attention at some rows of its trace, which are the positions of the state."""

    def __init__(self, attention: Attention, traces: Traces, rows: slice, weights: Weights) -> None:
        queries, cache, paths, averages = traces[attention]
        self.attention, self.traces, self.rows = attention, traces, rows
        self.count, path = len(paths[rows]), np.asarray(paths[rows][-1])
        start, self.scale = len(path) - self.count, attention.scale(BITS)
        self.turns = [turn(attention.rotary, attention.size, start + i) for i in range(self.count)]
        turns = [matrix * self.scale.matrix() for matrix in self.turns]
        cached = [[part[path, group].matrix() for part in cache] for group in range(attention.groups)]
        self.looks = []
        for i, head in np.ndindex(self.count, attention.heads):
            group, first = head // (attention.heads // attention.groups), attention.first_seen(start + i)
            scores, p = (x[head].at(BITS) for x in averages[rows][i])
            keys, values = (part[first : start + i + 1] for part in cached[group])
            query = queries[rows][i, head].matrix()
            slopes = attention.cap.slope(scores) if attention.cap else None
            by_keys = {m: query @ turns[m] for m in range(max(first - start, 0), i + 1)}
            by_query = (keys if slopes else centered(keys, p)) @ turns[i]
            self.looks.append(Look(i, head, group, p, slopes, centered(values, p), by_query, by_keys))
        self.query, self.key = weights(attention.query), weights(attention.key)
        self.value, self.out = weights(attention.value), weights(attention.out)
        self.jacobian = self._jacobian()

    def _by_head(self, weight: Matrix, norm: Norm | None, position: int) -> list[Matrix]:
        """The Jacobian of each head's queries, keys or values."""
        row, weight = self.rows.start + position, finer(weight)
        whole = LinearNorm(norm, self.traces, slice(row, row + 1)).push(weight) if norm else weight
        return whole.split(whole.shape[0] // self.attention.size)

    def _jacobian(self) -> Matrix:
        attention, positions = self.attention, range(self.count)
        dq = [self._by_head(self.query, attention.query_norm, i) for i in positions]
        dk = [self._by_head(self.key, attention.key_norm, i) for i in positions]
        dv, heads = self._by_head(self.value, None, 0), dict[tuple[int, int], list[Matrix]]()
        for look in self.looks:
            by_scores = (look.deviations * (look.p * look.slopes if look.slopes else look.p).matrix().T).T
            for m, by_key in look.by_keys.items():
                do = by_scores @ look.column(m) @ (by_key @ dk[m][look.group])
                if m == look.position:
                    do += by_scores @ look.by_query @ dq[m][look.head]
                do += dv[look.group] * look.p[look.place(m)].matrix()
                heads.setdefault((look.position, m), []).append(do)
        zeros = Matrix.zeros(self.out.shape[0], self.value.shape[1])
        blocks = {place: self.out @ Matrix.stacked(rows) for place, rows in heads.items()}
        return Matrix.blocks([[blocks.get((i, m), zeros) for m in positions] for i in positions])

    def _sets(
        self, weight: Matrix, norm: Norm | None, axes: Matrix, bits: int
    ) -> tuple[list[list[Matrix]], mpq]:
        """The linear image of the set at each position and head, and the reach of the bend of any norm."""
        images, bend = [image(weight, own, bits) for own in axes.split(self.count)], ZERO
        if norm:
            after = LinearNorm(norm, self.traces, self.rows).on(Spread(Matrix.stacked(images)), bits)
            images, bend = after.linear.split(self.count), Ellipsoid.of(after.bend, bits).reach()
        return [own.split(own.shape[0] // self.attention.size) for own in images], bend

    def bend(self, axes: Matrix, bits: int) -> Ellipsoid:
        attention, cap, positions = self.attention, self.attention.cap, range(self.count)
        queries, query_bend = self._sets(self.query, attention.query_norm, axes, bits)
        keys, key_bend = self._sets(self.key, attention.key_norm, axes, bits)
        values = [[Ellipsoid.of(x, bits) for x in own] for own in self._sets(self.value, None, axes, bits)[0]]
        turned = [[self.turns[m] @ Ellipsoid.of(x, bits).axes(bits) for x in keys[m]] for m in positions]
        stretch = max(attention.rotary.amplitude(BITS).upper(), 1) if attention.rotary else 1

        heads = []
        for look in self.looks:
            query = queries[look.position][look.head]
            scores = image(look.by_query, query, bits)
            bends = Sizes.row_norms(look.by_query) * query_bend
            for m, by_key in look.by_keys.items():
                key, square = keys[m][look.group], turned[m][look.group]
                scores += image(look.column(m) @ by_key, key, bits)
                both = image(square.T @ self.turns[look.position], query, bits).norm
                both += stretch * (query_bend * square.norm + stretch * key_bend * (query.norm + query_bend))
                bends += look.place(m).astype(int) * (2 * self.scale.upper() * both + by_key.norm * key_bend)
            if bits != FINE and blurred(scores):
                return self.bend(axes, FINE)
            if cap and look.slopes:
                bends = bends * look.slopes + cap.bend(Sizes.row_norms(scores) + bends)
                scores = centered(scores * look.slopes.matrix().T, look.p)
            p = Sizes.of(look.p)
            rates, lengths = moving_weights(p, Sizes.row_norms(scores) + bends + (p * bends).sum(), bends)
            own = [values[m][look.group].scaled(2 * rates[look.place(m)].upper()) for m in look.by_keys]
            heads.append(Ellipsoid.sum([segments(look.deviations, lengths, bits), *own]))
        # The product of the heads' sets has block-diagonal axes, so each head meets its own columns of `out`.
        columns, rows = self.out.T.split(attention.heads), list[list[Matrix]]([] for _ in positions)
        for look, (part, factor) in zip(self.looks, inverse_shares(heads), strict=True):
            square = part.scaled(root(factor)).axes(bits)
            rows[look.position].append(image(columns[look.head].T, square, bits))
        return Ellipsoid.of(Matrix.diagonal([Matrix.blocks([row]) for row in rows]), bits)
