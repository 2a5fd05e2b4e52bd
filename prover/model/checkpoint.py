"""A folder in Hugging Face's layout, read as a network."""

from pathlib import Path

import msgspec

from prover.errors import BadInput
from prover.model.architectures import ARCHITECTURES, Architecture
from prover.model.lora import Adapter
from prover.model.network import Network
from prover.model.reading import read_json, reading
from prover.model.tensors import Tensors
from witnesses.subjects import FileName

CONFIG, WEIGHTS, INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"


class _Index(msgspec.Struct):
    weight_map: dict[str, FileName]


def read_config(folder: Path) -> Architecture:
    with reading(folder / CONFIG):
        table = read_json(folder / CONFIG)
        kind = str(table.get("model_type"))
        if kind not in ARCHITECTURES:
            raise BadInput(f"`model_type` {kind} is not supported, only {', '.join(ARCHITECTURES)}")
        return ARCHITECTURES[kind].parse(table)


def read_index(folder: Path) -> dict[str, str] | None:
    """The shard of each tensor, or None if the checkpoint is a single file."""
    if not (folder / INDEX).exists():
        return None
    with reading(folder / INDEX):
        return msgspec.convert(read_json(folder / INDEX), _Index).weight_map


def read_network(folder: Path, adapter_folder: Path | None = None) -> Network:
    """The network of a checkpoint. Every stored tensor and every option is used, inert or refused."""
    architecture, index = read_config(folder), read_index(folder)
    tensors = Tensors.single(folder / WEIGHTS) if index is None else Tensors.sharded(folder, index)
    adapter = Adapter(adapter_folder) if adapter_folder else None
    network = architecture.build(tensors, adapter)
    tensors.finish()
    if adapter:
        adapter.tensors.finish()
    return network
