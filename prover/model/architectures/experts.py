"""What the mixtures of experts share."""

from dataclasses import replace
from typing import ClassVar

from prover.model.architectures.decoder import LlamaLayout
from prover.model.modules import Module
from prover.model.network import Affine, Mixture, Mlp
from prover.model.options import Size
from prover.runtime.errors import BadInput

PARTS = "gate", "gate_proj", "up_proj", "down_proj"  # of a mixture, by the names that PEFT converts


class ExpertLayout(LlamaLayout, frozen=True, kw_only=True):
    hidden_size: Size = 2048
    attention_bias: bool = False
    num_experts: Size = 64
    num_experts_per_tok: Size = 8
    norm_topk_prob: bool = False

    aliases: ClassVar = {"num_local_experts": "num_experts"}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.num_experts_per_tok > self.num_experts:
            raise BadInput("`num_experts_per_tok` exceeds `num_experts`")

    def expert_size(self, layer: int) -> int | None:
        """The neurons of each expert, or None for a layer with a plain MLP."""
        return self.intermediate_size

    def mlp(self, stored: Module, index: int, before: Affine) -> Mlp | Mixture:
        if stored.adapter:
            stored.adapter.refuse_spreading(PARTS)
            for name in *PARTS, "experts.gate_up_proj", "experts.down_proj":  # even where none is stored
                stored.adapter.update(stored.prefix + name, 0, 0, adaptable=False)
        stored = replace(stored, adaptable=False)  # PEFT turns such targets into parameters of all experts
        if (inner := self.expert_size(index)) is None:
            return super().mlp(stored, index, before)
        router = stored.dense("gate", (self.num_experts, self.hidden_size), before=before)
        if "experts.gate_up_proj" in stored:
            experts = self._fused(stored / "experts", index, before, inner)
        else:
            experts = [
                self.gated(stored / "experts" / i, index, before, inner) for i in range(self.num_experts)
            ]
        return Mixture(index, router, tuple(experts), self.num_experts_per_tok, self.norm_topk_prob)

    def _fused(self, stored: Module, index: int, before: Affine, inner: int) -> list[Mlp]:
        """All experts of a layer in two tensors, as transformers holds them."""
        count, width, experts = self.num_experts, self.hidden_size, []
        inputs = stored.take("gate_up_proj", count, 2 * inner, width)
        for i, outputs in enumerate(stored.take("down_proj", count, width, inner)):
            gate = stored.dense(f"{i}.gate_proj", (inner, width), before=before, weight=inputs[i, :inner])
            up = stored.dense(f"{i}.up_proj", (inner, width), before=before, weight=inputs[i, inner:])
            down = stored.dense(f"{i}.down_proj", (width, inner), weight=outputs)
            experts.append(Mlp(index, self.activation(), gate, up, down))
        return experts
