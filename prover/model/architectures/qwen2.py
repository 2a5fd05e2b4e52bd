"""Qwen2 and Qwen2.5."""

from typing import ClassVar, Literal

from prover.model.architectures.llama import LlamaLayout
from prover.model.options import Size


class Qwen2(LlamaLayout, frozen=True, kw_only=True):
    num_key_value_heads: Size | None = 32
    max_position_embeddings: Size = 32768
    use_sliding_window: bool = False
    sliding_window: Size | None = 4096
    max_window_layers: int = 28
    layer_types: list[Literal["full_attention", "sliding_attention"]] | None = None

    fixed: ClassVar = LlamaLayout.fixed | {
        "architectures": (["Qwen2ForCausalLM"], None),
        "use_mrope": (False,),
    }

    def has_bias(self, projection: str) -> bool:
        return projection in ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")

    def max_positions(self) -> int:
        """A sliding window hides nothing from a sequence that fits in it."""
        slides = self.max_window_layers < self.num_hidden_layers
        if self.layer_types is not None:
            slides = "sliding_attention" in self.layer_types
        if slides and self.use_sliding_window and self.sliding_window:
            return min(self.sliding_window, self.max_position_embeddings)
        return self.max_position_embeddings
