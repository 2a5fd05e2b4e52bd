"""What all readers of users' files share: failures as one line, and strict records."""

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from prover.runtime.errors import BadInput


def one_line(error: BaseException) -> str:
    text = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    return " ".join(text.split())[:400] or type(error).__name__


@contextmanager
def reading(name: object, *errors: type[Exception]) -> Iterator[None]:
    """Report a failure of the block, or one of the further `errors`, as bad input in `name`."""
    caught: tuple[type[Exception], ...] = (OSError, ValueError, RecursionError, msgspec.MsgspecError, *errors)
    try:
        yield
    except caught as error:
        raise BadInput(f"{name}: {one_line(error)}") from error


def read_text(path: Path, limit: int = 2**24) -> str:
    with open(path, encoding="utf-8-sig") as file:
        text = file.read(limit + 1)  # a pipe or a device has no size to ask for
    if len(text) > limit:
        raise BadInput(f"the file is larger than {limit >> 20} MiB")
    return text


def suggestion(word: str, known: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f"; did you mean `{nearest[0]}`?" if nearest else ""


def in_words(error: msgspec.ValidationError) -> str:
    """Turn "Expected `int` - at `$.a.b`" into "`a.b`: expected `int`"."""
    message, _, place = str(error).partition(" - at `$.")
    message = re.sub("^Object missing required field", "missing the key", message).replace(" | null", "")
    return f"{'`' + place + ': ' if place else ''}{message[0].lower()}{message[1:]}"
