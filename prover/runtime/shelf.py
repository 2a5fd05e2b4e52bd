"""Lists whose large items wait on disk, so that memory does not grow with the length of an orbit."""

import contextlib
import os
import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import IO, Any, TypeVar, overload

T = TypeVar("T")

HELD = 2**24  # bytes of arrays that a shelf keeps in memory


class _Store:
    """Its file has no name, so this process reads back only what it wrote, and a kill leaves nothing."""

    held = 0

    @cached_property
    def _file(self) -> IO[bytes]:
        weakref.finalize(self, (file := tempfile.TemporaryFile(buffering=0)).close)  # noqa: SIM115
        return file

    def put(self, item: T) -> Callable[[], T]:
        """What returns the item, or a copy of it."""
        buffers: list[pickle.PickleBuffer] = []
        self.held += len(pickle.dumps(item, 5, buffer_callback=buffers.append))
        self.held += sum(memoryview(buffer).nbytes for buffer in buffers)
        if self.held > HELD:
            with contextlib.suppress(OSError):  # a full disk costs memory, never the proof
                start, data = self._file.seek(0, os.SEEK_END), pickle.dumps(item, 5)
                if self._file.write(data) == len(data):
                    return partial(self._read, start, len(data))
        return lambda: item

    def _read(self, start: int, size: int) -> Any:
        self._file.seek(start)
        return pickle.loads(self._file.read(size))


class Shelf(Sequence[T]):
    """Reading an item may give a copy, so an item that changes must be put back."""

    def __init__(self, items: Iterable[T] = ()) -> None:
        self._store = _Store()
        self._entries = [self._store.put(item) for item in items]

    def __len__(self) -> int:
        return len(self._entries)

    @overload
    def __getitem__(self, index: int) -> T: ...

    @overload
    def __getitem__(self, index: slice) -> "Shelf[T]": ...

    def __getitem__(self, index: int | slice) -> "T | Shelf[T]":
        if not isinstance(index, slice):
            return self._entries[index]()
        part = Shelf[T]()
        part._entries = self._entries[index]
        return part

    def __setitem__(self, index: int, item: T) -> None:
        self._entries[index] = self._store.put(item)

    def append(self, item: T) -> None:
        self._entries.append(self._store.put(item))
