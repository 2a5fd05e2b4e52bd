"""The forward pass and the feedback map of docs/map.md, for any kind of number."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from prover.model.network import Activation, Affine, Dense, Heads, LowRank, Network, Norm, Rotary
from witnesses.numbers import Array, Dyadic
from witnesses.records.subjects import LanguageModel

Tensor = Any  # an array of floats or of balls, with shape (..., positions, width)
KeysValues = tuple[Tensor, Tensor]  # each (..., groups, positions, head size), keys rotated
Free = Mapping[int | None, Tensor]


class Values(ABC):
    """The operations of a network on arrays. A subclass says what a number is.

    `past` holds each layer's keys and values at the earlier positions, and `seen` receives those
    at the positions of the latest call.
    """

    xp: Any = np

    def __init__(self, past: Sequence[KeysValues] = ()) -> None:
        self.past = past
        self.offset = past[0][0].shape[-2] if past else 0
        self.seen: dict[int, KeysValues] = {}
        self._turns: dict[tuple[Rotary, int, int], tuple[Tensor, Tensor]] = {}

    @abstractmethod
    def number(self, x: float | Dyadic) -> Any: ...

    @abstractmethod
    def constant(self, array: np.ndarray | Array) -> Tensor: ...

    @abstractmethod
    def pi(self) -> Any: ...

    @abstractmethod
    def clamp(self, x: Any) -> Any:
        """The number in [0, 1] nearest to x."""

    @abstractmethod
    def product(self, weight: np.ndarray, x: Tensor, transposed: bool = False) -> Tensor:
        """x · weightᵀ, or x · weight if `transposed`, for a stored matrix."""

    @abstractmethod
    def matmul(self, a: Tensor, b: Tensor) -> Tensor: ...

    @abstractmethod
    def softmax(self, scores: Tensor, visible: np.ndarray | None = None) -> Tensor:
        """Along the last axis, over the entries that are `visible`."""

    def lengthened(self) -> list[KeysValues]:
        """The past, followed by the positions of the latest pass through all layers."""
        if not self.past:
            return list(self.seen.values())
        return [
            (self.xp.concatenate([keys, k], axis=-2), self.xp.concatenate([values, v], axis=-2))
            for (keys, values), (k, v) in zip(self.past, self.seen.values(), strict=True)
        ]

    def table(self, numbers: np.ndarray) -> Tensor:
        """A numpy array of this class's scalars, as a tensor."""
        return numbers

    def update_scale(self, update: LowRank) -> Any:
        rank = self.number(len(update.down))
        return self.number(update.alpha) / (rank**0.5 if update.stabilized else rank)

    def linear(self, dense: Dense, x: Tensor) -> Tensor:
        if dense.before:
            x = self.affine(dense.before, x)
        y = self.product(dense.weight, x)
        if update := dense.update:
            y = y + self.product(update.up, self.product(update.down, x) * self.update_scale(update))
        return y if dense.bias is None else y + self.constant(dense.bias)

    def affine(self, affine: Affine, x: Tensor) -> Tensor:
        y = x * self.constant(affine.gain)
        return y if affine.bias is None else y + self.constant(affine.bias)

    def normalize(self, norm: Norm, x: Tensor) -> Tensor:
        return self.normalized(norm, x)[0]

    def normalized(self, norm: Norm, x: Tensor) -> tuple[Tensor, Tensor]:
        """x / σ, and 1 / σ."""
        width = x.shape[-1]
        if norm.centered:
            x = x - x.sum(axis=-1, keepdims=True) / width
        inverse = 1 / self.xp.sqrt((x * x).sum(axis=-1, keepdims=True) / width + self.number(norm.epsilon))
        return x * inverse, inverse

    def cubic(self, activation: Activation) -> tuple[Any, Any]:
        """(c₁, c₃), such that the activation is x · σ(c₁x + c₃x³)."""
        if activation == "silu":
            return self.number(1), self.number(0)
        linear = (8 / self.pi()) ** 0.5
        return linear, linear * self.number(0.044715)

    def switch(self, activation: Activation, x: Tensor) -> Tensor:
        """σ(c₁x + c₃x³)."""
        if activation != "silu":
            linear, cubic = self.cubic(activation)
            x = x * (x * x * cubic + linear)
        return self.logistic(x)

    def logistic(self, x: Tensor) -> Tensor:
        one = self.number(1)
        return self.xp.divide(one, self.xp.exp(-x) + one)

    def gate(self, activation: Activation, x: Tensor, factor: Tensor | None) -> Tensor:
        y = x * self.switch(activation, x)
        return y if factor is None else y * factor

    def frequency(self, rotary: Rotary, pair: int, size: int) -> Any:
        plain = self.number(rotary.base) ** (self.number(-2 * pair) / size)
        if not (scaling := rotary.scaling):
            return plain
        low, high = self.number(scaling.low_freq_factor), self.number(scaling.high_freq_factor)
        turns = self.number(scaling.original_max_position_embeddings) * plain / (2 * self.pi())
        kept = self.clamp((turns - low) / (high - low))
        return plain * (kept + (1 - kept) / self.number(scaling.factor))

    def turns(self, rotary: Rotary, size: int, count: int) -> tuple[Tensor, Tensor]:
        """The cosines and sines for `count` positions after the past, each (count, size / 2)."""
        if (rotary, size, count) not in self._turns:
            frequencies = np.array([self.frequency(rotary, pair, size) for pair in range(size // 2)])
            angles = np.array([frequencies * (self.offset + position) for position in range(count)])
            self._turns[rotary, size, count] = self.table(np.cos(angles)), self.table(np.sin(angles))
        return self._turns[rotary, size, count]

    def rotate(self, rotary: Rotary | None, x: Tensor) -> Tensor:
        if rotary is None:
            return x
        count, size = x.shape[-2:]
        cos, sin = self.turns(rotary, size, count)
        first, second = x[..., : size // 2], x[..., size // 2 :]
        return self.xp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)

    def attend(self, layer: int, heads: Heads, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        return self.attention(layer, heads, queries, keys, values)[0]

    def attention(
        self, layer: int, heads: Heads, queries: Tensor, keys: Tensor, values: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The output; the rotated queries over √size, and the weights, both by (group, head × position)."""
        *batch, count, _ = queries.shape
        q, k, v = (x.reshape(*batch, count, -1, heads.size).swapaxes(-2, -3) for x in (queries, keys, values))
        q = self.rotate(heads.rotary, q) * (1 / self.number(heads.size) ** 0.5)
        q = q.reshape(*batch, heads.groups, -1, heads.size)
        self.seen[layer] = k, v = self.rotate(heads.rotary, k), v

        scores = self.matmul(q, k.swapaxes(-1, -2))
        if self.past:
            earlier = self.matmul(q, self.past[layer][0].swapaxes(-1, -2))
            scores = self.xp.concatenate([earlier, scores], axis=-1)
        causal = np.tri(count, self.offset + count, self.offset, dtype=bool)
        weights = self.softmax(
            scores, np.tile(causal, (heads.count // heads.groups, 1)) if count > 1 else None
        )
        mixed = self.matmul(weights[..., self.offset :], v)
        if self.past:
            mixed = mixed + self.matmul(weights[..., : self.offset], self.past[layer][1])
        mixed = mixed.reshape(*batch, heads.count, count, heads.size).swapaxes(-2, -3)
        return mixed.reshape(*batch, count, -1), q, weights


class Forward:
    """A network with the constants of a problem, evaluated with `ops`.

    `free` replaces parameters: the temperature under the key None, and a steering strength under its index.
    """

    def __init__(
        self, ops: Values, network: Network, subject: LanguageModel, free: Free | None = None
    ) -> None:
        self.ops, self.network, self.subject = ops, network, subject
        free = free or {}
        temperature = free.get(None, ops.number(subject.temperature))
        self.temperature = temperature if subject.temperature_scale == "plain" else 10**temperature
        self.memory = ops.number(subject.memory)
        self.bias = None if subject.logit_bias is None else ops.constant(subject.logit_bias)
        self.pushes: dict[int, Tensor] = {}  # what is added after a block
        for index, steering in enumerate(subject.steering):
            push = ops.constant(steering.vector) * free.get(index, ops.number(steering.alpha))
            self.pushes[2 * steering.layer + 1] = push + self.pushes.get(2 * steering.layer + 1, 0)

    def embed(self, token_ids: Sequence[int]) -> Tensor:
        return self.ops.constant(self.network.embedding[list(token_ids)])

    def prefix(self) -> Tensor:
        """The embeddings of the prefix."""
        x = self.embed(self.subject.token_ids)
        if blend := self.subject.blend:
            change = self.embed([blend.token_id])[0] - x[blend.position]
            x[blend.position] = x[blend.position] + change * self.ops.number(blend.weight)
        return x

    def enter(self, x: Tensor) -> Tensor:
        """The first residual, for embeddings at the positions after the past."""
        if self.network.positions is None:
            return x
        return x + self.ops.constant(self.network.positions[self.ops.offset : self.ops.offset + x.shape[-2]])

    def leave(self, index: int, h: Tensor, change: Tensor) -> Tensor:
        """The residual after block `index`, from that before it and the output of its body."""
        return h + change + self.pushes[index] if index in self.pushes else h + change

    def block(self, index: int, h: Tensor) -> Tensor:
        block = self.network.blocks[index]
        return self.leave(
            index, h, block.body(self.ops, self.ops.normalize(block.norm, h) if block.norm else h)
        )

    def residuals(self, x: Tensor) -> Iterator[Tensor]:
        """The residual after each block in turn."""
        h = self.enter(x)
        for index in range(len(self.network.blocks)):
            yield (h := self.block(index, h))

    def logits(self, h: Tensor) -> Tensor:
        """From the last residual, before the division by T."""
        return self.readout(self.ops.normalize(self.network.final_norm, h))

    def readout(self, n: Tensor) -> Tensor:
        """The logits from the final norm's output."""
        z = self.ops.linear(self.network.output, n)
        return z if self.bias is None else z + self.bias

    def probabilities(self, logits: Tensor) -> Tensor:
        return self.ops.softmax(logits * (1 / self.temperature))

    def average(self, probabilities: Tensor) -> Tensor:
        return self.ops.product(self.network.embedding, probabilities, transposed=True)

    def advance(self, x: Tensor, token: Tensor) -> Tensor:
        """The next state, from the state and the new soft token."""
        shifted = self.ops.xp.concatenate([x[..., 1:, :], token], axis=-2)
        return shifted * (1 - self.memory) + x * self.memory

    def last_logits(self, x: Tensor) -> Tensor:
        h = self.enter(x)
        for index in range(len(self.network.blocks)):
            h = self.block(index, h)
        return self.logits(h[..., -1:, :])

    def step(self, x: Tensor) -> Tensor:
        """F, on states of shape (..., window, width)."""
        return self.advance(x, self.average(self.probabilities(self.last_logits(x))))


def fixed_start(network: Network, subject: LanguageModel) -> np.ndarray:
    return np.tile(network.embedding[subject.token_ids[-1]].astype(float), subject.window)
