"""The network's operations on an ellipse of complex inputs, with their slopes (Lemma 22)."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from flint import arb

from prover.arithmetic.arcs import Arcs
from prover.arithmetic.balls import balls, up
from prover.arithmetic.matrices import row_norms
from prover.enclosure.values import Balls
from prover.model.network import Activation, Affine, Dense, Heads, Norm
from witnesses.numbers import Array

ROWS = 8192  # of a weight matrix, widened at once


class OnArcs(Balls):
    """Tensors are `Arcs`, and scalars are balls."""

    xp = SimpleNamespace(sqrt=Arcs.sqrt, concatenate=Arcs.concatenate)

    def constant(self, array: np.ndarray | Array) -> Any:
        return Arcs.of(balls(array) if isinstance(array, Array) else array)

    def table(self, numbers: np.ndarray) -> Arcs:
        return Arcs.of(numbers)

    def product(self, weight: np.ndarray, x: Any, transposed: bool = False) -> Any:
        matrix = weight.T if transposed else weight
        parts = [x.through(matrix[i : i + ROWS].astype(float)) for i in range(0, len(matrix), ROWS)]
        return parts[0] if len(parts) == 1 else Arcs.concatenate(parts, -1)

    def matmul(self, a: Any, b: Any) -> Any:
        return a @ b

    def softmax(self, scores: Any, visible: np.ndarray | None = None) -> Any:
        return scores.softmax(visible)

    def logistic(self, x: Arcs) -> Arcs:
        return x.sigmoid()


@dataclass(frozen=True)
class Tube:
    """`value` has the axes (arc, position, width). `slope` bounds its derivative at each arc and position."""

    value: Arcs
    slope: np.ndarray


class Slopes:
    """Operations on tubes. `kept` receives the slopes of the latest keys and values."""

    def __init__(self, ops: OnArcs, weight_norms: dict[str, float]) -> None:
        self.ops, self.weight_norms = ops, weight_norms
        self.kept: np.ndarray | None = None

    def linear(self, dense: Dense, x: Tube) -> Tube:
        return Tube(self.ops.linear(dense, x.value), up(x.slope * self.weight_norms[dense.name]))

    def affine(self, affine: Affine, x: Tube) -> Tube:
        return Tube(self.ops.affine(affine, x.value), up(x.slope * np.abs(affine.gain.astype(float)).max()))

    def normalize(self, norm: Norm, x: Tube) -> Tube:
        n, inverse = self.ops.normalized(norm, x.value)
        return Tube(n, up(x.slope * inverse.size[..., 0] * (1 + n.lengths * n.lengths / n.shape[-1])))

    def gate(self, activation: Activation, x: Tube, factor: Tube | None) -> Tube:
        g, (c1, c3) = x.value, self.ops.cubic(activation)
        switch = self.ops.switch(activation, g)
        steep = Arcs.of(c1).size + Arcs.of(3 * c3).size * g.size * g.size
        value, derivative = g * switch, up(switch.size + up(g.size * switch.size * (1 - switch).size) * steep)
        if factor is None:
            return Tube(value, up(derivative.max(-1) * x.slope))
        slope = (derivative * factor.value.size).max(-1) * x.slope + value.size.max(-1) * factor.slope
        return Tube(value * factor.value, up(slope))

    def attend(self, layer: int, heads: Heads, queries: Tube, keys: Tube, values: Tube) -> Tube:
        ops, (arcs, count) = self.ops, queries.slope.shape
        output, q, p = ops.attention(layer, heads, queries.value, keys.value, values.value)
        runs = [*([ops.past[layer]] if ops.past else []), ops.seen[layer]]
        first = runs[0][0][..., :1, :]

        def by_head(x: np.ndarray) -> np.ndarray:
            return x.reshape(arcs, heads.groups, -1, count, x.shape[-1])

        def by_key(lengths: list[np.ndarray]) -> np.ndarray:
            whole = [np.broadcast_to(x, (arcs, *x.shape[-2:])) for x in lengths]
            return np.concatenate(whole, -1)[:, :, None, None]

        outputs = output.reshape(arcs, count, -1, heads.size).lengths.swapaxes(1, 2)[..., None]
        weights = by_head(p.size)
        spread = up(weights * (by_key([v.lengths for _, v in runs]) + by_head(outputs)))
        by_query = (spread * by_key([(k - first).lengths for k, _ in runs])).sum(-1)
        own = spread[..., -count:] * by_head(q.lengths[..., None]) * keys.slope[:, None, None, None]
        own += weights[..., -count:] * values.slope[:, None, None, None]
        scale = Arcs.of(1 / arb(heads.size).sqrt()).size
        through_queries = by_query.max(axis=(1, 2)) * scale * queries.slope
        through_others = row_norms(up(own.sum(-1)).reshape(arcs, -1, count).swapaxes(1, 2))
        self.kept = np.maximum(keys.slope, values.slope)
        return Tube(output, up(through_queries + through_others))
