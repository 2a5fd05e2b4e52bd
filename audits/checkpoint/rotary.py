"""The rotary options. They have an old and a new spelling, which must mean the same if both are given."""

from dataclasses import dataclass
from typing import Any

from audits.checkpoint.reader import Config, Only
from audits.network.layers import Rotary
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
        return _scaled(plain, options, config, length)


def _scaled(plain: Rotary, options: Config, config: Config, length: int) -> Rotary:
    """The options of scaled rotations."""
    from audits.network.scalings import Llama3, Long, Slowed

    pairs, theta, longest = plain.pairs, plain.theta, config["max_position_embeddings"]
    if options["rope_type"] == "linear":
        return Slowed(pairs, theta, (options.positive("factor"),))
    context = options.positive(CONTEXT, longest)
    if options["rope_type"] == "llama3":
        factor, low, high = map(options.positive, ("factor", "low_freq_factor", "high_freq_factor"))
        require(low < high, "low_freq_factor is not below high_freq_factor")
        return Llama3(pairs, theta, factor, low, high, context)

    require(max(length, 2) <= context, f"the sequence exceeds {CONTEXT}, so longrope would take long_factor")
    short = options.get("short_factor")
    require(isinstance(short, list) and len(short) == pairs, f"short_factor is not a list of {pairs} numbers")
    factors = tuple(Config(short_factor=x).positive("short_factor") for x in options["short_factor"])
    given = options.positive("attention_factor") if options.has("attention_factor") else None
    growth = config.positive("max_position_embeddings") / context
    growth = options.positive("factor") if options.has("factor") else growth
    return Long(pairs, theta, factors, given, growth, context)
