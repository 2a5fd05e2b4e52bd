"""Mistral: Llama without biases, and with one sliding window for all layers."""

from typing import ClassVar

from prover.model.architectures.decoder import LlamaLayout
from prover.model.options import Size


class Mistral(LlamaLayout, frozen=True, kw_only=True):
    intermediate_size: Size = 14336
    num_key_value_heads: Size | None = 8
    max_position_embeddings: Size = 131072
    sliding_window: Size | None = 4096

    model_type: ClassVar = "mistral"
    masks: ClassVar = True
    fixed: ClassVar = LlamaLayout.fixed | {"layer_types": ()}  # with this key, transformers loads Ministral
