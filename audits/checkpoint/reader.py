"""What the readers of all families share: a typed config.json and its tensors, as transformers reads them."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from gmpy2 import mpq

from audits.checkpoint.sources import Shelf
from audits.network.layers import Attention, Block, Gain, Linear, Norm, Rotary
from audits.network.map import Network
from audits.network.tensors import Tensor
from audits.outcomes.failures import require
from witnesses.records.subjects import LanguageModel

if TYPE_CHECKING:
    from audits.checkpoint.adapter import Adapter

Only = Mapping[str, tuple[Any, ...]]  # options that may be absent or have one of these values
SLIDING, FULL = "sliding_attention", "full_attention"
# Old checkpoints store these masks and tables, which the transformers library recomputes.
BUFFERS = re.compile(r"(.*\.)?(rotary_emb\.inv_freq|(attn|attention)\.(masked_)?bias)")
KERNELS = (None, "eager", "sdpa", "flash_attention_2", "flash_attention_3", "flex_attention")
UNSET = """
    _heterogeneity_spec attention_chunk_size attribute_map configuration_files decoder generator
    kv_sharing_modes num_kv_shared_layers sub_configs sub_configs_defaults text_config text_encoder
    transformers_weights
""".split()  # noqa: SIM905
EMPTY = "auto_map", "fusion_config", "per_layer_config", "pruned_heads", "quantization_config"


class Config(dict[str, Any]):
    def check(self, only: Only) -> None:
        for key in sorted(only.keys() & self.keys()):
            require(self[key] in only[key], f"{key} = {self[key]!r:.200} is not supported")

    def has(self, key: str) -> bool:
        return self.get(key) is not None

    def count(self, key: str, default: int = 0) -> int:
        value = self[key] if self.has(key) else default
        require(type(value) is int and 0 < value < 2**31, f"{key} is not a positive integer")
        return value

    def real(self, key: str, default: float = math.nan) -> mpq:
        """A number, read as the nearest binary64."""
        value = self.get(key, default)
        require(type(value) in (int, float) and abs(value) < 1e300, f"{key} is not a number")
        return mpq(float(value))

    def positive(self, key: str, default: float = math.nan) -> mpq:
        require((value := self.real(key, default)) > 0, f"{key} is not a positive number")
        return value

    def flag(self, key: str) -> bool:
        """False unless it is given."""
        value = self.get(key, False)
        require(type(value) is bool, f"{key} is neither true nor false")
        return value

    def item(self, key: str, index: int) -> Any:
        items = self.get(key)
        require(isinstance(items, list) and index < len(items), f"{key} has no entry {index}")
        return self[key][index]

    def merged(self, other: Any, aliases: Mapping[str, str]) -> "Config":
        """With the options of another table, under their own names. No option may get two values."""
        require(isinstance(other, dict), f"{other!r:.200} is not a table of options")
        merged = Config(self)
        for spelling, value in other.items():
            key = aliases.get(spelling, spelling)
            require(key not in merged or merged[key] == value, f"there are two values of {key}")
            merged[key] = value
        return merged


class Reader(ABC):
    """Builds the network of one family, for sequences of up to `length` positions.

    Every option by which transformers could change the map is read or is in `ONLY`, so other keys are
    ignored. tests/audits/test_families.py checks that against the keys that the installed library reads.
    """

    ROOT = "model."  # begins the name of every module but the head
    TABLES: tuple[str, ...] = ("embed_tokens",)  # the embedding's module, and those of any other tables
    HEADS: tuple[str, ...] = ("lm_head",)  # the names that the output matrix may have
    FINAL_NORM = "norm"
    EPSILON = "rms_norm_eps"  # its key
    CENTERED = False  # whether the norms are LayerNorms, which also have a bias
    LIFT = 0  # is added to each stored gain
    DEFAULTS: ClassVar[Mapping[str, Any]]
    ALIASES: ClassVar[Mapping[str, str]] = {}
    ONLY: ClassVar[Only] = {
        "is_causal": (True,),
        "is_encoder_decoder": (None, False),
        **dict.fromkeys(("attn_implementation", "_attn_implementation"), KERNELS),
        "_attn_implementation_internal": KERNELS,
        **dict.fromkeys(UNSET, (None,)),
        **dict.fromkeys(EMPTY, (None, {})),
    }

    def __init__(
        self, given: dict[str, Any], tensors: dict[str, Tensor], adapter: "Adapter | None", length: int
    ) -> None:
        self.config = config = Config({**self.DEFAULTS, **Config().merged(given, self.ALIASES)})
        config.check(self.ONLY)
        self.adapter, self.length = adapter, length
        self.hidden, self.heads = config.count("hidden_size"), config.count("num_attention_heads")
        self.width, (self.groups, self.size) = self.hidden, self.head_shape()
        self.stored_root = self.ROOT if any(name.startswith(self.ROOT) for name in tensors) else ""
        self.shelf = Shelf({name: tensor for name, tensor in tensors.items() if not BUFFERS.fullmatch(name)})

    @abstractmethod
    def blocks(self, layer: int) -> list[Block]: ...

    def head_shape(self) -> tuple[int, int]:
        """The number of heads of keys and values, and the size of a head."""
        require(self.hidden % self.heads == 0, "the number of heads does not divide the width")
        return self.heads, self.hidden // self.heads

    def rotary(self, layer: int) -> Rotary | None:
        return None

    def span(self, layer: int) -> int | None:
        """The sliding window of a layer. With no mask in the model, the library's cache may still slide."""
        limit = self.config.has("sliding_window") and self.sliding(layer)
        require(not limit or self.length <= limit, "the sequence exceeds the sliding_window")
        return None

    def sliding(self, layer: int, default: bool = True) -> int | None:
        """`sliding_window`, if `layer_types` or else the default says that the layer slides."""
        listed = self.config.has("layer_types")
        slides = self.config.item("layer_types", layer) == SLIDING if listed else default
        return self.config.count("sliding_window") if slides else None

    def ends(self) -> dict[str, Any]:
        """The fields of the network, other than its tables, that lie before and after the blocks."""
        return {"final_norm": self.norm(self.FINAL_NORM)}

    def network(self, subject: LanguageModel) -> Network:
        """Every tensor must find its place."""
        types, layers = self.config.get("layer_types") or [], self.config.count("num_hidden_layers")
        known = isinstance(types, list) and all(kind in (SLIDING, FULL) for kind in types)
        require(known, "these layer_types are not supported")
        for steering in subject.steering:
            require(steering.layer < layers, f"there is no layer {steering.layer} to steer")
        blocks: list[Block] = []
        for layer in range(layers):
            *earlier, last = self.blocks(layer)
            blocks += *earlier, replace(last, steering=[s for s in subject.steering if s.layer == layer])
        embedding, output = self.tables()
        network = Network(subject, embedding, blocks, output=output, **self.ends())
        self.shelf.require_empty()
        if self.adapter:
            self.adapter.require_empty([*self.HEADS, *(self.ROOT + name for name in self.TABLES)])
        return network

    def tables(self) -> tuple[Tensor, Linear]:
        """The embedding and the output matrix. If they are tied, either may be stored, or both."""
        tied, vocabulary = self.config.flag("tie_word_embeddings"), self.config.count("vocab_size")
        require(vocabulary > 1, "the vocabulary has one row")
        head = next((name for name in self.HEADS if f"{name}.weight" in self.shelf), self.HEADS[0])
        names = [f"{self.stored_root}{self.TABLES[0]}.weight", f"{head}.weight"]
        if tied:
            names = [name for name in names if name in self.shelf] or names
        tables = [self.shelf.take(name, vocabulary, self.width) for name in names]
        if tied and len(tables) == 2:
            require(tables[0].equals(tables[1]), f"{names[1]} differs from the embedding that it is tied to")
        return tables[0], Linear(tables[0 if tied else 1])

    def take(self, name: str, *shape: int, transposed: bool = False) -> Tensor:
        return self.shelf.take(self.stored_root + name, *shape, transposed=transposed)

    def linear(self, name: str, outputs: int, inputs: int, biased: bool, transposed: bool = False) -> Linear:
        weight = self.take(f"{name}.weight", outputs, inputs, transposed=transposed)
        lora = self.adapter.take(self.ROOT + name, outputs, inputs) if self.adapter else None
        return Linear(weight, self.take(f"{name}.bias", outputs) if biased else None, lora)

    def norm(self, name: str, size: int | None = None) -> Norm:
        size = size or self.hidden
        bias = self.take(f"{name}.bias", size) if self.CENTERED else None
        gain = Gain(self.take(f"{name}.weight", size), bias, self.LIFT)
        return Norm(size, self.config.positive(self.EPSILON), self.CENTERED, gain)

    def attending(self, layer: int, query: Linear, key: Linear, value: Linear, out: Linear) -> Attention:
        shape = self.heads, self.groups, self.size
        return Attention(query, key, value, out, *shape, mpq(self.size), self.rotary(layer), self.span(layer))
