"""Qwen2 and Qwen2.5."""

from typing import ClassVar

from prover.model.architectures.decoder import LlamaLayout
from prover.model.options import Size


class QwenLayout(LlamaLayout, frozen=True, kw_only=True):
    vocab_size: Size = 151936
    intermediate_size: Size = 22016
    num_key_value_heads: Size | None = 32
    max_position_embeddings: Size = 32768
    use_sliding_window: bool = False
    sliding_window: Size | None = 4096
    max_window_layers: int = 28

    masks: ClassVar = True

    def slides(self, layer: int) -> bool:
        return layer >= self.max_window_layers

    def lookback(self, layer: int) -> int | None:
        return super().lookback(layer) if self.use_sliding_window else None


class Qwen2(QwenLayout, frozen=True, kw_only=True):
    model_type: ClassVar = "qwen2"

    def has_bias(self, part: str) -> bool:
        return part == "qkv"
