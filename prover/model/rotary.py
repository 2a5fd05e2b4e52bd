"""Rotary position embeddings. A class holds the options and the frequencies of one `rope_type`."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import msgspec

from prover.model.options import Options, Positive, Share, Size, switched_off
from prover.runtime.errors import BadInput

if TYPE_CHECKING:
    from prover.model.forward import Values


class Rotary(Options, frozen=True, kw_only=True):
    """Of a head's first d coordinates, turns j and j + d/2 by position · rope_theta^(−2j/d)."""

    rope_theta: Positive = 10000.0
    partial_rotary_factor: Share = 1.0

    fixed: ClassVar = switched_off("full_attention sliding_attention")

    def rotated(self, size: int) -> int:
        """d, for a head of `size` coordinates. The product is rounded as in transformers."""
        return int(size * self.partial_rotary_factor)

    def check(self, size: int) -> None:
        if (rotated := self.rotated(size)) % 2 or not rotated:
            raise BadInput(f"the rotated part of `head_dim` must be even and positive, not {rotated}")

    def frequency(self, ops: "Values", pair: int, size: int) -> Any:
        return ops.number(self.rope_theta) ** (ops.number(-2 * pair) / self.rotated(size))

    def gain(self, ops: "Values") -> Any:
        """The factor on the rotated coordinates."""
        return ops.number(1)

    def longest(self, context: int) -> int:
        """The longest sequence that has these frequencies."""
        return context


class Slowed(Rotary, frozen=True, kw_only=True):
    factor: Positive

    def frequency(self, ops: "Values", pair: int, size: int) -> Any:
        return super().frequency(ops, pair, size) / ops.number(self.factor)


class Llama3(Rotary, frozen=True, kw_only=True):
    factor: Positive
    low_freq_factor: Positive
    high_freq_factor: Positive
    original_max_position_embeddings: Positive

    def __post_init__(self) -> None:
        if self.high_freq_factor <= self.low_freq_factor:
            raise BadInput("`high_freq_factor` must exceed `low_freq_factor`")

    def frequency(self, ops: "Values", pair: int, size: int) -> Any:
        plain = super().frequency(ops, pair, size)
        low, high = ops.number(self.low_freq_factor), ops.number(self.high_freq_factor)
        turns = ops.number(self.original_max_position_embeddings) * plain / (2 * ops.pi())
        kept = ops.clamp((turns - low) / (high - low))
        return plain * (kept + (1 - kept) / ops.number(self.factor))


class LongRope(Rotary, frozen=True, kw_only=True):
    """The short factors. A longer sequence than the original context would switch to the long ones."""

    short_factor: tuple[Positive, ...]
    long_factor: tuple[Positive, ...]
    original_max_position_embeddings: Annotated[float, msgspec.Meta(ge=2, lt=2**31)]
    max_position_embeddings: Size
    factor: Positive | None = None
    attention_factor: Positive | None = None

    def check(self, size: int) -> None:
        super().check(size)
        if {len(self.short_factor), len(self.long_factor)} != {pairs := self.rotated(size) // 2}:
            raise BadInput(f"`short_factor` and `long_factor` must each have {pairs} entries")

    def frequency(self, ops: "Values", pair: int, size: int) -> Any:
        return super().frequency(ops, pair, size) / ops.number(self.short_factor[pair])

    def gain(self, ops: "Values") -> Any:
        original = self.original_max_position_embeddings
        above, below = (self.factor, 1) if self.factor else (self.max_position_embeddings, original)
        if self.attention_factor or above <= below:
            return ops.number(self.attention_factor or 1)
        return (1 + ops.log(ops.number(above) / ops.number(below)) / ops.log(ops.number(original))) ** 0.5

    def longest(self, context: int) -> int:
        return min(context, int(self.original_max_position_embeddings))


ROTARIES: dict[str, type[Rotary]] = {
    "default": Rotary,
    "linear": Slowed,
    "llama3": Llama3,
    "longrope": LongRope,
}
Table = dict[str, Any]


def read_rotary(outer: Table, old: Table, new: Table, defaults: Table, kinds: Collection[str]) -> Rotary:
    """Read the `outer` options with `rope_scaling` (old) or `rope_parameters` (new). All must agree."""
    given = {key: value for key, value in outer.items() if value is not None}
    rotaries = {_read(given, table, defaults, kinds) for table in (old or new, new or old)}
    if len(rotaries) > 1:
        raise BadInput("`rope_scaling` and `rope_parameters` conflict")
    return rotaries.pop()


def _read(outer: Table, table: Table, defaults: Table, kinds: Collection[str]) -> Rotary:
    merged = dict(outer)
    for spelling, value in table.items():
        key = "rope_type" if spelling == "type" else spelling
        if key in merged and merged[key] != value:
            raise BadInput(f"the values {merged[key]} and {value} of `{key}` conflict")
        merged[key] = value
    if (kind := str(merged.get("rope_type", "default"))) not in kinds:
        raise BadInput(f"`rope_type` {kind} is not supported here, only {', '.join(kinds)}")
    merged.pop("max_position_embeddings", None)  # transformers reads only the outer one
    return ROTARIES[kind].parse(defaults | merged)
