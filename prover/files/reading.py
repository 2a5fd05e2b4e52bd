"""Reading users' texts, and what all readers share: failures as one line."""

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from prover.runtime.errors import BadInput

MAX_TEXT = 2**24  # characters of a file
MAX_SENTENCES = 10_000
MAX_CHARACTERS = 2**16  # of a sentence, a phrase or a message


@contextmanager
def reading(name: object, *errors: type[Exception]) -> Iterator[None]:
    """Report a failure of the block, or one of the further `errors`, as bad input in `name`."""
    caught: tuple[type[Exception], ...] = (OSError, ValueError, RecursionError, msgspec.MsgspecError, *errors)
    try:
        yield
    except caught as error:
        text = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
        raise BadInput(f"{name}: {' '.join(text.split())[:400] or type(error).__name__}") from error


def read_text(path: Path) -> str:
    with open(path, encoding="utf-8-sig") as file:
        text = file.read(MAX_TEXT + 1)  # a pipe or a device has no size to ask for
    if len(text) > MAX_TEXT:
        raise BadInput(f"the file is larger than {MAX_TEXT >> 20} MiB")
    return text


def suggestion(word: str, known: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f"; did you mean `{nearest[0]}`?" if nearest else ""


def in_words(error: msgspec.ValidationError) -> str:
    """Turn "Expected `int` - at `$.a.b`" into "`a.b`: expected `int`"."""
    message, _, place = str(error).partition(" - at `$.")
    message = re.sub("^Object missing required field", "missing the key", message).replace(" | null", "")
    return f"{'`' + place + ': ' if place else ''}{message[0].lower()}{message[1:]}"


def check_text(text: str, name: str) -> None:
    """Refuse a text before a tokenizer spends time and memory on it."""
    with reading(name):
        if len(text) > MAX_CHARACTERS:
            raise BadInput(f"has {len(text)} characters; the limit is {MAX_CHARACTERS}")
        text.encode()


def read_sentences(path: str | Path) -> list[str]:
    """The lines of a UTF-8 file that are not blank, without their outer spaces."""
    with reading(path):
        text = read_text(Path(path))
        if "\0" in text:
            raise BadInput("is not UTF-8 text")
        lines = [line.strip() for line in text.split("\n") if line.strip()]
        if not lines:
            raise BadInput("holds no text; write one sentence a line")
        if len(lines) > MAX_SENTENCES:
            raise BadInput(f"holds {len(lines)} lines; the limit is {MAX_SENTENCES}")
    return lines
