"""Finds the tensors in safetensors files."""

import math
from dataclasses import replace
from typing import Annotated, Any

import msgspec

from audits.checkpoint.sources import Departures
from audits.first_level.subjects import weight_files
from audits.network.tensors import FORMATS, Tensor
from audits.outcomes.failures import Rejected, require
from witnesses.sources.layout import INDEX, WEIGHTS
from witnesses.sources.pinned import PinnedFiles

MAX_HEADER = 2**27

Count = Annotated[int, msgspec.Meta(ge=0)]


class _Entry(msgspec.Struct):
    dtype: str
    shape: tuple[Count, ...]
    data_offsets: tuple[Count, Count]


def read_file(files: PinnedFiles, file: str) -> dict[str, Tensor]:
    """The tensors of one file, which must fill it without gaps or overlaps."""
    data = files.read(file)
    size = int.from_bytes(data[:8].tobytes(), "little")
    require(size <= MAX_HEADER, f"{file} is not a safetensors file")
    try:
        header = msgspec.json.decode(data[8 : 8 + size].tobytes(), type=dict[str, Any])
        header.pop("__metadata__", None)
        entries = msgspec.convert(header, dict[str, _Entry])
    except (ValueError, RecursionError) as error:
        raise Rejected(f"{file} is not a safetensors file: {error}") from error
    tensors, position = {}, 0
    for name, entry in sorted(entries.items(), key=lambda item: item[1].data_offsets):
        start, stop = entry.data_offsets
        require(position == start <= stop, f"{file} has a gap or an overlap at tensor {name}")
        tensors[name] = Tensor(name, files, file, 8 + size + start, stop - start, entry.dtype, entry.shape)
        position = stop
    require(8 + size + position == len(data), f"{file} does not end with its last tensor")
    return tensors


def read_checkpoint(files: PinnedFiles, departures: Departures) -> dict[str, Tensor]:
    """The tensors of a checkpoint, each from the shard that the index names for it."""
    if INDEX not in files.digests:
        return read_file(files, WEIGHTS)
    index = files.json(INDEX).get("weight_map")
    if not isinstance(index, dict) or not all(isinstance(shard, str) for shard in index.values()):
        raise Rejected(f"{INDEX} has no valid weight_map")
    require(set(index.values()) == weight_files(files.digests), f"the pinned shards are not those of {INDEX}")
    shards = {shard: read_file(files, shard) for shard in sorted(set(index.values()))}
    if WEIGHTS in shards and len(shards) > 1:
        departures.note(Rejected(f"transformers reads {WEIGHTS} alone, and not the other shards"))
    for name, shard in index.items():
        require(name in shards[shard], f"tensor {name} is missing from {shard}")
    for shard, tensors in shards.items():
        for name in tensors:
            require(name in index, f"tensor {name} of {shard} is not in the index")
            if shard > index[name]:
                departures.note(Rejected(f"transformers takes tensors from {shard} against the index"))
    return {name: shards[shard][name] for name, shard in index.items()}


class Shelf:
    """Tensors that wait to be explained. Each can be taken once, and none may be left."""

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        self.tensors = tensors

    def take(self, name: str, *shape: int, transposed: bool = False) -> Tensor:
        require(name in self.tensors, f"tensor {name} is missing")
        tensor, stored = self.tensors.pop(name), shape[::-1] if transposed else shape
        require(tensor.stored_shape == stored, f"tensor {name} has shape {tensor.stored_shape}, not {stored}")
        require(tensor.dtype in FORMATS, f"tensor {name} has the unsupported type {tensor.dtype}")
        word = (sum(FORMATS[tensor.dtype]) + 1) // 8
        require(tensor.length == math.prod(shape) * word, f"tensor {name} does not fill its place")
        return replace(tensor, transposed=transposed)

    def require_empty(self) -> None:
        for name in sorted(self.tensors):
            raise Rejected(f"tensor {name} is not part of the architecture")
