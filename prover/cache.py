"""Finished work on disk: prefixes, weight norms, local, set and curve models. The auditor never reads it."""

import contextlib
import hashlib
import importlib.metadata
import io
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
import platformdirs

from witnesses.numbers import Array
from witnesses.system.atomic import replacing

T = TypeVar("T")

LIMIT_BYTES = 4 * 2**30
_SUFFIX = ".entry"
_DRAFT_SECONDS = 3600  # after which an unfinished file belongs to a run that was killed


def folder() -> Path:
    return Path(os.environ.get("ORBITPROOF_CACHE") or platformdirs.user_cache_dir("orbitproof"))


def _code_digest() -> bytes:
    """Entries are only as good as the code that made them, so that code is part of every key."""
    root = Path(__file__).parents[1]
    sources = [path for package in ("prover", "witnesses") for path in (root / package).rglob("*.py")]
    versions = [importlib.metadata.version(name).encode() for name in ("python-flint", "numpy")]
    return hashlib.sha256(b"".join([*versions, *(path.read_bytes() for path in sorted(sources))])).digest()


_CODE = _code_digest()


def _pack(item: Any) -> Any:
    if isinstance(item, Array):
        return item.shape, item.exponent, item.width, item.data
    buffer = io.BytesIO()
    np.save(buffer, item, allow_pickle=False)
    return buffer.getvalue()


def _unpack(kind: type, item: Any) -> Any:
    return Array(*item) if kind is Array else np.load(io.BytesIO(item), allow_pickle=False)


def cached(key: object, kind: type[T], compute: Callable[[], T]) -> T:
    """The stored result for `key`, or else `compute()`. A damaged entry is computed again."""
    name = hashlib.sha256(_CODE + msgspec.msgpack.encode(key, enc_hook=_pack)).digest()
    path = folder() / f"{name.hex()}{_SUFFIX}"
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(name + stored[32:]).digest() == stored[:32]:
            with contextlib.suppress(OSError):
                os.utime(path)
            return msgspec.msgpack.decode(stored[32:], type=kind, dec_hook=_unpack)
    result = compute()
    payload = msgspec.msgpack.encode(result, enc_hook=_pack)
    with contextlib.suppress(OSError):  # a full or read-only disk costs time, never the proof
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(hashlib.sha256(name + payload).digest() + payload)
        trim(LIMIT_BYTES)
    return result


def _listed(pattern: str) -> list[tuple[float, int, Path]]:
    """(last use, size, path) of the matching files, newest first. Another run may be deleting them."""
    found = []
    for path in folder().glob(pattern):
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            found.append((status.st_mtime, status.st_size, path))
    return sorted(found, reverse=True)


def size() -> int:
    return sum(size for _, size, _ in _listed(f"*{_SUFFIX}"))


def trim(limit: int) -> None:
    """Delete the least recently used entries beyond `limit` bytes."""
    for _, size, path in _listed(f"*{_SUFFIX}"):
        limit -= size
        if limit < 0:
            path.unlink(missing_ok=True)
    for used, _, path in _listed(f".{'[0-9a-f]' * 16}.part"):
        if used < time.time() - _DRAFT_SECONDS:
            path.unlink(missing_ok=True)
