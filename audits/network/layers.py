"""The parts of a network. They hold no weights, only their places in the pinned files.

Parts that compare by identity are the keys under which a pass on values leaves its traces.
Scaled rotations are in scalings.py.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.elementary import cos_sin, nth_root
from audits.network.activations import Activation
from audits.network.tensors import Tensor, as_rationals
from witnesses.records.subjects import Steering

if TYPE_CHECKING:
    from audits.network.caps import Cap
    from audits.network.experts import Experts
    from audits.network.lora import Lora


@dataclass(frozen=True)
class Rotary:
    """Turns coordinates j and j + `pairs` of a head by the position times ω_j, for each j < `pairs`."""

    pairs: int
    theta: mpq

    def frequencies(self, bits: int) -> Balls:
        return Balls.join([nth_root(self.theta**-j, self.pairs, bits) for j in range(self.pairs)])

    def amplitude(self, bits: int) -> Balls:
        """The positive factor on the turned coordinates."""
        return Balls.of(1, bits)

    def turn(self, x: Balls, positions: Sequence[int]) -> Balls:
        """Rotate x, of shape (rows, heads, size)."""
        n, (distinct, rows) = self.pairs, np.unique(positions, return_inverse=True)
        table_bits = x.bits // 256 * 256 + 320  # so that one table serves many precisions
        cos, sin = (table[rows] for table in _tables(self, tuple(distinct), table_bits))
        first, second, rest = x[..., :n], x[..., n : 2 * n], x[..., 2 * n :]
        return Balls.join([first * cos - second * sin, second * cos + first * sin, rest], -1)


@lru_cache(64)
def _tables(rotary: Rotary, positions: tuple[int, ...], bits: int) -> tuple[Balls, Balls]:
    """The turn by 2^k ω is applied at the positions that have bit k."""
    c, s = cos_sin(rotary.frequencies(bits).reshape(1, 1, -1))
    zero = s.center * 0
    cos, sin = (x[[0] * len(positions)] for x in (zero + rotary.amplitude(bits), zero))
    for k in range(int(max(positions)).bit_length()):
        taken = np.array(positions) >> k & 1
        a, b = Balls.join([zero + 1, c])[taken], Balls.join([zero, s])[taken]
        cos, sin, c, s = cos * a - sin * b, sin * a + cos * b, c * c - s * s, c * s * 2
    return cos, sin


@dataclass(frozen=True)
class Linear:
    weight: Tensor
    bias: Tensor | None = None
    lora: "Lora | None" = None

    def part(self, rows: Sequence[int]) -> "Linear":
        """The projection onto some of the outputs."""
        lora = self.lora and replace(self.lora, up=self.lora.up.part(rows))
        return Linear(self.weight.part(rows), self.bias and self.bias.part(rows), lora)


@dataclass(frozen=True)
class Gain:
    """(lift + weight) ⊙ x + bias."""

    weight: Tensor
    bias: Tensor | None
    lift: int

    def factors(self) -> np.ndarray:
        return as_rationals(self.weight.read()) + self.lift


@dataclass(frozen=True, eq=False)
class Norm:
    """gain(x / √(mean x² + ε)) on each run of `size` coordinates, less their mean if it is `centered`."""

    size: int
    epsilon: mpq
    centered: bool
    gain: Gain | None


@dataclass(frozen=True, eq=False)
class Mlp:
    """down(activation(gate x) ⊙ up x). Without `up`, that factor is 1."""

    activation: Activation
    gate: Linear
    up: Linear | None
    down: Linear

    @property
    def inner(self) -> int:
        return self.gate.weight.shape[0]


@dataclass(frozen=True, eq=False)
class Attention:
    """Scores are cap(q·k / √divisor). A position sees the last `span` ones, itself included, or all."""

    query: Linear
    key: Linear
    value: Linear
    out: Linear
    heads: int
    groups: int
    size: int
    divisor: mpq
    rotary: Rotary | None
    span: int | None
    cap: "Cap | None" = None
    query_norm: Norm | None = None
    key_norm: Norm | None = None

    def scale(self, bits: int) -> Balls:
        return nth_root(1 / self.divisor, 2, bits)

    def first_seen(self, position: int) -> int:
        return max(position + 1 - self.span, 0) if self.span else 0


class Branch(NamedTuple):
    """body(gain(x))."""

    body: "Attention | Mlp | Experts"
    gain: Gain | None = None


@dataclass(frozen=True)
class Block:
    """closing(h + after(Σ branch(before(h)))) + steering, with at most one attention among the branches.

    An absent norm is the identity. A layer is made of one block or more.
    """

    layer: int
    before: Norm | None
    branches: Sequence[Branch]
    after: Norm | None = None
    closing: Norm | None = None
    steering: Sequence[Steering] = ()

    @property
    def attention(self) -> Attention | None:
        return next((body for body, _ in self.branches if isinstance(body, Attention)), None)
