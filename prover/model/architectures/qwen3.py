"""Qwen3: each head of the queries and keys has a norm."""

from typing import ClassVar

from prover.model.architectures.qwen2 import QwenLayout
from prover.model.modules import Module
from prover.model.network import Dense, Normed
from prover.model.options import Size


class Qwen3(QwenLayout, frozen=True, kw_only=True):
    head_dim: Size = 128
    attention_bias: bool = False

    model_type: ClassVar = "qwen3"

    def queries_or_keys(self, dense: Dense, stored: Module, norm: str) -> Normed:
        return self.normed(dense, stored, norm, each_head=True)
