"""Phi-1 to Phi-2: attention and a plain MLP side by side after one LayerNorm, and biases everywhere."""

from dataclasses import replace

from audits.checkpoint import rotary
from audits.families import llama
from audits.network import activations
from audits.network.layers import Block, Branch, Linear, Mlp
from audits.network.tensors import Tensor


class Family(llama.Family):
    FINAL_NORM, EPSILON, CENTERED, OUT = "final_layernorm", "layer_norm_eps", True, "self_attn.dense"
    DEFAULTS = {
        "vocab_size": 51200,
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 24,
        "num_attention_heads": 32,
        "max_position_embeddings": 2048,
        "layer_norm_eps": 1e-5,
        "hidden_act": "gelu_new",
    }
    # Published configs name remote code, which the library runs only if it is told to.
    ONLY = {key: only for key, only in llama.Family.ONLY.items() if key != "auto_map"}
    ONLY |= {"hidden_act": ("gelu", "gelu_new", "gelu_pytorch_tanh", "gelu_fast")}
    ROTARY = rotary.Spelling(share=0.5)

    def biased(self, projection: str) -> bool:
        return True

    def blocks(self, layer: int) -> list[Block]:
        attention, inner, at = (
            self.attention(layer),
            self.config.count("intermediate_size"),
            f"layers.{layer}",
        )
        if self.config.flag("qk_layernorm"):
            query_norm, key_norm = (self.norm(f"{at}.self_attn.{x}_layernorm", self.size) for x in "qk")
            attention = replace(attention, query_norm=query_norm, key_norm=key_norm)
        gate = self.projection(layer, "mlp.fc1", inner, self.hidden)
        down = self.projection(layer, "mlp.fc2", self.hidden, inner)
        mlp = Mlp(activations.named(self.config[self.ACTIVATION]), gate, None, down)
        return [Block(layer, self.norm(f"{at}.input_layernorm"), [Branch(attention), Branch(mlp)])]

    def tables(self) -> tuple[Tensor, Linear]:
        embedding, output = super().tables()
        return embedding, replace(output, bias=self.shelf.take("lm_head.bias", embedding.shape[0]))
