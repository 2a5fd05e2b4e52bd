"""A transformer as a chain of residual blocks, written once over five operations.

Floats, balls, derivatives and the slow oracle each implement `Operations`. An architecture only
says which stored tensors fill these records. Arrays keep the dtype in which they were stored.
"""

from dataclasses import dataclass
from typing import Literal, Protocol, TypeVar

import numpy as np

X = TypeVar("X")  # activations, with one row per position
Activation = Literal["silu", "gelu_new"]


@dataclass(frozen=True, eq=False)
class Affine:
    """x ↦ gain ⊙ x + bias."""

    gain: np.ndarray
    bias: np.ndarray | None = None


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
    `name` is unique within a network.
    """

    name: str
    weight: np.ndarray
    bias: np.ndarray | None = None
    before: Affine | None = None
    update: LowRank | None = None


@dataclass(frozen=True)
class Norm:
    """x ↦ x / √(mean x² + epsilon), after subtracting the mean of x if `centered`."""

    epsilon: float
    centered: bool = False


@dataclass(frozen=True)
class Llama3Scaling:
    factor: float
    low_freq_factor: float
    high_freq_factor: float
    original_max_position_embeddings: float


@dataclass(frozen=True)
class Rotary:
    """Turns coordinates j and j + size/2 of a head by position · base^(−2j/size)."""

    base: float
    scaling: Llama3Scaling | None = None


@dataclass(frozen=True)
class Heads:
    """`count` query heads of `size` coordinates; consecutive ones share one of `groups` key heads."""

    count: int
    groups: int
    size: int
    rotary: Rotary | None


class Operations(Protocol[X]):
    def linear(self, dense: Dense, x: X) -> X: ...

    def normalize(self, norm: Norm, x: X) -> X: ...

    def affine(self, affine: Affine, x: X) -> X: ...

    def gate(self, activation: Activation, x: X, factor: X | None) -> X:
        """activation(x) ⊙ factor."""

    def attend(self, layer: int, heads: Heads, queries: X, keys: X, values: X) -> X:
        """Causal attention over the earlier positions of `layer` and the given ones."""


@dataclass(frozen=True, eq=False)
class Normed:
    """A dense layer followed by a norm of its whole output."""

    dense: Dense
    norm: Norm
    affine: Affine


Projection = Dense | Normed


def project(ops: Operations[X], projection: Projection, x: X) -> X:
    if isinstance(projection, Dense):
        return ops.linear(projection, x)
    return ops.affine(projection.affine, ops.normalize(projection.norm, ops.linear(projection.dense, x)))


@dataclass(frozen=True, eq=False)
class Attention:
    layer: int
    heads: Heads
    query: Projection
    key: Projection
    value: Projection
    output: Projection

    def __call__(self, ops: Operations[X], x: X) -> X:
        queries, keys, values = (project(ops, part, x) for part in (self.query, self.key, self.value))
        return project(ops, self.output, ops.attend(self.layer, self.heads, queries, keys, values))


@dataclass(frozen=True, eq=False)
class Mlp:
    """down(activation(gate(x)) ⊙ up(x)); without `up`, a plain two-layer perceptron."""

    activation: Activation
    gate: Dense
    up: Dense | None
    down: Projection

    def __call__(self, ops: Operations[X], x: X) -> X:
        factor = None if self.up is None else ops.linear(self.up, x)
        return project(ops, self.down, ops.gate(self.activation, ops.linear(self.gate, x), factor))


@dataclass(frozen=True, eq=False)
class Block:
    """h ↦ h + body(norm(h))."""

    norm: Norm | None
    body: Attention | Mlp


@dataclass(frozen=True, eq=False)
class Network:
    """Layer i is blocks 2i (attention) and 2i + 1 (MLP). The logits are output(final_norm(h))."""

    embedding: np.ndarray  # vocabulary × width
    positions: np.ndarray | None  # learned position embeddings, added to the input
    blocks: tuple[Block, ...]
    final_norm: Norm
    output: Dense
    max_positions: int  # the longest sequence to which this description applies

    @property
    def width(self) -> int:
        return self.embedding.shape[1]

    @property
    def vocabulary(self) -> int:
        return self.embedding.shape[0]

    @property
    def layers(self) -> int:
        return len(self.blocks) // 2

    def denses(self) -> list[Dense]:
        """The dense layers of the blocks."""
        parts = [part for block in self.blocks for part in vars(block.body).values()]
        return [p.dense if isinstance(p, Normed) else p for p in parts if isinstance(p, Projection)]
