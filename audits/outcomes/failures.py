"""The ways in which an audit ends without a pass."""

from collections.abc import Iterator
from contextlib import contextmanager


class Rejected(Exception):
    """The archive does not prove its claim. The message names the first condition that fails."""


class Imprecise(Rejected):
    """An enclosure is too wide for an operation. A more precise try may succeed."""


class Refuted(Rejected):
    """The archive states something false, so no other try can succeed."""


class Unavailable(Exception):
    """No verdict was reached, because an input cannot be had or the computation broke down."""


def require(condition: bool, reason: str, failure: type[Rejected] = Rejected) -> None:
    if not condition:
        raise failure(reason)


@contextmanager
def within(place: str) -> Iterator[None]:
    """Name the place in any rejection that the block raises."""
    try:
        yield
    except Rejected as error:
        raise type(error)(f"{place}: {error}") from None
