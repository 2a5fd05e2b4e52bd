"""Tiny problems that cover every architecture and every variant of the map."""

import numpy as np
import pytest

from prover import Blend, Problem, Prompt, Steering
from tests import published, tiny

ARCHITECTURES = {
    "llama": {"architecture": "llama", "head_dim": 6, "config": {"attention_bias": True, "mlp_bias": True}},
    "llama3": {"architecture": "llama", "head_dim": 8, "config": {"rope_scaling": tiny.LLAMA3_SCALING}},
    "qwen2": {"architecture": "qwen2", "dtype": "f16", "sharded": True},
    "olmo2": {"architecture": "olmo2", "tied": False},
    "gpt2": {"architecture": "gpt2", "dtype": "f32"},
}
# Further ones, which transformers saves: a published config, and changes that make its parts count.
SHORT = {"rope_type": "longrope", "short_factor": [1, 2], "long_factor": [1, 2], "attention_factor": 1.5}
SAVED = {
    "gpt_neox": ("pythia", {"rotary_pct": 0.5}),
    "gemma2": ("gemma-2", {"attn_logit_softcapping": 4.0, "final_logit_softcapping": 2.0}),
    "qwen3": ("qwen3", {"head_dim": 4, "rope_scaling": SHORT}),
}
VARIANTS = ("steering", "logit_bias", "memory", "window", "blend", "adapter")


def problem(folder, architecture="qwen2", variants=(), seed=0, temperature=0.5, **sizes):
    width = sizes.get("width", 16)
    if architecture in SAVED:
        pytest.importorskip("torch")
        name, options = SAVED[architecture]
        model = published.checkpoint(folder / "model", name, seed, hidden_size=width, **options)
    else:
        model = tiny.checkpoint(
            folder / "model", seed=seed, tokenizer=True, **ARCHITECTURES[architecture] | sizes
        )
    random = np.random.RandomState(seed)

    def vector(name, length):
        np.save(folder / f"{name}.npy", random.normal(size=length))
        return folder / f"{name}.npy"

    changes = {
        "steering": lambda: [
            Steering(vector=vector("first", width), layer=0, alpha=0.1),
            Steering(vector=vector("second", width), layer=1, alpha=-0.05),
        ],
        "logit_bias": lambda: vector("bias", 32),
        "memory": lambda: 0.1,
        "window": lambda: 2,
        "blend": lambda: Blend(position=1, token_id=9, weight=0.3),
        "adapter": lambda: str(tiny.adapter(folder / "adapter", model, rslora=True)),
    }
    keys = {name: changes[name]() for name in variants}
    return Problem(model=str(model), temperature=temperature, prompt=Prompt(user="hi"), **keys)


# Seeds at which the fixed start settles on a period of 2 or more at temperature 0.3.
_SEEDS = {"llama": 0, "llama3": 2, "qwen2": 8, "olmo2": 3, "gpt2": 2}
_VARIANT_SEEDS = {"steering": 8, "logit_bias": 55, "memory": 8, "window": 7, "blend": 41, "adapter": 8}


def cycling(folder, name):
    """A problem with a short attracting cycle, for an architecture or a variant."""
    if name in ARCHITECTURES:
        return problem(folder, name, (), _SEEDS[name], 0.3)
    return problem(folder, "qwen2", (name,), _VARIANT_SEEDS[name], 0.3)
