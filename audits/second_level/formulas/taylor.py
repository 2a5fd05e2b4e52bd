"""Runs a formula on power series in τ, whose terms are waves (Lemma P2)."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import zip_longest
from operator import add

from gmpy2 import mpq

from audits.arithmetic.waves import Wave
from witnesses.records.subjects import Formula

Series = list[Wave]  # the terms that are left out, up to the order, are exactly 0


def _sum(x: Series, y: Series) -> Series:
    return [a + b if a and b else a or b for a, b in zip_longest(x, y)]


def _negated(x: Series) -> Series:
    return [-term for term in x]


class Taylor:
    """Arithmetic up to τ^order."""

    def __init__(self, order: int) -> None:
        self.order = order

    def multiply(self, x: Series, y: Series) -> Series:
        return [
            reduce(add, (a * y[j - i] for i, a in enumerate(x) if 0 <= j - i < len(y)))
            for j in range(min(len(x) + len(y) - 1, self.order + 1))
        ]

    def _composed(self, x: Series, first: Wave, derivative: Callable[[int], Wave]) -> Series:
        """f(x), from f and its derivatives at the first term."""
        total, rise = [first], [first.grid.number(1)]
        for k in range(1, self.order + 1 if len(x) > 1 else 1):
            rise = self.multiply(rise, x[1:])[: self.order + 1 - k]  # the terms of (x − x₀)^k, from τ^k on
            factor = derivative(k).over(math.factorial(k))
            total[k:] = _sum(total[k:], [factor * term for term in rise])
        return total

    def _raised(self, x: Series, first: Wave, inverse: Wave, exponent: mpq) -> Series:
        """x^exponent, from its first term and that of 1 / x."""

        def derivative(k: int) -> Wave:
            return math.prod(
                [inverse] * k, start=first * first.grid.number(math.prod(exponent - i for i in range(k)))
            )

        return self._composed(x, first, derivative)

    def reciprocal(self, x: Series) -> Series:
        return self._raised(x, inverse := x[0].reciprocal(), inverse, mpq(-1))

    def power(self, x: Series, exponent: int) -> Series:
        if exponent < 0:
            return self.reciprocal(self.power(x, -exponent))
        if exponent < 2:
            return x if exponent else [x[0].grid.number(1)]
        half = self.power(x, exponent // 2)
        square = self.multiply(half, half)
        return self.multiply(square, x) if exponent % 2 else square

    def exp(self, x: Series) -> Series:
        return self._composed(x, first := x[0].exp(), lambda _: first)

    def log(self, x: Series) -> Series:
        first, inverse = x[0].log(), x[0].reciprocal()
        return self._composed(
            x, first, lambda k: math.prod([-inverse] * k, start=first.grid.number(-math.factorial(k - 1)))
        )

    def sqrt(self, x: Series) -> Series:
        return self._raised(x, x[0].log().over(2).exp(), x[0].reciprocal(), mpq(1, 2))

    def cos(self, x: Series, turns: int = 0) -> Series:
        cos, sin = x[0].cos_sin()
        cycle = [cos, -sin, -cos, sin]
        return self._composed(x, cycle[turns], lambda k: cycle[(k + turns) % 4])

    def sin(self, x: Series) -> Series:
        return self.cos(x, 3)

    def tanh(self, x: Series) -> Series:
        """2 / (1 + exp(−2x)) − 1, on the side where the exponential is small."""
        if x[0].mean < 0:
            return _negated(self.tanh(_negated(x)))
        one = x[0].grid.number(1)
        logistic = self.reciprocal(_sum([one], self.exp(_negated(_sum(x, x)))))
        return _sum(_sum(logistic, logistic), [-one])

    def binary(self, operation: str, x: Series, y: Series) -> Series:
        if operation in ("add", "subtract"):
            return _sum(x, y if operation == "add" else _negated(y))
        return self.multiply(x, y if operation == "multiply" else self.reciprocal(y))


def expand(formula: Formula, inputs: Sequence[Series], order: int) -> list[list[Wave]]:
    """The terms of the formula's result up to τ^order, by (power, coordinate)."""
    rules, values, grid = Taylor(order), [x[: order + 1] for x in inputs], inputs[0][0].grid
    for step in formula.steps:
        if isinstance(step, str):
            values.append([grid.number(mpq(step))])
            continue
        operation, x, second = step[0], values[step[1]], step[2]
        if second is None:
            values.append(_negated(x) if operation == "negate" else getattr(rules, operation)(x))
        else:
            values.append(
                rules.power(x, second) if operation == "power" else rules.binary(operation, x, values[second])
            )
    zero, outputs = grid.number(0), [values[number] for number in formula.outputs]
    return [[y[j] if j < len(y) else zero for y in outputs] for j in range(order + 1)]
