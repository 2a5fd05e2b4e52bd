"""What follows a failure: another try, a note, or its translation into a rejection or into no verdict."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, TypeVar, runtime_checkable

from audits.outcomes.failures import Rejected, Unavailable
from witnesses.archive import Archive, ArchiveError, read, write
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


@dataclass
class Departures:
    """Where transformers would run something else than the subject.

    The rules of version 2 allow none. Under those of version 1 the theorem holds, and each must be stated.
    """

    rules: int
    noted: list[str] = field(default_factory=list)

    def note(self, error: Exception) -> None:
        if self.rules != 1:
            raise error
        if str(error) not in self.noted:
            self.noted.append(str(error))


@contextmanager
def judging() -> Iterator[None]:
    """Report what is wrong with a source as a rejection, and what cannot be had as no verdict."""
    try:
        yield
    except Unsupported as error:
        raise Rejected(str(error)) from error
    except Unobtainable as error:
        raise Unavailable(str(error)) from error


@runtime_checkable
class Held(Protocol):
    """An archive in memory, such as a prover's result."""

    @property
    def archive(self) -> Archive | None: ...

    @property
    def reason(self) -> str | None: ...

    def located(self) -> Archive: ...


Given = str | os.PathLike[str] | Held


def name_of(given: Given) -> Path:
    """What a verdict calls the archive."""
    return Path(given if isinstance(given, str | os.PathLike) else "result")


@contextmanager
def on_disk(given: Given) -> Iterator[Path]:
    """The archive's file. One in memory is written, so that it is read as a referee would read it."""
    if isinstance(given, str | os.PathLike):
        yield Path(given)
        return
    if not isinstance(given, Held):
        raise Unavailable(f"expected the path of an archive or a result, not a {type(given).__name__}")
    if given.archive is None:
        raise Unavailable(f"the result holds no theorem: {given.reason}")
    with tempfile.TemporaryDirectory() as folder:
        try:
            write(given.located(), file := Path(folder, "result.zip"))
        except ArchiveError as error:
            raise Rejected(str(error)) from error
        yield file


def load(path: Path) -> Archive:
    if path.exists() and not path.is_file():
        raise Unavailable(f"{path} is not a regular file")
    try:
        return read(path)
    except ArchiveError as error:
        raise Rejected(str(error)) from error
    except OSError as error:
        raise Unavailable(f"{path}: {error.strerror}") from error
