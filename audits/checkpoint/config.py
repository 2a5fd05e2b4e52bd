"""Reads config.json as the transformers library does, and refuses every option that changes the map."""

import math
from dataclasses import dataclass
from typing import Any

from gmpy2 import mpq

from audits.failures import require
from audits.network.rotary import Rotary

# An option may be absent or have one of these values.
ONLY: dict[str, tuple[Any, ...]] = {
    "per_layer_config": (None, {}),
    "is_causal": (None, True),
    "is_encoder_decoder": (False,),
    "add_cross_attention": (False,),
    "pruned_heads": (None, {}),
    "hidden_act": ("silu", "swish"),
    "activation_function": ("gelu_new", "gelu_pytorch_tanh"),
    "partial_rotary_factor": (None, 1),
    "rope_interleaved": (None, False),
    "use_mrope": (None, False),
    "scale_attn_weights": (True,),
    "scale_attn_by_inverse_layer_idx": (False,),
}
# Any option that is in none of these three collections must be null.
READ = """
    attention_bias head_dim hidden_size intermediate_size layer_norm_epsilon layer_types
    max_position_embeddings mlp_bias model_type n_embd n_head n_inner n_layer n_positions
    num_attention_heads num_hidden_layers num_key_value_heads original_max_position_embeddings rms_norm_eps
    rope_parameters rope_scaling rope_theta sliding_window tie_word_embeddings use_sliding_window vocab_size
""".split()  # noqa: SIM905
WITHOUT_EFFECT = """
    _attn_implementation_autoset _name_or_path _num_labels architectures attention_dropout attn_pdrop
    bos_token_id chunk_size_feed_forward do_sample dtype embd_pdrop eos_token_id gradient_checkpointing
    id2label initializer_range is_llama_config label2id max_length max_new_tokens max_window_layers n_ctx
    name_or_path output_attentions output_hidden_states output_past pad_token_id pretraining_tp problem_type
    reorder_and_upcast_attn repetition_penalty resid_pdrop return_dict sep_token_id summary_activation
    summary_first_dropout summary_proj_to_labels summary_type summary_use_proj task_specific_params
    temperature top_k top_p torch_dtype transformers.js_config transformers_version unsloth_fixed
    unsloth_version use_cache
""".split()  # noqa: SIM905
GPT2_NAMES = {
    "hidden_size": "n_embd",
    "num_hidden_layers": "n_layer",
    "num_attention_heads": "n_head",
    "max_position_embeddings": "n_positions",
}
LLAMA3_KEYS = ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings")


@dataclass(frozen=True)
class Config:
    kind: str
    vocabulary: int
    hidden: int
    inner: int
    layers: int
    heads: int
    groups: int
    head_size: int
    epsilon: mpq
    tied: bool
    attention_bias: bool = False
    mlp_bias: bool = False
    rotary: Rotary | None = None
    positions: int = 0  # rows of the table of learned positions


def read_config(table: dict[str, Any], length: int) -> Config:
    """The configuration, for sequences of `length` positions."""
    kind = table.get("model_type")
    require(kind in ("llama", "qwen2", "olmo2", "gpt2"), f"model_type {kind!r} is not supported")
    for key, value in table.items():
        known = key in READ or key in WITHOUT_EFFECT
        require(known or value in ONLY.get(key, (None,)), f"{key} = {value!r:.200} is not supported")
    layer_types = table.get("layer_types") or []
    require(
        isinstance(layer_types, list)
        and all(t in ("full_attention", "sliding_attention") for t in layer_types),
        "these layer_types are not supported",
    )
    if flag(table, "use_sliding_window", kind != "qwen2") and table.get("sliding_window") is not None:
        require(length <= count(table, "sliding_window"), "the sequence exceeds the sliding_window")
    return _gpt2(table, length) if kind == "gpt2" else _rotating(table, str(kind))


def _gpt2(table: dict[str, Any], length: int) -> Config:
    for alias, key in GPT2_NAMES.items():
        require(table.get(alias, table.get(key)) == table.get(key), f"{alias} conflicts with {key}")
    hidden, heads, positions = (count(table, key) for key in ("n_embd", "n_head", "n_positions"))
    require(hidden % heads == 0, "n_head does not divide n_embd")
    require(length <= positions, "the sequence exceeds n_positions")
    return Config(
        kind="gpt2",
        vocabulary=count(table, "vocab_size"),
        hidden=hidden,
        inner=count(table, "n_inner", 4 * hidden),
        layers=count(table, "n_layer"),
        heads=heads,
        groups=heads,
        head_size=hidden // heads,
        epsilon=number(table, "layer_norm_epsilon", 1e-5),
        tied=flag(table, "tie_word_embeddings", True),
        positions=positions,
    )


def _rotating(table: dict[str, Any], kind: str) -> Config:
    hidden, heads = count(table, "hidden_size"), count(table, "num_attention_heads")
    unstated = 32 if kind == "qwen2" and "num_key_value_heads" not in table else heads
    groups, size = count(table, "num_key_value_heads", unstated), count(table, "head_dim", hidden // heads)
    require(heads % groups == 0, "num_key_value_heads does not divide num_attention_heads")
    require(size % 2 == 0, "the head size is odd")
    return Config(
        kind=kind,
        vocabulary=count(table, "vocab_size"),
        hidden=hidden,
        inner=count(table, "intermediate_size"),
        layers=count(table, "num_hidden_layers"),
        heads=heads,
        groups=groups,
        head_size=size,
        epsilon=number(table, "rms_norm_eps", 1e-5 if kind == "olmo2" else 1e-6),
        tied=flag(table, "tie_word_embeddings", False),
        attention_bias=kind != "qwen2" and flag(table, "attention_bias", False),
        mlp_bias=kind == "llama" and flag(table, "mlp_bias", False),
        rotary=_rotary(table, size),
    )


def _rotary(table: dict[str, Any], size: int) -> Rotary:
    """Merge `rope_theta`, `rope_scaling` and `rope_parameters`, which must not conflict."""
    outer = {key: table[key] for key in ("rope_theta", LLAMA3_KEYS[3]) if table.get(key) is not None}
    old, new = table.get("rope_scaling"), table.get("rope_parameters")
    require(not old or not new or old == new, "rope_scaling and rope_parameters differ")
    merged: dict[str, Any] = {}
    for part in outer, old or new or {}:
        require(isinstance(part, dict), "the rotary parameters are not a table")
        for spelling, value in part.items():
            key = "rope_type" if spelling == "type" else spelling
            require(merged.setdefault(key, value) == value, f"the config gives two values of {key}")
    kind = merged.pop("rope_type", "default")
    require(kind in ("default", "llama3"), f"rope_type {kind!r} is not supported")
    require(merged.pop("partial_rotary_factor", 1) == 1, "partial_rotary_factor is not supported")
    for key in merged:
        known = key in ("rope_theta", LLAMA3_KEYS[3]) or (kind == "llama3" and key in LLAMA3_KEYS)
        require(known, f"the rotary parameter {key} is not supported")
    theta = number(merged, "rope_theta", 10000.0)
    if kind == "default":
        return Rotary(size, theta, None)
    factor, low, high, context = (number(merged, key) for key in LLAMA3_KEYS)
    require(low < high, "low_freq_factor is not below high_freq_factor")
    return Rotary(size, theta, (factor, low, high, context))


def count(table: dict[str, Any], key: str, default: int = 0) -> int:
    value = default if table.get(key) is None else table[key]
    require(type(value) is int and 0 < value < 2**31, f"{key} is not a positive integer")
    return value


def number(table: dict[str, Any], key: str, default: float = math.nan) -> mpq:
    """A positive number, read as the nearest binary64."""
    value = table.get(key, default)
    require(type(value) in (int, float) and 0 < value < 1e300, f"{key} is not a positive number")
    return mpq(float(value))


def flag(table: dict[str, Any], key: str, default: bool) -> bool:
    value = table.get(key, default)
    require(type(value) is bool, f"{key} is neither true nor false")
    return value
