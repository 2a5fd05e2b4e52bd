"""Pinned files in Hugging Face's layout, read as a network."""

import msgspec

from prover.files.reading import reading
from prover.model.architectures import ARCHITECTURES, Architecture
from prover.model.lora import Adapter
from prover.model.modules import Module
from prover.model.network import Network
from prover.model.tensors import Tensors
from prover.runtime.errors import BadInput
from witnesses.records.subjects import FileName
from witnesses.sources.layout import CONFIG, INDEX, WEIGHTS
from witnesses.sources.pinned import PinnedFiles


class _Index(msgspec.Struct):
    weight_map: dict[str, FileName]


def read_config(files: PinnedFiles) -> Architecture:
    table = files.json(CONFIG)
    with reading(files.folder / CONFIG):
        kind = str(table.get("model_type"))
        if kind not in ARCHITECTURES:
            raise BadInput(f"`model_type` {kind!r} is not supported, only {', '.join(sorted(ARCHITECTURES))}")
        return ARCHITECTURES[kind].parse(table)


def read_index(files: PinnedFiles) -> dict[str, str] | None:
    """The shard of each tensor, or None if the checkpoint is a single file."""
    if INDEX not in files.digests:
        return None
    table = files.json(INDEX)
    with reading(files.folder / INDEX):
        return msgspec.convert(table, _Index).weight_map


def read_network(files: PinnedFiles, adapter_files: PinnedFiles | None = None) -> Network:
    """The network of a checkpoint. Every stored tensor is used or refused."""
    architecture, index = read_config(files), read_index(files)
    tensors = Tensors.single(files, WEIGHTS) if index is None else Tensors.sharded(files, index)
    tensors.add_root(architecture.root)
    adapter = Adapter(adapter_files) if adapter_files else None
    network = architecture.build(Module(tensors, adapter))
    tensors.finish()
    if adapter:
        adapter.finish(architecture.tables)
    return network
