"""The forward pass and the feedback map of docs/map.md, for any kind of number."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from prover.model.activations import TANH, Pointwise
from prover.model.network import Affine, Dense, Heads, LowRank, Mixture, Mlp, Network
from prover.model.norms import Norm
from prover.model.rotary import Rotary
from witnesses.numbers import Array, Dyadic
from witnesses.records.intervals import Varied
from witnesses.records.subjects import LanguageModel

Tensor = Any  # an array of floats or of balls, with shape (..., positions, width)
KeysValues = tuple[Tensor, Tensor]  # each (..., groups, positions, head size), keys rotated
Free = Mapping[Varied, Tensor]


class Attended(NamedTuple):
    """The output of attention. The other members are by (group, head × position)."""

    output: Tensor
    queries: Tensor  # rotated, and times the scale of the scores
    weights: Tensor
    tanh: Tensor | None  # of the scores over their cap


class Tree(NamedTuple):
    """Rows that continue several texts. Both members go by the places of the past, and then by the rows."""

    positions: np.ndarray
    sees: np.ndarray  # for each row, whether a place is in its text


class Values(ABC):
    """The operations of a network on arrays. A subclass says what a number is.

    `past` holds each layer's keys and values at the earlier positions, and `seen` receives those
    at the positions of the latest call. The rows continue the past as one text, unless there is a `tree`.
    """

    xp: Any = np
    tree: Tree | None = None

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

    def apply(self, function: Pointwise, x: Tensor) -> Tensor:
        return function.on_floats(self, x)

    def log(self, x: Any) -> Any:
        return np.log(x)

    def chosen(self, mixture: Mixture, logits: Tensor) -> np.ndarray:
        """For each row of a router's logits, a numpy mask of the largest."""
        return np.argsort(np.argsort(-logits, axis=-1), axis=-1) < mixture.chosen

    def positions(self, count: int) -> np.ndarray:
        """Of the rows."""
        return self.tree.positions[-count:] if self.tree else np.arange(self.offset, self.offset + count)

    def visible(self, count: int, lookback: int | None) -> np.ndarray:
        """For each row, the places that it attends to."""
        total = self.offset + count
        positions, sees = self.tree or (np.arange(total), np.tri(count, total, self.offset, dtype=bool))
        return sees & (positions > positions[-count:, None] - lookback) if lookback else sees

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

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        return x + y

    def linear(self, dense: Dense, x: Tensor) -> Tensor:
        if dense.before:
            x = self.affine(dense.before, x)
        y = self.product(dense.weight, x)
        if update := dense.update:
            y = y + self.product(update.up, self.product(update.down, x) * self.update_scale(update))
        return y if dense.bias is None else y + self.constant(dense.bias)

    def affine(self, affine: Affine, x: Tensor) -> Tensor:
        gain = self.constant(affine.gain)
        y = x * (gain + 1 if affine.plus_one else gain)
        return y if affine.bias is None else y + self.constant(affine.bias)

    def normalize(self, norm: Norm, x: Tensor) -> Tensor:
        return norm.by_parts(self, x)[0].reshape(*x.shape)

    def gate(self, mlp: Mlp, x: Tensor, factor: Tensor | None) -> Tensor:
        y = x * self.apply(mlp.activation, x)
        return y if factor is None else y * factor

    def capped(self, cap: float | None, x: Tensor) -> tuple[Tensor, Tensor | None]:
        """cap · tanh(x / cap), and that tanh."""
        if cap is None:
            return x, None
        tanh = self.apply(TANH, x * (1 / self.number(cap)))
        return tanh * self.number(cap), tanh

    def mix(self, mixture: Mixture, x: Tensor) -> Tensor:
        """Each expert runs on the rows that choose it."""
        rows = x.reshape(-1, x.shape[-1])
        logits = self.linear(mixture.router, rows)
        chosen = self.chosen(mixture, logits)
        weights = self.softmax(logits, chosen if mixture.renormalized else None)
        terms = [
            expert(self, rows[..., own, :]) * weights[..., own, index : index + 1]
            for index, expert in enumerate(mixture.experts)
            if len(own := np.flatnonzero(chosen[:, index]))
        ]
        by_row = self.xp.concatenate(terms, axis=-2)[..., np.argsort(np.nonzero(chosen.T)[1], stable=True), :]
        return by_row.reshape(*x.shape[:-1], mixture.chosen, -1).sum(axis=-2)

    def turns(self, rotary: Rotary, size: int, count: int) -> tuple[Tensor, Tensor]:
        """The cosines and sines times the rotation's gain, by position after the past and by pair."""
        if (key := (rotary, size, count)) not in self._turns:
            frequencies = np.array(
                [rotary.frequency(self, j, size) for j in range(rotary.rotated(size) // 2)]
            )
            angles = np.array([frequencies * position for position in self.positions(count).tolist()])
            gain = rotary.gain(self)
            self._turns[key] = self.table(np.cos(angles) * gain), self.table(np.sin(angles) * gain)
        return self._turns[key]

    def rotate(self, rotary: Rotary | None, x: Tensor) -> Tensor:
        if rotary is None:
            return x
        count, size = x.shape[-2:]
        (cos, sin), rotated = self.turns(rotary, size, count), rotary.rotated(size)
        first, second = x[..., : rotated // 2], x[..., rotated // 2 : rotated]
        rest = [x[..., rotated:]] if rotated < size else []
        return self.xp.concatenate([first * cos - second * sin, second * cos + first * sin, *rest], axis=-1)

    def score_scale(self, heads: Heads) -> Any:
        return 1 / self.number(heads.divisor or heads.size) ** 0.5

    def attend(self, layer: int, heads: Heads, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        return self.attention(layer, heads, queries, keys, values).output

    def attention(self, layer: int, heads: Heads, queries: Tensor, keys: Tensor, values: Tensor) -> Attended:
        *batch, count, _ = queries.shape
        q, k, v = (x.reshape(*batch, count, -1, heads.size).swapaxes(-2, -3) for x in (queries, keys, values))
        q = self.rotate(heads.rotary, q) * self.score_scale(heads)
        q = q.reshape(*batch, heads.groups, -1, heads.size)
        self.seen[layer] = k, v = self.rotate(heads.rotary, k), v

        scores = self.matmul(q, k.swapaxes(-1, -2))
        if self.past:
            earlier = self.matmul(q, self.past[layer][0].swapaxes(-1, -2))
            scores = self.xp.concatenate([earlier, scores], axis=-1)
        scores, tanh = self.capped(heads.cap, scores)
        visible = self.visible(count, heads.lookback)
        mask = None if visible.all() else np.tile(visible, (heads.count // heads.groups, 1))
        weights = self.softmax(scores, mask)
        mixed = self.matmul(weights[..., self.offset :], v)
        if self.past:
            mixed = mixed + self.matmul(weights[..., : self.offset], self.past[layer][1])
        mixed = mixed.reshape(*batch, heads.count, count, heads.size).swapaxes(-2, -3)
        return Attended(mixed.reshape(*batch, count, -1), q, weights, tanh)


class Forward:
    """A network with the constants of a problem, evaluated with `ops`.

    `free` replaces parameters, which it names as an archive does.
    """

    def __init__(
        self, ops: Values, network: Network, subject: LanguageModel, free: Free | None = None
    ) -> None:
        self.ops, self.network, self.subject = ops, network, subject
        self.free = free = free or {}
        plain = subject.temperature_scale == "plain"
        temperature = free.get("temperature" if plain else None, ops.number(subject.temperature))
        self.temperature = temperature if plain else 10**temperature
        self.memory = free.get("memory", ops.number(subject.memory))
        self.pushes: dict[int, Tensor] = {}  # what is added after a block
        for index, steering in enumerate(subject.steering):
            push = ops.constant(steering.vector) * free.get(index, ops.number(steering.alpha))
            last = network.blocks_before(steering.layer + 1) - 1
            self.pushes[last] = push + self.pushes.get(last, 0)

    @cached_property
    def bias(self) -> Tensor | None:
        return None if self.subject.logit_bias is None else self.ops.constant(self.subject.logit_bias)

    def embed(self, token_ids: Sequence[int]) -> Tensor:
        return self.ops.constant(self.network.embedding[list(token_ids)])

    def prefix(self) -> Tensor:
        """The embeddings of the prefix."""
        x = self.embed(self.subject.token_ids)
        if blend := self.subject.blend:
            weight = self.free.get("blend", self.ops.number(blend.weight))
            change = (self.embed([blend.token_id]) - x[blend.position]) * weight
            x = x + self.ops.constant(np.eye(len(self.subject.token_ids), 1, -blend.position)) * change
        return x

    def enter(self, x: Tensor) -> Tensor:
        """The first residual, for embeddings at the positions after the past."""
        network, ops = self.network, self.ops
        if network.inward:
            x = ops.linear(network.inward, x)
        if network.squared_scale:
            x = x * ops.number(network.squared_scale) ** 0.5
        if network.positions is not None:
            x = x + ops.constant(network.positions[ops.positions(x.shape[-2])])
        return x

    def leave(self, index: int, h: Tensor, change: Tensor) -> Tensor:
        """The residual after block `index`, from that before it and the output of its body."""
        h = h + change if self.network.blocks[index].residual else change
        return h + self.pushes[index] if index in self.pushes else h

    def block(self, index: int, h: Tensor) -> Tensor:
        return self.leave(index, h, self.network.blocks[index](self.ops, h))

    def residuals(self, x: Tensor) -> Iterator[Tensor]:
        """The residual after each block in turn."""
        h = self.enter(x)
        for index in range(len(self.network.blocks)):
            yield (h := self.block(index, h))

    def logits(self, h: Tensor) -> Tensor:
        """From the last residual, before the division by T."""
        norm = self.network.final_norm
        return self.readout(self.ops.normalize(norm, h) if norm else h)[0]

    def readout(self, n: Tensor) -> tuple[Tensor, Tensor | None]:
        """From the final norm's output, the logits, and the tanh of their cap."""
        network, ops = self.network, self.ops
        n = ops.linear(network.outward, n) if network.outward else n
        z, tanh = ops.capped(network.cap, ops.linear(network.output, n))
        return z if self.bias is None else z + self.bias, tanh

    def probabilities(self, logits: Tensor) -> Tensor:
        return self.ops.softmax(logits * (1 / self.temperature))

    def average(self, probabilities: Tensor) -> Tensor:
        return self.ops.product(self.network.embedding, probabilities, transposed=True)

    def soft_token(self, logits: Tensor) -> Tensor:
        return self.average(self.probabilities(logits))

    def advance(self, x: Tensor, token: Tensor) -> Tensor:
        """The next state, from the state and the new soft token."""
        shifted = self.ops.xp.concatenate([x[..., 1:, :], token], axis=-2)
        return shifted * (1 - self.memory) + x * self.memory

    def last_logits(self, x: Tensor) -> Tensor:
        (h,) = deque(self.residuals(x), maxlen=1)
        return self.logits(h[..., -1:, :])

    def step(self, x: Tensor) -> Tensor:
        """F, on states of shape (..., window, width)."""
        return self.advance(x, self.soft_token(self.last_logits(x)))
