"""Safetensors files, memory-mapped in the dtype in which they were stored."""

import json
import math
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors import SafetensorError, safe_open

from prover.errors import BadInput
from prover.model.reading import reading

FLOATS = {"BF16": ml_dtypes.bfloat16, "F16": np.float16, "F32": np.float32, "F64": np.float64}
CHUNK = 2**20


class TensorFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path):
            path.open("rb").close()
        # The library checks the header against the file's size, but only hands out copies of tensors.
        with reading(f"{path} is truncated or not in safetensors format", SafetensorError):
            with safe_open(path, "np") as file:
                self.names: list[str] = file.keys()
            self._bytes = np.asarray(np.memmap(path, np.uint8, "r"))
            self._start = 8 + int.from_bytes(self._bytes[:8].tobytes(), "little")
            self._header = json.loads(self._bytes[8 : self._start].tobytes())

    def tensor(self, name: str, dtypes: tuple[str, ...] = tuple(FLOATS)) -> np.ndarray:
        entry = self._header[name]
        if entry["dtype"] not in dtypes:
            raise BadInput(
                f"{self.path}: tensor `{name}` is {entry['dtype']}, not one of {', '.join(dtypes)}"
            )
        shape, offset = entry["shape"], self._start + entry["data_offsets"][0]
        return np.frombuffer(self._bytes, FLOATS[entry["dtype"]], math.prod(shape), offset).reshape(shape)


class Tensors:
    """Weights that must each be claimed, with their shape, so that none is overlooked."""

    def __init__(self, origin: Path, files: dict[str, TensorFile]) -> None:
        self.origin, self._files, self._unclaimed = origin, files, set(files)

    @classmethod
    def single(cls, path: Path) -> "Tensors":
        file = TensorFile(path)
        return cls(path, dict.fromkeys(file.names, file))

    @classmethod
    def sharded(cls, folder: Path, index: dict[str, str]) -> "Tensors":
        """Each tensor comes from the shard that the index names, whatever stale copies others hold."""
        shards = {shard: TensorFile(folder / shard) for shard in sorted(set(index.values()))}
        for shard, file in shards.items():
            if unlisted := set(file.names) - index.keys():
                raise BadInput(f"{file.path}: tensor `{min(unlisted)}` is not in the index")
            if absent := {name for name in index if index[name] == shard} - set(file.names):
                raise BadInput(f"{file.path}: tensor `{min(absent)}` is missing, though the index lists it")
        return cls(folder, {name: shards[shard] for name, shard in index.items()})

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def take(self, name: str, *shape: int) -> np.ndarray:
        if name not in self:
            raise BadInput(f"{self.origin}: tensor `{name}` is missing")
        tensor = self._files[name].tensor(name, ("BF16", "F16", "F32"))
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
        self._unclaimed.difference_update(names)

    def finish(self) -> None:
        if self._unclaimed:
            raise BadInput(f"{self.origin}: tensor `{min(self._unclaimed)}` is not supported")


def _finite(tensor: np.ndarray) -> bool:
    """Whether no exponent field is all ones. On 16-bit floats this is far quicker than `isfinite`."""
    unsigned = f"u{tensor.itemsize}"
    infinity, bits = np.array(np.inf, tensor.dtype).view(unsigned), tensor.reshape(-1).view(unsigned)
    return all((bits[i : i + CHUNK] & infinity).max() < infinity for i in range(0, bits.size, CHUNK))
