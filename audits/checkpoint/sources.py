"""Checks that the files are those that an archive pins and transformers reads, and finds their tensors."""

import math
from dataclasses import replace
from typing import Annotated, Any

import msgspec

from audits.network.tensors import FORMATS, Tensor
from audits.outcomes.failures import Rejected, Unavailable, require
from audits.outcomes.handling import Departures
from witnesses.records.subjects import LanguageModel, Source
from witnesses.sources import layout
from witnesses.sources.pinned import Folder, PinnedFiles

# Version 1 of the format pinned these wherever they were present.
PINNED_BY_VERSION_1 = {layout.WHOLE_TOKENIZER, layout.INDEX, "vocab.json", "merges.txt", "tokenizer.model"}
PINNED_BY_VERSION_1 |= layout.TOKENIZER_SETTINGS - {layout.DEFAULT_TEMPLATE}
MAX_HEADER = 2**27

Count = Annotated[int, msgspec.Meta(ge=0)]


def pin_checkpoint(subject: LanguageModel, folder: Folder, departures: Departures) -> PinnedFiles:
    """The subject's checkpoint, which must hold whatever transformers reads of the folder."""
    if layout.CONFIG not in folder.names:
        raise Unavailable(f"{folder} holds no {layout.CONFIG}")
    listed = subject.checkpoint.files.keys()
    read = {layout.weights_file(folder.names)} & folder.names
    if layout.tokenizer_files(listed):  # or else nothing is claimed about texts
        read |= layout.tokenizer_files(folder.names)
    for name in sorted(read - listed):
        require(name not in PINNED_BY_VERSION_1, f"{name} is in {folder}, against the archive")
        departures.note(Rejected(f"transformers reads {name} of the model's folder, which is not pinned"))
    if layout.ADAPTER_CONFIG in folder.names and not _holds(folder, subject.adapter):
        departures.note(Rejected(f"the model's folder {layout.STRAY_ADAPTER}"))
    return pin(subject.checkpoint, folder)


def pin(source: Source, folder: Folder) -> PinnedFiles:
    for name in source.files:
        require(name in folder.names, f"{name} is missing from {folder}, against the archive")
    files = folder.pin(source.files)
    for name, found in files.digests.items():
        require(found == source.files[name], f"the SHA-256 of {name} is {found}, not {source.files[name]}")
    return files


def _holds(folder: Folder, adapter: Source | None) -> bool:
    """Whether transformers applies just this adapter. On the hub it would also swap the weights."""
    if adapter is None or folder.revision or not adapter.files.keys() <= folder.names:
        return False
    return folder.pin(adapter.files).digests == adapter.files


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


class Shelf(dict[str, Tensor]):
    """Tensors that wait to be explained. Each can be taken once, and none may be left."""

    def take(self, name: str, *shape: int, transposed: bool = False) -> Tensor:
        require(name in self, f"tensor {name} is missing")
        tensor, stored = self.pop(name), shape[::-1] if transposed else shape
        require(tensor.stored_shape == stored, f"tensor {name} has shape {tensor.stored_shape}, not {stored}")
        require(tensor.dtype in FORMATS, f"tensor {name} has the unsupported type {tensor.dtype}")
        word = (sum(FORMATS[tensor.dtype]) + 1) // 8
        require(tensor.length == math.prod(shape) * word, f"tensor {name} does not fill its place")
        return replace(tensor, transposed=transposed)

    def require_empty(self) -> None:
        for name in sorted(self):
            raise Rejected(f"tensor {name} is not part of the architecture")
