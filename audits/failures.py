"""The ways in which an audit ends without a pass."""

from collections.abc import Iterator
from contextlib import contextmanager


class Rejected(Exception):
    """The archive does not prove its claim. The message names the first condition that fails."""


class Unavailable(Exception):
    """No verdict was reached, because an input cannot be had or the computation broke down."""


def require(condition: bool, reason: str) -> None:
    if not condition:
        raise Rejected(reason)


@contextmanager
def within(place: str) -> Iterator[None]:
    """Name the place in any rejection that the block raises."""
    try:
        yield
    except Rejected as error:
        raise type(error)(f"{place}: {error}") from None
