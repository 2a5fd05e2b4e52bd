"""The options of scaled rotations."""

from audits.checkpoint.config import Config
from audits.checkpoint.rotary import CONTEXT
from audits.network.rotary import Rotary
from audits.network.scalings import Llama3, Long, Slowed
from audits.outcomes.failures import require


def read_scaling(plain: Rotary, options: Config, config: Config, length: int) -> Rotary:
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
