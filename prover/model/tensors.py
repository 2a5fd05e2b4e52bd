"""Safetensors files, whose tensors are views of their bytes in the dtype in which they were stored."""

import math
from pathlib import Path
from typing import Annotated

import ml_dtypes
import msgspec
import numpy as np

from prover.files.reading import reading
from prover.runtime.errors import BadInput
from witnesses.sources.pinned import PinnedFiles

FLOATS = {"BF16": ml_dtypes.bfloat16, "F16": np.float16, "F32": np.float32}
CHUNK = 2**20
MAX_HEADER = 10**8

Count = Annotated[int, msgspec.Meta(ge=0)]


class _Entry(msgspec.Struct):
    dtype: str
    shape: list[Count]
    data_offsets: tuple[Count, Count]


class TensorFile:
    """The bytes `data` of the file at `path`. The library is of no use here: it only hands out copies."""

    def __init__(self, path: Path, data: np.ndarray) -> None:
        self.path = path
        with reading(f"{path} is truncated or not in safetensors format"):
            start = 8 + int.from_bytes(data[:8].tobytes(), "little")
            if start > min(len(data), MAX_HEADER):
                raise BadInput("its header is too long")
            header = msgspec.json.decode(data[8:start].tobytes(), type=dict[str, object])
            header.pop("__metadata__", None)
            self._entries, self._bytes = msgspec.convert(header, dict[str, _Entry]), data[start:]
            spans = sorted(entry.data_offsets for entry in self._entries.values())
            starts, stops = [start for start, _ in spans], [stop for _, stop in spans]
            if [0, *stops] != [*starts, len(self._bytes)] or stops != sorted(stops):
                raise BadInput("its tensors do not fill it")
        self.names = sorted(self._entries)

    def tensor(self, name: str) -> np.ndarray:
        entry = self._entries[name]
        if entry.dtype not in FLOATS:
            raise BadInput(f"{self.path}: tensor `{name}` is {entry.dtype}, not one of {', '.join(FLOATS)}")
        stored, dtype = self._bytes[slice(*entry.data_offsets)], np.dtype(FLOATS[entry.dtype])
        with reading(f"{self.path}: tensor `{name}`"):
            if len(stored) != math.prod(entry.shape) * dtype.itemsize:
                raise BadInput("its size does not fit its shape")
            return stored.view(dtype).reshape(entry.shape)


class Tensors:
    """Weights that must each be claimed, with their shape, so that none is overlooked."""

    def __init__(self, origin: Path, files: dict[str, TensorFile]) -> None:
        self.origin, self._files, self._unclaimed = origin, files, set(files)
        self._omitted = ""

    @classmethod
    def single(cls, files: PinnedFiles, name: str) -> "Tensors":
        file = TensorFile(files.folder / name, files.read(name))
        return cls(file.path, dict.fromkeys(file.names, file))

    @classmethod
    def sharded(cls, files: PinnedFiles, index: dict[str, str]) -> "Tensors":
        """Of two copies of a tensor, transformers takes the later shard's. The index must agree."""
        shards = {name: TensorFile(files.folder / name, files.read(name)) for name in set(index.values())}
        for shard, file in sorted(shards.items()):
            if absent := {name for name in index if index[name] == shard} - set(file.names):
                raise BadInput(f"{file.path}: tensor `{min(absent)}` is missing, though the index lists it")
            for name in file.names:
                if name not in index:
                    raise BadInput(f"{file.path}: tensor `{name}` is not in the index")
                if index[name] < shard:
                    raise BadInput(
                        f"{file.path}: transformers would take tensor `{name}` from here, "
                        f"but the index puts it in {index[name]}"
                    )
        return cls(files.folder, {name: shards[shard] for name, shard in index.items()})

    def add_root(self, root: str) -> None:
        """Let names begin with `root` even if the stored ones do not, as when a bare model was saved."""
        self._omitted = "" if any(name.startswith(root) for name in self._files) else root

    def __contains__(self, name: str) -> bool:
        return name.removeprefix(self._omitted) in self._files

    def take(self, name: str, *shape: int) -> np.ndarray:
        if name not in self:
            raise BadInput(f"{self.origin}: tensor `{name}` is missing")
        name = name.removeprefix(self._omitted)
        tensor = self._files[name].tensor(name)
        if tensor.shape != shape:
            raise BadInput(
                f"{self.origin}: tensor `{name}` has shape {tensor.shape}, but should have {shape}"
            )
        if not _finite(tensor):
            raise BadInput(f"{self.origin}: tensor `{name}` holds NaN or infinity")
        self._unclaimed.discard(name)
        return tensor

    def skip(self, *names: str) -> None:
        """Claim buffers that old checkpoints store and that transformers does not read either."""
        self._unclaimed.difference_update(name.removeprefix(self._omitted) for name in names)

    def finish(self) -> None:
        if self._unclaimed:
            raise BadInput(f"{self.origin}: tensor `{min(self._unclaimed)}` is not supported")


def _finite(tensor: np.ndarray) -> bool:
    """Whether no exponent field is all ones. On 16-bit floats this is far quicker than `isfinite`."""
    unsigned = f"u{tensor.itemsize}"
    infinity, bits = np.array(np.inf, tensor.dtype).view(unsigned), tensor.reshape(-1).view(unsigned)
    return all((bits[i : i + CHUNK] & infinity).max() < infinity for i in range(0, bits.size, CHUNK))
