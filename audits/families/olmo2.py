"""OLMo-2: the norms follow the blocks' bodies, and the whole vectors of queries and keys."""

from dataclasses import replace

from audits.families import llama
from audits.network.layers import Attention, Block, Branch


class Family(llama.Family):
    DEFAULTS = {**llama.Family.DEFAULTS, "vocab_size": 50304, "rms_norm_eps": 1e-5}

    def biased(self, projection: str) -> bool:
        return projection.startswith("self_attn.") and super().biased(projection)

    def attention(self, layer: int) -> Attention:
        query_norm = self.norm(f"layers.{layer}.self_attn.q_norm", self.heads * self.size)
        key_norm = self.norm(f"layers.{layer}.self_attn.k_norm", self.groups * self.size)
        return replace(super().attention(layer), query_norm=query_norm, key_norm=key_norm)

    def blocks(self, layer: int) -> list[Block]:
        first = self.norm(f"layers.{layer}.post_attention_layernorm")
        second = self.norm(f"layers.{layer}.post_feedforward_layernorm")
        attention, mlp = Branch(self.attention(layer)), self.mlp(layer)
        return [Block(layer, None, [attention], after=first), Block(layer, None, [mlp], after=second)]
