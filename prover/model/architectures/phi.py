"""Phi-1, Phi-1.5 and Phi-2: attention beside the MLP behind one LayerNorm, and a bias on the logits."""

from dataclasses import replace
from typing import ClassVar, Literal

from prover.model.architectures.decoder import Decoder
from prover.model.modules import Module
from prover.model.network import Attention, Block, Layer, Mlp, Network, Parallel
from prover.model.norms import Norm
from prover.model.options import Positive, Size


class Phi(Decoder, frozen=True, kw_only=True):
    vocab_size: Size = 51200
    hidden_size: Size = 2048
    intermediate_size: Size = 8192
    num_hidden_layers: Size = 24
    hidden_act: Literal["gelu", "gelu_new", "gelu_pytorch_tanh", "gelu_fast"] = "gelu_new"
    layer_norm_eps: Positive = 1e-5
    qk_layernorm: bool = False

    model_type: ClassVar = "phi"
    final_norm: ClassVar = "final_layernorm"
    rope_defaults: ClassVar = {"partial_rotary_factor": 0.5}
    # Published configs name their own code, which transformers passes over for its class.
    fixed: ClassVar = {key: values for key, values in Decoder.fixed.items() if key != "auto_map"}

    def norm(self) -> Norm:
        return Norm(self.layer_norm_eps, centered=True)

    def layer(self, stored: Module, index: int) -> Layer:
        width, inner, before = self.hidden_size, self.intermediate_size, self.gain(stored, "input_layernorm")
        *both, value = self.projections(own := stored / "self_attn", before, bias=True)
        query, key = (
            self.normed(dense, own, f"{label}_layernorm", each_head=True) if self.qk_layernorm else dense
            for label, dense in zip("qk", both, strict=True)
        )
        output = self.attention_output(own, "dense", bias=True)
        attention = Attention(index, self.heads(index), query, key, value, output)
        gate = stored.dense("mlp.fc1", (inner, width), True, before)
        mlp = Mlp(index, self.activation(), gate, None, stored.dense("mlp.fc2", (width, inner), True))
        return (Block(self.norm(), Parallel(attention, mlp)),)

    def build(self, stored: Module) -> Network:
        plain = super().build(stored)
        return replace(plain, output=replace(plain.output, bias=stored.take("lm_head.bias", self.vocab_size)))
