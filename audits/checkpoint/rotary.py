"""The rotary options. They have an old and a new spelling, which must mean the same if both are given."""

from dataclasses import dataclass
from typing import Any

from audits.checkpoint.config import Config, Only
from audits.network.rotary import Rotary
from audits.outcomes.failures import require

THETA, SHARE, CONTEXT = "rope_theta", "partial_rotary_factor", "original_max_position_embeddings"
UNSET: Only = dict.fromkeys(("default_theta", "default_rope_type", "_rope_type_labels"), (None,))
NESTED: Only = dict.fromkeys(("full_attention", "sliding_attention"), (None,))  # tables by type of layer


@dataclass(frozen=True)
class Spelling:
    """A family's defaults, and its keys for them outside the table. With no `share`, whole heads turn."""

    theta: float = 10000.0
    share: float | None = None
    theta_key: str = THETA
    share_key: str = SHARE
    types: tuple[str, ...] = ("default", "linear", "llama3", "longrope")

    def read(self, config: Config, size: int, length: int) -> Rotary:
        """The rotation of heads of `size` coordinates, for sequences of `length` positions."""
        tables = [config[key] for key in ("rope_scaling", "rope_parameters") if config.get(key)] or [{}]
        first, *others = (self.read_table(table, config, size, length) for table in tables)
        require(others in ([], [first]), "rope_scaling and rope_parameters differ")
        return first

    def read_table(self, table: Any, config: Config, size: int, length: int) -> Rotary:
        outer = {THETA: self.theta_key, SHARE: self.share_key, CONTEXT: CONTEXT}
        options = Config({key: config[name] for key, name in outer.items() if config.has(name)})
        options = options.merged(table, {"type": "rope_type"})
        options.check({**NESTED, "rope_type": self.types} | ({} if self.share else {SHARE: (1,)}))
        turned = int(size * float(options.positive(SHARE, self.share or 1)))  # rounded as by the library
        require(0 < turned <= size and turned % 2 == 0, f"head_dim and {SHARE} do not give whole pairs")
        plain = Rotary(turned // 2, options.positive(THETA, self.theta))
        if options.get("rope_type", "default") == "default":
            return plain
        from audits.checkpoint.scalings import read_scaling

        return read_scaling(plain, options, config, length)
