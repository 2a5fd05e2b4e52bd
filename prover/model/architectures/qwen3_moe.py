"""Qwen3 with experts in some or all layers. Its sliding window holds for all layers or for none."""

from typing import ClassVar

from prover.model.architectures.experts import ExpertLayout
from prover.model.modules import Module
from prover.model.network import Dense, Normed
from prover.model.options import Size, switched_off


class Qwen3Moe(ExpertLayout, frozen=True, kw_only=True):
    vocab_size: Size = 151936
    intermediate_size: Size = 6144
    moe_intermediate_size: Size = 768
    num_hidden_layers: Size = 24
    num_key_value_heads: Size = 4
    max_position_embeddings: Size = 32768
    num_experts: Size = 128
    decoder_sparse_step: Size = 1
    mlp_only_layers: list[int] | None = None
    use_sliding_window: bool = False
    sliding_window: Size | None = 4096

    model_type: ClassVar = "qwen3_moe"
    masks: ClassVar = True
    fixed: ClassVar = ExpertLayout.fixed | switched_off("layer_types")

    def slides(self, layer: int) -> bool:
        return self.use_sliding_window

    def expert_size(self, layer: int) -> int | None:
        plain = layer in (self.mlp_only_layers or ()) or (layer + 1) % self.decoder_sparse_step
        return None if plain else self.moe_intermediate_size

    def queries_or_keys(self, dense: Dense, stored: Module, norm: str) -> Normed:
        return self.normed(dense, stored, norm, each_head=True)
