"""The operations of the forward pass on the arcs of an ellipse, with the slopes of Lemma 22.

The pass holds consecutive positions, each of shape (arcs, coordinates). What is used only once is formed one
position at a time, as it is needed.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple, NoReturn

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.analytic import disc, inverse_root, softmax
from audits.arithmetic.arcs import Arcs, Operator
from audits.arithmetic.balls import Balls
from audits.arithmetic.matrices import COARSE
from audits.network.forward import Bodies
from audits.network.layers import Attention, Gain, Linear, Mlp, Norm
from audits.network.tensors import Tensor, as_balls
from audits.outcomes.failures import Rejected
from audits.second_level.matrices import BITS, Weights, factors, memoized, turn, weights


@memoized
def stretches(linear: Linear | None, gain: Gain | None, width: int, size: int) -> Arcs:
    """Bounds on the norm of linear · gain, for each run of `size` of its `width` outputs."""
    if linear:
        matrix = weights(linear, COARSE) * factors(gain)
        bounds = [part.sharp_norm(1) for part in matrix.split(width // size)]
    else:
        bounds = list(np.abs(np.resize(gain.factors() if gain else 1, width)).reshape(-1, size).max(1))
    return abs(Arcs.of(Balls.of(np.array(bounds), BITS)))


class Sloped(NamedTuple):
    """A value, and the slope that it had before a last gain and then a last projection, if it has those."""

    value: Arcs
    slope: Arcs  # of shape (arcs, 1)
    gain: Gain | None = None
    linear: Linear | None = None
    by_head: Arcs | None = None  # better slopes, after a norm on each head

    def slopes(self, size: int) -> Arcs:
        """Of each run of `size` coordinates."""
        if self.by_head and self.by_head.shape[-1] * size == self.value.shape[-1]:
            return self.by_head
        return self.slope * stretches(self.linear, self.gain, self.value.shape[-1], size)

    @property
    def whole(self) -> Arcs:
        return self.slopes(self.value.shape[-1]) if self.gain or self.linear else self.slope


Positions = Iterable[Sloped]


class Slopes(Bodies[Positions]):
    """One pass through one stage. A block's result has the slopes of its branches alone, without the I.

    `past` is empty, or keys and values of shape (arcs, positions, groups, size). `cache` gets each position's
    key and value, of shape (arcs, groups, size), with a slope for each group.
    """

    def __init__(self, weights: Weights, past: Sequence[Arcs] = ()) -> None:
        self.weights, self.past = weights, past
        self.cache: list[list[Sloped]] = []

    def linear(self, linear: Linear, x: Positions) -> Iterator[Sloped]:
        operator, biased = Operator(self.weights(linear)), _adding(linear.bias)
        for own in x:
            slope, gain = (own.whole, None) if own.linear or own.by_head else (own.slope, own.gain)
            yield Sloped(biased(operator(own.value)), slope, gain, linear)

    def gain(self, gain: Gain, x: Positions) -> list[Sloped]:
        affine = _affine(gain)
        return [Sloped(affine(own.value), own.whole, gain) for own in x]

    def norm(self, norm: Norm, x: Positions) -> list[Sloped]:
        size, share, affine, found = norm.size, mpq(1, norm.size), _affine(norm.gain), []
        for own in x:
            shape = own.value.shape
            parts = own.value.reshape(shape[0], -1, size)
            parts = parts - parts.sum() * share if norm.centered else parts
            scale = inverse_root((parts * parts).sum() * share + norm.epsilon)
            unit = parts * scale
            length = unit.norm()
            steep = (abs(scale) * (length * length * share + mpq(1)))[..., 0]
            out = Sloped(affine(unit).reshape(*shape), own.whole * steep.largest(), norm.gain)
            if size < shape[-1]:
                out = out._replace(by_head=own.slopes(size) * steep * stretches(None, norm.gain, size, size))
            found.append(out)
        return found

    def add(self, x: Positions, y: Positions) -> list[Sloped]:
        return [Sloped(a.value + b.value, a.whole + b.whole) for a, b in zip(x, y, strict=True)]

    def skip(self, h: Positions, y: Positions) -> list[Sloped]:
        return [Sloped(a.value + b.value, b.whole) for a, b in zip(h, y, strict=True)]

    def shift(self, h: Positions, rationals: np.ndarray) -> list[Sloped]:
        return [own._replace(value=own.value + Balls.of(rationals, BITS)) for own in h]

    def neurons(self, mlp: Mlp, g: Positions, u: Positions | None) -> Iterator[Sloped]:
        ups = iter(u or ())
        for gate in g:
            switch, steep = mlp.activation.on_arcs(gate.value)
            f = gate.value * switch
            if up := next(ups) if mlp.up else None:
                yield Sloped(f * up.value, (steep * up.value).largest() * gate.whole + f.largest() * up.whole)
            else:
                yield Sloped(f, steep.largest() * gate.whole)

    def attend(self, attention: Attention, q: Positions, k: Positions, v: Positions) -> Iterator[Sloped]:
        groups, size, cap, queries = attention.groups, attention.size, attention.cap, list(q)
        arcs, start = queries[0].value.shape[0], self.past[0].shape[1] if self.past else 0
        turns = [Operator(turn(attention.rotary, size, start + i)) for i in range(len(queries))]
        stretch = disc(max(attention.rotary.amplitude(BITS).upper(), mpq(1)) if attention.rotary else mpq(1))
        for turned, key, value in zip(turns, k, v, strict=True):
            rotated = Sloped(turned(key.value.reshape(arcs, -1, size)), key.slopes(size) * stretch)
            self.cache.append([rotated, Sloped(value.value.reshape(arcs, -1, size), value.slopes(size))])
        (keys, key_slopes), (values, value_slopes) = map(self._gathered, (0, 1))
        spreads = Arcs.join([(x if cap else x - keys[0][:, :, :1]).norm() for x in keys], 2).swap(2, 3)
        lengths, scale = Arcs.join([x.norm() for x in values], 2).swap(2, 3), attention.scale(BITS)

        for i, query in enumerate(queries):
            first = attention.first_seen(start + i)
            seen, moving = slice(first, start + i + 1), slice(max(first - start, 0), i + 1)
            own = slice(max(start - first, 0), None)  # the positions that move, among those that are seen
            runs = [(0, slice(first, start), slice(own.start))] * (first < start) + [(-1, moving, own)]
            scaled = turns[i](query.value.reshape(arcs, groups, -1, size)) * scale
            scores = Arcs.join([scaled @ keys[run][:, :, part].swap(2, 3) for run, part, _ in runs], -1)
            scores, steep = cap.on_arcs(scores) if cap else (scores, disc(mpq(1)))
            p = softmax(scores)
            o = reduce(Arcs.__add__, (p[..., among] @ values[run][:, :, part] for run, part, among in runs))
            s = abs(p) * (lengths[..., seen] + o.norm()) * steep
            pulls = (s * spreads[..., seen]).sum().reshape(arcs, -1) * stretch * scale
            by_query = (pulls.largest() * query.whole).least((pulls * query.slopes(size)).norm())
            moved = s[..., own] * scaled.norm() * key_slopes[..., moving]
            moved += p[..., own] * value_slopes[..., moving]
            yield Sloped(o.reshape(arcs, -1), by_query + moved.sum().reshape(arcs, -1).norm())

    def _gathered(self, side: int) -> tuple[list[Arcs], Arcs]:
        """The keys or values of any past, and those that move with their slopes.

        The first have the shape (arcs, groups, positions, size). A constant past has one arc for all.
        """
        own = [pair[side] for pair in self.cache]
        runs = [*self.past[side : side + 1], Arcs.join([x.value[:, None] for x in own], 1)]
        return [x.swap(1, 2) for x in runs], Arcs.join([x.slope[..., None, None] for x in own], -1)

    def route(self, experts: Any, x: Positions) -> NoReturn:
        raise Rejected("a router's choice is not analytic, so a mixture of experts has no curve models")


def _adding(bias: Tensor | None) -> Callable[[Arcs], Arcs]:
    constant = bias and Arcs.of(as_balls(bias.read(), BITS))
    return lambda x: x + constant if constant else x


def _affine(gain: Gain | None) -> Callable[[Arcs], Arcs]:
    if gain is None:
        return lambda x: x
    scale, biased = Arcs.of(Balls.of(gain.factors(), BITS)), _adding(gain.bias)
    return lambda x: biased(x * scale)
