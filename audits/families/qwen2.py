"""Qwen2: biases on the queries, keys and values, and a sliding window that must be switched on."""

from audits.families import llama


class Family(llama.Family):
    DEFAULTS = {
        **llama.Family.DEFAULTS,
        "vocab_size": 151936,
        "intermediate_size": 22016,
        "num_key_value_heads": 32,
        "max_position_embeddings": 32768,
        "sliding_window": 4096,
        "max_window_layers": 28,
    }

    def biased(self, projection: str) -> bool:
        return projection in ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")

    def span(self, layer: int) -> int | None:
        wanted = self.config.flag("use_sliding_window") and self.config.has("sliding_window")
        return self.sliding(layer, layer >= self.config.real("max_window_layers")) if wanted else None
