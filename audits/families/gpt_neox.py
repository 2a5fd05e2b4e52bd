"""GPT-NeoX and Pythia: attention and the MLP side by side, and one projection that is laid out by head."""

from dataclasses import replace

from audits.checkpoint import rotary
from audits.checkpoint.reader import Reader
from audits.network import activations
from audits.network.layers import Block, Branch, Linear, Mlp, Rotary
from audits.outcomes.failures import require


class Family(Reader):
    ROOT, TABLES, HEADS, FINAL_NORM = "gpt_neox.", ("embed_in",), ("embed_out", "lm_head"), "final_layer_norm"
    EPSILON, CENTERED = "layer_norm_eps", True
    DEFAULTS = {
        "vocab_size": 50432,
        "hidden_size": 6144,
        "intermediate_size": 24576,
        "num_hidden_layers": 44,
        "num_attention_heads": 64,
        "max_position_embeddings": 2048,
        "layer_norm_eps": 1e-5,
        "hidden_act": "gelu",
        "use_parallel_residual": True,
        "attention_bias": True,
    }
    ONLY = {
        **Reader.ONLY,
        **rotary.UNSET,
        "hidden_act": ("gelu", "gelu_new", "gelu_pytorch_tanh", "gelu_fast"),
    }
    ROTARY = rotary.Spelling(share=0.25, theta_key="rotary_emb_base", share_key="rotary_pct")

    def rotary(self, layer: int) -> Rotary:
        config = self.config
        require(config.count("head_dim", self.size) == self.size, "head_dim is not the size of a head")
        found = self.ROTARY.read(config, self.size, self.length)
        # The library ignores these two here, though other tools heed them.
        if config.has(rotary.THETA):
            require(config.real(rotary.THETA) == found.theta, f"there are two values of {rotary.THETA}")
        if config.has(rotary.SHARE):
            turned = int(self.size * float(config.positive(rotary.SHARE)))
            require(turned == 2 * found.pairs, f"there are two values of {rotary.SHARE}")
        return found

    def blocks(self, layer: int) -> list[Block]:
        def linear(name: str, outputs: int, inputs: int) -> Linear:
            biased = name.startswith("mlp.") or self.config.flag("attention_bias")
            return self.linear(f"layers.{layer}.{name}", outputs, inputs, biased)

        d, size, inner = self.hidden, self.size, self.config.count("intermediate_size")
        fused = linear("attention.query_key_value", 3 * d, d)
        query, key, value = (
            fused.part(tuple(j for j in range(3 * d) if j // size % 3 == i)) for i in range(3)
        )
        attention = self.attending(layer, query, key, value, linear("attention.dense", d, d))
        gate, down = linear("mlp.dense_h_to_4h", inner, d), linear("mlp.dense_4h_to_h", d, inner)
        mlp = Mlp(activations.named(self.config["hidden_act"]), gate, None, down)
        first, second = (self.norm(f"layers.{layer}.{x}_layernorm") for x in ("input", "post_attention"))
        if not self.config.flag("use_parallel_residual"):
            return [Block(layer, first, [Branch(attention)]), Block(layer, second, [Branch(mlp)])]
        return [
            Block(layer, replace(first, gain=None), [Branch(attention, first.gain), Branch(mlp, second.gain)])
        ]
