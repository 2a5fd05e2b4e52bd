"""The network's operations on truncated power series, over the numbers of another set of operations."""

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby, pairwise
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


def _by_arb(function: Callable[[np.ndarray], np.ndarray], x: Any) -> Any:
    return function(x) if isinstance(x, np.ndarray) else x.by_arb(function)


def _exponential(x: Taylor, first: Any) -> Taylor:
    """The multiple of exp x that begins with `first`."""
    return x.through(first, lambda _, y, dx: (y, dx))


def _exp(x: Taylor) -> Taylor:
    return _exponential(x, _by_arb(np.exp, x.terms[0]))


def _sqrt(x: Taylor) -> Taylor:
    x = x.each(Digits.balls) if isinstance(x.terms[0], Digits) else x  # which suit so few numbers better
    return x.through(_by_arb(np.sqrt, x.terms[0]), lambda _, y, dx: (0.5 / y, dx))


class Parameter(Taylor):
    """Of shape (1, 1, 1), from its terms on each line. It may be the logarithm of the temperature."""

    def __init__(self, base: Values, terms: Sequence[Sequence[Any]]) -> None:
        arrays, self.base = (np.array([base.number(0) + x for x in term]) for term in terms), base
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
        """Terms of one precision go through the matrix together."""
        found = []
        for _, (*terms,) in groupby(x.terms, lambda term: getattr(term, "places", None)):
            rows = [term.reshape(-1, term.shape[-1]) for term in terms]
            y = self.base.product(weight, self.base.xp.concatenate(rows), transposed)
            ends = pairwise(np.cumsum([0, *map(len, rows)]))
            found += [y[a:b].reshape(*t.shape[:-1], -1) for (a, b), t in zip(ends, terms, strict=True)]
        return Taylor(found)

    def matmul(self, a: Taylor, b: Taylor) -> Taylor:
        return a.paired(b, self.base.matmul)

    def weights(self, scores: Taylor, visible: np.ndarray | None = None) -> Taylor:
        """A multiple of the softmax."""
        return _exponential(scores, self.base.softmax(scores.terms[0], visible))

    def softmax(self, scores: Taylor, visible: np.ndarray | None = None) -> Taylor:
        return (weights := self.weights(scores, visible)).over(weights.sum(-1, True))

    def apply(self, function: Pointwise, x: Taylor) -> Taylor:
        first = self.base.apply(function, x.terms[0])
        return x.through(first, lambda x, y, dx: (function.slope(self, x, y), dx))


def along(
    base: Values,
    setting: Setting,
    lines: Mapping[Varied, tuple[Any, Sequence[Any]]],
    order: int,
    past: Sequence[KeysValues] = (),
    delay: int = 1,
) -> Forward:
    """The pass in which each of some parameters is a value, plus τ^delay times one direction on each line."""

    def series(value: Any, directions: Sequence[Any]) -> Any:
        if delay > order or all(x == 0 for x in directions):  # which for a ball means exactly 0
            return value
        later = [[0] * len(directions)] * (order - delay)
        return Parameter(base, [[value], *[[0]] * (delay - 1), directions, *later])

    free = {name: series(*line) for name, line in lines.items()}
    return Forward(Powers(base, past), setting.network, setting.subject, free)


def first_residual(forward: Forward) -> Taylor:
    """Of the prefix, in such a pass without a past."""
    h = forward.prefix()
    return forward.enter(h.reshape(1, *h.shape[-2:]))


def image(forward: Forward, state: Taylor, logits: Taylor) -> Taylor:
    """The next state. The weights are normalized after their average, which has far fewer entries."""
    assert isinstance(forward.ops, Powers)
    weights = forward.ops.weights(logits * (1 / forward.temperature))
    return forward.advance(state, forward.average(weights).over(weights.sum(-1, True)))


def state_of(terms: Any, window: int, delay: int) -> Taylor:
    """From (phase, line, power, coordinate) to the shape (phase, position, width)."""
    phases, count, powers, _ = terms.shape
    terms = terms.reshape(phases, count, powers, window, -1)
    return Taylor([terms[:, : count if j >= delay else 1, j].swapaxes(0, 1) for j in range(powers)])


def terms_of(state: Taylor) -> np.ndarray:
    """The other way, for numpy's arrays."""
    terms = np.stack(np.broadcast_arrays(*state.terms), 2).swapaxes(0, 1)
    return terms.reshape(*terms.shape[:3], -1)
