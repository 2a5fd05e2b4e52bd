"""Text files with one sentence or phrase a line."""

from pathlib import Path

from prover.files.reading import read_text, reading
from prover.runtime.errors import BadInput

MAX_SENTENCES = 10_000
MAX_CHARACTERS = 2**16  # of a sentence, a phrase or a message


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
