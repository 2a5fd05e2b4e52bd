"""OPT and Galactica. OPT-350m has its norms after the sums, and embeddings narrower than its residual."""

from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np

from prover.model.activations import ACTIVATIONS
from prover.model.architectures.base import Architecture
from prover.model.modules import Module
from prover.model.network import Affine, Attention, Block, Dense, Heads, Layer, Mlp, Network
from prover.model.norms import Norm
from prover.model.options import Size
from prover.runtime.errors import BadInput

NORM = Norm(1e-5, centered=True)  # torch's default, for which there is no option
UNUSED_POSITIONS = 2  # the first rows of their table


class Opt(Architecture, frozen=True, kw_only=True):
    vocab_size: Size = 50272
    hidden_size: Size = 768
    word_embed_proj_dim: Size | None = None
    ffn_dim: Size = 3072
    num_hidden_layers: Size = 12
    num_attention_heads: Size = 12
    max_position_embeddings: Size = 2048
    activation_function: Literal["relu", "gelu"] = "relu"
    do_layer_norm_before: bool = True
    _remove_final_layer_norm: bool = False
    enable_bias: bool = True
    layer_norm_elementwise_affine: bool = True
    tie_word_embeddings: bool = True

    model_type: ClassVar = "opt"
    root: ClassVar = "model."
    tables: ClassVar = "model.decoder.embed_tokens", "model.decoder.embed_positions", "lm_head"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hidden_size % self.num_attention_heads:
            raise BadInput("`num_attention_heads` must divide `hidden_size`")

    def gain(self, stored: Module, name: str) -> Affine:
        if self.layer_norm_elementwise_affine:
            return stored.affine(name, self.hidden_size, bias=True)
        return Affine(np.ones(self.hidden_size, np.float32))

    def layer(self, stored: Module, index: int) -> Layer:
        width, inner, count = self.hidden_size, self.ffn_dim, self.num_attention_heads
        gains = self.gain(stored, "self_attn_layer_norm"), self.gain(stored, "final_layer_norm")
        first, second = gains if self.do_layer_norm_before else (None, None)

        def dense(name: str, outputs: int, inputs: int, before: Affine | None = None) -> Dense:
            return stored.dense(name, (outputs, inputs), self.enable_bias, before)

        query, key, value = (dense(f"self_attn.{part}_proj", width, width, first) for part in "qkv")
        output = dense("self_attn.out_proj", width, width)
        attention = Attention(index, Heads(count, count, width // count), query, key, value, output)
        activation = ACTIVATIONS[self.activation_function]
        mlp = Mlp(index, activation, dense("fc1", inner, width, second), None, dense("fc2", width, inner))
        if self.do_layer_norm_before:
            return Block(NORM, attention), Block(NORM, mlp)
        after_attention, after_mlp = (Block(NORM, gain, residual=False) for gain in gains)
        return Block(None, attention), after_attention, Block(None, mlp), after_mlp

    def build(self, stored: Module) -> Network:
        body, residual, context = stored / "model.decoder", self.hidden_size, self.max_position_embeddings
        embedding, head = self.embeddings(stored, width := self.word_embed_proj_dim or residual)
        positions = body.take("embed_positions.weight", UNUSED_POSITIONS + context, residual)
        layers = tuple(self.layer(body / "layers" / i, i) for i in range(self.num_hidden_layers))
        norm = NORM if self.do_layer_norm_before and not self._remove_final_layer_norm else None
        gain = self.gain(body, "final_layer_norm") if norm else None
        output = Dense("lm_head", head, before=gain if width == residual else None)
        network = Network(
            embedding, layers, norm, output, self.longest(context), positions[UNUSED_POSITIONS:]
        )
        if width == residual:
            return network
        inward = body.dense("project_in", (residual, width))
        return replace(
            network, inward=inward, outward=body.dense("project_out", (width, residual), before=gain)
        )
