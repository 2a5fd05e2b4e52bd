"""The Jacobian of attention, and its bend (Lemma 9).

With the centered scores t_j = s_j − Σ p_i s_i, one head's output o has the derivative
Σ p_j (v_j − o) dt_j + Σ p_j dv_j. Only the positions of the state move.
"""

from typing import NamedTuple

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.ellipsoids import Ellipsoid, image, segments
from audits.arithmetic.matrices import FINE, ZERO, Matrix
from audits.network.layers import Attention, Norm
from audits.network.values import Traces
from audits.second_level.matrices import BITS, Weights, turn
from audits.second_level.points.norms import LinearNorm
from audits.second_level.points.sets import Spread, centered, moving_weights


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
        """The Jacobian of each head's queries, keys or values. FINE, as `out` magnifies its rounding."""
        row, weight = self.rows.start + position, weight.at(FINE)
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
            bends = Balls.row_norms(look.by_query, BITS) * query_bend
            for m, by_key in look.by_keys.items():
                key, square = keys[m][look.group], turned[m][look.group]
                scores += image(look.column(m) @ by_key, key, bits)
                both = image(square.T @ self.turns[look.position], query, bits).norm
                both += stretch * (query_bend * square.norm + stretch * key_bend * (query.norm + query_bend))
                bends += look.place(m).astype(int) * (2 * self.scale.upper() * both + by_key.norm * key_bend)
            if cap and look.slopes:
                bends = bends * look.slopes + cap.bend(Balls.row_norms(scores, BITS) + bends)
                scores = centered(scores * look.slopes.matrix().T, look.p)
            drifts = Balls.row_norms(scores, BITS) + bends + (look.p * bends).sum()
            rates, lengths = moving_weights(look.p, drifts, bends)
            own = [values[m][look.group].scaled(2 * rates[look.place(m)].upper()) for m in look.by_keys]
            heads.append(Ellipsoid.sum([segments(look.deviations, lengths, bits), *own]))
        mixed = Ellipsoid.beside(heads).axes(bits).split(self.count)
        return Ellipsoid.of(Matrix.stacked(image(self.out, own, bits) for own in mixed), bits)
