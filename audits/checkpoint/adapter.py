"""Reads a PEFT LoRA adapter."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from audits.checkpoint.reader import Config, Only
from audits.checkpoint.sources import Shelf, read_file
from audits.network.lora import Lora
from audits.outcomes.failures import Rejected, require, within
from audits.outcomes.handling import Departures
from witnesses.sources.layout import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from witnesses.sources.pinned import PinnedFiles

# These three collections hold every option of PEFT up to this release, which ignores any other key.
RELEASE = [0, 22]
READ = {"r", "lora_alpha", "use_rslora", "rank_pattern", "alpha_pattern"}
READ |= {"target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"}
WITHOUT_EFFECT = {"auto_mapping", "base_model_name_or_path", "revision", "inference_mode", "lora_dropout"}
WITHOUT_EFFECT |= {"fan_in_fan_out", "peft_version", "megatron_core", "qalora_group_size", "runtime_config"}
WITHOUT_EFFECT |= {"eva_config", "loftq_config"}
VARIANTS = """
    alora_invocation_tokens ensure_weight_tying layer_replication lora_bias megatron_config modules_to_save
    target_parameters trainable_token_indices use_dora use_qalora
""".split()  # noqa: SIM905
SUBCONFIGS = """
    arrow_config astra_config corda_config kasa_config lora_ga_config monteclora_config use_bdlora
    velora_config
""".split()  # noqa: SIM905
ONLY: Only = {
    "peft_type": ("LORA",),
    "task_type": (None, "CAUSAL_LM"),
    "bias": ("none",),
    "init_lora_weights": (True, False, "gaussian", "eva", "orthogonal"),  # which leave the base as it is
    **dict.fromkeys(VARIANTS, (None, False, [], {})),
    **dict.fromkeys(SUBCONFIGS, (None, False)),  # even an empty table switches these on
}


class Adapter:
    def __init__(self, files: PinnedFiles, departures: Departures) -> None:
        self.table = table = Config(files.json(ADAPTER_CONFIG))
        self.departures = departures
        # PEFT then gives a random update to a target without tensors; to an orthogonal one, by rounding.
        self.draws = table.get("init_lora_weights") in (False, "orthogonal")
        with within(ADAPTER_CONFIG):
            Config({"peft_type": None} | table).check(ONLY)
            require(isinstance(table.get("target_modules"), str | list), "target_modules is not given")
            if [int(part) for part in re.findall(r"\d{1,9}", str(table.get("peft_version")))[:2]] > RELEASE:
                for key in sorted(table.keys() - READ - WITHOUT_EFFECT - ONLY.keys()):
                    require(not table[key], f"{key} of a later release of PEFT is not supported")
        self.shelf = Shelf(read_file(files, ADAPTER_WEIGHTS))

    def take(self, module: str, outputs: int, inputs: int) -> Lora | None:
        """The update of a projection, if the adapter's config aims at it."""
        with _patterns():
            if not self._aims_at(module):
                return None
            own = Config(r=self._own("r", "rank_pattern", module))
            own["lora_alpha"] = self._own("lora_alpha", "alpha_pattern", module)
        rank, alpha, name = own.count("r"), own.real("lora_alpha"), f"base_model.model.{module}"
        down = self.shelf.take(f"{name}.lora_A.weight", rank, inputs)
        up = replace(self.shelf.take(f"{name}.lora_B.weight", outputs, rank), negated=alpha < 0)
        return Lora(down, up, alpha**2 / rank ** (1 if self.table.flag("use_rslora") else 2))

    def refuse(self, module: str) -> None:
        with _patterns():
            require(not self._aims_at(module), f"an adapter of {module} is not supported")

    def require_empty(self, tables: Iterable[str]) -> None:
        """No tensor is left, and PEFT draws no random update for one of the `tables`."""
        self.shelf.require_empty()
        with _patterns():
            for module in tables if self.draws else ():
                if _names(self.table["target_modules"], module):
                    self.departures.note(Rejected(f"PEFT would give {module} a random update"))

    def _aims_at(self, module: str) -> bool:
        targets, layers = self.table["target_modules"], self.table.get("layers_to_transform")
        if _names(self.table.get("exclude_modules") or [], module):
            return False
        if isinstance(targets, str) and targets.lower() != "all-linear":
            return _names(targets, module)
        in_full = isinstance(targets, str) or module in targets
        if not (in_full or _names(targets, module)):
            return False
        if layers in (None, []) or self._layer(module) in (layers if isinstance(layers, list) else [layers]):
            return True
        if in_full:  # PEFT shortens a long list of full names, and only then heeds the layers
            self.departures.note(Rejected("PEFT may leave out targets that are not in layers_to_transform"))
        return in_full

    def _layer(self, module: str) -> int:
        """The number after the name of the list of layers, or −1."""
        stacks = self.table.get("layers_pattern") or "[^.]*"
        for stack in [stacks] if isinstance(stacks, str) else stacks:
            if found := re.match(rf"(?:^|.*?\.){stack}\.(?P<number>\d+)\.", module):
                return int(found["number"] or -1)
        return -1

    def _own(self, key: str, patterns: str, module: str) -> Any:
        for pattern, value in (self.table.get(patterns) or {}).items():
            if re.fullmatch(rf"(.*\.)?({pattern})", module):
                return value
        return self.table.get(key, 8)


@contextmanager
def _patterns() -> Iterator[None]:
    try:
        yield
    except (re.error, TypeError, AttributeError) as error:
        raise Rejected(f"the adapter's patterns are malformed: {error}") from error


def _names(targets: str | list[str], module: str) -> bool:
    if isinstance(targets, str):
        return bool(re.fullmatch(targets, module))
    return any(f".{module}".endswith(f".{target}") for target in targets)
