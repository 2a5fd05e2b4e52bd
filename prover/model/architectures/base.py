"""What every architecture shares."""

from typing import ClassVar, Literal

import numpy as np

from prover.model.modules import Module
from prover.model.network import Network
from prover.model.options import Options, Size, switched_off
from prover.runtime.errors import BadInput

# The map is that of the first. The others compute it too, but "sdpa" drops a cap on the scores.
KERNELS = "eager", "sdpa", "flash_attention_2", "flash_attention_3", "flex_attention"


class Architecture(Options, frozen=True, kw_only=True):
    """The options of a config.json."""

    vocab_size: Size
    tie_word_embeddings: bool = False
    sliding_window: Size | None = None
    layer_types: list[Literal["full_attention", "sliding_attention"]] | None = None

    model_type: ClassVar[str]
    root: ClassVar[str]  # begins the name of every tensor but the head
    tables: ClassVar[tuple[str, ...]]  # the modules of the embedding, first, and of the other tables
    head_modules: ClassVar[tuple[str, ...]] = ("lm_head",)  # under one of which the output matrix is stored
    masks: ClassVar[bool] = False  # whether the model applies `sliding_window` itself
    fixed: ClassVar = {
        "is_causal": (True,),
        **switched_off("is_encoder_decoder", False),
        **switched_off("attn_implementation _attn_implementation _attn_implementation_internal", *KERNELS),
        **switched_off("auto_map fusion_config per_layer_config pruned_heads quantization_config", {}),
        **switched_off("attention_chunk_size kv_sharing_modes num_kv_shared_layers _heterogeneity_spec"),
        **switched_off("configuration_files transformers_weights attribute_map"),
        **switched_off("decoder generator text_config text_encoder sub_configs sub_configs_defaults"),
    }

    def __post_init__(self) -> None:
        if self.vocab_size < 2:
            raise BadInput("`vocab_size` must be at least 2")

    def build(self, stored: Module) -> Network:
        raise NotImplementedError

    def slides(self, layer: int) -> bool:
        """Whether a layer keeps to `sliding_window`, if the config has no `layer_types`."""
        return True

    def lookback(self, layer: int) -> int | None:
        slides = self.layer_types[layer] == "sliding_attention" if self.layer_types else self.slides(layer)
        return self.sliding_window if self.masks and slides else None

    def longest(self, context: int) -> int:
        """Without masks, only the library's cache keeps to a sliding window. So a sequence must fit in it."""
        slides = self.layer_types is None or "sliding_attention" in self.layer_types
        return min(context, self.sliding_window or context) if slides and not self.masks else context

    def embeddings(self, stored: Module, width: int) -> tuple[np.ndarray, np.ndarray]:
        """The input embedding and the output matrix. Of a tied pair, either or both may be stored."""
        heads = [f"{module}.weight" for module in self.head_modules]
        head = next((name for name in heads if name in stored), heads[0])
        names = [f"{self.tables[0]}.weight", head]
        if self.tie_word_embeddings:
            names = [name for name in names if name in stored] or names
        embedding, *others = (stored.take(name, self.vocab_size, width) for name in names)
        if not self.tie_word_embeddings:
            return embedding, others[0]
        if others and not np.array_equal(embedding, others[0]):
            raise BadInput(
                f"{stored.tensors.origin}: `tie_word_embeddings` is set, but `{head}` is not the embedding"
            )
        return embedding, embedding
