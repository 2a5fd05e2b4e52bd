"""Text files with one sentence or phrase a line."""

from pathlib import Path

from prover.errors import BadInput
from prover.model.reading import read_text, reading

MAX_SENTENCES = 10_000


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
