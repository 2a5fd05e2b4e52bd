"""The network's operations on truncated power series, over the numbers of another set of operations."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import numpy as np

from prover.arithmetic.digits import Digits
from prover.arithmetic.taylor import Taylor
from prover.model.activations import Pointwise
from prover.model.forward import Forward, KeysValues, Values
from prover.model.setting import Setting
from witnesses.numbers import Array, Dyadic
from witnesses.records.intervals import Varied


def _exp(x: Taylor) -> Taylor:
    first = x.terms[0]
    return x.through(
        first.by_arb(np.exp) if isinstance(first, Digits) else np.exp(first), lambda _, y, dx: (y, dx)
    )


def _sqrt(x: Taylor) -> Taylor:
    x = x.each(Digits.balls) if isinstance(x.terms[0], Digits) else x  # which suit so few numbers better
    return x.through(np.sqrt(x.terms[0]), lambda _, y, dx: (0.5 / y, dx))


class Parameter(Taylor):
    """Of shape (1, 1, 1), with one direction on each line. It may be the logarithm of the temperature."""

    def __init__(self, base: Values, value: Any, directions: Sequence[Any], order: int) -> None:
        terms, self.base = ([value], directions, *[[0] * len(directions)] * (order - 1)), base
        arrays = (np.array([base.number(0) + x for x in term]) for term in terms)
        super().__init__([base.table(x.reshape(-1, 1, 1, 1)) for x in arrays])

    def __rpow__(self, number: int) -> Taylor:
        return _exp(self * self.base.log(self.base.number(number)))


def constant(x: Any, axes: int = 1) -> Taylor:
    """A tensor behind so many further axes, the first of which counts the lines."""
    return Taylor([x.reshape(*[1] * axes, *x.shape)])


class Powers(Values):
    """Tensors are series of the tensors of `base`. Every function must be smooth on their first terms."""

    def __init__(self, base: Values, past: Sequence[KeysValues] = ()) -> None:
        super().__init__(past)
        self.base = base
        self.xp = SimpleNamespace(sqrt=_sqrt, exp=_exp, concatenate=self._concatenate)

    def _concatenate(self, parts: Sequence[Taylor], axis: int) -> Taylor:
        """Either all parts are constants or none is."""
        by_power = zip(*(part.terms for part in parts), strict=True)
        return Taylor([self.base.xp.concatenate(terms, axis) for terms in by_power])

    def number(self, x: float | Dyadic) -> Any:
        return self.base.number(x)

    def constant(self, array: np.ndarray | Array) -> Taylor:
        return constant(self.base.constant(array))

    def pi(self) -> Any:
        return self.base.pi()

    def clamp(self, x: Any) -> Any:
        return self.base.clamp(x)

    def table(self, numbers: np.ndarray) -> Taylor:
        return constant(self.base.table(numbers))

    def product(self, weight: np.ndarray, x: Taylor, transposed: bool = False) -> Taylor:
        rows = [term.reshape(-1, term.shape[-1]) for term in x.terms]
        y = self.base.product(weight, self.base.xp.concatenate(rows), transposed)
        ends = pairwise(np.cumsum([0, *map(len, rows)]))
        return Taylor([y[a:b].reshape(*t.shape[:-1], -1) for (a, b), t in zip(ends, x.terms, strict=True)])

    def matmul(self, a: Taylor, b: Taylor) -> Taylor:
        return a.paired(b, self.base.matmul)

    def softmax(self, scores: Taylor, visible: np.ndarray | None = None) -> Taylor:
        first = self.base.softmax(scores.terms[0], visible)
        return scores.through(first, lambda _, p, ds: (p, ds - (p * ds).sum(-1, True)))

    def apply(self, function: Pointwise, x: Taylor) -> Taylor:
        first = self.base.apply(function, x.terms[0])
        return x.through(first, lambda x, y, dx: (function.slope(self, x, y), dx))


def along(
    base: Values,
    setting: Setting,
    lines: Mapping[Varied, tuple[Any, Sequence[Any]]],
    order: int,
    past: Sequence[KeysValues] = (),
) -> Forward:
    """The pass in which each of some parameters starts at a value, and has one direction on each line."""
    free = {name: Parameter(base, *line, order) for name, line in lines.items()}
    return Forward(Powers(base, past), setting.network, setting.subject, free)


def prefix_of(forward: Forward) -> list[KeysValues]:
    """The keys and values of the prefix, from such a pass without a past."""
    h = forward.prefix()
    h = forward.enter(h.reshape(1, *h.shape[-2:]))
    for index in range(forward.network.prefix_blocks):
        h = forward.block(index, h)
    return list(forward.ops.seen.values())


def state_of(terms: Any, window: int) -> Taylor:
    """From (phase, line, power, coordinate) to the shape (phase, position, width). Lines share power 0."""
    phases, count, powers, _ = terms.shape
    terms = terms.reshape(phases, count, powers, window, -1)
    return Taylor([terms[:, : count if j else 1, j].swapaxes(0, 1) for j in range(powers)])


def terms_of(state: Taylor) -> np.ndarray:
    """The other way, for numpy's arrays."""
    terms = np.stack(np.broadcast_arrays(*state.terms), 2).swapaxes(0, 1)
    return terms.reshape(*terms.shape[:3], -1)
