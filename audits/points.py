"""Reads points from a .npy file, or exact ones from a text file."""

import re
from fractions import Fraction
from pathlib import Path

import numpy as np

from audits.failures import Unavailable

NUMBER = re.compile(r"[-+]?(\d+/\d+|(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,4})?)")


def read_points(path: Path) -> np.ndarray:
    """A text has one point on each line, as decimals or fractions between spaces or commas."""
    try:
        if path.suffix == ".npy":
            return np.array(np.lib.format.open_memmap(path, "r"))
        lines = (line.partition("#")[0] for line in path.read_text("utf-8-sig").splitlines())
        rows = [
            [_number(word) for word in words] for line in lines if (words := line.replace(",", " ").split())
        ]
    except (OSError, ValueError, EOFError, ZeroDivisionError) as error:
        raise Unavailable(f"{path}: {getattr(error, 'strerror', None) or error}") from error
    if len({len(row) for row in rows}) != 1:
        raise Unavailable(f"{path}: there are no points, or their lengths differ")
    return np.array(rows, object)


def _number(word: str) -> Fraction:
    if not NUMBER.fullmatch(word):
        raise ValueError(f"{word[:40]!r} is neither a decimal nor a fraction")
    return Fraction(word)
