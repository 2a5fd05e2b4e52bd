"""The two ways in which a job ends without a theorem."""

from numbers import Integral


class BadInput(ValueError):
    """The user's input cannot be used. The message is one line that names the cause."""


class NotProved(ArithmeticError):
    """An inequality could not be established. The message names it and says what to try."""


def check_count(name: str, count: int, least: int, most: int) -> None:
    if not (isinstance(count, Integral) and least <= count <= most):
        raise BadInput(f"{name} must be from {least} to {most}, not {count}")
