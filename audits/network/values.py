"""The operations of the forward pass on balls of shape (rows, coordinates)."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.elementary import softmax
from audits.network.forward import Bodies
from audits.network.layers import Attention, Gain, Linear, Mlp, Norm
from audits.network.tensors import as_balls, transform

if TYPE_CHECKING:
    from audits.network.experts import Experts

# For each row, the places in the cache of its sequence's positions, from position 0 to its own.
Paths = Sequence[Sequence[int]]
Look = tuple[Balls, Balls]  # one row's scores and weights, by head
Traces = dict[Any, Any]  # by the part of the network: the values that its derivative is made of


class Cache(NamedTuple):
    """One attention's rotated keys and its values, of shape (places, groups, size)."""

    keys: Balls
    values: Balls

    def at(self, bits: int) -> "Cache":
        return Cache(self.keys.at(bits), self.values.at(bits))


def consecutive(start: int, count: int) -> Paths:
    """The paths of `count` positions of one sequence."""
    return [range(position + 1) for position in range(start, start + count)]


class Values(Bodies[Balls]):
    """One pass through one block. Its rows take the places that follow those of the given cache."""

    def __init__(self, paths: Paths = (), cache: Cache | None = None) -> None:
        self.paths, self.cache = paths, cache
        self.traces: Traces = {}

    def linear(self, linear: Linear, x: Balls) -> Balls:
        y, lora = transform(linear.weight.read(), x), linear.lora
        if lora:
            y += transform(lora.up.read(), transform(lora.down.read(), x) * lora.scale(x.bits))
        return y + as_balls(linear.bias.read(), x.bits) if linear.bias else y

    def gain(self, gain: Gain, x: Balls) -> Balls:
        y = x * gain.factors()
        return y + as_balls(gain.bias.read(), x.bits) if gain.bias else y

    def norm(self, norm: Norm, x: Balls) -> Balls:
        parts, share = x.reshape(x.shape[0], -1, norm.size), mpq(1, norm.size)
        if norm.centered:
            parts -= parts.sum() * share
        sigma = ((parts[:, :, None] @ parts[..., None])[..., 0] * share + norm.epsilon).sqrt()
        unit = parts * sigma.reciprocal()
        self.traces[norm] = sigma, unit
        return (self.gain(norm.gain, unit) if norm.gain else unit).reshape(*x.shape)

    def add(self, x: Balls, y: Balls) -> Balls:
        return x + y

    def skip(self, h: Balls, y: Balls) -> Balls:
        return h + y

    def shift(self, h: Balls, rationals: np.ndarray) -> Balls:
        return h + rationals

    def neurons(self, mlp: Mlp, g: Balls, u: Balls | None) -> Balls:
        switch = mlp.activation.switch(g)
        self.traces[mlp] = g, switch, u
        return g * switch * u if u else g * switch

    def attend(self, attention: Attention, q: Balls, k: Balls, v: Balls) -> Balls:
        positions, size = [len(path) - 1 for path in self.paths], attention.size
        q, k, v = (x.reshape(len(positions), -1, size) for x in (q, k, v))
        if attention.rotary:
            q, k = attention.rotary.turn(q, positions), attention.rotary.turn(k, positions)
        if self.cache:
            k, v = Balls.join([self.cache.keys, k]), Balls.join([self.cache.values, v])
        self.cache, scaled, looks, outputs = Cache(k, v), q * attention.scale(q.bits), list[Look](), []
        seen = [np.asarray(path[attention.first_seen(len(path) - 1) :]) for path in self.paths]
        for rows in _alike(seen):
            outputs.append(_averages(attention, scaled[rows], self.cache, seen[rows], looks))
        self.traces[attention] = q, self.cache, self.paths, looks
        return Balls.join(outputs)

    def route(self, experts: "Experts", x: Balls) -> Balls:
        return experts.average(self, x)


def _alike(seen: list[np.ndarray]) -> Iterator[slice]:
    """All rows, in runs that see mostly the same places. That only saves time."""
    start, places = 0, set[int]()
    for row, own in enumerate(seen):
        places.update(own.tolist())
        if row > start and len(places) > 3 * len(own) + 32:
            yield slice(start, row)
            start, places = row, set(own.tolist())
    yield slice(start, len(seen))


def _averages(
    attention: Attention, q: Balls, cache: Cache, seen: list[np.ndarray], looks: list[Look]
) -> Balls:
    """The outputs for some scaled queries. A place that a row does not see has the weight 0."""
    places, groups, size = np.unique(np.concatenate(seen)), attention.groups, attention.size
    keys, values = (x[places].swap(0, 1) for x in cache)
    q = q.reshape(len(seen), groups, -1).swap(0, 1).reshape(groups, -1, size)
    products = q.dots(keys).reshape(groups, len(seen), -1, len(places))
    weights = Balls.points(np.zeros(products.shape, object), products.bits)
    for row, own in enumerate(seen):
        columns = np.searchsorted(places, own)
        scores = products[:, row][..., columns]
        scores = attention.cap(scores) if attention.cap else scores
        p = softmax(scores)
        weights.mid[:, row][..., columns], weights.rad[:, row][..., columns] = p.mid, p.rad
        looks.append((scores.reshape(attention.heads, -1), p.reshape(attention.heads, -1)))
    outputs = weights.reshape(groups, -1, len(places)).dots(values.swap(1, 2))
    return outputs.reshape(groups, len(seen), -1).swap(0, 1).reshape(len(seen), -1)
