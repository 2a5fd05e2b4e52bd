"""The Jacobian, slope and bend of attention.

With the centered scores t_j = s_j − Σ p_i s_i, one head's output o has the derivative
Σ p_j (v_j − o) dt_j + Σ p_j dv_j. Only the positions of the state move.
"""

from functools import lru_cache

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.matrices import Matrix
from audits.enclosure.constants import BITS, AttentionNorms, largest_gain, weights
from audits.enclosure.curves import INPUT, Curve, averaged, normalized, stacked
from audits.enclosure.norms import pushed
from audits.network.layers import Attention, AttentionTrace, Norm, NormTrace
from audits.network.rotary import Rotary


def derive(
    attention: Attention, trace: AttentionTrace, norms: AttentionNorms, gain: Matrix, r: mpq, bits: int
) -> tuple[dict[tuple[int, int], Matrix], Curve]:
    """The nonzero blocks of the Jacobian, by the positions of output and input, and the curve.

    The Jacobian is by the input after its `gain`, and the curve is by the input before it.
    """
    count, size = trace.queries.shape[0], attention.size
    start = trace.cache.keys.shape[0] - count
    linears = attention.query, attention.key, attention.value, attention.out
    wq, wk, dv, out = (weights(linear, bits) for linear in linears)
    dq = [pushed(wq, attention.query_norm, trace.query_norm, i) for i in range(count)]
    dk = [pushed(wk, attention.key_norm, trace.key_norm, i) for i in range(count)]
    scale = attention.scale(BITS)
    turns = [_turn(attention.rotary, size, start + i) * scale.matrix() for i in range(count)]
    q_curves = _head_curves(norms.queries, attention.query_norm, trace.query_norm, size, r)
    k_curves = _head_curves(norms.keys, attention.key_norm, trace.key_norm, size, r)
    cached = [[part[:, group].matrix() for part in trace.cache] for group in range(attention.groups)]

    heads: dict[tuple[int, int], list[list[Matrix]]] = {}
    curves = []
    for i in range(count):
        seen = start + i + 1
        for head in range(attention.heads):
            group = head // (attention.heads // attention.groups)
            own, shared = slice(head * size, (head + 1) * size), slice(group * size, (group + 1) * size)
            keys, values = (part[:seen] for part in cached[group])
            p, query = trace.weights[i][head], trace.queries[i, head]
            row = p.matrix()
            deviations = values - (row @ values).repeated(seen)
            scores = []
            for m in range(i + 1):
                indicator = (
                    -p[start + m : start + m + 1] + (np.arange(seen) == start + m).astype(int)
                ).matrix()
                dt = indicator.T @ (query.matrix() @ turns[m] @ dk[m][shared])
                if m == i:
                    dt += (keys - (row @ keys).repeated(seen)) @ turns[i] @ dq[i][own]
                scores.append(dt * gain)
                do = (deviations * row.T).T @ dt + dv[shared] * row[:, start + m : start + m + 1]
                heads.setdefault((i, m), []).append([do])

            q, k = q_curves[head], k_curves[group]
            moving = 2 * q.slope * k.slope + (query.norm() + q.slope * r) * k.bend
            bends = (Balls.row_norms(keys, BITS) + k.slope * r) * q.bend
            bends = Balls.join([bends[:start], bends[start:] + moving]) * scale
            gradients, distances = (Balls.row_norms(x, BITS) for x in (Matrix.blocks([scores]), deviations))
            curves.append(
                averaged(p, gradients, bends, distances, INPUT.times(norms.values[group]), start, r)
            )
    blocks = {place: out @ Matrix.blocks(rows) for place, rows in heads.items()}
    return blocks, stacked(curves).times(norms.out)


def _head_curves(
    slopes: list[mpq], norm: Norm | None, trace: NormTrace | None, size: int, r: mpq
) -> list[Curve]:
    if norm is None or trace is None:
        return [INPUT.times(slope) for slope in slopes]
    whole = normalized(INPUT.times(slopes[0]), trace, r)
    return [whole.times(largest_gain(norm, slice(j, j + size))) for j in range(0, trace.out.shape[1], size)]


@lru_cache(16)
def _turn(rotary: Rotary | None, size: int, position: int) -> Matrix:
    """The matrix of the rotation at a position."""
    if rotary is None:
        return Matrix.identity(size)
    return rotary.turn(Balls.of(np.eye(size, dtype=int)[None], BITS), position)[0].matrix().T
