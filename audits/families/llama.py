"""Llama, whose layout most other families vary."""

from audits.checkpoint import rotary
from audits.checkpoint.reader import Reader
from audits.network import activations
from audits.network.layers import Attention, Block, Branch, Linear, Mlp, Rotary
from audits.outcomes.failures import require


class Family(Reader):
    DEFAULTS = {
        "vocab_size": 32000,
        "hidden_size": 4096,
        "intermediate_size": 11008,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "max_position_embeddings": 2048,
        "rms_norm_eps": 1e-6,
        "hidden_act": "silu",
    }
    ONLY = {**Reader.ONLY, **rotary.UNSET, "hidden_act": ("silu", "swish")}
    ACTIVATION = "hidden_act"  # its key
    OUT = "self_attn.o_proj"
    ROTARY = rotary.Spelling()

    def head_shape(self) -> tuple[int, int]:
        groups = self.config.count("num_key_value_heads", self.heads)
        require(self.heads % groups == 0, "num_key_value_heads does not divide num_attention_heads")
        return groups, self.config.count("head_dim", self.hidden // self.heads)

    def rotary(self, layer: int) -> Rotary | None:
        return self.ROTARY.read(self.config, self.size, self.length)

    def biased(self, projection: str) -> bool:
        return self.config.flag("mlp_bias" if projection.startswith("mlp.") else "attention_bias")

    def projection(self, layer: int, name: str, outputs: int, inputs: int) -> Linear:
        return self.linear(f"layers.{layer}.{name}", outputs, inputs, self.biased(name))

    def attention(self, layer: int) -> Attention:
        wide, narrow = self.heads * self.size, self.groups * self.size
        query = self.projection(layer, "self_attn.q_proj", wide, self.hidden)
        key, value = (self.projection(layer, f"self_attn.{x}_proj", narrow, self.hidden) for x in "kv")
        return self.attending(layer, query, key, value, self.projection(layer, self.OUT, self.hidden, wide))

    def mlp(self, layer: int) -> Branch:
        inner = self.config.count("intermediate_size")
        gate, up = (self.projection(layer, f"mlp.{x}_proj", inner, self.hidden) for x in ("gate", "up"))
        down = self.projection(layer, "mlp.down_proj", self.hidden, inner)
        return Branch(Mlp(activations.named(self.config[self.ACTIVATION]), gate, up, down))

    def blocks(self, layer: int) -> list[Block]:
        first, second = (self.norm(f"layers.{layer}.{x}_layernorm") for x in ("input", "post_attention"))
        return [Block(layer, first, [Branch(self.attention(layer))]), Block(layer, second, [self.mlp(layer)])]
