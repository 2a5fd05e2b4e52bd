"""The auditor's readers give the map of transformers and PEFT, and refuse what they do not implement."""

import dataclasses
import inspect
import re

import numpy as np
import pytest

from audits import families
from audits.checkpoint.reader import Config
from audits.network.tensors import as_balls
from audits.outcomes.failures import Rejected
from audits.second_level.sequences import compute_prefix
from audits.second_level.workers import Workers
from tests import published, tiny
from tests.audits.networks import head, network
from tests.model.helpers import editing_json, editing_tensors, refused, setting
from tests.model.test_known_options import INERT, INERT_IN, PUBLISHED, accessed, taken_from_the_table

torch, peft, transformers = map(pytest.importorskip, ("torch", "peft", "transformers"))

PREFIX, BITS = [3, 17, 5, 30, 9], 176
SLIDING = {"use_sliding_window": True, "sliding_window": 3}
LONG = {"rope_type": "longrope", "short_factor": [1.5, 2, 3, 4], "long_factor": [9] * 4}
VARIED = [
    ("pythia", {"attention_bias": False, "tie_word_embeddings": True, "rotary_emb_base": 50}),
    ("qwen3", SLIDING | {"max_window_layers": 1, "attention_bias": True}),
    ("mistral-nemo", {"head_dim": 8, "rope_scaling": LONG | {"attention_factor": 0.75}}),
    ("gemma-2", {"attn_logit_softcapping": 0.5, "final_logit_softcapping": 0.25, "attention_bias": True}),
    ("gemma-3-1b", {"final_logit_softcapping": 1.5, "rope_local_base_freq": 7}),
    ("phi-1.5", {"qk_layernorm": True, "num_key_value_heads": 1, "hidden_act": "gelu"}),
    ("smollm3", SLIDING | {"layer_types": None, "no_rope_layers": None, "mlp_bias": True}),
    (
        "opt-125m",
        {"activation_function": "gelu", "enable_bias": False, "layer_norm_elementwise_affine": False},
    ),
    ("opt-125m", {"_remove_final_layer_norm": True, "tie_word_embeddings": False}),
    ("olmoe", {"num_experts_per_tok": 4}),
    ("qwen3-moe", SLIDING | {"mlp_only_layers": [1], "norm_topk_prob": False}),
    ("qwen3-moe", {"decoder_sparse_step": 2, "num_experts_per_tok": 1}),
]


def agrees(model, adapter=None):
    net = network(model, adapter, token_ids=PREFIX, window=2)
    state = np.random.default_rng(0).normal(0, 0.25, (2, net.width))
    logits = head(net, as_balls(state, BITS), compute_prefix(net, BITS, 120, Workers())).logits
    return (logits - as_balls(published.logits(model, PREFIX, state, adapter), BITS)).norm() < 1e-10


@pytest.mark.parametrize("resaved", [False, True], ids=["as published", "as saved today"])
@pytest.mark.parametrize("name", published.CONFIGS)
def test_logits_agree_with_transformers(name, resaved, tmp_path):
    assert agrees(published.checkpoint(tmp_path, name, resaved=resaved))


@pytest.mark.parametrize(("name", "changes"), VARIED, ids=[name for name, _ in VARIED])
def test_logits_agree_with_other_options(name, changes, tmp_path):
    assert agrees(published.checkpoint(tmp_path, name, **changes))


def lora(folder, model, targets):
    torch.manual_seed(0)
    config = peft.LoraConfig(r=2, lora_alpha=3, target_modules=targets, init_lora_weights=False)
    peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(model), config).save_pretrained(
        folder
    )
    return folder


@pytest.mark.parametrize("name", [*PUBLISHED.values()])
def test_logits_agree_with_peft(name, tmp_path):
    model = published.checkpoint(tmp_path / "model", name)
    targets = ["q_proj", "k_proj", "v_proj", "o_proj"] if "moe" in name else "all-linear"
    assert agrees(model, lora(tmp_path / "adapter", model, targets))


@pytest.mark.parametrize("target", ["gate", "down_proj", "gate_up_proj"])
def test_an_adapter_of_a_router_or_of_experts_is_refused(target, tmp_path):
    model = published.checkpoint(tmp_path / "model", "olmoe")
    with editing_json(lora(tmp_path / "adapter", model, ["q_proj"]) / "adapter_config.json") as table:
        table["target_modules"].append(target)
    with pytest.raises(Rejected, match=f"an adapter of .*{target} is not supported"):
        network(model, tmp_path / "adapter")


ONE = "model.layers.0.self_attn.q_proj"


@pytest.mark.parametrize(
    ("name", "start", "targets"),
    [
        ("olmoe", False, {"target_modules": ONE}),
        ("qwen3-moe", False, {"target_modules": "all-linear", "exclude_modules": f"(?!{ONE}).*"}),
        ("olmoe", False, {"target_modules": [ONE, "down_proj"], "exclude_modules": ".*mlp.*"}),
        ("qwen3-moe", "orthogonal", {"target_modules": [ONE, "gate"], "exclude_modules": ["gate"]}),
    ],
)
def test_both_sides_refuse_targets_that_peft_widens_with_random_updates(name, start, targets, tmp_path):
    model = published.checkpoint(tmp_path / "model", name)
    adapter = lora(tmp_path / "adapter", model, [ONE])
    with editing_json(adapter / "adapter_config.json") as table:
        table |= targets | {"init_lora_weights": True}
    assert agrees(model, adapter) and setting(model, adapter=adapter)
    with editing_json(adapter / "adapter_config.json") as table:
        table["init_lora_weights"] = start
    first, second = (published.logits(model, PREFIX, np.ones(16), adapter) for _ in range(2))
    assert (first != second).any()
    with pytest.raises(Rejected, match="random update"):
        network(model, adapter)
    with refused("random update"):
        setting(model, adapter=adapter)


@pytest.mark.parametrize("name", ["olmoe", "qwen3-moe"])
def test_experts_may_be_stored_fused(name, tmp_path):
    with editing_tensors(published.checkpoint(tmp_path, name) / "model.safetensors") as tensors:
        for at in (f"model.layers.{layer}.mlp.experts" for layer in (0, 1)):
            gate, up, down = (
                np.stack([tensors.pop(f"{at}.{e}.{x}_proj.weight") for e in range(4)])
                for x in ("gate", "up", "down")
            )
            tensors |= {f"{at}.gate_up_proj": np.concatenate([gate, up], 1), f"{at}.down_proj": down}
    assert agrees(tmp_path)


def test_the_masks_of_old_checkpoints_are_skipped_and_a_second_head_is_not(tmp_path):
    weights = published.checkpoint(tmp_path, "pythia") / "model.safetensors"
    with editing_tensors(weights) as tensors:
        for name in "bias", "masked_bias", "rotary_emb.inv_freq":
            tensors[f"gpt_neox.layers.0.attention.{name}"] = np.zeros(3, np.uint8)
    assert agrees(tmp_path)
    with editing_tensors(published.checkpoint(tmp_path, "pythia") / weights.name) as tensors:
        tensors["lm_head.weight"] = tensors["embed_out.weight"] * 2
    with pytest.raises(Rejected, match=r"lm_head\.weight is not part"):
        network(tmp_path)


@pytest.mark.parametrize(
    ("name", "changes", "named"),
    [
        *(
            ("qwen3", {"model_type": x}, "model_type")
            for x in ("__init__", "..verdicts", "os", ["llama"], None)
        ),
        ("pythia", {"hidden_act": "relu"}, "hidden_act"),
        ("pythia", {"rope_theta": 5.0}, "two values of rope_theta"),
        ("pythia", {"partial_rotary_factor": 1.0}, "two values of partial_rotary_factor"),
        ("pythia", {"rotary_pct": 0.4}, "whole pairs"),
        ("pythia", {"head_dim": 16}, "head_dim"),
        ("pythia", {"sliding_window": 4}, "sliding_window"),
        ("qwen3", {"rope_scaling": {"rope_type": "yarn", "factor": 4.0}}, "yarn"),
        ("qwen3", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("mistral-v0.1", {"layer_types": None}, "layer_types"),
        ("gemma-2", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma-2", {"attn_logit_softcapping": 0}, "attn_logit_softcapping"),
        ("gemma-2", {"layer_types": ["full_attention"]}, "layer_types"),
        ("gemma-3-1b", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping"),
        ("gemma-3-1b", {"rope_scaling": {"type": "linear", "factor": 8.0}}, "rope_type"),
        ("gemma-3-1b", {"rope_parameters": {"rope_theta": 5.0}}, "rope_parameters"),
        ("phi-3.5", {"original_max_position_embeddings": 4}, "long_factor"),
        ("phi-3.5", {"partial_rotary_factor": 0.5}, "short_factor"),
        ("opt-125m", {"max_position_embeddings": 4}, "max_position_embeddings"),
        ("olmoe", {"clip_qkv": 8.0}, "clip_qkv"),
        ("olmoe", {"num_local_experts": 8}, "two values of num_experts"),
        ("qwen3-moe", {"num_experts_per_tok": 5}, "num_experts_per_tok"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(name, changes, named, tmp_path):
    with editing_json(published.checkpoint(tmp_path, name) / "config.json") as table:
        table |= changes
    with pytest.raises(Rejected, match=named):
        network(tmp_path)


# The auditor reads these only where they matter, which they do not in these checkpoints.
SOMETIMES = """
    sliding_window max_window_layers no_rope_layer_interval sliding_window_pattern max_position_embeddings
    intermediate_size _remove_final_layer_norm
""".split()  # noqa: SIM905


@pytest.mark.parametrize("name", families.NAMES)
def test_every_key_that_transformers_reads_is_known_and_has_its_default(name, tmp_path, monkeypatch):
    folder = (
        published.checkpoint(tmp_path, PUBLISHED[name], moe_intermediate_size=8)
        if name in PUBLISHED
        else tiny.checkpoint(tmp_path, name)
    )
    model, read = accessed(folder, monkeypatch)
    config, family, asked = type(model.config), families.family(name), set()
    read -= published.CONFIGS.get(PUBLISHED.get(name), {}).keys() | {"moe_intermediate_size"}  # merely copied
    read |= set(re.findall(r"config(?:\.|, \")(\w+)", inspect.getsource(inspect.getmodule(model))))
    read |= {field.name for field in dataclasses.fields(config)} | set(config.attribute_map)
    for function in config.__mro__[1].__post_init__, config.convert_rope_params_to_dict:
        read |= taken_from_the_table(function)
    monkeypatch.setattr(
        Config, "get", lambda table, key, *rest: asked.add(key) or dict.get(table, key, *rest)
    )
    network(folder)
    inert = {*INERT, *INERT_IN.get(name, "").split(), *SOMETIMES}
    assert read - asked - {*family.ONLY, *family.ALIASES, *family.DEFAULTS} - inert == set()

    theirs = transformers.AutoConfig.for_model(name, use_sliding_window=True)
    assert {key: getattr(theirs, key) for key in family.DEFAULTS} == family.DEFAULTS
    flags = {
        key for key in asked - {*family.DEFAULTS, "use_sliding_window"} if getattr(theirs, key, None) is True
    }
    assert flags == set()
    if hasattr(family, "ROTARY") and name != "gemma3_text":
        rotary = theirs.rope_parameters
        assert rotary["rope_theta"] == family.ROTARY.theta
        assert rotary.get("partial_rotary_factor") == family.ROTARY.share
