"""Assembles each architecture of docs/map.md from its tensors, and explains every one of them."""

import re
from dataclasses import replace
from pathlib import Path

from audits.checkpoint.adapter import Adapter
from audits.checkpoint.config import Config, read_config
from audits.checkpoint.sources import read_json
from audits.checkpoint.tensors import Shelf, Tensor, read_checkpoint
from audits.failures import require, within
from audits.network.forward import Network
from audits.network.layers import Attention, Block, Linear, Mlp, Norm
from audits.subjects import CONFIG, check_steering
from witnesses.subjects import LanguageModel

# Old checkpoints store these masks and tables, which the transformers library recomputes.
BUFFERS = re.compile(r".*\.(rotary_emb\.inv_freq|attn\.bias|attn\.masked_bias)")


def read_network(
    subject: LanguageModel, folder: Path, adapter_folder: Path | None, length: int = 0
) -> Network:
    """The network, for the subject's map and for any sequence of up to `length` positions."""
    with within(CONFIG):
        config = read_config(read_json(folder / CONFIG), max(length, len(subject.token_ids) + subject.window))
    require(config.vocabulary > 1, "the vocabulary has one row")
    check_steering(subject, config.hidden)
    for steering in subject.steering:
        require(steering.layer < config.layers, f"there is no layer {steering.layer} to steer")
    shelf = Shelf({name: t for name, t in read_checkpoint(folder).items() if not BUFFERS.fullmatch(name)})
    adapter = Adapter(adapter_folder, "h" if config.kind == "gpt2" else "layers") if adapter_folder else None
    parts = _Parts(config, shelf, adapter)
    gpt2 = config.kind == "gpt2"

    blocks: list[Block] = []
    for layer in range(config.layers):
        attention, mlp = parts.gpt2_layer(layer) if gpt2 else parts.rotating_layer(layer)
        blocks += attention, replace(mlp, steering=[s for s in subject.steering if s.layer == layer])
    embedding = parts.take("wte.weight" if gpt2 else "embed_tokens.weight", config.vocabulary, config.hidden)
    positions = parts.take("wpe.weight", config.positions, config.hidden) if gpt2 else None
    final_norm = parts.norm("ln_f" if gpt2 else "norm", config.hidden)
    output = embedding
    if not config.tied or "lm_head.weight" in shelf.tensors:
        output = shelf.take("lm_head.weight", config.vocabulary, config.hidden)
    network = Network(subject, embedding, positions, blocks, final_norm, embedding if config.tied else output)
    if config.tied and output is not embedding:
        same = all((output.read(rows) == embedding.read(rows)).all() for rows in network.vocabulary_slices())
        require(same, "lm_head.weight differs from the embedding that it is tied to")
    shelf.require_empty()
    if adapter:
        adapter.shelf.require_empty()
    return network


class _Parts:
    def __init__(self, config: Config, shelf: Shelf, adapter: Adapter | None) -> None:
        self.config, self.shelf, self.adapter = config, shelf, adapter
        self.root = "transformer." if config.kind == "gpt2" else "model."
        self.stored_root = self.root if any(name.startswith(self.root) for name in shelf.tensors) else ""

    def take(self, name: str, *shape: int, transposed: bool = False) -> Tensor:
        return self.shelf.take(self.stored_root + name, *shape, transposed=transposed)

    def norm(self, name: str, size: int) -> Norm:
        bias = self.take(f"{name}.bias", size) if self.config.kind == "gpt2" else None
        return Norm(self.take(f"{name}.weight", size), bias, self.config.epsilon)

    def linear(self, name: str, layer: int, outputs: int, inputs: int, biased: bool) -> Linear:
        weight = self.take(f"{name}.weight", outputs, inputs, transposed=self.config.kind == "gpt2")
        lora = self.adapter.take(self.root + name, layer, outputs, inputs) if self.adapter else None
        return Linear(weight, self.take(f"{name}.bias", outputs) if biased else None, lora)

    def rotating_layer(self, layer: int) -> tuple[Block, Block]:
        c, at = self.config, f"layers.{layer}"
        wide, narrow = c.heads * c.head_size, c.groups * c.head_size
        query, key, value = (
            self.linear(
                f"{at}.self_attn.{p}_proj", layer, size, c.hidden, c.attention_bias or c.kind == "qwen2"
            )
            for p, size in (("q", wide), ("k", narrow), ("v", narrow))
        )
        out = self.linear(f"{at}.self_attn.o_proj", layer, c.hidden, wide, c.attention_bias)
        attention = Attention(query, key, value, out, c.heads, c.groups, c.head_size, c.rotary)
        gate, up = (
            self.linear(f"{at}.mlp.{p}_proj", layer, c.inner, c.hidden, c.mlp_bias) for p in ("gate", "up")
        )
        mlp = Mlp(gate, up, self.linear(f"{at}.mlp.down_proj", layer, c.hidden, c.inner, c.mlp_bias))
        middle = self.norm(f"{at}.post_attention_layernorm", c.hidden)
        if c.kind != "olmo2":
            return Block(self.norm(f"{at}.input_layernorm", c.hidden), attention, None), Block(
                middle, mlp, None
            )
        query_norm, key_norm = (
            self.norm(f"{at}.self_attn.q_norm", wide),
            self.norm(f"{at}.self_attn.k_norm", narrow),
        )
        attention = replace(attention, query_norm=query_norm, key_norm=key_norm)
        last = self.norm(f"{at}.post_feedforward_layernorm", c.hidden)
        return Block(None, attention, middle), Block(None, mlp, last)

    def gpt2_layer(self, layer: int) -> tuple[Block, Block]:
        c, at, d = self.config, f"h.{layer}", self.config.hidden
        fused = self.linear(f"{at}.attn.c_attn", layer, 3 * d, d, True)
        query, key, value = (fused.part(i * d, (i + 1) * d) for i in range(3))
        out = self.linear(f"{at}.attn.c_proj", layer, d, d, True)
        attention = Attention(query, key, value, out, c.heads, c.groups, c.head_size, None)
        gate = self.linear(f"{at}.mlp.c_fc", layer, c.inner, d, True)
        mlp = Mlp(gate, None, self.linear(f"{at}.mlp.c_proj", layer, d, c.inner, True))
        return Block(self.norm(f"{at}.ln_1", d), attention, None), Block(
            self.norm(f"{at}.ln_2", d), mlp, None
        )
