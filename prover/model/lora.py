"""PEFT's LoRA adapters, kept as exact low-rank updates."""

import re
from pathlib import Path
from typing import ClassVar, TypeVar

from prover.errors import BadInput
from prover.model.network import LowRank
from prover.model.options import Options, Size
from prover.model.reading import read_json, reading
from prover.model.tensors import Tensors

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
V = TypeVar("V")


class LoraConfig(Options, frozen=True, kw_only=True):
    peft_type: str
    target_modules: list[str] | str
    exclude_modules: list[str] | str | None = None
    layers_to_transform: list[int] | int | None = None
    layers_pattern: list[str] | str | None = None
    r: Size = 8
    lora_alpha: float = 8.0
    use_rslora: bool = False
    rank_pattern: dict[str, Size] | None = None
    alpha_pattern: dict[str, float] | None = None

    # PEFT corrects `fan_in_fan_out` to suit the layer, and the factors are stored alike either way.
    inert: ClassVar = """auto_mapping base_model_name_or_path eva_config fan_in_fan_out inference_mode
        lora_dropout megatron_core peft_version qalora_group_size revision""".split()  # noqa: SIM905
    fixed: ClassVar = {
        "bias": ("none",),
        "task_type": ("CAUSAL_LM", None),
        # The other initializations, such as PiSSA, also change the base weights.
        "init_lora_weights": (True, False, "gaussian", "eva", "orthogonal"),
    }
    unset: ClassVar[tuple[object, ...]] = (None, False, [], {})

    def targets(self, module: str, layer: int) -> bool:
        if _matches(self.exclude_modules or [], module) or not _matches(self.target_modules, module):
            return False
        layers, names = self.layers_to_transform, self.layers_pattern
        if layers in (None, []) or isinstance(self.target_modules, str) or module in self.target_modules:
            return True
        stack = "|".join(names) if isinstance(names, list) else names
        in_stack = not stack or re.search(rf"\.({stack})\.{layer}\.", module) is not None
        return in_stack and layer in (layers if isinstance(layers, list) else [layers])


class Adapter:
    def __init__(self, folder: Path) -> None:
        self._config_path = folder / CONFIG
        with reading(self._config_path):
            table = read_json(self._config_path)
            if table.get("peft_type") != "LORA":
                raise BadInput(f"`peft_type` {table.get('peft_type')} is not supported, only LORA")
            self.config = LoraConfig.parse(table)
        self.tensors = Tensors.single(folder / WEIGHTS)

    def update(self, module: str, layer: int, outputs: int, inputs: int) -> LowRank | None:
        """The update of a projection, by its name in transformers."""
        config = self.config
        with reading(self._config_path, re.error):
            if not config.targets(module, layer):
                return None
            rank = _by_pattern(config.rank_pattern, module, config.r)
            alpha = _by_pattern(config.alpha_pattern, module, config.lora_alpha)
        up = self.tensors.take(f"base_model.model.{module}.lora_B.weight", outputs, rank)
        down = self.tensors.take(f"base_model.model.{module}.lora_A.weight", rank, inputs)
        return LowRank(up, down, alpha, config.use_rslora)


def _matches(names: list[str] | str, module: str) -> bool:
    if isinstance(names, str):
        return names == "all-linear" or re.fullmatch(names, module) is not None
    return any(f".{module}".endswith(f".{name}") for name in names)


def _by_pattern(patterns: dict[str, V] | None, module: str, default: V) -> V:
    found = (value for key, value in (patterns or {}).items() if re.match(rf"(.*\.)?({key})$", module))
    return next(found, default)
