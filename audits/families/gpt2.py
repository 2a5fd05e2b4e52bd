"""GPT-2. It stores its weights transposed, and the queries, keys and values as one projection."""

from typing import Any

from audits.checkpoint.reader import Reader
from audits.network import activations
from audits.network.layers import Block, Branch, Linear, Mlp
from audits.outcomes.failures import require


class Family(Reader):
    ROOT, TABLES, FINAL_NORM = "transformer.", ("wte", "wpe"), "ln_f"
    EPSILON, CENTERED = "layer_norm_epsilon", True
    ALIASES = {
        "n_embd": "hidden_size",
        "n_layer": "num_hidden_layers",
        "n_head": "num_attention_heads",
        "max_position_embeddings": "n_positions",
    }
    DEFAULTS = {
        "vocab_size": 50257,
        "hidden_size": 768,
        "num_hidden_layers": 12,
        "num_attention_heads": 12,
        "n_positions": 1024,
        "layer_norm_epsilon": 1e-5,
        "tie_word_embeddings": True,
    }
    ONLY = {
        **Reader.ONLY,
        "activation_function": ("gelu_new", "gelu_pytorch_tanh"),
        "add_cross_attention": (False,),
        "scale_attn_weights": (True,),
        "scale_attn_by_inverse_layer_idx": (False,),
    }

    def blocks(self, layer: int) -> list[Block]:
        def linear(name: str, outputs: int, inputs: int) -> Linear:
            return self.linear(f"h.{layer}.{name}", outputs, inputs, biased=True, transposed=True)

        d, inner = self.hidden, self.config.count("n_inner", 4 * self.hidden)
        fused = linear("attn.c_attn", 3 * d, d)
        query, key, value = (fused.part(range(i * d, (i + 1) * d)) for i in range(3))
        attention = self.attending(layer, query, key, value, linear("attn.c_proj", d, d))
        gate, down = linear("mlp.c_fc", inner, d), linear("mlp.c_proj", d, inner)
        mlp = Mlp(activations.named("gelu_new"), gate, None, down)
        first, second = (self.norm(f"h.{layer}.ln_{number}") for number in (1, 2))
        return [Block(layer, first, [Branch(attention)]), Block(layer, second, [Branch(mlp)])]

    def ends(self) -> dict[str, Any]:
        context = self.config.count("n_positions")
        require(self.length <= context, "the sequence exceeds n_positions")
        return super().ends() | {"positions": self.take("wpe.weight", context, self.hidden)}
