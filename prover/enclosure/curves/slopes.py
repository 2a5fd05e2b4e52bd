"""The network's operations on an ellipse of complex inputs, with their slopes (Lemma 22)."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from prover.arithmetic.arcs import Arcs
from prover.arithmetic.balls import balls, bound, up
from prover.arithmetic.matrices import row_norms
from prover.enclosure.values import Balls
from prover.enclosure.weights import gains
from prover.model.activations import TANH, Pointwise
from prover.model.network import Affine, Dense, Heads, Mixture, Mlp
from prover.model.norms import Norm
from prover.runtime.errors import NotProved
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

    def apply(self, function: Pointwise, x: Any) -> Any:
        return function.on_arcs(self, x)


@dataclass(frozen=True)
class Sloped:
    """`value` has the axes (arc, position, width). `slope` bounds its derivative at each arc and position."""

    value: Arcs
    slope: np.ndarray


class SlopedOperations:
    """The operations with slopes. `kept` receives the slopes of the latest keys and values."""

    def __init__(self, ops: OnArcs, weight_norms: dict[str, float]) -> None:
        self.ops, self.weight_norms = ops, weight_norms
        self.kept: np.ndarray | None = None

    def add(self, x: Sloped, y: Sloped) -> Sloped:
        return Sloped(x.value + y.value, up(x.slope + y.slope))

    def linear(self, dense: Dense, x: Sloped) -> Sloped:
        return Sloped(self.ops.linear(dense, x.value), up(x.slope * self.weight_norms[dense.name]))

    def affine(self, affine: Affine, x: Sloped) -> Sloped:
        return Sloped(self.ops.affine(affine, x.value), up(x.slope * Arcs.of(gains(affine)).size.max()))

    def normalize(self, norm: Norm, x: Sloped) -> Sloped:
        n, slope = norm.on_arcs(self.ops, x.value)
        return Sloped(n, up(x.slope * slope))

    def mix(self, mixture: Mixture, x: Sloped) -> Sloped:
        raise NotProved("a router's choice is not analytic")

    def gate(self, mlp: Mlp, x: Sloped, factor: Sloped | None) -> Sloped:
        g, switch = x.value, self.ops.apply(mlp.activation, x.value)
        value = g * switch
        derivative = up(switch.size + g.size * mlp.activation.slope_on_arcs(self.ops, g, switch))
        if factor is None:
            return Sloped(value, up(derivative.max(-1) * x.slope))
        slope = (derivative * factor.value.size).max(-1) * x.slope + value.size.max(-1) * factor.slope
        return Sloped(value * factor.value, up(slope))

    def attend(self, layer: int, heads: Heads, queries: Sloped, keys: Sloped, values: Sloped) -> Sloped:
        ops, (arcs, count) = self.ops, queries.slope.shape
        output, q, p, tanh = ops.attention(layer, heads, queries.value, keys.value, values.value)
        runs = [*([ops.past[layer]] if ops.past else []), ops.seen[layer]]
        stretch, first = bound(ops.stretch(heads.rotary)), runs[0][0][..., :1, :]
        key_slopes = up(keys.slope * stretch)

        def by_head(x: np.ndarray) -> np.ndarray:
            return x.reshape(arcs, heads.groups, -1, count, x.shape[-1])

        def by_key(lengths: list[np.ndarray]) -> np.ndarray:
            whole = [np.broadcast_to(x, (arcs, *x.shape[-2:])) for x in lengths]
            return np.concatenate(whole, -1)[:, :, None, None]

        outputs = output.reshape(arcs, count, -1, heads.size).lengths.swapaxes(1, 2)[..., None]
        weights = by_head(p.size)
        spread = up(weights * (by_key([v.lengths for _, v in runs]) + by_head(outputs)))
        if tanh is not None:  # a cap is not linear, so no key may be subtracted from the others
            spread, first = up(spread * by_head(TANH.slope_on_arcs(ops, tanh, tanh))), 0
        by_query = (spread * by_key([(k - first).lengths for k, _ in runs])).sum(-1)
        own = spread[..., -count:] * by_head(q.lengths[..., None]) * key_slopes[:, None, None, None]
        own += weights[..., -count:] * values.slope[:, None, None, None]
        scale = bound(ops.score_scale(heads) * stretch)
        through_queries = by_query.max(axis=(1, 2)) * scale * queries.slope
        through_others = row_norms(up(own.sum(-1)).reshape(arcs, -1, count).swapaxes(1, 2))
        self.kept = np.maximum(key_slopes, values.slope)
        return Sloped(output, up(through_queries + through_others))
