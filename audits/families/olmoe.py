"""OLMoE: Llama's blocks, with OLMo-2's attention and a mixture of experts in every layer."""

from audits.checkpoint.experts import read_experts, refuse_adapter
from audits.families import llama, olmo2
from audits.network.layers import Branch


class Family(olmo2.Family):
    ALIASES = {"num_local_experts": "num_experts"}
    DEFAULTS = {
        **olmo2.Family.DEFAULTS,
        "hidden_size": 2048,
        "intermediate_size": 2048,
        "num_hidden_layers": 16,
        "num_attention_heads": 16,
        "max_position_embeddings": 4096,
        "num_experts": 64,
        "num_experts_per_tok": 8,
    }
    ONLY = {**olmo2.Family.ONLY, "clip_qkv": (None,)}

    blocks = llama.Family.blocks

    def mlp(self, layer: int) -> Branch:
        refuse_adapter(self, layer)
        return Branch(read_experts(self, layer, self.config.count("intermediate_size")))
