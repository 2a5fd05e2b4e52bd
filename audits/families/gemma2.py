"""Gemma 2: norms before and after each body, scaled embeddings, and caps on the scores and the logits."""

from dataclasses import replace
from typing import Any

from audits.checkpoint import rotary
from audits.checkpoint.reader import Reader
from audits.families import llama
from audits.network.caps import Cap
from audits.network.layers import Attention, Block, Branch


class Family(llama.Family):
    LIFT, ACTIVATION = 1, "hidden_activation"
    DEFAULTS = {
        "vocab_size": 256000,
        "hidden_size": 2304,
        "intermediate_size": 9216,
        "num_hidden_layers": 26,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "max_position_embeddings": 8192,
        "rms_norm_eps": 1e-6,
        "hidden_activation": "gelu_pytorch_tanh",
        "tie_word_embeddings": True,
        "query_pre_attn_scalar": 256,
        "sliding_window": 4096,
        "attn_logit_softcapping": 50.0,
        "final_logit_softcapping": 30.0,
    }
    ONLY = {
        **Reader.ONLY,
        **rotary.UNSET,
        "hidden_activation": ("gelu_pytorch_tanh", "gelu_new"),
        "use_bidirectional_attention": (None, False),
    }

    def biased(self, projection: str) -> bool:
        return projection.startswith("self_attn.") and super().biased(projection)

    def period(self) -> int:
        """Without `layer_types`, the last of every so many layers sees all positions."""
        return 2

    def span(self, layer: int) -> int | None:
        return self.sliding(layer, (layer + 1) % self.period() > 0)

    def cap(self, key: str) -> Cap | None:
        return Cap(self.config.positive(key)) if self.config.has(key) else None

    def attention(self, layer: int) -> Attention:
        divisor, cap = self.config.positive("query_pre_attn_scalar"), self.cap("attn_logit_softcapping")
        return replace(super().attention(layer), divisor=divisor, cap=cap)

    def blocks(self, layer: int) -> list[Block]:
        names = "input", "post_attention", "pre_feedforward", "post_feedforward"
        norms = [self.norm(f"layers.{layer}.{name}_layernorm") for name in names]
        return [
            Block(layer, norms[0], [Branch(self.attention(layer))], norms[1]),
            Block(layer, norms[2], [self.mlp(layer)], norms[3]),
        ]

    def ends(self) -> dict[str, Any]:
        return super().ends() | {"stretch": self.hidden, "cap": self.cap("final_logit_softcapping")}
