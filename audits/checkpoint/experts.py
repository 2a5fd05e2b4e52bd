"""The tensors of a mixture of experts, stored for each expert or fused."""

from collections.abc import Iterator
from dataclasses import replace

from audits.checkpoint.reader import Reader
from audits.network import activations
from audits.network.experts import Experts
from audits.network.layers import Linear, Mlp
from audits.outcomes.failures import require

# PEFT takes an adapter of these names for one of the router or of the fused experts, in any layer.
UNADAPTED = "gate", "gate_proj", "up_proj", "down_proj", "experts.gate_up_proj", "experts.down_proj"


def refuse_adapter(reader: Reader, layer: int) -> None:
    if adapter := reader.adapter:
        for name in UNADAPTED:
            adapter.refuse(f"{reader.ROOT}layers.{layer}.mlp.{name}")
        # It does so even if they are excluded, and it widens a pattern to whatever has a matching last name.
        targets = adapter.table["target_modules"]
        kept = isinstance(targets, list) and all(str(x).rpartition(".")[2] not in UNADAPTED for x in targets)
        require(kept or not adapter.draws, "PEFT may widen these target_modules, and draw a random update")


def read_experts(reader: Reader, layer: int, inner: int) -> Experts:
    config, at = reader.config, f"layers.{layer}.mlp"
    count, chosen = config.count("num_experts"), config.count("num_experts_per_tok")
    require(chosen <= count, "num_experts_per_tok exceeds num_experts")
    router = Linear(reader.take(f"{at}.gate.weight", count, reader.hidden))
    fused = f"{reader.stored_root}{at}.experts.gate_up_proj" in reader.shelf
    projections = (_fused if fused else _apart)(reader, f"{at}.experts", count, inner)
    members = [Mlp(activations.named(config["hidden_act"]), *parts) for parts in projections]
    return Experts(router, members, chosen, config.flag("norm_topk_prob"))


def _apart(reader: Reader, at: str, count: int, inner: int) -> Iterator[tuple[Linear, Linear, Linear]]:
    for e in range(count):
        gate, up = (reader.linear(f"{at}.{e}.{x}_proj", inner, reader.hidden, False) for x in ("gate", "up"))
        down = reader.linear(f"{at}.{e}.down_proj", reader.hidden, inner, False)
        require(not (gate.lora or up.lora or down.lora), "an adapter of an expert is not supported")
        yield gate, up, down


def _fused(reader: Reader, at: str, count: int, inner: int) -> Iterator[tuple[Linear, Linear, Linear]]:
    """Each tensor is read as the experts' matrices one below the other."""
    hidden = reader.hidden
    both = reader.take(f"{at}.gate_up_proj", count, 2 * inner, hidden)
    downs = reader.take(f"{at}.down_proj", count, hidden, inner)
    both, downs = (replace(x, stored_shape=(count * x.shape[1], x.shape[2])) for x in (both, downs))
    for e in range(count):
        gate, up = (Linear(both.part(range(j * inner, (j + 1) * inner))) for j in (2 * e, 2 * e + 1))
        yield gate, up, Linear(downs.part(range(e * hidden, (e + 1) * hidden)))
