"""Importing transformers for its tokenizers alone, without the seconds that it spends on importing torch."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

_forgone = False


def forgo_torch() -> None:
    """Transformers can then run no model, so only a command that has the process to itself may call this."""
    global _forgone
    _forgone = True


@contextmanager
def hiding_torch() -> Iterator[None]:
    """Transformers looks for torch once, as it is imported. Other libraries cannot bear the entry None."""
    if not _forgone or "torch" in sys.modules:
        yield
        return
    sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules["torch"]
