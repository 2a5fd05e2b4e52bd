"""A block's Jacobians at many nodes, whose values go through it as one batch."""

from typing import Any

from prover.arithmetic.digits import Digits
from prover.arithmetic.matrices import Matrix
from prover.enclosure.long import Long
from prover.enclosure.stages import block_stage
from prover.enclosure.weights import entry_matrix
from prover.model.forward import Attended, Forward
from prover.model.network import Dense, Heads, Mlp


class _Batch(Long):
    """Keeps the results of the costly operations, each of which a block does once."""

    def __init__(self, ops: Any) -> None:
        super().__init__(ops.places, ops.past)
        self.results: dict[object, Any] = {}

    def _kept(self, part: object, result: Any) -> Any:
        assert part not in self.results
        return self.results.setdefault(part, result)

    def linear(self, dense: Dense, x: Digits) -> Digits:
        return self._kept(dense, super().linear(dense, x))

    def gate(self, mlp: Mlp, x: Digits, factor: Digits | None) -> Digits:
        return self._kept(mlp, super().gate(mlp, x, factor))

    def attention(self, layer: int, heads: Heads, queries: Digits, keys: Digits, values: Digits) -> Attended:
        return self._kept(layer, super().attention(layer, heads, queries, keys, values))


class _Node(Long):
    """Takes those results from one node of a batch."""

    def __init__(self, batch: _Batch, node: int) -> None:
        super().__init__(
            batch.places, [tuple(x[node] if x.ndim > 3 else x for x in batch.past[0])] * len(batch.past)
        )
        self.results, self.node, self._turns = batch.results, node, batch._turns
        self.seen = {layer: (keys[node], values[node]) for layer, (keys, values) in batch.seen.items()}

    def linear(self, dense: Dense, x: Digits) -> Digits:
        return self.results[dense][self.node]

    def gate(self, mlp: Mlp, x: Digits, factor: Digits | None) -> Digits:
        return self.results[mlp][self.node]

    def attention(self, layer: int, heads: Heads, queries: Digits, keys: Digits, values: Digits) -> Attended:
        return Attended._make(None if x is None else x[self.node] for x in self.results[layer])


def block_jacobians(forward: Forward, index: int, h: Digits) -> list[Matrix]:
    """Of stage `index`, at the nodes h."""
    batch, found = _Batch(forward.ops), []
    forward.ops = batch
    h, entry = (h, None) if index else (forward.enter(h), entry_matrix(forward.network, h.shape[1]))
    forward.block(index, h)
    for node in range(len(h)):
        forward.ops = _Node(batch, node)
        jacobian = block_stage(forward, index, h[node]).jacobian.plus_identity()
        found.append(jacobian @ entry if entry else jacobian)
    return found
