"""OLMo-2: the norms follow the blocks' bodies, and the queries and keys."""

from typing import ClassVar

from prover.model.architectures.decoder import LlamaLayout
from prover.model.modules import Module
from prover.model.network import Block, Dense, Layer, Normed
from prover.model.options import Positive, Size


class Olmo2(LlamaLayout, frozen=True, kw_only=True):
    vocab_size: Size = 50304
    rms_norm_eps: Positive = 1e-5
    attention_bias: bool = False

    model_type: ClassVar = "olmo2"

    def queries_or_keys(self, dense: Dense, stored: Module, norm: str) -> Normed:
        return self.normed(dense, stored, norm)

    def layer(self, stored: Module, index: int) -> Layer:
        attention = self.attention(stored / "self_attn", index, None)
        mlp = self.gated(stored / "mlp", index, None, self.intermediate_size)
        return tuple(Block(None, body) for body in self.ending_in_norms(stored, attention, mlp))
