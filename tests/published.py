"""Tiny checkpoints that transformers saves, with the options of published configs in their own spelling.

Only the sizes are changed. Windows and layer patterns are shortened, so that they matter. Needs torch.
"""

import json
import warnings
import zlib
from pathlib import Path

import numpy as np

from tests import tiny

SIZES = {"vocab_size": 32, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
SIZES |= {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": None, "max_position_embeddings": 256}
PLAIN = {"intermediate_size": 24, "rope_scaling": None}
GATED = PLAIN | {"hidden_act": "silu", "rms_norm_eps": 1e-6, "num_key_value_heads": 1}
UNTIED = {"tie_word_embeddings": False}

PYTHIA = PLAIN | UNTIED | {"model_type": "gpt_neox", "hidden_act": "gelu", "layer_norm_eps": 1e-5}
PYTHIA |= {"rotary_emb_base": 10000, "rotary_pct": 0.25, "use_parallel_residual": True}
QWEN3 = GATED | {"model_type": "qwen3", "head_dim": 12, "rope_theta": 1000000, "attention_bias": False}
QWEN3 |= {"sliding_window": None, "use_sliding_window": False, "max_window_layers": 2}
MISTRAL = GATED | UNTIED | {"model_type": "mistral", "rms_norm_eps": 1e-5}
GEMMA = PLAIN | {"hidden_activation": "gelu_pytorch_tanh", "rms_norm_eps": 1e-6, "attention_bias": False}
GEMMA |= {"hidden_size": 18, "head_dim": 8, "num_key_value_heads": 1, "query_pre_attn_scalar": 6}
GEMMA |= {"sliding_window": 3, "cache_implementation": "hybrid"}
GEMMA3 = GEMMA | {"model_type": "gemma3_text", "rope_theta": 1000000, "rope_local_base_freq": 10000}
GEMMA3 |= {"attn_logit_softcapping": None, "final_logit_softcapping": None}
PHI3 = GATED | {"model_type": "phi3", "rms_norm_eps": 1e-5, "rope_theta": 10000.0, "attention_bias": False}
OPT = {"model_type": "opt", "ffn_dim": 24, "activation_function": "relu", "layerdrop": 0.0, "prefix": "</s>"}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "output_router_logits": False}


def _long(pairs):
    factors = {
        "short_factor": [1 + i / 8 for i in range(pairs)],
        "long_factor": [2.0 + i for i in range(pairs)],
    }
    return {"rope_scaling": {"type": "longrope"} | factors, "original_max_position_embeddings": 64}


CONFIGS = {
    "pythia": PYTHIA,
    "redpajama": PYTHIA | {"rotary_pct": 1.0, "use_parallel_residual": False},
    "gpt-neox-20b": PYTHIA | {"hidden_act": "gelu_fast"},
    "qwen3": QWEN3 | {"tie_word_embeddings": True},
    "mistral-v0.1": MISTRAL | {"rope_theta": 10000.0, "sliding_window": 3},
    "mistral-nemo": MISTRAL | {"rope_theta": 1000000.0, "sliding_window": None, "head_dim": 6},
    "gemma-2": GEMMA
    | {"model_type": "gemma2", "hidden_act": "gelu_pytorch_tanh", "rope_theta": 10000.0}
    | {"attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0},
    "gemma-3-1b": GEMMA3 | {"sliding_window_pattern": 2},
    "gemma-3-270m": GEMMA3
    | {"_sliding_window_pattern": 6, "layer_types": ["full_attention", "sliding_attention"]}
    | {"use_bidirectional_attention": False},
    "gemma-3-4b": GEMMA3
    | {"sliding_window_pattern": 2, "rope_scaling": {"factor": 8.0, "rope_type": "linear"}},
    "phi-1.5": PLAIN
    | UNTIED
    | {"model_type": "phi", "hidden_act": "gelu_new", "layer_norm_eps": 1e-5, "num_key_value_heads": None}
    | {"partial_rotary_factor": 0.5, "qk_layernorm": False, "rope_theta": 10000.0},
    "phi-3-4k": PHI3
    | UNTIED
    | {"num_key_value_heads": 2, "sliding_window": 3, "original_max_position_embeddings": 256},
    "phi-3.5": PHI3 | UNTIED | _long(4) | {"num_key_value_heads": 2, "sliding_window": 262144},
    "phi-4-mini": PHI3
    | _long(3)
    | {"partial_rotary_factor": 0.75, "tie_word_embeddings": True, "sliding_window": 262144}
    | {"full_attn_mod": 1, "interpolate_factor": 1, "lm_head_bias": False, "mlp_bias": False},
    "smollm3": GATED
    | {
        "model_type": "smollm3",
        "rope_theta": 5000000.0,
        "no_rope_layer_interval": 2,
        "no_rope_layers": [1, 0],
    }
    | {"layer_types": ["full_attention"] * 2, "sliding_window": None, "use_sliding_window": False}
    | {"max_window_layers": 28, "pretraining_tp": 2, "attention_bias": False, "mlp_bias": False}
    | {"tie_word_embeddings": True},
    "opt-125m": OPT | {"do_layer_norm_before": True, "word_embed_proj_dim": 16},
    "opt-350m": OPT | {"do_layer_norm_before": False, "word_embed_proj_dim": 12},
    "olmoe": GATED
    | UNTIED
    | EXPERTS
    | {"model_type": "olmoe", "rms_norm_eps": 1e-5, "rope_theta": 10000.0, "num_key_value_heads": 2}
    | {"clip_qkv": None, "norm_topk_prob": False, "attention_bias": False},
    "qwen3-moe": QWEN3
    | UNTIED
    | EXPERTS
    | {"model_type": "qwen3_moe", "moe_intermediate_size": 12, "norm_topk_prob": True}
    | {"decoder_sparse_step": 1, "mlp_only_layers": []},
}
PIECEWISE = "opt", "olmoe", "qwen3_moe"  # the families that are not smooth


def checkpoint(folder, name, seed=0, *, scale=2.0, resaved=False, **changes):
    """Save random bf16 weights, scaled as by `tiny.checkpoint`, with its tokenizer.

    `changes` override the config. If `resaved`, config.json is as transformers spells it today.
    """
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    folder, table = Path(folder), SIZES | CONFIGS[name] | changes
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(table))
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder), dtype=torch.bfloat16)
    for key, tensor in model.named_parameters():
        if tensor.ndim > 1:
            mean, deviation = (
                0,
                (1 if "embed" in key or "lm_head" in key else scale) / tensor.shape[-1] ** 0.5,
            )
        else:  # Gemma stores a norm's gain less 1
            mean, deviation = float(tensor.data[0] == 1), 0.1 if key.endswith("bias") else 0.2
        stream = np.random.RandomState([seed, zlib.crc32(key.encode())])
        tensor.data.copy_(torch.tensor(stream.normal(mean, deviation, tensor.shape)))
    model.save_pretrained(folder)
    if not resaved:
        (folder / "config.json").write_text(json.dumps(table))
    tiny._tokenizer(folder)
    return folder


def logits(folder, prefix, state, adapter=None):
    """What transformers computes in true float64, after the tokens `prefix` and the rows of `state`.

    A row takes the place of a row of the stored embedding table, so the model's own scaling applies to it.
    """
    import torch

    from scripts.make_fixtures import last_logits, load

    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        model = load(folder, adapter)
        embedding = model.get_input_embeddings()
        rows = torch.vstack([embedding.weight[prefix], torch.tensor(np.atleast_2d(state))])
        scale = getattr(embedding, "scalar_embed_scale", 1)
        return last_logits(model, rows * scale).numpy()
