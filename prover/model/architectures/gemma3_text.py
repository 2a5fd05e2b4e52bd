"""Gemma 3: Gemma 2 with a norm on each head in place of the cap on the scores, and two rotary bases."""

from dataclasses import replace
from typing import ClassVar

from prover.model.architectures.gemma2 import Gemma2
from prover.model.modules import Module
from prover.model.network import Dense, Heads, Normed
from prover.model.options import Positive, Size, switched_off
from prover.model.rotary import Rotary, Table
from prover.runtime.errors import BadInput


class Gemma3(Gemma2, frozen=True, kw_only=True):
    vocab_size: Size = 262208
    max_position_embeddings: Size = 131072
    sliding_window_pattern: Size = 6
    attn_logit_softcapping: Positive | None = None
    final_logit_softcapping: Positive | None = None
    rope_local_base_freq: Positive | None = None
    rope_parameters: dict[str, Table | None] | None = None

    model_type: ClassVar = "gemma3_text"
    rope_types: ClassVar = "default", "linear"
    # Transformers reads this cap, but does not apply it.
    fixed: ClassVar = Gemma2.fixed | switched_off("attn_logit_softcapping")

    def slides(self, layer: int) -> bool:
        return (layer + 1) % self.sliding_window_pattern != 0

    def rotary(self, local: bool = False) -> Rotary:
        tables, partial = self.rope_parameters or {}, {"partial_rotary_factor": self.partial_rotary_factor}
        if tables.keys() - {"full_attention", "sliding_attention"}:
            raise BadInput("`rope_parameters` must hold one table for each kind of layer")
        if local:
            outer = partial | {"rope_theta": self.rope_local_base_freq}
            return self.rotary_from(outer, None, tables.get("sliding_attention"))
        # Transformers merges `rope_scaling` into a table with this entry, and so overlooks its key `type`.
        old = self.rope_scaling and {"rope_type": "default"} | self.rope_scaling
        outer = partial | {"rope_theta": self.rope_theta}
        return self.rotary_from(outer, old, tables.get("full_attention"), rope_theta=1e6)

    def heads(self, layer: int) -> Heads:
        return replace(super().heads(layer), rotary=self.rotary(local=bool(self.lookback(layer))))

    def queries_or_keys(self, dense: Dense, stored: Module, norm: str) -> Normed:
        return self.normed(dense, stored, norm, each_head=True)
