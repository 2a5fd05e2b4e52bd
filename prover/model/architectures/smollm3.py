"""SmolLM3: Llama, with some layers that do not rotate."""

from dataclasses import replace
from typing import ClassVar

from prover.model.architectures.llama import Llama
from prover.model.network import Heads
from prover.model.options import Size
from prover.runtime.errors import BadInput


class SmolLM3(Llama, frozen=True, kw_only=True):
    vocab_size: Size = 128256
    hidden_size: Size = 2048
    num_hidden_layers: Size = 36
    num_attention_heads: Size = 16
    num_key_value_heads: Size | None = 4
    max_position_embeddings: Size = 32768
    tie_word_embeddings: bool = True
    use_sliding_window: bool = False
    no_rope_layers: list[int] | None = None  # despite the name, 1 marks a layer that rotates
    no_rope_layer_interval: Size = 4

    model_type: ClassVar = "smollm3"
    masks: ClassVar = True
    rope_defaults: ClassVar = {"rope_theta": 2e6}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.no_rope_layers is not None and len(self.no_rope_layers) < self.num_hidden_layers:
            raise BadInput("`no_rope_layers` must have one entry for each layer")

    def rotates(self, layer: int) -> bool:
        marks = self.no_rope_layers
        return bool(marks[layer] if marks else (layer + 1) % self.no_rope_layer_interval)

    def slides(self, layer: int) -> bool:
        return self.use_sliding_window and not self.rotates(layer)

    def heads(self, layer: int) -> Heads:
        heads = super().heads(layer)
        return heads if self.rotates(layer) else replace(heads, rotary=None)
