"""One file for each `model_type` of docs/map.md: its options, and which tensors make its layers."""

from dataclasses import replace

from audits.checkpoint.adapter import Adapter
from audits.checkpoint.architectures.base import HEAD, Architecture, Parts
from audits.checkpoint.architectures.gpt2 import Gpt2
from audits.checkpoint.architectures.llama import Llama
from audits.checkpoint.architectures.olmo2 import Olmo2
from audits.checkpoint.architectures.qwen2 import Qwen2
from audits.checkpoint.sources import Departures
from audits.checkpoint.tensors import read_checkpoint
from audits.failures import require, within
from audits.network.forward import Network
from audits.network.layers import Block
from audits.subjects import check_steering
from witnesses.records.subjects import LanguageModel
from witnesses.sources.layout import CONFIG
from witnesses.sources.pinned import PinnedFiles

ARCHITECTURES: dict[str, type[Architecture]] = {"llama": Llama, "qwen2": Qwen2, "olmo2": Olmo2, "gpt2": Gpt2}


def read_network(
    subject: LanguageModel,
    files: PinnedFiles,
    adapter_files: PinnedFiles | None,
    departures: Departures,
    length: int = 0,
) -> Network:
    """The network, for the subject's map and for any sequence of up to `length` positions."""
    table = files.json(CONFIG)
    with within(CONFIG):
        kind = str(table.get("model_type"))
        require(kind in ARCHITECTURES, f"model_type {kind!r:.200} is not supported")
        model = ARCHITECTURES[kind](table)
        model.check_length(max(length, len(subject.token_ids) + subject.window))
    check_steering(subject, model.hidden)
    for steering in subject.steering:
        require(steering.layer < model.layers, f"there is no layer {steering.layer} to steer")
    adapter = Adapter(adapter_files, departures) if adapter_files else None
    parts = Parts(model.ROOT, read_checkpoint(files, departures), adapter)

    blocks: list[Block] = []
    for layer in range(model.layers):
        attention, mlp = model.layer(parts, layer)
        blocks += attention, replace(mlp, steering=[s for s in subject.steering if s.layer == layer])
    names = [f"{parts.stored_root}{model.TABLES[0]}.weight", f"{HEAD}.weight"]
    if model.tied:  # either of the two may be stored, or both
        names = [name for name in names if name in parts.shelf.tensors] or names
    tables = [parts.shelf.take(name, model.vocabulary, model.hidden) for name in names]
    embedding, head = tables[0], tables[-1]
    output = embedding if model.tied else head
    network = Network(subject, embedding, model.positions(parts), blocks, model.final_norm(parts), output)
    if head is not output:
        same = all((head.read(rows) == embedding.read(rows)).all() for rows in network.vocabulary_slices())
        require(same, f"{head.name} differs from the embedding that it is tied to")
    parts.shelf.require_empty()
    if adapter:
        adapter.require_empty([HEAD, *(model.ROOT + name for name in model.TABLES)])
    return network
