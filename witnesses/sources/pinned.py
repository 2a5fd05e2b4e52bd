"""The only way to a model's bytes: a private copy in memory, which is hashed after it is made.

Whatever happens to a file later, and in whichever process it is read, a byte that is used was hashed.
"""

import hashlib
import json
import threading
import weakref
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from witnesses.sources import Unobtainable, Unsupported, first_line
from witnesses.sources.layout import DEFAULT_TEMPLATE
from witnesses.system import machine

MAX_JSON_BYTES = 2**24

_copies: weakref.WeakValueDictionary[str, np.ndarray] = weakref.WeakValueDictionary()  # by their hash
_copying = threading.Lock()


class PinnedFiles:
    """Files of known SHA-256 hashes. `folder` only says where to look. A pickle holds none of the bytes."""

    def __init__(self, folder: Path, digests: Mapping[str, str]) -> None:
        self.folder, self.digests = folder, dict(sorted(digests.items()))
        self._key = folder, tuple(self.digests.items())
        self._held: dict[str, np.ndarray] = {}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PinnedFiles) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, self._key

    def read(self, name: str) -> np.ndarray:
        """The bytes that have the pinned hash. They cannot be written to."""
        if name not in self.digests:
            raise Unsupported(f"{name} is needed, but is not among the pinned files of {self.folder}")
        if name not in self._held:
            room = machine.total_memory() // 2 - sum(map(len, list(self._held.values())))
            self._held[name] = _copy(self.folder / name, self.digests[name], room)
        return self._held[name]

    def json(self, name: str) -> dict[str, Any]:
        data = self.read(name)
        try:
            if len(data) > MAX_JSON_BYTES:
                raise ValueError(f"it is larger than {MAX_JSON_BYTES >> 20} MiB")
            if not isinstance(table := json.loads(data.tobytes()), dict):
                raise ValueError("it holds another kind of value")
        except (ValueError, RecursionError) as error:
            raise Unsupported(f"{self.folder / name} is not a JSON object: {error}") from error
        return table


@lru_cache(2)  # a checkpoint and an adapter, which a worker thus keeps from one task to the next
def _unpickled(folder: Path, digests: tuple[tuple[str, str], ...]) -> PinnedFiles:
    return PinnedFiles(folder, dict(digests))


def _copy(path: Path, digest: str, room: int) -> np.ndarray:
    with _copying:
        if (data := _copies.get(digest)) is not None:
            return data
        try:
            data = np.fromfile(path, np.uint8) if path.stat().st_size <= room else None
        except MemoryError as error:
            raise Unobtainable(f"{path} does not fit in the memory that this process may use") from error
        except OSError as error:
            raise _unreadable(path, error) from error
        if data is None:
            raise Unobtainable(
                f"{path.parent} needs more than half of the memory that the machine or its container has"
            )
        if hashlib.sha256(data.data).hexdigest() != digest:
            raise Unobtainable(f"{path} has changed during the run: its hash is not the recorded one")
        data.flags.writeable = False
        _copies[digest] = data
        return data


class Folder:
    """A folder of a model or an adapter, and the `names` of the files that it had when it was opened."""

    revision: str | None = None

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            candidates = [*(entry.name for entry in path.iterdir()), DEFAULT_TEMPLATE]
            self.names = self.cached = frozenset(name for name in candidates if (path / name).is_file())
        except OSError as error:
            raise _unreadable(path, error) from error

    def __str__(self) -> str:
        return str(self.path)

    def pin(self, names: Iterable[str]) -> PinnedFiles:
        """Hash the files as they are now."""
        digests = {}
        for name in names:
            if name not in self.names:
                raise Unobtainable(f"{self.path / name} is missing")
            try:
                with open(self.path / name, "rb") as file:
                    digests[name] = hashlib.file_digest(file, "sha256").hexdigest()
            except OSError as error:
                raise _unreadable(self.path / name, error) from error
        return PinnedFiles(self.path, digests)


def _unreadable(path: Path, error: OSError) -> Unobtainable:
    return Unobtainable(f"{path}: {error.strerror or first_line(error)}")
