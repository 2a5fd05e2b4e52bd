"""Gemma 3: Gemma 2 with a norm on each head in place of the cap on scores, and two rotations."""

from dataclasses import replace

from audits.checkpoint.reader import FULL, SLIDING, Config
from audits.checkpoint.rotary import Spelling
from audits.families import gemma2
from audits.network.layers import Attention, Rotary
from audits.outcomes.failures import require

ROTARIES = {
    FULL: Spelling(1e6, types=("default", "linear")),
    SLIDING: Spelling(1e4, theta_key="rope_local_base_freq", types=("default", "linear")),
}


class Family(gemma2.Family):
    DEFAULTS = {
        **gemma2.Family.DEFAULTS,
        "vocab_size": 262208,
        "max_position_embeddings": 131072,
        "attn_logit_softcapping": None,
        "final_logit_softcapping": None,
    }
    ONLY = {**gemma2.Family.ONLY, "attn_logit_softcapping": (None,)}  # which the library would ignore

    def period(self) -> int:
        return self.config.count("sliding_window_pattern", 6)

    def rotary(self, layer: int) -> Rotary:
        """`rope_parameters` has a table for each type of layer. `rope_scaling` adds to that of full ones."""
        kind, given = SLIDING if self.span(layer) else FULL, self.config.get("rope_parameters")
        tables = Config().merged({} if given is None else given, {})
        require(tables.keys() <= ROTARIES.keys(), "rope_parameters is not a table for each type of layer")
        table = Config().merged(tables.get(kind) or {}, {})
        if kind == FULL and self.config.has("rope_scaling"):
            table = table.merged(self.config["rope_scaling"], {})
            require("rope_type" in table or "type" not in table, "rope_scaling needs the key rope_type")
        return ROTARIES[kind].read_table(table, self.config, self.size, self.length)

    def attention(self, layer: int) -> Attention:
        query_norm, key_norm = (self.norm(f"layers.{layer}.self_attn.{x}_norm", self.size) for x in "qk")
        return replace(super().attention(layer), query_norm=query_norm, key_norm=key_norm)
