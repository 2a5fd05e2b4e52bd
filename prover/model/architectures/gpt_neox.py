"""GPT-NeoX and Pythia: LayerNorms, a partial rotation, and attention beside the MLP."""

from typing import ClassVar, Literal

import numpy as np

from prover.model.architectures.decoder import Decoder
from prover.model.modules import Module
from prover.model.network import Attention, Block, Layer, Mlp, Parallel
from prover.model.norms import Norm
from prover.model.options import Positive, Share, Size
from prover.model.rotary import Rotary
from prover.runtime.errors import BadInput


class GptNeoX(Decoder, frozen=True, kw_only=True):
    vocab_size: Size = 50432
    hidden_size: Size = 6144
    intermediate_size: Size = 24576
    num_hidden_layers: Size = 44
    num_attention_heads: Size = 64
    hidden_act: Literal["gelu", "gelu_new", "gelu_pytorch_tanh", "gelu_fast"] = "gelu"
    layer_norm_eps: Positive = 1e-5
    rotary_emb_base: Positive | None = None
    rotary_pct: Share | None = None
    attention_bias: bool = True
    use_parallel_residual: bool = True

    model_type: ClassVar = "gpt_neox"
    root: ClassVar = "gpt_neox."
    tables: ClassVar = "gpt_neox.embed_in", "embed_out", "lm_head"
    head_modules: ClassVar = "embed_out", "lm_head"
    final_norm: ClassVar = "final_layer_norm"
    rope_defaults: ClassVar = {"partial_rotary_factor": 0.25}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.head_size() * self.num_attention_heads != self.hidden_size:
            raise BadInput("`num_attention_heads` times `head_dim` must be `hidden_size`")

    def norm(self) -> Norm:
        return Norm(self.layer_norm_eps, centered=True)

    def groups(self) -> int:
        return self.num_attention_heads

    def rotary(self) -> Rotary:
        """Transformers ignores the usual outer options here, so they may only repeat the others."""
        own = {"rope_theta": self.rotary_emb_base, "partial_rotary_factor": self.rotary_pct}
        context = {"original_max_position_embeddings": self.original_max_position_embeddings}
        rotary = self.rotary_from(own | context, self.rope_scaling, self.rope_parameters)
        for key in own:
            if getattr(self, key) not in (None, getattr(rotary, key)):
                raise BadInput(
                    f"`{key}` conflicts with {getattr(rotary, key)}, the value that transformers uses"
                )
        return rotary

    def layer(self, stored: Module, index: int) -> Layer:
        width, inner, bias = self.hidden_size, self.intermediate_size, self.attention_bias
        first, second = self.gain(stored, "input_layernorm"), self.gain(stored, "post_attention_layernorm")
        stored.skip("attention.bias", "attention.masked_bias", "attention.rotary_emb.inv_freq")
        fused = stored.dense("attention.query_key_value", (3 * width, width), bias, first)
        rows = np.arange(3 * width).reshape(-1, 3, self.head_size())  # each head has its three parts in a row
        query, key, value = (fused.part(label, rows[:, i].ravel()) for i, label in enumerate("qkv"))
        output = self.attention_output(stored, "attention.dense", bias)
        attention = Attention(index, self.heads(index), query, key, value, output)
        gate = stored.dense("mlp.dense_h_to_4h", (inner, width), True, second)
        mlp = Mlp(
            index, self.activation(), gate, None, stored.dense("mlp.dense_4h_to_h", (width, inner), True)
        )
        if self.use_parallel_residual:  # the two LayerNorms differ only in their gains
            return (Block(self.norm(), Parallel(attention, mlp)),)
        return Block(self.norm(), attention), Block(self.norm(), mlp)
