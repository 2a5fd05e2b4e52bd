"""Gemma 2: scaled embeddings, norms on both sides of each body, and caps on the scores and the logits."""

from dataclasses import replace
from typing import Any, ClassVar

from prover.model.activations import ACTIVATIONS, Activation
from prover.model.architectures.decoder import Decoder, LlamaLayout
from prover.model.modules import Module
from prover.model.network import Affine, Block, Heads, Layer, Network
from prover.model.options import Positive, Size, switched_off


class Gemma2(LlamaLayout, frozen=True, kw_only=True):
    vocab_size: Size = 256000
    hidden_size: Size = 2304
    intermediate_size: Size = 9216
    num_hidden_layers: Size = 26
    num_attention_heads: Size = 8
    num_key_value_heads: Size = 4
    head_dim: Size = 256
    max_position_embeddings: Size = 8192
    tie_word_embeddings: bool = True
    attention_bias: bool = False
    sliding_window: Size = 4096
    hidden_act: Any = None  # transformers reads `hidden_activation`
    query_pre_attn_scalar: Positive = 256
    attn_logit_softcapping: Positive | None = 50.0
    final_logit_softcapping: Positive | None = 30.0

    model_type: ClassVar[str] = "gemma2"
    masks: ClassVar = True
    fixed: ClassVar = Decoder.fixed | {
        "hidden_activation": ("gelu_pytorch_tanh", "gelu_new"),
        **switched_off("use_bidirectional_attention", False),
    }

    def activation(self) -> Activation:
        return ACTIVATIONS["gelu_pytorch_tanh"]

    def slides(self, layer: int) -> bool:
        return layer % 2 == 0

    def heads(self, layer: int) -> Heads:
        plain = super().heads(layer)
        return replace(plain, divisor=self.query_pre_attn_scalar, cap=self.attn_logit_softcapping)

    def gain(self, stored: Module, name: str, size: int | None = None, repeats: int = 1) -> Affine:
        return replace(super().gain(stored, name, size, repeats), plus_one=True)

    def layer(self, stored: Module, index: int) -> Layer:
        first, second = self.gain(stored, "input_layernorm"), self.gain(stored, "pre_feedforward_layernorm")
        attention = self.attention(stored / "self_attn", index, first)
        mlp = self.gated(stored / "mlp", index, second, self.intermediate_size)
        return tuple(Block(self.norm(), body) for body in self.ending_in_norms(stored, attention, mlp))

    def build(self, stored: Module) -> Network:
        plain = super().build(stored)
        return replace(plain, squared_scale=self.hidden_size, cap=self.final_logit_softcapping)
