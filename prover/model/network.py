"""A transformer as layers of blocks, written once over one protocol of operations.

Values of every kind of number, jets and slopes on arcs each implement `Operations`. An architecture only
says which stored tensors fill these records. Arrays keep the dtype in which they were stored.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, TypeVar

import numpy as np

from prover.model.activations import Activation
from prover.model.norms import Norm
from prover.model.rotary import Rotary

X = TypeVar("X")  # activations, with one row per position


class Operations(Protocol[X]):
    def add(self, x: X, y: X) -> X: ...

    def linear(self, dense: "Dense", x: X) -> X: ...

    def normalize(self, norm: Norm, x: X) -> X: ...

    def affine(self, affine: "Affine", x: X) -> X: ...

    def gate(self, mlp: "Mlp", x: X, factor: X | None) -> X:
        """The MLP's activation of x, times the factor."""

    def attend(self, layer: int, heads: "Heads", queries: X, keys: X, values: X) -> X:
        """Causal attention over the earlier positions of `layer` and the given ones."""

    def mix(self, mixture: "Mixture", x: X) -> X:
        """At each position, the weighted sum of the experts that the router chooses."""


@dataclass(frozen=True, eq=False)
class Affine:
    """x ↦ gain ⊙ x + bias, or with 1 + gain if `plus_one`. That sum need not be a float."""

    gain: np.ndarray
    bias: np.ndarray | None = None
    plus_one: bool = False

    def __call__(self, ops: Operations[X], x: X) -> X:
        return ops.affine(self, x)


@dataclass(frozen=True, eq=False)
class LowRank:
    """The update s · up · down of a weight, with s = alpha / rank, or alpha / √rank if `stabilized`."""

    up: np.ndarray
    down: np.ndarray
    alpha: float
    stabilized: bool


@dataclass(frozen=True, eq=False)
class Dense:
    """x ↦ (weight + update) · before(x) + bias, with `weight` of shape (outputs, inputs).

    `before` is the affine half of the norm that feeds the layer: bounds are sharper with it folded in.
    `name` is the module's in transformers, unless this is only some rows of the module `whole`.
    """

    name: str
    weight: np.ndarray
    bias: np.ndarray | None = None
    before: Affine | None = None
    update: LowRank | None = None
    adaptable: bool = True
    whole: "Dense | None" = None

    def __call__(self, ops: Operations[X], x: X) -> X:
        return ops.linear(self, x)

    def part(self, label: str, rows: slice | np.ndarray) -> "Dense":
        """One of the projections that a fused module holds."""
        bias = None if self.bias is None else self.bias[rows]
        # Views, as all weights are: what is derived from a matrix may keep its base, and must not keep it.
        update = self.update and replace(self.update, up=self.update.up[rows].view())
        return Dense(f"{self.name}.{label}", self.weight[rows].view(), bias, self.before, update, whole=self)


@dataclass(frozen=True, eq=False)
class Normed:
    """A dense layer followed by a norm of its output."""

    dense: Dense
    norm: Norm
    affine: Affine

    def __call__(self, ops: Operations[X], x: X) -> X:
        return ops.affine(self.affine, ops.normalize(self.norm, self.dense(ops, x)))


Projection = Dense | Normed


@dataclass(frozen=True)
class Heads:
    """`count` query heads of `size` coordinates; consecutive ones share one of `groups` key heads.

    A score is q·k / √`divisor`, or over √`size` without one, and is then capped if there is a `cap`.
    With a `lookback`, a position sees only that many positions, its own included.
    """

    count: int
    groups: int
    size: int
    rotary: Rotary | None = None
    lookback: int | None = None
    divisor: float | None = None
    cap: float | None = None


@dataclass(frozen=True, eq=False)
class Attention:
    layer: int
    heads: Heads
    query: Projection
    key: Projection
    value: Dense
    output: Projection

    def __call__(self, ops: Operations[X], x: X) -> X:
        queries, keys, values = (part(ops, x) for part in (self.query, self.key, self.value))
        return self.output(ops, ops.attend(self.layer, self.heads, queries, keys, values))


@dataclass(frozen=True, eq=False)
class Mlp:
    """output(activation(gate(x)) ⊙ up(x)); without `up`, a plain two-layer perceptron."""

    layer: int
    activation: Activation
    gate: Dense
    up: Dense | None
    output: Projection

    def __call__(self, ops: Operations[X], x: X) -> X:
        factor = None if self.up is None else self.up(ops, x)
        return self.output(ops, ops.gate(self, self.gate(ops, x), factor))


@dataclass(frozen=True, eq=False)
class Mixture:
    """Σ p_j · expert_j(x), over the `chosen` experts with the largest logits of the router.

    p is the softmax of all those logits, or if `renormalized` of the chosen ones.
    """

    layer: int
    router: Dense
    experts: tuple[Mlp, ...]
    chosen: int
    renormalized: bool

    def __call__(self, ops: Operations[X], x: X) -> X:
        return ops.mix(self, x)


@dataclass(frozen=True, eq=False)
class Parallel:
    """The sum of two bodies that read one norm."""

    attention: Attention
    mlp: Mlp

    def __call__(self, ops: Operations[X], x: X) -> X:
        return ops.add(self.attention(ops, x), self.mlp(ops, x))


@dataclass(frozen=True, eq=False)
class Block:
    """h ↦ h + body(norm(h)), or without the first term unless it is `residual`. A stage of Lemma 7."""

    norm: Norm | None
    body: Attention | Mlp | Mixture | Parallel | Affine
    residual: bool = True

    def __call__(self, ops: Operations[X], h: X) -> X:
        """The body's output."""
        return self.body(ops, ops.normalize(self.norm, h) if self.norm else h)

    @cached_property
    def attention(self) -> Attention | None:
        return next(iter(records(self, Attention)), None)


Layer = tuple[Block, ...]  # a decoder layer of transformers; one of its blocks has the attention


@dataclass(frozen=True, eq=False)
class Network:
    """An embedding x enters as √`squared_scale` · inward(x) + positions, and goes through the layers.

    The last residual h gives the logits cap(output(outward(final_norm(h)))). A part that is None is left out.
    """

    embedding: np.ndarray  # vocabulary × width
    layers: tuple[Layer, ...]
    final_norm: Norm | None
    output: Dense
    max_positions: int  # the longest sequence to which this description applies
    positions: np.ndarray | None = None
    squared_scale: int | None = None
    inward: Dense | None = None
    outward: Dense | None = None
    cap: float | None = None

    @property
    def width(self) -> int:
        """Of an embedding, and so of one position of a state."""
        return self.embedding.shape[1]

    @property
    def residual_width(self) -> int:
        return len(self.inward.weight) if self.inward else self.width

    @property
    def vocabulary(self) -> int:
        return self.embedding.shape[0]

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        return tuple(block for layer in self.layers for block in layer)

    def blocks_before(self, layer: int) -> int:
        return sum(map(len, self.layers[:layer]))

    @property
    def prefix_blocks(self) -> int:
        """How many blocks a prefix must pass to give all its keys and values."""
        return max(index for index, block in enumerate(self.blocks) if block.attention) + 1

    @property
    def matrices(self) -> list[np.ndarray]:
        """The large ones, each once."""
        found = self.embedding, self.output.weight, *(dense.weight for dense in self.denses())
        return list({id(matrix): matrix for matrix in found}.values())

    def denses(self) -> list[Dense]:
        """The dense layers of the blocks."""
        return records(self.blocks, Dense)


def records(part: object, kind: type[X]) -> list[X]:
    """The outermost records of one kind in a part of a network, or in a tuple of parts."""
    if isinstance(part, kind):
        return [part]
    if isinstance(part, Block | Attention | Mlp | Mixture | Parallel | Normed):
        part = tuple(getattr(part, name) for name in part.__dataclass_fields__)
    return [found for inner in part for found in records(inner, kind)] if isinstance(part, tuple) else []
