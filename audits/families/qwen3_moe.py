"""Qwen3-MoE: Qwen3 with a mixture of experts in some or all layers, and one sliding window for all."""

from audits.checkpoint.experts import read_experts, refuse_adapter
from audits.families import llama, qwen3
from audits.network.layers import Branch
from audits.outcomes.failures import require


class Family(qwen3.Family):
    ALIASES = {"num_local_experts": "num_experts"}
    DEFAULTS = {
        **llama.Family.DEFAULTS,
        "vocab_size": 151936,
        "hidden_size": 2048,
        "intermediate_size": 6144,
        "num_hidden_layers": 24,
        "num_key_value_heads": 4,
        "max_position_embeddings": 32768,
        "sliding_window": 4096,
        "decoder_sparse_step": 1,
        "moe_intermediate_size": 768,
        "num_experts": 128,
        "num_experts_per_tok": 8,
    }
    ONLY = {**qwen3.Family.ONLY, "layer_types": (None,)}

    def span(self, layer: int) -> int | None:
        wanted = self.config.flag("use_sliding_window") and self.config.has("sliding_window")
        return self.config.count("sliding_window") if wanted else None

    def mlp(self, layer: int) -> Branch:
        refuse_adapter(self, layer)
        dense = self.config.get("mlp_only_layers") or []
        require(isinstance(dense, list), "mlp_only_layers is not a list")
        if layer in dense or (layer + 1) % self.config.count("decoder_sparse_step"):
            return super().mlp(layer)
        return Branch(read_experts(self, layer, self.config.count("moe_intermediate_size")))
