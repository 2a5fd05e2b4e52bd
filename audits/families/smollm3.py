"""SmolLM3: Llama with no rotation in some layers, which may have a sliding window instead."""

from audits.checkpoint.rotary import Spelling
from audits.families import llama
from audits.network.layers import Rotary


class Family(llama.Family):
    DEFAULTS = {
        **llama.Family.DEFAULTS,
        "vocab_size": 128256,
        "hidden_size": 2048,
        "num_hidden_layers": 36,
        "num_attention_heads": 16,
        "num_key_value_heads": 4,
        "max_position_embeddings": 32768,
        "no_rope_layer_interval": 4,
        "tie_word_embeddings": True,
    }
    ROTARY = Spelling(theta=2e6)

    def rotary(self, layer: int) -> Rotary | None:
        if self.config.has("no_rope_layers"):  # which holds 1 for a layer that does rotate
            turns = self.config.item("no_rope_layers", layer)
        else:
            turns = (layer + 1) % self.config.count("no_rope_layer_interval")
        return super().rotary(layer) if turns else None

    def span(self, layer: int) -> int | None:
        wanted = self.config.flag("use_sliding_window") and self.config.has("sliding_window")
        return self.sliding(layer, wanted and not self.rotary(layer))
