"""OLMoE: experts in every layer, and a norm on the whole of the queries and of the keys."""

from typing import ClassVar

from prover.model.architectures.experts import ExpertLayout
from prover.model.modules import Module
from prover.model.network import Dense, Normed
from prover.model.options import Positive, Size, switched_off


class Olmoe(ExpertLayout, frozen=True, kw_only=True):
    vocab_size: Size = 50304
    intermediate_size: Size = 2048
    num_hidden_layers: Size = 16
    num_attention_heads: Size = 16
    max_position_embeddings: Size = 4096
    rms_norm_eps: Positive = 1e-5

    model_type: ClassVar = "olmoe"
    fixed: ClassVar = ExpertLayout.fixed | switched_off("clip_qkv")

    def queries_or_keys(self, dense: Dense, stored: Module, norm: str) -> Normed:
        return self.normed(dense, stored, norm)
