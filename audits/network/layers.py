"""The layers of docs/map.md, on balls of shape (positions, coordinates).

Each returns a trace: its result `out`, and the values on the way that its derivative is made of.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple, TypeVar

from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.elementary import logistic, nth_root, pi, softmax
from audits.arithmetic.rationals import entries, exact
from audits.arithmetic.weights import as_balls, transform
from audits.checkpoint.tensors import Tensor
from audits.network.rotary import Rotary
from witnesses.records.subjects import Steering

Trace = TypeVar("Trace", "NormTrace", "MlpTrace")


@dataclass(frozen=True)
class Lora:
    down: Tensor
    up: Tensor
    alpha: mpq
    rank: int
    stabilized: bool

    def scale(self, bits: int) -> Balls:
        return nth_root(self.alpha**2 / self.rank ** (1 if self.stabilized else 2), 2, bits)


@dataclass(frozen=True)
class Linear:
    weight: Tensor
    bias: Tensor | None
    lora: Lora | None

    def __call__(self, x: Balls) -> Balls:
        y = transform(self.weight.read(), x)
        if self.lora:
            y += transform(self.lora.up.read(), transform(self.lora.down.read(), x) * self.lora.scale(x.bits))
        return y + as_balls(self.bias.read(), x.bits) if self.bias else y

    def part(self, start: int, stop: int) -> "Linear":
        """The projection onto some of the outputs."""
        rows = start, stop
        return Linear(
            replace(self.weight, rows=rows),
            self.bias and replace(self.bias, rows=rows),
            self.lora and replace(self.lora, up=replace(self.lora.up, rows=rows)),
        )


class NormTrace(NamedTuple):
    sigma: Balls
    unit: Balls  # the centered input over σ
    out: Balls


@dataclass(frozen=True)
class Norm:
    """LayerNorm if it has a bias, and RMSNorm if not."""

    gain: Tensor
    bias: Tensor | None
    epsilon: mpq

    def __call__(self, x: Balls) -> NormTrace:
        share = mpq(1, x.shape[1])
        if self.bias:
            x -= x.sum() * share
        sigma = ((x * x).sum() * share + self.epsilon).sqrt()
        unit = x * sigma.reciprocal()
        out = unit * as_balls(self.gain.read(), x.bits)
        return NormTrace(sigma, unit, out + as_balls(self.bias.read(), x.bits) if self.bias else out)


class MlpTrace(NamedTuple):
    gate: Balls
    up: Balls | None
    sigmoid: Balls
    out: Balls


@dataclass(frozen=True)
class Mlp:
    """A gated MLP with silu, or without `up` a plain one with gelu_new."""

    gate: Linear
    up: Linear | None
    down: Linear

    def __call__(self, x: Balls) -> MlpTrace:
        g, u = self.gate(x), self.up(x) if self.up else None
        c1, c3 = self.coefficients(x.bits)
        sigmoid = logistic(g if u else g * (g * g * c3 + c1))
        return MlpTrace(g, u, sigmoid, self.down(g * sigmoid * u if u else g * sigmoid))

    def coefficients(self, bits: int) -> tuple[Balls, Balls]:
        """c₁ and c₃ of the activation x · σ(c₁x + c₃x³)."""
        return (Balls.of(1, bits), Balls.of(0, bits)) if self.up else _gelu_coefficients(bits)


@cache
def _gelu_coefficients(bits: int) -> tuple[Balls, Balls]:
    c1 = (pi(bits).reciprocal() * 8).sqrt()
    return c1, c1 * mpq(0.044715)


class Cache(NamedTuple):
    """One attention block's rotated keys and values, of shape (positions, groups, size)."""

    keys: Balls
    values: Balls


Mixed = tuple[Balls, Cache, list[Balls], Balls]  # as in the trace, but before the output projection


class AttentionTrace(NamedTuple):
    query_norm: NormTrace | None
    key_norm: NormTrace | None
    queries: Balls  # rotated, of shape (positions, heads, size)
    cache: Cache  # the earlier positions and these
    weights: list[Balls]  # for each position, of shape (heads, positions that it sees)
    out: Balls


@dataclass(frozen=True)
class Attention:
    query: Linear
    key: Linear
    value: Linear
    out: Linear
    heads: int
    groups: int
    size: int
    rotary: Rotary | None
    query_norm: Norm | None = None
    key_norm: Norm | None = None

    def __call__(self, x: Balls, pasts: Sequence[Cache | None]) -> list[AttentionTrace]:
        """The rows of x are the positions of one sequence after another, each with its own past."""
        q, k, v = self.query(x), self.key(x), self.value(x)
        q_norm = self.query_norm(q) if self.query_norm else None
        k_norm = self.key_norm(k) if self.key_norm else None
        q, k = q_norm.out if q_norm else q, k_norm.out if k_norm else k
        q, k, v = (part.reshape(x.shape[0], -1, self.size) for part in (q, k, v))
        runs = _runs(x, len(pasts))
        mixes = [self.mix(q[rows], k[rows], v[rows], past) for rows, past in zip(runs, pasts, strict=True)]
        out = self.out(Balls.join([mixed for *_, mixed in mixes]))
        return [
            AttentionTrace(q_norm and _cut(q_norm, rows), k_norm and _cut(k_norm, rows), *mix[:3], out[rows])
            for rows, mix in zip(runs, mixes, strict=True)
        ]

    def mix(self, q: Balls, k: Balls, v: Balls, past: Cache | None) -> Mixed:
        """Attend from consecutive positions that follow `past`."""
        count, start = q.shape[0], past.keys.shape[0] if past else 0
        if self.rotary:
            q, k = self.rotary.turn(q, start), self.rotary.turn(k, start)
        if past:
            k, v = Balls.join([past.keys, k]), Balls.join([past.values, v])
        scale, weights, mixed = self.scale(q.bits), [], []
        for i in range(count):
            keys, values = (part[: start + i + 1].swap(0, 1) for part in (k, v))
            p = softmax((q[i].reshape(self.groups, -1, self.size) @ keys.swap(1, 2)) * scale)
            weights.append(p.reshape(self.heads, -1))
            mixed.append((p @ values).reshape(1, -1))
        return q, Cache(k, v), weights, Balls.join(mixed)

    def scale(self, bits: int) -> Balls:
        return nth_root(mpq(1, self.size), 2, bits)


class BlockTrace(NamedTuple):
    before: NormTrace | None
    body: AttentionTrace | MlpTrace
    after: NormTrace | None
    out: Balls

    @property
    def cache(self) -> Cache | None:
        return self.body.cache if isinstance(self.body, AttentionTrace) else None


@dataclass(frozen=True)
class Block:
    """h + after(body(before(h))) + steering. An absent norm is the identity."""

    before: Norm | None
    body: Attention | Mlp
    after: Norm | None
    steering: list[Steering] = field(default_factory=list)

    def __call__(self, h: Balls, past: Cache | None) -> BlockTrace:
        return self.each(h, [past])[0]

    def each(self, h: Balls, pasts: Sequence[Cache | None]) -> list[BlockTrace]:
        """Several sequences of one length, laid end to end. Each weight is read once for all of them."""
        before, runs = self.before(h) if self.before else None, _runs(h, len(pasts))
        x = before.out if before else h
        bodies: list[Any]
        if isinstance(self.body, Attention):
            bodies = self.body(x, pasts)
        else:
            whole = self.body(x)
            bodies = [_cut(whole, rows) for rows in runs]
        out = Balls.join([body.out for body in bodies])
        after = self.after(out) if self.after else None
        h += after.out if after else out
        for steering in self.steering:
            h += entries(steering.vector) * exact(steering.alpha)
        return [
            BlockTrace(before and _cut(before, rows), body, after and _cut(after, rows), h[rows])
            for rows, body in zip(runs, bodies, strict=True)
        ]


def _runs(x: Balls, count: int) -> list[slice]:
    length = x.shape[0] // count
    return [slice(i * length, (i + 1) * length) for i in range(count)]


def _cut(trace: Trace, rows: slice) -> Trace:
    parts: list[Any] = [part and part[rows] for part in trace]
    return type(trace)(*parts)
