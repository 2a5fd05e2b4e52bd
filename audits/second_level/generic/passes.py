"""The forward pass on series of shape (rows, coordinates), while some parameters move with τ."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.elementary import exp, ln_ten
from audits.arithmetic.gaussian import density, distribution
from audits.arithmetic.products import LIMB, width
from audits.arithmetic.rationals import entries, exact
from audits.arithmetic.series import Series, joined
from audits.network.activations import Activation, Logistic, _coefficients
from audits.network.activations.gelu import Gelu
from audits.network.caps import Cap
from audits.network.forward import Bodies
from audits.network.layers import Attention, Block, Gain, Linear, Mlp, Norm
from audits.network.map import Network
from audits.network.tensors import as_balls, as_rationals, transform
from audits.network.values import Values
from audits.outcomes.failures import Rejected
from witnesses.records.intervals import Varied

Past = tuple[Balls, Balls] | tuple[Series, Series]  # rotated keys and values, by (place, group, size)
Pasts = Sequence[Any]  # a Past or None for each block


def _by_rows(x: Series, linear: Callable[[Balls], Balls]) -> Series:
    """A linear function of each row. All terms go through it at once, each scaled to short radii."""
    shifts = [max(width(term.rad) - 2 * LIMB, 0) for term in x.terms]
    rows = [_shifted(term, -n).reshape(-1, term.shape[-1]) for term, n in zip(x.terms, shifts, strict=True)]
    y, ends = linear(Balls.join(rows)), np.cumsum([part.shape[0] for part in rows])
    parts = (_shifted(y[end - own.shape[0] : end], n) for own, end, n in zip(rows, ends, shifts, strict=True))
    return Series([part.reshape(*term.shape[:-1], -1) for part, term in zip(parts, x.terms, strict=True)])


def _shifted(x: Balls, exponent: int) -> Balls:
    """x · 2^exponent."""
    return Balls(x.mid, x.rad, x.bits - exponent).at(x.bits)


def _capped(cap: Cap | None, x: Series) -> Series:
    return ((x * (2 / cap.limit)).logistic() * mpq(2) + mpq(-1)) * cap.limit if cap else x


def _switch(activation: Activation, g: Series) -> Series:
    if isinstance(activation, Logistic):
        c1, c3 = _coefficients(activation, g.bits)
        return (g * (g * g * c3 + c1) if activation.cubic else g * c1).logistic()
    if isinstance(activation, Gelu):
        bell = (g * g * mpq(-1, 2)).exponential(density(g.terms[0]))
        return g.integral(distribution(g.terms[0]), lambda y: Series(bell.terms[: len(y.terms)]))
    raise Rejected("a generic event needs a smooth activation")


def _part(x: Any, places: slice, transposed: bool) -> Any:
    """Some keys or values, by group."""
    x = x[places].swap(0, 1)
    return x.swap(1, 2) if transposed else x


def _dots(a: Balls, b: Balls) -> Balls:
    """a @ bᵀ for each line and group. Either factor may serve all lines."""
    shape = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (
        x.arranged(lambda y: np.broadcast_to(y, (*shape, *y.shape[-2:])).reshape(-1, *y.shape[-2:]))
        for x in (a, b)
    )
    return a.dots(b).reshape(*shape, a.shape[1], -1)


@dataclass
class Powers(Bodies[Series]):
    """One pass through one block, at the positions after `past`. `own` receives their keys and values."""

    past: Past | None = None
    own: tuple[Series, Series] | None = None

    def linear(self, linear: Linear, x: Series) -> Series:
        y = _by_rows(x, lambda rows: Values().linear(replace(linear, bias=None), rows))
        return y + as_balls(linear.bias.read(), x.bits) if linear.bias else y

    def gain(self, gain: Gain, x: Series) -> Series:
        y = x * Balls.of(gain.factors(), x.bits)
        return y + as_balls(gain.bias.read(), x.bits) if gain.bias else y

    def norm(self, norm: Norm, x: Series) -> Series:
        parts, share = x.reshape(x.shape[0], -1, norm.size), mpq(1, norm.size)
        if norm.centered:
            parts -= parts.sum() * share
        unit = parts * ((parts * parts).sum() * share + norm.epsilon).inverse_root()
        return (self.gain(norm.gain, unit) if norm.gain else unit).reshape(*x.shape)

    def add(self, x: Series, y: Series) -> Series:
        return x + y

    def skip(self, h: Series, y: Series) -> Series:
        return h + y

    def shift(self, h: Series, rationals: np.ndarray) -> Series:
        return h + rationals

    def neurons(self, mlp: Mlp, g: Series, u: Series | None) -> Series:
        y = g * _switch(mlp.activation, g)
        return y * u if u else y

    def attend(self, attention: Attention, q: Series, k: Series, v: Series) -> Series:
        rows, size, start = q.shape[0], attention.size, self.past[0].shape[0] if self.past else 0
        q, k, v = (x.reshape(rows, -1, size) for x in (q, k, v))

        def turned(term: Balls) -> Balls:
            assert attention.rotary
            flat, positions = term.reshape(-1, *term.shape[2:]), [*range(start, start + rows)] * term.shape[0]
            return attention.rotary.turn(flat, positions).reshape(*term.shape)

        if attention.rotary:
            q, k = q.map(turned), k.map(turned)
        self.own, q, outputs = (k, v), q * attention.scale(q.bits), []
        for row in range(rows):
            first, query = attention.first_seen(start + row), q[row].reshape(attention.groups, -1, size)
            runs: list[tuple[Past, slice]] = [(self.own, slice(max(first - start, 0), row + 1))]
            if self.past and first < start:
                runs.append((self.past, slice(first, start)))
            scores = [query.times(_part(keys, seen, False), _dots) for (keys, _), seen in runs]
            p, cut = _capped(attention.cap, joined(scores, -1)).softmax(), scores[0].shape[-1]
            own, *earlier = (
                weights.times(_part(values, seen, True), _dots)
                for weights, ((_, values), seen) in zip((p[..., :cut], p[..., cut:]), runs, strict=False)
            )
            outputs.append(sum(earlier, own).reshape(1, -1))
        return joined(outputs, -2)

    def route(self, experts: Any, x: Series) -> NoReturn:
        raise Rejected("a generic event is not checked for a mixture of experts")


@dataclass(frozen=True)
class Family:
    """The stages of Φ. Each parameter is that of the network's subject plus its entry of `changes`.

    A change has the shape (1, 1).
    """

    network: Network
    changes: Mapping[Varied, Series]

    @staticmethod
    def along(
        network: Network,
        varied: Sequence[Varied],
        lines: Sequence[Sequence[int]],
        order: int,
        delay: int,
        bits: int,
    ) -> "Family":
        """On each line, the parameters move by τ^delay times its entries."""

        def change(steps: Sequence[int]) -> Series:
            terms = [[0]] * delay + [steps] + [[0] * len(steps)] * (order - delay)
            return Series([Balls.of(np.array(term, object).reshape(-1, 1, 1), bits) for term in terms])

        return Family(network, dict(zip(varied, map(change, zip(*lines, strict=True)), strict=True)))

    def enter(self, x: Series, start: int) -> Series:
        h, table = _by_rows(x, self.network.lifted), self.network.positions
        return h + as_balls(table.read([*range(start, start + x.shape[0])]), h.bits) if table else h

    def block(self, block: Block, h: Series, powers: Powers) -> Series:
        h = powers.block(block, h)
        for index, steering in enumerate(self.network.subject.steering):
            if index in self.changes and steering in block.steering:
                h += self.changes[index] * entries(steering.vector)
        return h

    def first_residual(self) -> Series:
        """Of the prefix."""
        network, subject, change = self.network, self.network.subject, next(iter(self.changes.values()))
        embeddings = network.embeddings(subject.token_ids, change.bits)
        moves = np.zeros(embeddings.shape, object)
        if subject.blend and "blend" in self.changes:
            tokens = subject.token_ids[subject.blend.position], subject.blend.token_id
            own, other = (as_rationals(network.embedding.read(token)) for token in tokens)
            change, moves[subject.blend.position] = self.changes["blend"], other - own
        return self.enter(change * moves + embeddings, 0)

    def logits(self, h: Series) -> Series:
        """At the last row of the last residual."""
        network, output = self.network, self.network.output

        def unbiased(x: Balls) -> Balls:
            return Balls.join(
                [transform(output.weight.read(rows), x) for rows in network.embedding.slices()], 1
            )

        z = _by_rows(Powers().final(network, h[-1:]), unbiased)
        z = _capped(network.cap, z + as_balls(output.bias.read(), z.bits) if output.bias else z)
        return z + entries(bias) if (bias := network.subject.logit_bias) else z

    def _coldness(self, bits: int) -> Series | Balls:
        if "temperature" in self.changes:
            return (self.changes["temperature"] + exact(self.network.subject.temperature)).reciprocal()
        if None not in self.changes:
            return self.network.coldness(bits)
        exponent = self.changes[None] * -ln_ten(bits)
        return exponent.exponential(exp(exponent.terms[0]) * self.network.coldness(bits))

    def image(self, state: Series, logits: Series) -> Series:
        """The next state."""
        network = self.network
        weights = (logits * self._coldness(logits.bits)).weights()
        total = _by_rows(weights, lambda rows: network.average(network.embedding, rows))
        moved = joined([state[1:], total * weights.sum().reciprocal()], -2)
        memory, change = exact(network.subject.memory), self.changes.get("memory")
        return moved + (state - moved) * (change + memory if change else memory)
