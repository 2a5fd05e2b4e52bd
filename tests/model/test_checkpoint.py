import numpy as np
import pytest

from prover.model.problem import Prompt
from prover.model.rotary import Llama3
from tests import tiny
from tests.model.helpers import editing_json, editing_tensors, logits, refused, setting

SHARDS = [f"model-0000{i}-of-00002.safetensors" for i in (1, 2)]
INDEX, EMBEDDING = "model.safetensors.index.json", "model.embed_tokens.weight"


def test_both_spellings_of_the_rotary_options_give_one_map(tmp_path):
    old = {"rope_theta": 500.0, "rope_scaling": tiny.LLAMA3_SCALING}
    new = {"rope_theta": None, "rope_parameters": tiny.LLAMA3_SCALING | {"rope_theta": 500}}
    models = [tiny.checkpoint(tmp_path / str(i), config=c) for i, c in enumerate([old, new, new | old, {}])]
    assert setting(models[1]).network.blocks[0].body.heads.rotary == Llama3.parse(new["rope_parameters"])
    assert logits(models[0]) == logits(models[1]) == logits(models[2]) != logits(models[3])


@pytest.mark.parametrize(
    ("architecture", "config", "words"),
    [
        ("llama", {"rope_parameters": {"rope_theta": 500}}, "`rope_theta` conflict"),
        ("llama", {"rope_scaling": tiny.LLAMA3_SCALING, "rope_parameters": {"type": "default"}}, "conflict"),
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2}}, "`rope_type` dynamic"),
        ("llama", {"rope_scaling": {"rope_type": "llama3"}}, "missing the key `factor`"),
        ("llama", {"rope_scaling": tiny.LLAMA3_SCALING | {"high_freq_factor": 1}}, "high_freq_factor"),
        ("qwen2", {"rope_parameters": {"rope_type": "yarn"}}, "`rope_type` yarn"),
        ("llama", {"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", {"hidden_act": "gelu"}, "hidden_act"),
        ("llama", {"is_causal": False}, "is_causal"),
        ("llama", {"sliding_window": 2}, "sliding window holds 2"),
        ("llama", {"transformers_weights": "other.safetensors"}, "transformers_weights"),
        ("llama", {"attn_implementation": "someone/kernel"}, "attn_implementation"),
        ("llama", {"vocab_size": 1}, "vocab_size"),
        ("gpt2", {"hidden_size": 32}, "`n_embd` conflict"),
        ("llama", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("llama", {"auto_map": {"AutoModel": "custom.Model"}}, "auto_map"),
        ("llama", {"model_type": "mixtral"}, "`model_type` 'mixtral'"),
        ("llama", {"num_key_value_heads": 3}, "num_key_value_heads"),
        ("llama", {"head_dim": 3}, "head_dim"),
        ("llama", {"rms_norm_eps": 0}, "rms_norm_eps"),
        ("llama", {"hidden_size": "16"}, "hidden_size"),
        ("llama", {"hidden_size": 32}, "embed_tokens.weight` has shape"),
        ("llama", {"num_hidden_layers": 1}, r"layers\.1\..* is not supported"),
        ("llama", {"num_hidden_layers": 2**31 - 1}, r"layers\.2\..* is missing"),
        ("llama", {"attention_bias": True}, "q_proj.bias` is missing"),
        ("gpt2", {"activation_function": "gelu"}, "activation_function"),
        ("gpt2", {"scale_attn_weights": False}, "scale_attn_weights"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention"),
        ("gpt2", {"n_head": 3}, "n_head"),
    ],
)
def test_an_unsupported_config_is_refused_by_name(architecture, config, words, tmp_path):
    with editing_json(tiny.checkpoint(tmp_path, architecture) / "config.json") as table:
        table |= config
    with refused(words):
        setting(tmp_path)


def test_tied_and_untied_heads_with_and_without_a_stored_one(tmp_path):
    expected = logits(tiny.checkpoint(tmp_path))
    with editing_tensors(tmp_path / "model.safetensors") as tensors:
        tensors["lm_head.weight"] = tensors[EMBEDDING].astype(np.float32)
    assert logits(tmp_path) == expected
    with editing_tensors(tmp_path / "model.safetensors") as tensors:
        tensors["lm_head.weight"] *= 2
    with refused("tie_word_embeddings.*lm_head"):
        setting(tmp_path)
    with editing_json(tmp_path / "config.json") as table:
        table["tie_word_embeddings"] = False
    assert logits(tmp_path) == [2 * z for z in expected]
    with editing_tensors(tmp_path / "model.safetensors") as tensors:
        del tensors["lm_head.weight"]
    with refused("`lm_head.weight` is missing"):
        setting(tmp_path)


def test_of_two_copies_of_a_tensor_the_index_must_name_the_later(tmp_path):
    expected = logits(tiny.checkpoint(tmp_path / "single"))
    model = tiny.checkpoint(tmp_path / "sharded", sharded=True)
    with editing_tensors(model / SHARDS[0]) as tensors:
        tensors["model.norm.weight"] = np.zeros(16, np.float32)
    assert logits(model) == expected
    assert set(setting(model).subject.checkpoint.files) == {"config.json", INDEX, *SHARDS}
    with editing_tensors(model / SHARDS[1]) as tensors:
        tensors[EMBEDDING] = np.zeros((32, 16), np.float32)
    with refused("transformers would take tensor `model.embed_tokens.weight` from here"):
        setting(model)


@pytest.mark.parametrize(
    ("shard", "words"),
    [
        (None, "not in the index"),
        (SHARDS[1], "missing, though the index lists it"),
        ("lost.safetensors", "lost.safetensors is missing"),
        ("../model.safetensors", "weight_map"),
    ],
)
def test_an_index_that_disagrees_with_its_shards(shard, words, tmp_path):
    with editing_json(tiny.checkpoint(tmp_path, sharded=True) / INDEX) as table:
        del table["weight_map"][EMBEDDING]
        table["weight_map"] |= {EMBEDDING: shard} if shard else {}
    with refused(words):
        setting(tmp_path)


@pytest.mark.parametrize(
    ("name", "tensor", "words"),
    [
        ("model.layers.0.self_attn.q_proj.bias", np.ones(16, np.float32), "q_proj.bias` is not supported"),
        ("model.norm.weight", np.ones(16, np.int8), "is I8"),
        ("model.norm.weight", np.ones(16), "is F64"),
        ("model.norm.weight", np.ones((16, 1), np.float32), "has shape"),
    ],
)
def test_an_unexpected_tensor(name, tensor, words, tmp_path):
    with editing_tensors(tiny.checkpoint(tmp_path) / "model.safetensors") as tensors:
        tensors[name] = tensor
    with refused(words):
        setting(tmp_path)


@pytest.mark.parametrize("dtype", tiny.DTYPES)
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_weights_must_be_finite(dtype, value, tmp_path, monkeypatch):
    monkeypatch.setattr("prover.model.tensors.CHUNK", 100)
    with editing_tensors(tiny.checkpoint(tmp_path, dtype=dtype) / "model.safetensors") as tensors:
        tensors[EMBEDDING][-1, -1] = value
    with refused("embed_tokens.weight` holds NaN or infinity"):
        setting(tmp_path)


@pytest.mark.parametrize("dtype", tiny.DTYPES)
def test_weights_stay_in_their_file_and_dtype(dtype, tmp_path):
    network = setting(tiny.checkpoint(tmp_path, "gpt2", dtype=dtype)).network
    assert network.output.weight is network.embedding
    assert len({dense.name for dense in network.denses()}) == 12
    for weight in [network.embedding, *(dense.weight for dense in network.denses())]:
        assert weight.dtype == tiny.DTYPES[dtype] and not weight.flags.writeable


def test_the_old_layout_of_gpt2_with_its_stored_masks(tmp_path):
    expected = logits(tiny.checkpoint(tmp_path, "gpt2"))
    with editing_tensors(tmp_path / "model.safetensors") as tensors:
        for name in list(tensors):
            tensors[name.removeprefix("transformer.")] = tensors.pop(name)
        tensors["h.0.attn.bias"] = np.tri(64, dtype=bool)
    assert logits(tmp_path) == expected


def test_a_sliding_window_matters_only_when_it_is_enabled_and_exceeded(tmp_path):
    window = {"sliding_window": 4, "max_window_layers": 1}
    disabled = tiny.checkpoint(tmp_path / "off", "qwen2", config=window)
    enabled = tiny.checkpoint(tmp_path / "on", "qwen2", config=window | {"use_sliding_window": True})
    assert logits(enabled) == logits(disabled)
    longer = Prompt(token_ids=[1, 2, 3, 4])
    assert logits(disabled, prompt=longer) == logits(
        tiny.checkpoint(tmp_path / "none", "qwen2"), prompt=longer
    )
    assert logits(enabled, prompt=longer) != logits(disabled, prompt=longer)
    with editing_json(enabled / "config.json") as table:
        table["layer_types"] = ["full_attention"] * 2
    assert logits(enabled, prompt=longer) == logits(disabled, prompt=longer)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer.json"])
@pytest.mark.parametrize("kept", [0, 5, -2])
def test_a_truncated_file(name, kept, tmp_path):
    path = tiny.checkpoint(tmp_path, tokenizer=name == "tokenizer.json") / name
    path.write_bytes(path.read_bytes()[:kept])
    with refused(name.removesuffix(".json")):
        setting(tmp_path)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_missing_file(name, tmp_path):
    (tiny.checkpoint(tmp_path) / name).rename(tmp_path / "pytorch_model.bin")
    with refused(name):
        setting(tmp_path)
