"""The ways in which a job ends without a theorem."""

from numbers import Integral, Real
from typing import cast

MAX_NUMBER = 1e50
TRY_NEARBY = "try slightly different parameters"
OUT_OF_MEMORY = "this needs more memory than the process may use"


class BadInput(ValueError):
    """The user's input cannot be used. The message is one line that names the cause."""


class NotProved(ArithmeticError):
    """An inequality could not be established. The message names it and says what to try."""


class Imprecise(NotProved):
    """More accuracy may help: that of the Jacobians if `jacobian`, or else that of the values."""

    def __init__(self, inequality: str, jacobian: bool = False) -> None:
        super().__init__(inequality)
        self.jacobian = jacobian


class Widened(NotProved):
    """Balls have grown too wide. `bits` is a starting precision that should do, if one is known."""

    def __init__(self, bits: int = 0) -> None:
        super().__init__(bits)
        self.bits = bits

    def __str__(self) -> str:
        return "a ball is too wide for its function"


def check_count(name: str, count: int, least: int, most: int) -> None:
    if not (isinstance(count, Integral) and least <= count <= most):
        raise BadInput(f"{name} must be from {least} to {most}, not {count}")


def check_index(name: str, index: int, count: int) -> None:
    if not 0 <= index < count:
        raise BadInput(f"{name} must be from 0 to {count - 1}, not {index}")


def check_number(name: str, number: object) -> float:
    if not (isinstance(number, Real) and -MAX_NUMBER < cast(float, number) < MAX_NUMBER):
        raise BadInput(f"{name} must be a number of a size below {MAX_NUMBER:g}, not {number!r}")
    return float(number)
