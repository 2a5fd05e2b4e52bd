"""Phi-3, Phi-3.5 and Phi-4: Llama with fused projections."""

from typing import ClassVar

from prover.model.architectures.decoder import LlamaLayout
from prover.model.modules import Module
from prover.model.network import Affine, Dense, Mlp
from prover.model.options import Positive, Size, switched_off


class Phi3(LlamaLayout, frozen=True, kw_only=True):
    vocab_size: Size = 32064
    hidden_size: Size = 3072
    intermediate_size: Size = 8192
    max_position_embeddings: Size = 4096
    original_max_position_embeddings: Positive = 4096
    rms_norm_eps: Positive = 1e-5

    model_type: ClassVar = "phi3"
    masks: ClassVar = True
    rope_types: ClassVar = "default", "longrope"
    rope_defaults: ClassVar = {"partial_rotary_factor": 1.0}
    # Published configs name their own code, which transformers passes over for its class.
    fixed: ClassVar = {key: values for key, values in LlamaLayout.fixed.items() if key != "auto_map"}
    fixed |= switched_off("layer_types")

    def projections(self, stored: Module, before: Affine | None, bias: bool) -> tuple[Dense, Dense, Dense]:
        queries, keys = self.num_attention_heads * self.head_size(), self.groups() * self.head_size()
        fused = stored.dense("qkv_proj", (queries + 2 * keys, self.hidden_size), bias, before)
        rows = slice(queries), slice(queries, -keys), slice(-keys, None)
        return fused.part("q", rows[0]), fused.part("k", rows[1]), fused.part("v", rows[2])

    def mlp(self, stored: Module, index: int, before: Affine) -> Mlp:
        width, inner = self.hidden_size, self.intermediate_size
        fused = stored.dense("gate_up_proj", (2 * inner, width), before=before)
        gate, up = fused.part("gate", slice(inner)), fused.part("up", slice(inner, None))
        return Mlp(index, self.activation(), gate, up, stored.dense("down_proj", (width, inner)))
