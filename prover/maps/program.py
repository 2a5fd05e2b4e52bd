"""A user's formula, traced once into a straight-line program.

Searches and proofs run the program and the archive holds it, so a theorem is about the formula it states.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from numbers import Integral, Rational
from typing import Any, NoReturn

import msgspec
import numpy as np

from prover.maps.series import Series
from prover.runtime.errors import BadInput
from witnesses.records.subjects import BINARY, Applied, Custom, Formula, Operation

LARGEST = float(np.finfo(float).max)
Step = Fraction | Applied
OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": operator.pow,
    "negate": operator.neg,
    **{name: getattr(np, name) for name in ("exp", "log", "sqrt", "sin", "cos", "tanh")},
}


@dataclass(frozen=True)
class Program:
    """Values are numbered: first the `inputs`, then one for each step."""

    inputs: int
    steps: tuple[Step, ...]
    outputs: tuple[int, ...]

    @staticmethod
    def of(formula: Callable[..., Sequence[Any]], inputs: int) -> "Program":
        tape = _Tape(inputs)
        try:
            results = formula(*(Symbol(tape, number) for number in range(inputs)))
            outputs = tuple(tape.symbol(result).number for result in results)
        except TypeError as error:
            raise BadInput(
                f"the formula may only use + − * / **, exp, log, sqrt, sin, cos and tanh: {error}"
            ) from error
        return Program(inputs, tuple(tape.numbers), outputs)

    def __call__(self, *arguments: Any) -> list[Any]:
        """Plain numbers take the type of the last argument, so that only a run in floats rounds."""
        if len(arguments) != self.inputs:
            raise TypeError(f"it takes {self.inputs} numbers, not {len(arguments)}")
        constant = _converter(arguments[-1])
        values = [constant(x) if isinstance(x, int | float) else x for x in arguments]
        for step in self.steps:
            if isinstance(step, tuple):
                operation, first, second = step
                others = () if second is None else (values[second] if operation in BINARY else second,)
                values.append(OPERATORS[operation](values[first], *others))
            else:
                values.append(constant(step))
        return [values[number] for number in self.outputs]

    def on_rows(self, rows: np.ndarray) -> np.ndarray:
        """In float64, with the inputs of one run in each row."""
        images = np.empty((len(rows), len(self.outputs)))
        for column, values in zip(images.T, self(*np.asarray(rows, float).T), strict=True):
            column[:] = values
        return images

    def subject(self, name: str) -> Custom:
        """For an archive. Past the limits of the format it is only the name, as for any map of a user's."""
        parameters = self.inputs - len(self.outputs)
        try:
            steps = [step if isinstance(step, tuple) else str(step) for step in self.steps]
            fields = {"name": name, "parameters": parameters, "steps": steps, "outputs": self.outputs}
            return msgspec.convert(fields, Formula)
        except ValueError:
            return Custom(name)


def _converter(like: Any) -> Callable[[Any], Any]:
    if isinstance(like, Symbol):
        return like.tape.symbol
    if isinstance(like, int | float | np.floating | np.ndarray):
        return type(like) if isinstance(like, np.floating) else np.float64
    return lambda x: Series.of(Fraction(x)) if isinstance(like, Series) else like * 0 + x


class _Tape:
    """The steps so far, each once, with the number of its value."""

    def __init__(self, inputs: int) -> None:
        self.inputs, self.numbers = inputs, dict[Step, int]()

    def record(self, step: Step) -> "Symbol":
        return Symbol(self, self.numbers.setdefault(step, self.inputs + len(self.numbers)))

    def symbol(self, x: Any) -> "Symbol":
        if isinstance(x, Symbol) and x.tape is self:
            return x
        return self.record(_exactly(x))


def _exactly(x: Any) -> Fraction:
    if not isinstance(x, Integral | float | Fraction):
        raise TypeError(f"a {type(x).__name__} is no integer, Fraction or float64")
    number = x if isinstance(x, float | Fraction) else int(x)
    if not -LARGEST <= number <= LARGEST:
        raise TypeError("a constant is not a number within the range of floats")
    return Fraction(number)


def _unary(operation: Operation) -> Callable[["Symbol"], "Symbol"]:
    return lambda x: x.tape.record((operation, x.number, None))


def _binary(operation: Operation, order: int = 1) -> Callable[["Symbol", Any], "Symbol"]:
    def apply(x: "Symbol", other: Any) -> "Symbol":
        if np.ndim(other):
            return NotImplemented
        first, second = (x.number, x.tape.symbol(other).number)[::order]
        return x.tape.record((operation, first, second))

    return apply


@Rational.register
@dataclass(frozen=True, eq=False)
class Symbol:
    """A value of a program. A formula does with it what it does with a float, but cannot branch on it."""

    tape: _Tape
    number: int

    __add__, __radd__ = _binary("add"), _binary("add", -1)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", -1)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", -1)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", -1)
    __neg__, exp, log, sqrt = _unary("negate"), _unary("exp"), _unary("log"), _unary("sqrt")
    sin, cos, tanh = _unary("sin"), _unary("cos"), _unary("tanh")

    def __pos__(self) -> "Symbol":
        return self

    def __pow__(self, exponent: Any) -> "Symbol":
        if isinstance(exponent, Symbol) or _exactly(exponent).denominator != 1:
            return (exponent * self.log()).exp()
        return self.tape.record(("power", self.number, int(exponent)))

    def __rpow__(self, base: Any) -> "Symbol":
        return self.tape.symbol(base) ** self

    @property
    def denominator(self) -> NoReturn:
        """Python would round the base of `Fraction ** x`, but first asks a rational x for this."""
        raise TypeError("it raises a Fraction to a power that depends on the state")

    def __bool__(self) -> NoReturn:
        raise TypeError("it branches on the state")

    def __eq__(self, other: object) -> NoReturn:
        raise TypeError("it compares the state")
