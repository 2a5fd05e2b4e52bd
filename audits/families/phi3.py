"""Phi-3 and Phi-4: Mistral with fused projections, and a rotation that may be partial."""

from audits.checkpoint import rotary
from audits.families import llama, mistral
from audits.network import activations
from audits.network.layers import Attention, Branch, Mlp


class Family(mistral.Family):
    DEFAULTS = {
        **llama.Family.DEFAULTS,
        "vocab_size": 32064,
        "hidden_size": 3072,
        "intermediate_size": 8192,
        "max_position_embeddings": 4096,
        "original_max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5,
    }
    # Published configs name remote code, which the library runs only if it is told to.
    ONLY = {key: only for key, only in llama.Family.ONLY.items() if key != "auto_map"} | {
        "layer_types": (None,)
    }
    ROTARY = rotary.Spelling(share=1.0, types=("default", "longrope"))

    def attention(self, layer: int) -> Attention:
        wide, narrow = self.heads * self.size, self.groups * self.size
        fused = self.projection(layer, "self_attn.qkv_proj", wide + 2 * narrow, self.hidden)
        key, value = (fused.part(range(start, start + narrow)) for start in (wide, wide + narrow))
        out = self.projection(layer, self.OUT, self.hidden, wide)
        return self.attending(layer, fused.part(range(wide)), key, value, out)

    def mlp(self, layer: int) -> Branch:
        inner = self.config.count("intermediate_size")
        fused = self.projection(layer, "mlp.gate_up_proj", 2 * inner, self.hidden)
        gate, up = fused.part(range(inner)), fused.part(range(inner, 2 * inner))
        down = self.projection(layer, "mlp.down_proj", self.hidden, inner)
        return Branch(Mlp(activations.named(self.config[self.ACTIVATION]), gate, up, down))
