"""OPT and Galactica: learned positions, norms before the bodies or after the sums, narrow embeddings."""

from typing import Any

from gmpy2 import mpq

from audits.checkpoint.reader import Reader
from audits.network import activations
from audits.network.layers import Block, Branch, Gain, Linear, Mlp, Norm
from audits.network.tensors import Tensor
from audits.outcomes.failures import require

EPSILON = mpq(1e-5)  # torch's default, since the config has none
OFFSET = 2  # the row of position 0


class Family(Reader):
    TABLES = "decoder.embed_tokens", "decoder.embed_positions"
    DEFAULTS = {
        "vocab_size": 50272,
        "hidden_size": 768,
        "ffn_dim": 3072,
        "num_hidden_layers": 12,
        "num_attention_heads": 12,
        "max_position_embeddings": 2048,
        "activation_function": "relu",
        "do_layer_norm_before": True,
        "enable_bias": True,
        "layer_norm_elementwise_affine": True,
        "tie_word_embeddings": True,
    }
    ONLY = {**Reader.ONLY, "activation_function": ("relu", "gelu")}

    def norm(self, name: str, size: int | None = None) -> Norm:
        if not self.config.flag("layer_norm_elementwise_affine"):
            return Norm(self.hidden, EPSILON, True, None)
        weight, bias = (self.take(f"{name}.{part}", self.hidden) for part in ("weight", "bias"))
        return Norm(self.hidden, EPSILON, True, Gain(weight, bias, 0))

    def blocks(self, layer: int) -> list[Block]:
        d, inner, at = self.hidden, self.config.count("ffn_dim"), f"decoder.layers.{layer}"

        def linear(name: str, outputs: int, inputs: int) -> Linear:
            return self.linear(f"{at}.{name}", outputs, inputs, self.config.flag("enable_bias"))

        attention = self.attending(
            layer, *(linear(f"self_attn.{x}_proj", d, d) for x in ("q", "k", "v", "out"))
        )
        activation = activations.named(self.config["activation_function"])
        mlp = Mlp(activation, linear("fc1", inner, d), None, linear("fc2", d, inner))
        first, second = (self.norm(f"{at}.{name}_layer_norm") for name in ("self_attn", "final"))
        if self.config.flag("do_layer_norm_before"):
            return [Block(layer, first, [Branch(attention)]), Block(layer, second, [Branch(mlp)])]
        return [
            Block(layer, None, [Branch(attention)], closing=first),
            Block(layer, None, [Branch(mlp)], closing=second),
        ]

    def tables(self) -> tuple[Tensor, Linear]:
        self.width = self.config.count("word_embed_proj_dim", self.hidden)
        return super().tables()

    def ends(self) -> dict[str, Any]:
        context = self.config.count("max_position_embeddings")
        require(self.length <= context, "the sequence exceeds max_position_embeddings")
        positions = self.take(f"{self.TABLES[1]}.weight", OFFSET + context, self.hidden)
        ends: dict[str, Any] = {
            "positions": positions.part(range(OFFSET, OFFSET + context)),
            "final_norm": None,
        }
        if self.config.flag("do_layer_norm_before") and not self.config.flag("_remove_final_layer_norm"):
            ends["final_norm"] = self.norm("decoder.final_layer_norm")
        if self.width != self.hidden:
            ends["project_in"] = self.linear("decoder.project_in", self.hidden, self.width, biased=False)
            ends["project_out"] = self.linear("decoder.project_out", self.width, self.hidden, biased=False)
        return ends
