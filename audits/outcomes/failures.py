"""The ways in which an audit ends without a pass."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

Choice = TypeVar("Choice")
Item = TypeVar("Item")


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


def retried(attempt: Callable[[Choice], Item], choices: Iterable[Choice], *cured: type[Rejected]) -> Item:
    """The result of the first attempt that succeeds, or the failure of the last.

    Only a failure of exactly one of the `cured` types leads to the next choice. Every choice is sound.
    """
    *earlier, last = choices
    for choice in earlier:
        try:
            return attempt(choice)
        except Rejected as error:
            if type(error) not in cured:
                raise
    return attempt(last)
