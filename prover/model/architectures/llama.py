"""Llama 2 and 3, and SmolLM2."""

from typing import ClassVar

from prover.model.architectures.decoder import LlamaLayout


class Llama(LlamaLayout, frozen=True, kw_only=True):
    attention_bias: bool = False
    mlp_bias: bool = False

    model_type: ClassVar = "llama"
