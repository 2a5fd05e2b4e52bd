"""The published kinds of checkpoint: their other layouts and options, adapters, edits and searches."""

import numpy as np
import pytest

import prover
from prover.search.devices import Device
from prover.search.family import FloatFamily
from prover.search.floats import FloatMap
from prover.search.lockstep import Ask
from tests import published, tiny
from tests.model.helpers import editing_json, editing_tensors, logits, refused, setting

pytest.importorskip("torch")
pytest.importorskip("peft")

LONG = published.CONFIGS["phi-3.5"]["rope_scaling"]


def agrees(model, adapter=None):
    floats = FloatMap(setting(model, adapter=adapter, window=2))
    x = np.random.RandomState(0).normal(0, 0.25, (2, floats.network.width))
    return np.abs(floats.logits(x.ravel()) - published.logits(model, [1, 2, 3], x, adapter)).max() < 1e-10


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("pythia", {"attention_bias": False, "tie_word_embeddings": True, "rotary_emb_base": 7}),
        ("qwen3", {"use_sliding_window": True, "sliding_window": 2, "max_window_layers": 1}),
        ("qwen3", {"attention_bias": True, "rope_scaling": {"rope_type": "linear", "factor": 3.0}}),
        ("gemma-3-1b", {"final_logit_softcapping": 0.5, "attention_bias": True}),
        ("phi-3.5", {"rope_scaling": LONG | {"factor": 3.0}, "auto_map": {"AutoConfig": "own.Config"}}),
        ("smollm3", {"use_sliding_window": True, "sliding_window": 2, "layer_types": None, "mlp_bias": True}),
        ("smollm3", {"no_rope_layers": None, "no_rope_layer_interval": 1}),
        ("opt-125m", {"activation_function": "gelu", "enable_bias": False, "word_embed_proj_dim": 8}),
        ("opt-125m", {"layer_norm_elementwise_affine": False, "_remove_final_layer_norm": True}),
        ("olmoe", {"norm_topk_prob": True, "num_experts_per_tok": 1, "num_key_value_heads": 1}),
        ("qwen3-moe", {"decoder_sparse_step": 2, "use_sliding_window": True, "sliding_window": 2}),
        ("qwen3-moe", {"mlp_only_layers": [1], "num_experts_per_tok": 4, "norm_topk_prob": False}),
    ],
)
def test_further_options_agree_with_transformers(name, changes, tmp_path):
    assert agrees(published.checkpoint(tmp_path, name, **changes))


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("pythia", {"rope_theta": 500}, "`rope_theta` conflicts"),
        ("pythia", {"rotary_pct": 0.4}, "even and positive, not 3"),
        ("pythia", {"hidden_act": "relu2"}, "hidden_act"),
        ("mistral-v0.1", {"layer_types": ["full_attention"] * 2}, "layer_types"),
        ("gemma-2", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma-2", {"layer_types": ["full_attention"]}, "one entry for each layer"),
        ("gemma-3-1b", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping"),
        ("gemma-3-1b", {"rope_scaling": {"type": "linear", "factor": 8.0}}, "`rope_type` conflict"),
        ("gemma-3-1b", {"rope_parameters": {"default": {}}}, "each kind of layer"),
        ("phi-3.5", {"original_max_position_embeddings": 3}, "needs 4 positions"),
        ("phi-3.5", {"rope_scaling": LONG | {"short_factor": [1.0]}}, "4 entries"),
        ("phi-3.5", {"rope_scaling": LONG | {"type": "yarn"}}, "`rope_type` yarn"),
        ("smollm3", {"no_rope_layers": [1]}, "no_rope_layers"),
        ("olmoe", {"clip_qkv": 8.0}, "clip_qkv"),
        ("olmoe", {"num_experts_per_tok": 5}, "num_experts_per_tok"),
    ],
)
def test_an_unsupported_option_is_refused_by_name(name, changes, words, tmp_path):
    with editing_json(published.checkpoint(tmp_path, name) / "config.json") as table:
        table |= changes
    with refused(words):
        setting(tmp_path)


def test_fused_experts_are_the_same_map(tmp_path):
    expected = logits(model := published.checkpoint(tmp_path, "qwen3-moe"))
    with editing_tensors(model / "model.safetensors") as tensors:
        for home in (f"model.layers.{layer}.mlp.experts" for layer in range(2)):
            gate, up, down = (
                np.stack([tensors.pop(f"{home}.{i}.{part}_proj.weight") for i in range(4)])
                for part in ("gate", "up", "down")
            )
            tensors |= {f"{home}.gate_up_proj": np.hstack([gate, up]), f"{home}.down_proj": down}
    assert logits(model) == expected and agrees(model)


@pytest.mark.parametrize("name", ["pythia", "gemma-3-1b", "phi-1.5", "phi-4-mini", "opt-350m", "olmoe"])
def test_an_adapter_and_an_edit_agree_with_peft(name, tmp_path):
    model = published.checkpoint(tmp_path / "model", name, scale=0.5)
    assert agrees(model, tiny.adapter(tmp_path / "adapter", model))
    problem = prover.Problem(model=model, temperature=2.0, prompt=prover.Prompt(token_ids=[1, 2, 3]))
    built = prover.build_edit(problem, prover.certify_orbit(problem, tolerance=False), tmp_path)
    assert agrees(model, built.edit) and logits(model, adapter=built.edit) != logits(model)


@pytest.mark.parametrize("target", ["gate", "down_proj", "gate_up_proj"])
def test_an_adapter_of_experts_is_refused(target, tmp_path):
    model = published.checkpoint(tmp_path / "model", "olmoe")
    adapter = tiny.adapter(tmp_path / "adapter", model, targets=["q_proj", target])
    with refused(f"takes in model.layers.0.mlp.*{target}"):
        setting(model, adapter=adapter)


@pytest.mark.parametrize("device", [None, "cpu"])
@pytest.mark.parametrize("name", ["pythia", "gemma-2", "opt-350m", "qwen3-moe"])
def test_a_scan_has_the_map_and_its_tangents(name, device, tmp_path):
    resolved = setting(published.checkpoint(tmp_path, name), window=2)
    step, random = FloatMap(resolved).step, np.random.RandomState(0)
    x = random.normal(0, 0.25, (3, len(resolved.start)))
    directions = random.normal(size=(3, 2, x.shape[1]))
    reply = FloatFamily(resolved, [], Device(device), 1).reply([()] * 3, Ask(x, directions))
    np.testing.assert_allclose(reply.images, step(x), atol=1e-12)
    differences = (step(x[:, None] + 1e-7 * directions) - step(x[:, None] - 1e-7 * directions)) / 2e-7
    np.testing.assert_allclose(reply.tangents, differences, atol=1e-5)


@pytest.mark.parametrize(("name", "words"), [("opt-125m", "ReLU"), ("olmoe", "router")])
def test_a_window_is_refused_with_the_reason(name, words, tmp_path):
    model = published.checkpoint(tmp_path, name)
    problem = prover.Problem(model=model, temperature=2.0, prompt=prover.Prompt(token_ids=[1]))
    with refused(words):
        prover.certify_window(problem, "log10_temperature")
