"""PEFT's LoRA adapters, kept as exact low-rank updates."""

import re
from collections.abc import Collection, Iterable
from typing import Any, ClassVar, Self, TypeVar

from prover.files.reading import reading
from prover.model.network import LowRank
from prover.model.options import Finite, Options, Size, switched_off
from prover.model.tensors import Tensors
from prover.runtime.errors import BadInput
from witnesses.sources.layout import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from witnesses.sources.pinned import PinnedFiles

KNOWN_PEFT = (0, 22)  # the newest release whose options are all listed here
V = TypeVar("V")


class LoraConfig(Options, frozen=True, kw_only=True):
    peft_type: str
    target_modules: list[str] | str
    exclude_modules: list[str] | str | None = None
    layers_to_transform: list[int] | int | None = None
    layers_pattern: list[str] | str | None = None
    r: Size = 8
    lora_alpha: Finite = 8.0
    use_rslora: bool = False
    rank_pattern: dict[str, Size] | None = None
    alpha_pattern: dict[str, Finite] | None = None
    init_lora_weights: bool | str = True

    # PEFT corrects `fan_in_fan_out` to suit the layer, and the factors are stored alike either way.
    inert: ClassVar = """auto_mapping base_model_name_or_path eva_config fan_in_fan_out inference_mode
        loftq_config lora_dropout megatron_core peft_version qalora_group_size revision runtime_config
    """.split()  # noqa: SIM905
    fixed: ClassVar = {
        "bias": ("none",),
        "task_type": ("CAUSAL_LM", None),
        # The other initializations, such as PiSSA, also change the base weights.
        "init_lora_weights": (True, False, "gaussian", "eva", "orthogonal"),
        **switched_off("ensure_weight_tying lora_bias use_dora use_qalora", False),
        **switched_off("alora_invocation_tokens layer_replication modules_to_save target_parameters", []),
        **switched_off("megatron_config trainable_token_indices", [], {}),
        **switched_off("arrow_config astra_config corda_config kasa_config lora_ga_config"),
        **switched_off("monteclora_config use_bdlora velora_config", False),
    }

    @classmethod
    def parse(cls, table: dict[str, Any]) -> Self:
        """PEFT ignores a key that it does not know, but a later release may have written a new variant."""
        if table.get("peft_type") != "LORA":
            raise BadInput(f"`peft_type` {table.get('peft_type')!r} is not supported, only LORA")
        version = str(table.get("peft_version"))
        if tuple(map(int, re.findall(r"\d+", version)[:2])) > KNOWN_PEFT:
            for key in table.keys() - {*cls.__struct_fields__, *cls.fixed, *cls.inert}:
                if table[key]:
                    raise BadInput(f"the option `{key}` of PEFT {version} is not supported")
        return super().parse(table)

    def __post_init__(self) -> None:
        layers, stacks = self.layers_to_transform, self.layers_pattern
        if isinstance(self.target_modules, str) and (layers, stacks) != (None, None):
            raise BadInput("PEFT chooses layers only if `target_modules` is a list")
        if stacks and layers is None:
            raise BadInput("`layers_pattern` needs `layers_to_transform`")

    @property
    def draws(self) -> bool:
        """Whether a target without tensors gets a random update. Rounded orthogonal factors leave one."""
        return self.init_lora_weights in (False, "orthogonal")

    def targets(self, module: str) -> bool:
        names, layers = self.target_modules, self.layers_to_transform
        everything = isinstance(names, str) and names.lower() == "all-linear"
        if _matches(self.exclude_modules or [], module) or not (everything or _matches(names, module)):
            return False
        if layers in (None, []) or self._layer(module) in (layers if isinstance(layers, list) else [layers]):
            return True
        if module in names:  # PEFT then decides by the number of targets
            raise BadInput(f"`target_modules` names {module}, but `layers_to_transform` leaves it out")
        return False

    def _layer(self, module: str) -> int | None:
        stacks = self.layers_pattern or "[^.]*"
        for stack in stacks if isinstance(stacks, list) else [stacks]:
            if match := re.match(rf"(?:^|.*?\.){stack}\.(?P<layer>\d+)\.", module):
                return int(match["layer"]) if match["layer"] else None
        return None


class Adapter:
    def __init__(self, files: PinnedFiles) -> None:
        self._config_path, table = files.folder / ADAPTER_CONFIG, files.json(ADAPTER_CONFIG)
        with reading(self._config_path):
            self.config = LoraConfig.parse(table)
        self.tensors = Tensors.single(files, ADAPTER_WEIGHTS)

    def update(self, module: str, outputs: int, inputs: int, adaptable: bool) -> LowRank | None:
        """The update of a projection, by its name in transformers."""
        config = self.config
        with reading(self._config_path, re.error):
            if not config.targets(module):
                return None
            if not adaptable:
                raise BadInput(f"`target_modules` takes in {module}, which is not supported")
            rank = _by_pattern(config.rank_pattern, module, config.r)
            alpha = _by_pattern(config.alpha_pattern, module, config.lora_alpha)
        up = self.tensors.take(f"base_model.model.{module}.lora_B.weight", outputs, rank)
        down = self.tensors.take(f"base_model.model.{module}.lora_A.weight", rank, inputs)
        return LowRank(up, down, alpha, config.use_rslora)

    def refuse_spreading(self, names: Collection[str]) -> None:
        """Beside experts PEFT takes a pattern, or one of these `names`, for further modules in all layers."""
        targets = self.config.target_modules
        if self.config.draws and (
            isinstance(targets, str) or any(x.split(".")[-1] in names for x in targets)
        ):
            raise BadInput(
                f"{self._config_path}: with this `init_lora_weights` PEFT may give further modules a random "
                "update; let `target_modules` be a list of attention's projections"
            )

    def finish(self, tables: Iterable[str]) -> None:
        """Refuse what is left: tensors, and targets among the `tables`, whose factors PEFT would draw."""
        self.tensors.finish()
        with reading(self._config_path, re.error):
            for module in tables:
                if self.config.draws and _matches(self.config.target_modules, module):
                    raise BadInput(f"`target_modules` names {module}, which is not supported")


def _matches(names: list[str] | str, module: str) -> bool:
    if isinstance(names, str):
        return re.fullmatch(names, module) is not None
    return any(f".{module}".endswith(f".{name}") for name in names)


def _by_pattern(patterns: dict[str, V] | None, module: str, default: V) -> V:
    found = (value for key, value in (patterns or {}).items() if re.match(rf"(.*\.)?({key})$", module))
    return next(found, default)
