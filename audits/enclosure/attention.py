"""The Jacobian, slope and bend of attention.

With the centered scores t_j = s_j − Σ p_i s_i, one head's output o has the derivative
Σ p_j (v_j − o) dt_j + Σ p_j dv_j. Only the positions of the state move.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.matrices import Matrix
from audits.enclosure.constants import BITS, AttentionNorms, Blocks, largest_gain
from audits.enclosure.curves import INPUT, Curve, averaged, normalized, stacked
from audits.enclosure.norms import pushed
from audits.network.layers import Attention, AttentionTrace, Norm, NormTrace
from audits.network.rotary import Rotary


class Look(NamedTuple):
    """One head at one position of the state: the keys that it sees, v_j − o, and dt by each position."""

    position: int
    head: int
    keys: Matrix
    deviations: Matrix
    scores: list[Matrix]


def linearize(
    attention: Attention, trace: AttentionTrace, weights: list[Matrix]
) -> tuple[Blocks, list[Look]]:
    """The Jacobian by the input after its gain, and the parts that it is made of."""
    count, size = trace.queries.shape[0], attention.size
    start = trace.cache.keys.shape[0] - count
    wq, wk, dv, out = weights
    dq = [pushed(wq, attention.query_norm, trace.query_norm, i) for i in range(count)]
    dk = [pushed(wk, attention.key_norm, trace.key_norm, i) for i in range(count)]
    scale = attention.scale(BITS).matrix()
    turns = [turn(attention.rotary, size, start + i) * scale for i in range(count)]
    cached = [[part[:, group].matrix() for part in trace.cache] for group in range(attention.groups)]

    heads: dict[tuple[int, int], list[list[Matrix]]] = {}
    looks = []
    for i in range(count):
        seen = start + i + 1
        for head in range(attention.heads):
            group = head // (attention.heads // attention.groups)
            own, shared = slice(head * size, (head + 1) * size), slice(group * size, (group + 1) * size)
            keys, values = (part[:seen] for part in cached[group])
            p, query = trace.weights[i][head], trace.queries[i, head]
            row = p.matrix()
            deviations = values - (row @ values).repeated(seen)
            looks.append(Look(i, head, keys, deviations, []))
            for m in range(i + 1):
                indicator = (
                    -p[start + m : start + m + 1] + (np.arange(seen) == start + m).astype(int)
                ).matrix()
                dt = indicator.T @ (query.matrix() @ turns[m] @ dk[m][shared])
                if m == i:
                    dt += (keys - (row @ keys).repeated(seen)) @ turns[i] @ dq[i][own]
                looks[-1].scores.append(dt)
                do = (deviations * row.T).T @ dt + dv[shared] * row[:, start + m : start + m + 1]
                heads.setdefault((i, m), []).append([do])
    return {place: out @ Matrix.blocks(rows) for place, rows in heads.items()}, looks


def derive(
    attention: Attention,
    trace: AttentionTrace,
    norms: AttentionNorms,
    gain: Matrix,
    r: mpq,
    weights: list[Matrix],
) -> tuple[Blocks, Curve]:
    """The Jacobian is by the input after its `gain`, and the curve is by the input before it."""
    blocks, looks = linearize(attention, trace, weights)
    start, scale = trace.cache.keys.shape[0] - trace.queries.shape[0], attention.scale(BITS)
    q_curves = _head_curves(norms.queries, attention.query_norm, trace.query_norm, attention.size, r)
    k_curves = _head_curves(norms.keys, attention.key_norm, trace.key_norm, attention.size, r)
    curves = []
    for i, head, keys, deviations, scores in looks:
        group = head // (attention.heads // attention.groups)
        q, k, value = q_curves[head], k_curves[group], INPUT.times(norms.values[group])
        moving = 2 * q.slope * k.slope + (trace.queries[i, head].norm() + q.slope * r) * k.bend
        bends = (Balls.row_norms(keys, BITS) + k.slope * r) * q.bend
        bends = Balls.join([bends[:start], bends[start:] + moving]) * scale
        gradients = Balls.row_norms(Matrix.blocks([[dt * gain for dt in scores]]), BITS)
        distances = Balls.row_norms(deviations, BITS)
        curves.append(averaged(trace.weights[i][head], gradients, bends, distances, value, start, r))
    return blocks, stacked(curves).times(norms.out)


def _head_curves(
    slopes: list[mpq], norm: Norm | None, trace: NormTrace | None, size: int, r: mpq
) -> list[Curve]:
    if norm is None or trace is None:
        return [INPUT.times(slope) for slope in slopes]
    whole = normalized(INPUT.times(slopes[0]), trace, r)
    return [whole.times(largest_gain(norm, slice(j, j + size))) for j in range(0, trace.out.shape[1], size)]


@lru_cache(64)
def turn(rotary: Rotary | None, size: int, position: int) -> Matrix:
    """The matrix of the rotation at a position."""
    if rotary is None:
        return Matrix.identity(size)
    return rotary.turn(Balls.of(np.eye(size, dtype=int)[None], BITS), position)[0].matrix().T
