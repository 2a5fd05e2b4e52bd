"""The auditor's reader decodes exactly, and refuses whatever it cannot explain."""

import json

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from audits.checkpoint.sources import read_file
from audits.outcomes.failures import Rejected
from tests import tiny
from tests.audits.networks import network


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16, np.float32])
def test_every_bit_pattern_is_decoded(dtype, tmp_path):
    words = np.arange(2**16, dtype=np.uint16)
    stored = (words.astype(np.uint32) * 65537 if dtype is np.float32 else words).view(dtype)
    with np.errstate(invalid="ignore"):
        finite = np.isfinite(stored)
    save_file({"finite": stored[finite], "rest": stored[~finite]}, tmp_path / "file")
    tensors = read_file(tiny.pinned(tmp_path), "file")
    assert (tensors["finite"].read() == stored[finite].astype(np.float64)).all()
    for index in 0, -1:
        with pytest.raises(Rejected, match="infinity or a NaN"):
            tensors["rest"].read([index])


@pytest.mark.parametrize(
    ("architecture", "config", "named"),
    [
        ("llama", {"model_type": "mamba"}, "mamba"),
        ("llama", {"hidden_act": "relu"}, "hidden_act"),
        ("llama", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", {"rope_scaling": {"type": "yarn", "factor": 2.0}}, "yarn"),
        ("llama", {"rope_parameters": {"rope_theta": 5.0}}, "two values of rope_theta"),
        ("llama", {"is_causal": None}, "is_causal"),
        ("llama", {"rms_norm_eps": 0}, "rms_norm_eps"),
        ("llama", {"tie_word_embeddings": False}, "lm_head.weight is missing"),
        ("llama", {"sliding_window": 9}, "sliding_window"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ("gpt2", {"activation_function": "gelu"}, "activation_function"),
        ("gpt2", {"n_positions": 9}, "n_positions"),
    ],
)
def test_unsupported_options_are_refused_by_name(architecture, config, named, tmp_path):
    with pytest.raises(Rejected, match=named):
        network(tiny.checkpoint(tmp_path, architecture, config=config))


def test_both_spellings_of_the_rotary_parameters_give_one_map(tmp_path):
    old = {"rope_theta": 5e5, "rope_scaling": tiny.LLAMA3_SCALING}
    new = {"rope_theta": None, "rope_parameters": tiny.LLAMA3_SCALING | {"rope_theta": 5e5}}
    first, second = (
        network(tiny.checkpoint(tmp_path, config=c)).blocks[0].attention.rotary for c in (old, new)
    )
    assert first == second and first.theta == 5e5


def edit(path, change):
    tensors = load_file(path)
    change(tensors)
    save_file(tensors, path)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (
            lambda t: t.update({"model.layers.0.mlp.up_proj.bias": np.ones(24, "f4")}),
            "up_proj.bias is not part",
        ),
        (lambda t: t.pop("model.norm.weight"), "norm.weight is missing"),
        (lambda t: t.update({"model.norm.weight": np.ones(15, "f4")}), "shape"),
        (lambda t: t.update({"model.norm.weight": np.ones(16, "f8")}), "F64"),
        (lambda t: t.update({"lm_head.weight": t["model.embed_tokens.weight"] * 2}), "tied"),
    ],
)
def test_unexplained_tensors_are_refused(change, named, tmp_path):
    edit(tiny.checkpoint(tmp_path, dtype="f32") / "model.safetensors", change)
    with pytest.raises(Rejected, match=named):
        network(tmp_path)


def test_a_tied_head_may_be_stored(tmp_path):
    weights = tiny.checkpoint(tmp_path, dtype="f32") / "model.safetensors"
    edit(weights, lambda t: t.update({"lm_head.weight": t["model.embed_tokens.weight"].copy()}))
    assert network(tmp_path).output.weight.name == "model.embed_tokens.weight"


def test_the_index_decides_between_shards(tmp_path):
    tiny.checkpoint(tmp_path, dtype="f32", sharded=True)
    index = json.loads((tmp_path / "model.safetensors.index.json").read_text())["weight_map"]
    (other,) = set(index.values()) - {index["model.norm.weight"]}
    edit(tmp_path / other, lambda t: t.update({"model.norm.weight": np.zeros(16, "f4")}))
    assert network(tmp_path).final_norm.gain.weight.read().all()
    edit(tmp_path / other, lambda t: t.update({"stray": np.zeros(1, "f4")}))
    with pytest.raises(Rejected, match="stray"):
        network(tmp_path)
    tiny.checkpoint(tmp_path, dtype="f32", sharded=True)
    edit(
        tmp_path / index["model.norm.weight"],
        lambda t: t.update({"model.embed_tokens.weight": np.zeros(1, "f4")}),
    )
    with pytest.raises(Rejected, match="against the index"):
        network(tmp_path)


@pytest.mark.parametrize("kept", [0, 7, 100, -1])
def test_truncated_weights_are_refused(kept, tmp_path):
    weights = tiny.checkpoint(tmp_path) / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:kept])
    with pytest.raises(Rejected, match=r"model\.safetensors"):
        network(tmp_path)


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"use_dora": True}, "use_dora"),
        ({"bias": "all"}, "bias"),
        ({"init_lora_weights": "pissa"}, "pissa"),
        ({"modules_to_save": ["lm_head"]}, "modules_to_save"),
        ({"peft_type": "IA3"}, "IA3"),
        ({"r": 3}, "shape"),
        ({"target_modules": None}, "target_modules"),
        ({"use_bdlora": {}}, "use_bdlora"),
        ({"peft_version": "1.0.0", "use_novelty": True}, "use_novelty"),
        ({"target_modules": "all-linear", "layers_to_transform": 0}, "may leave out"),
        ({"target_modules": ".*(proj|lm_head)", "init_lora_weights": False}, "lm_head a random update"),
        ({"target_modules": ".*(proj|lm_head)", "init_lora_weights": "orthogonal"}, "lm_head a random"),
        ({"target_modules": ["q_proj"]}, "is not part"),
        ({"layers_to_transform": [0]}, r"layers\.1.* is not part"),
        ({"alpha_pattern": {"(": 1}}, "malformed"),
    ],
)
def test_unsupported_adapters_are_refused(config, named, tmp_path):
    model = tiny.checkpoint(tmp_path)
    with pytest.raises(Rejected, match=named):
        network(model, tiny.adapter(tmp_path / "lora", model, config=config))
