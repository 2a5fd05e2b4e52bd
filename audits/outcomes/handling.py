"""What follows a failure: another try, or its translation into a rejection or into no verdict."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from audits.outcomes.failures import Rejected, Unavailable
from witnesses.archive import Archive, ArchiveError, read
from witnesses.sources import Unobtainable, Unsupported

Choice = TypeVar("Choice")
Item = TypeVar("Item")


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


@contextmanager
def judging() -> Iterator[None]:
    """Report what is wrong with a source as a rejection, and what cannot be had as no verdict."""
    try:
        yield
    except Unsupported as error:
        raise Rejected(str(error)) from error
    except Unobtainable as error:
        raise Unavailable(str(error)) from error


def load(path: Path) -> Archive:
    if path.exists() and not path.is_file():
        raise Unavailable(f"{path} is not a regular file")
    try:
        return read(path)
    except ArchiveError as error:
        raise Rejected(str(error)) from error
    except OSError as error:
        raise Unavailable(f"{path}: {error.strerror}") from error
