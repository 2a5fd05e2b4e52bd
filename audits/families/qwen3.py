"""Qwen3: Qwen2 with a norm on each head of the queries and keys."""

from dataclasses import replace

from audits.families import qwen2
from audits.network.layers import Attention


class Family(qwen2.Family):
    DEFAULTS = {**qwen2.Family.DEFAULTS, "head_dim": 128}

    def biased(self, projection: str) -> bool:
        return projection.startswith("self_attn.") and self.config.flag("attention_bias")

    def attention(self, layer: int) -> Attention:
        query_norm, key_norm = (self.norm(f"layers.{layer}.self_attn.{x}_norm", self.size) for x in "qk")
        return replace(super().attention(layer), query_norm=query_norm, key_norm=key_norm)
