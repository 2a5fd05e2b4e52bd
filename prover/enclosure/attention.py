"""The jet of attention at the state's positions (Lemma 9)."""

import numpy as np
from flint import arb

from prover.arithmetic.balls import sizes, up
from prover.arithmetic.matrices import Matrix
from prover.enclosure.averages import average_bounds
from prover.enclosure.jets import Jet, bound
from prover.enclosure.values import Balls
from prover.model.network import Heads


def _head_tangents(ops: Balls, heads: Heads, jet: Jet, rotate: bool) -> list[list[Matrix]]:
    """The Jacobian of each head's vector, by position and head."""
    count, size, half = len(jet.value), heads.size, heads.size // 2
    whole = jet.jacobian
    each = jet.value.size // count
    result = []
    for position in range(count):
        part = whole[position * each : (position + 1) * each]
        if rotate and heads.rotary:
            cos, sin = (table[position] for table in ops.turns(heads.rotary, size, count))
            partner = np.roll(np.arange(each).reshape(-1, size), half, axis=1).ravel()
            straight = part.scale_rows(np.tile(cos, 2 * each // size))
            part = straight + part[partner].scale_rows(np.tile(np.concatenate([-sin, sin]), each // size))
        result.append([part[start : start + size] for start in range(0, each, size)])
    return result


def attend(ops: Balls, radius: arb, layer: int, heads: Heads, q: Jet, k: Jet, v: Jet) -> Jet:
    count, size, share = len(q.value), heads.size, heads.count // heads.groups
    value, scaled_queries, all_weights = ops.attention(layer, heads, q.value, k.value, v.value)
    dq, dk, dv = (_head_tangents(ops, heads, jet, jet is not v) for jet in (q, k, v))
    scale = 1 / arb(size).sqrt()
    all_keys, all_values = (
        [Matrix.of(np.concatenate(pair)) for pair in zip(earlier, own, strict=True)]
        for earlier, own in zip(ops.past[layer], ops.seen[layer], strict=True)
    )

    tangents, slopes, bends = [], arb(0), arb(0)
    for position, head in np.ndindex(count, heads.count):
        group, row = head // share, head % share * count + position
        moving, seen = position + 1, ops.offset + position + 1
        keys, values = all_keys[group][:seen], all_values[group][:seen]
        query = Matrix.of(scaled_queries[group, row][None])
        p = all_weights[group, row, :seen]

        scores = (keys * scale) @ dq[position][head]
        own = Matrix.stack([query @ dk[j][group] for j in range(moving)])
        scores = Matrix.stack([scores[:-moving], scores[-moving:] + own])
        scores = scores.minus_row(Matrix.of(p[None]) @ scores)
        deviations = values.minus_row(Matrix.of(value[position, head * size : (head + 1) * size][None]))
        tangent = deviations.scale_rows(p).T @ scores
        for j in range(moving):
            tangent = tangent + dv[j][group] * p[ops.offset + j]
        tangents.append(tangent)

        score_bends = up(up(keys.row_norms() + bound(k.slope * radius)) * bound(scale * q.bend))
        query_size = query.size + scale * q.slope * radius
        score_bends[-moving:] += bound(2 * scale * q.slope * k.slope + query_size * k.bend)
        slope, bend = average_bounds(
            sizes(p),
            deviations.row_norms(),
            scores.row_norms(),
            up(score_bends),
            radius,
            moving,
            v.slope,
            v.bend,
        )
        slopes, bends = slopes + slope * slope, bends + bend * bend
    return Jet(value, Matrix.stack(tangents), slopes.sqrt().upper(), bends.sqrt().upper())
