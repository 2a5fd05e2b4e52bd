"""Receipts of finished tasks, from which an interrupted audit resumes.

A receipt is named by the hash of all that a worker gets of its task, so it can stand for no other task. It is
signed with a secret from the user's state folder, so a file that came from elsewhere never counts as one.
"""

import contextlib
import copyreg
import hashlib
import hmac
import io
import os
import pickle
import secrets
import shutil
import sys
import threading
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import gmpy2
import msgspec
import numpy as np
import platformdirs
from gmpy2 import mpq, mpz

from audits.arithmetic.balls import Balls
from audits.arithmetic.matrices import Matrix
from audits.arithmetic.products import pack, unpack
from audits.outcomes.failures import Rejected
from witnesses.system.atomic import replacing

PATIENCE = 20  # seconds of an audit, after which the small steps within a phase get receipts too
MOST_EACH, MOST = 2**29, 2**33  # bytes of a receipt, and of all the results that one run keeps
LIFETIME = 30 * 86400  # seconds, of the receipts of an audit that is never resumed
SIGNATURE = 32  # bytes

_making = threading.Lock()  # of the secret


def home() -> Path:
    cache = os.environ.get("ORBITPROOF_CACHE") or platformdirs.user_cache_dir("orbitproof")
    return Path(cache).absolute() / "orbitproof-receipts"


def size() -> int:
    """The bytes of all receipts. One that an audit deletes meanwhile does not count."""
    total = 0
    for path in home().glob("*/*"):
        with contextlib.suppress(OSError):
            total += path.stat().st_size
    return total


def clear() -> None:
    shutil.rmtree(home(), ignore_errors=True)


def _code() -> bytes:
    """The hash of the source as it is now on the disk. Source that cannot be read matches no other."""
    root = Path(__file__).parents[2]
    sources = sorted(path for package in ("audits", "witnesses") for path in (root / package).rglob("*.py"))
    versions = f"{np.__version__} {gmpy2.version()}".encode()
    with contextlib.suppress(OSError):
        if sources:
            return hashlib.sha256(b"".join([versions, *map(Path.read_bytes, sources)])).digest()
    return secrets.token_bytes(SIGNATURE)


CODE = _code()  # as this process has loaded it


class Receipts:
    """Those of one archive; without one, none are kept. A `with` block deletes them if it reaches a verdict.

    A disk that cannot be read or written costs time only.
    """

    def __init__(self, archive: Path | None = None) -> None:
        self.began, self.room, self.tasks, self.taken = time.monotonic(), MOST, 0, 0
        self.earlier: set[str] = set()
        self.folder: Path | None = None
        self.foreign = False  # whether a worker has run other code, after which no result is kept
        if archive and _code() == CODE:
            with contextlib.suppress(OSError), open(archive, "rb") as file:
                self.folder = home() / hashlib.file_digest(file, lambda: hashlib.sha256(CODE)).hexdigest()
                self.earlier = set(os.listdir(self.folder))

    def __enter__(self) -> "Receipts":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, _: object) -> None:
        if self.folder and (error is None or isinstance(error, Rejected)):
            shutil.rmtree(self.folder, ignore_errors=True)
            with contextlib.suppress(OSError):
                for other in self.folder.parent.iterdir():
                    if other.stat().st_mtime < time.time() - LIFETIME:
                        shutil.rmtree(other, ignore_errors=True)

    def open(
        self, function: Callable[..., Any], tasks: Sequence[tuple[Any, ...]], phase: bool
    ) -> tuple[dict[int, Any], Callable[[int, Any], Any]]:
        """The results that an earlier run has left, by number, and what keeps and returns each new one."""
        names = self._names(function, tasks, phase)
        found = self._found(names)
        self.tasks, self.taken = self.tasks + len(tasks), self.taken + len(found)
        return found, lambda number, result: self._kept(names[number], result)

    def _names(
        self, function: Callable[..., Any], tasks: Sequence[tuple[Any, ...]], phase: bool
    ) -> list[str]:
        """A name for each task, or "" if it gets no receipt. The tasks of a `phase` always get one."""
        if self.folder and (phase or self.earlier or time.monotonic() > self.began + PATIENCE):
            with contextlib.suppress(pickle.PicklingError, AttributeError, TypeError, ValueError):
                parts = {id(part): part for task in tasks for part in (function, *task)}
                digests = {key: _digest(part) for key, part in parts.items()}
                joined = (b"".join(digests[id(part)] for part in (function, *task)) for task in tasks)
                return [hashlib.sha256(data).hexdigest() for data in joined]
        return [""] * len(tasks)

    def _found(self, names: Sequence[str]) -> dict[int, Any]:
        results = {}
        for number, name in enumerate(names):
            with contextlib.suppress(OSError):
                if self.folder and name in self.earlier and (self.folder / name).stat().st_size <= MOST_EACH:
                    with open(self.folder / name, "rb") as file:
                        signature, data = file.read(SIGNATURE), file.read()
                    if hmac.compare_digest(signature, self._signature(name, data)):
                        results[number] = _decoded(msgspec.msgpack.decode(data))
        return results

    def _kept(self, name: str, result: Any) -> Any:
        """A result that is too large, or of a type that `_encoded` does not know, is not kept."""
        with contextlib.suppress(OSError, TypeError, MemoryError):
            if self.folder and name and not self.foreign:
                data = msgspec.msgpack.encode(_encoded(result))
                for folder in self.folder.parent, self.folder:
                    folder.mkdir(0o700, parents=True, exist_ok=True)
                room = min(max(self.room, SIGNATURE), MOST_EACH, shutil.disk_usage(self.folder).free // 8)
                if len(data) <= room:
                    self.room -= len(data)
                    with replacing(self.folder / name) as file:
                        file.writelines((self._signature(name, data), data))
        return result

    def remarks(self) -> list[str]:
        """What a verdict must say of them."""
        resumed = f"{self.taken} of the audit's {self.tasks} tasks, which an interrupted run had finished"
        left = self.folder and any(os.path.lexists(self.folder / name) for name in self.earlier)
        fate = f"could not be deleted from {home().name} in the cache folder" if left else "are now deleted"
        return [f"In this run, {resumed}. Their receipts {fate}."] if self.taken else []

    def _signature(self, name: str, data: bytes) -> bytes:
        assert self.folder
        signed = f"{self.folder.name}/{name}/".encode() + hashlib.sha256(data).digest()
        return hmac.digest(self._secret, signed, "sha256")

    @cached_property
    def _secret(self) -> bytes:
        path = platformdirs.user_state_path("orbitproof") / "receipts" / "secret"
        with _making:
            if not path.is_file() or path.stat().st_size != SIGNATURE:
                path.parent.mkdir(0o700, parents=True, exist_ok=True)
                with replacing(path) as file:
                    file.write(secrets.token_bytes(SIGNATURE))
        return path.read_bytes()


def _digest(part: Any) -> bytes:
    """Of the bytes by which it would travel to a worker. They are only hashed, never stored or loaded."""
    digest = hashlib.sha256()
    pickler = pickle.Pickler(SimpleNamespace(write=digest.update))
    pickler.fast = True  # so that it does not matter which equal objects are identical
    bare: dict[type, Any] = {Matrix: lambda x: (Matrix, (x.mid, x.exponent, x.radius, x.bits))}
    pickler.dispatch_table = copyreg.dispatch_table | bare  # without the facts that a matrix has gathered
    pickler.dump(part)
    return digest.digest()


def _encoded(item: Any) -> Any:
    """Plain data. A list begins with the name of what it stands for."""
    kind = type(item)
    if item is None or kind in (bool, float, str):
        return item
    if kind in (int, mpz, mpq):
        return [kind.__name__, gmpy2.to_binary(mpz(item) if kind is int else item)]
    if kind is Balls:
        return ["Balls", pack(item.mid), pack(item.rad), item.shape, int(item.bits)]
    if kind is Matrix:
        return ["Matrix", *map(_encoded, (item.mid, item.exponent, item.radius, item.bits))]
    if kind is np.ndarray and not item.dtype.hasobject:
        np.save(buffer := io.BytesIO(), item, allow_pickle=False)
        return ["array", buffer.getvalue()]
    if kind in (list, tuple):
        return [kind.__name__, *map(_encoded, item)]
    if hasattr(kind, "_make") and kind.__module__.startswith("audits.") and "." not in kind.__qualname__:
        return ["record", kind.__module__, kind.__name__, *map(_encoded, item)]
    raise TypeError(kind)


def _decoded(data: Any) -> Any:
    match data:
        case ["int", number]:
            return int(gmpy2.from_binary(number))
        case ["mpz" | "mpq", number]:
            return gmpy2.from_binary(number)
        case ["Balls", (mid, mid_size), (rad, rad_size), shape, bits]:
            return Balls(unpack(mid, mid_size, shape), unpack(rad, rad_size, shape), bits)
        case ["Matrix", *fields]:
            return Matrix(*map(_decoded, fields))
        case ["array", array]:
            return np.load(io.BytesIO(array), allow_pickle=False)
        case ["list", *items]:
            return list(map(_decoded, items))
        case ["tuple", *items]:
            return tuple(map(_decoded, items))
        case ["record", module, name, *fields]:
            return getattr(sys.modules[module], name)._make(map(_decoded, fields))
    return data
