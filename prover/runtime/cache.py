"""Finished work on disk: prefixes, weight norms, local, set and curve models. The auditor never reads it."""

import contextlib
import functools
import hashlib
import importlib.metadata
import io
import os
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Generic, TypeVar

import diskcache
import msgspec
import numpy as np
import platformdirs

import prover
import witnesses
from witnesses.numbers import Array

T = TypeVar("T")

LIMIT_BYTES = 4 * 2**30


def folder() -> Path:
    """A folder that is ours alone, even if the user names one that holds other files."""
    home = os.environ.get("ORBITPROOF_CACHE") or platformdirs.user_cache_dir("orbitproof")
    return Path(home).absolute() / "orbitproof-entries"


def _code_digest() -> bytes:
    """Entries are only as good as the code that made them, so all of that code is part of every key."""
    sources = sorted(
        path for package in (prover, witnesses) for path in Path(*package.__path__).rglob("*.py")
    )
    versions = [importlib.metadata.version(name).encode() for name in ("python-flint", "numpy")]
    return hashlib.sha256(b"".join([*versions, *map(Path.read_bytes, sources)])).digest()


_CODE = _code_digest()


class _Bytes(diskcache.Disk):
    """Reads every entry as bytes, also one that claims to be a pickle."""

    def fetch(self, mode: int, filename: str | None, value: object, read: bool) -> object:
        mode = diskcache.core.MODE_BINARY if filename else diskcache.core.MODE_RAW
        return super().fetch(mode, filename, value, read)


@functools.lru_cache(1)
def _store(home: Path) -> diskcache.Cache:
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    # SQLite's write-ahead log and memory maps do not work on a folder that several machines share.
    shared = {"sqlite_journal_mode": "truncate", "sqlite_mmap_size": 0, "sqlite_synchronous": 0}
    return diskcache.Cache(
        home, disk=_Bytes, size_limit=LIMIT_BYTES, eviction_policy="least-recently-used", **shared
    )


@contextlib.contextmanager
def _optional() -> Iterator[None]:
    """A full or read-only disk or a damaged index costs time, never the proof."""
    try:
        yield
    except (OSError, sqlite3.OperationalError, diskcache.Timeout):
        _store.cache_clear()
    except (sqlite3.DatabaseError, LookupError, TypeError, ValueError):
        clear()


def _pack(item: Any) -> Any:
    if isinstance(item, np.ndarray):
        buffer = io.BytesIO()
        np.save(buffer, item, allow_pickle=False)
        return buffer.getvalue()
    return (item.shape, item.exponent, item.width, item.data) if isinstance(item, Array) else item.packed()


def _unpack(kind: Any, item: Any) -> Any:
    """Any other kind has the methods `packed` and `unpacked`, and `Packed` for the type between them."""
    if kind is np.ndarray:
        return np.load(io.BytesIO(item), allow_pickle=False)
    if kind is Array:
        return Array(*item)
    return kind.unpacked(*msgspec.convert(item, kind.Packed, dec_hook=_unpack))


class Entry(Generic[T]):
    """The place of one result."""

    def __init__(self, key: object, kind: type[T]) -> None:
        self.name = hashlib.sha256(_CODE + msgspec.msgpack.encode(key, enc_hook=_pack)).digest()
        self.kind = kind

    def _checksum(self, payload: bytes | memoryview) -> bytes:
        return hashlib.sha256(self.name + hashlib.sha256(payload).digest()).digest()

    def read(self) -> T | None:
        """None if it is missing or damaged."""
        with _optional():
            stored = _store(folder()).get(self.name)
            if (
                isinstance(stored, bytes)
                and self._checksum(payload := memoryview(stored)[32:]) == stored[:32]
            ):
                return msgspec.msgpack.decode(payload, type=self.kind, dec_hook=_unpack)
        return None

    def write(self, result: T) -> T:
        payload = msgspec.msgpack.encode(result, enc_hook=_pack)
        with _optional():
            _store(folder()).set(self.name, self._checksum(payload) + payload)
        return result

    def filled(self, compute: Callable[[], T]) -> T:
        """The stored result, or else that of `compute`."""
        return self.write(compute()) if (result := self.read()) is None else result


def size() -> int:
    with _optional():
        return _store(folder()).volume() if folder().exists() else 0
    return 0


def clear() -> None:
    _store.cache_clear()
    shutil.rmtree(folder(), ignore_errors=True)
