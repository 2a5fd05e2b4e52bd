"""The rotary options, which transformers spells differently before and since version 5."""

from typing import Any, ClassVar

from prover.errors import BadInput
from prover.model.network import Llama3Scaling, Rotary
from prover.model.options import Options, Positive


class Plain(Options, frozen=True, kw_only=True):
    rope_theta: Positive = 10000.0

    inert: ClassVar = ("rope_type",)
    fixed: ClassVar = {"partial_rotary_factor": (1,)}


class Llama3(Plain, frozen=True, kw_only=True):
    factor: Positive
    low_freq_factor: Positive
    high_freq_factor: Positive
    original_max_position_embeddings: Positive


def read_rotary(theta: float | None, old: dict[str, Any], new: dict[str, Any], max_positions: int) -> Rotary:
    """Read `rope_theta` and `rope_scaling` (old) or `rope_parameters` (new). Given both, they must agree."""
    rotaries = {_read(theta, table, max_positions) for table in (old or new, new or old)}
    if len(rotaries) > 1:
        raise BadInput("`rope_scaling` and `rope_parameters` conflict")
    return rotaries.pop()


def _read(theta: float | None, table: dict[str, Any], max_positions: int) -> Rotary:
    merged: dict[str, Any] = {} if theta is None else {"rope_theta": theta}
    for spelling, value in table.items():
        key = "rope_type" if spelling == "type" else spelling
        if merged.setdefault(key, value) != value:
            raise BadInput(f"the values {merged[key]} and {value} of `{key}` conflict")
    kind = merged.get("rope_type", "default")
    if kind == "default":
        return Rotary(Plain.parse(merged).rope_theta)
    if kind != "llama3":
        raise BadInput(f"`rope_type` {kind} is not supported, only default and llama3")
    rope = Llama3.parse({"original_max_position_embeddings": max_positions} | merged)
    low, high = rope.low_freq_factor, rope.high_freq_factor
    if high <= low:
        raise BadInput("`high_freq_factor` must exceed `low_freq_factor`")
    return Rotary(
        rope.rope_theta, Llama3Scaling(rope.factor, low, high, rope.original_max_position_embeddings)
    )
