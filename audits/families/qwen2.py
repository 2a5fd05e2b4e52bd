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
        config = self.config
        if not (config.flag("use_sliding_window") and config.has("sliding_window")):
            return None
        return (
            config.count("sliding_window")
            if self.slides(layer, layer >= config.real("max_window_layers"))
            else None
        )
