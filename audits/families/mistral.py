"""Mistral: Llama without biases, and with one sliding window for all layers."""

from audits.families import llama


class Family(llama.Family):
    DEFAULTS = {
        **llama.Family.DEFAULTS,
        "intermediate_size": 14336,
        "num_key_value_heads": 8,
        "max_position_embeddings": 131072,
        "sliding_window": 4096,
    }
    ONLY = {**llama.Family.ONLY, "layer_types": ()}  # with that key, the library loads another family

    def biased(self, projection: str) -> bool:
        return False

    def span(self, layer: int) -> int | None:
        return self.config.count("sliding_window") if self.config.has("sliding_window") else None
