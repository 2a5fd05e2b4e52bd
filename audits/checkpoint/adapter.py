"""Reads a PEFT LoRA adapter."""

import re
from pathlib import Path
from typing import Any

from audits.checkpoint.config import count, flag, number
from audits.checkpoint.sources import read_json
from audits.checkpoint.tensors import Shelf, read_file
from audits.failures import Rejected, require
from audits.network.layers import Lora
from audits.subjects import ADAPTER_CONFIG, ADAPTER_WEIGHTS

# Any other option must be unset, false or empty.
READ = {"peft_type", "r", "lora_alpha", "use_rslora", "rank_pattern", "alpha_pattern", "bias"}
READ |= {"init_lora_weights", "target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"}
WITHOUT_EFFECT = {"auto_mapping", "base_model_name_or_path", "revision", "task_type", "inference_mode"}
WITHOUT_EFFECT |= {"lora_dropout", "fan_in_fan_out", "peft_version", "megatron_core"}
WITHOUT_EFFECT |= {"qalora_group_size", "eva_config", "runtime_config"}
KEEPING_THE_BASE = (True, False, "gaussian", "eva", "orthogonal")


class Adapter:
    def __init__(self, folder: Path, stack: str) -> None:
        """`stack` is the name of the checkpoint's list of layers."""
        self.table = table = read_json(folder / ADAPTER_CONFIG)
        supported = {
            "peft_type": ("LORA",),
            "bias": (None, "none"),
            "layers_pattern": (None, "", [], stack, [stack]),
            "init_lora_weights": (None, *KEEPING_THE_BASE),
        }
        for key, allowed in supported.items():
            require(table.get(key) in allowed, f"the adapter's {key} = {table.get(key)!r} is not supported")
        for key, value in table.items():
            require(key in READ | WITHOUT_EFFECT or not value, f"the adapter's {key} is not supported")
        self.shelf = Shelf(read_file(folder / ADAPTER_WEIGHTS))

    def take(self, module: str, layer: int, outputs: int, inputs: int) -> Lora | None:
        """The update of a projection, if the adapter's config aims at it."""
        try:
            if not self._aims_at(module, layer):
                return None
            own = {"r": self._own("r", "rank_pattern", module)}
            own["lora_alpha"] = self._own("lora_alpha", "alpha_pattern", module)
        except (re.error, TypeError, AttributeError) as error:
            raise Rejected(f"the adapter's patterns are malformed: {error}") from error
        rank, name = count(own, "r"), f"base_model.model.{module}"
        down = self.shelf.take(f"{name}.lora_A.weight", rank, inputs)
        up = self.shelf.take(f"{name}.lora_B.weight", outputs, rank)
        return Lora(down, up, number(own, "lora_alpha"), rank, flag(self.table, "use_rslora", False))

    def _aims_at(self, module: str, layer: int) -> bool:
        targets, layers = self.table.get("target_modules"), self.table.get("layers_to_transform")
        if _names(self.table.get("exclude_modules") or [], module):
            return False
        if targets is None:  # the library then chooses by the architecture, and saves what it chose
            return f"base_model.model.{module}.lora_A.weight" in self.shelf.tensors
        if isinstance(targets, str):
            return targets == "all-linear" or _names(targets, module)
        chosen = layers in (None, [], layer) or (isinstance(layers, list) and layer in layers)
        return module in targets or (chosen and _names(targets, module))

    def _own(self, key: str, patterns: str, module: str) -> Any:
        for pattern, value in (self.table.get(patterns) or {}).items():
            if re.fullmatch(rf"(.*\.)?({pattern})", module):
                return value
        return self.table.get(key, 8)


def _names(targets: str | list[str], module: str) -> bool:
    if isinstance(targets, str):
        return bool(re.fullmatch(targets, module))
    return any(f".{module}".endswith(f".{target}") for target in targets)
