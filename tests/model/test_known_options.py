"""Both readers ignore a key that they do not know. So they must know every key that the libraries read."""

import ast
import dataclasses
import importlib
import inspect
import re

import pytest

from audits.checkpoint import adapter as audited_adapter
from prover.model.architectures import ARCHITECTURES
from prover.model.lora import LoraConfig
from tests import published, tiny

# What transformers reads without effect on the logits of a causal model in evaluation mode, over the reals.
INERT = """
    _commit_hash _name_or_path _post_init_done architectures model_name model_type name_or_path
    transformers_version tokenizer_class has_no_defaults_at_init is_heterogeneous
    dtype torch_dtype use_cache return_dict use_return_dict reorder_and_upcast_attn chunk_size_feed_forward
    _output_attentions output_attentions output_cross_attentions output_hidden_states
    bos_token_id eos_token_id pad_token_id initializer_range gradient_checkpointing pretraining_tp
    attention_dropout attn_pdrop embd_pdrop resid_pdrop classifier_dropout hidden_dropout
    id2label label2id num_labels problem_type summary_activation summary_first_dropout summary_last_dropout
    summary_proj_to_labels summary_type summary_use_proj
    base_model_ep_plan base_model_fsdp_plan base_model_pp_plan base_model_tp_plan distributed_config
    _experts_implementation _experts_implementation_internal experts_implementation
    num_heads mlp_layer_types mtp_layer_types ignore_keys_at_rope_validation
    vision_aspect_ratio vision_feature_layer vision_feature_select_strategy
""".split()  # noqa: SIM905
UNROTATED = "head_dim rope_parameters rope_scaling rope_theta partial_rotary_factor"
INERT_IN = {
    "gpt2": UNROTATED,  # the library's common code only looks at these
    "opt": f"{UNROTATED} dropout layerdrop init_std",
    "gpt_neox": "is_decoder",
    "gemma3_text": "_sliding_window_pattern get_text_config image_token_id mm_tokens_per_image vision_config",
    "phi": "auto_map",
    "phi3": "auto_map",
    "olmoe": "output_router_logits router_aux_loss_coef",
    "qwen3_moe": "output_router_logits router_aux_loss_coef",
}
PUBLISHED = {table["model_type"]: name for name, table in published.CONFIGS.items()}


def accessed(folder, monkeypatch):
    """The attributes of the config that are asked for while the model is loaded and run, with a cache."""
    torch, transformers = pytest.importorskip("torch"), importlib.import_module("transformers")
    seen, original = set(), transformers.PreTrainedConfig.__getattribute__
    with monkeypatch.context() as patch:
        patch.setattr(
            transformers.PreTrainedConfig,
            "__getattribute__",
            lambda c, key: seen.add(key) or original(c, key),
        )
        model = transformers.AutoModelForCausalLM.from_pretrained(folder)
        model(torch.tensor([[1, 2, 3]]), use_cache=True)
    methods = {
        key for key in seen if key.startswith("__") or callable(getattr(type(model.config), key, None))
    }
    return model, seen - methods


def taken_from_the_table(function):
    """The keys that a function takes from config.json before they become attributes."""
    pattern = r"(?:kwargs|config_dict)(?:\.pop\(|\.get\(|\[)'(\w+)'|'(\w+)' (?:not )?in config_dict"
    source = ast.unparse(ast.parse("if True:\n" + inspect.getsource(function)))
    return {key for pair in re.findall(pattern, source) for key in pair if key}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_every_key_that_transformers_reads_is_known(name, tmp_path, monkeypatch):
    scaling = {} if name == "gpt2" else {"rope_scaling": tiny.LLAMA3_SCALING}
    pytest.importorskip("torch")
    if name in PUBLISHED:
        folder = published.checkpoint(tmp_path, PUBLISHED[name], moe_intermediate_size=8)
    else:
        folder = tiny.checkpoint(tmp_path, name, config=scaling)
    model, read = accessed(folder, monkeypatch)
    read -= published.CONFIGS.get(PUBLISHED.get(name), {}).keys() | {"moe_intermediate_size"}  # merely copied
    config, source = type(model.config), inspect.getsource(inspect.getmodule(model))
    read |= set(re.findall(r"config(?:\.|, \")(\w+)", source))  # also on the branches that were not taken
    read |= {field.name for field in dataclasses.fields(config)} | set(config.attribute_map)
    for function in config.__mro__[1].__post_init__, config.convert_rope_params_to_dict:
        read |= taken_from_the_table(function)
    read |= taken_from_the_table(config.get_config_dict) - {
        "revision",
        "token",
        "local_files_only",
        "cache_dir",
    }
    assert {"tie_word_embeddings", "quantization_config", "configuration_files", "rope_scaling"} <= read

    ours = ARCHITECTURES[name]
    known = {*ours.__struct_fields__, *ours.fixed, *ours.aliases, *INERT, *INERT_IN.get(name, "").split()}
    assert read - known == set()


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_defaults_are_those_of_transformers(name):
    theirs, ours = importlib.import_module("transformers").AutoConfig.for_model(name), ARCHITECTURES[name]()
    derived = {"head_dim", "layer_types", "num_key_value_heads", "sliding_window", "no_rope_layers"}
    derived |= {"mlp_only_layers", "word_embed_proj_dim", "sliding_window_pattern", "hidden_act"}
    for key in ours.__struct_fields__:
        if key not in derived and not key.startswith(("rope_", "rotary_", "partial_", "original_")):
            assert getattr(ours, key) == getattr(theirs, key), key


def test_every_option_of_peft_is_known():
    options = {field.name for field in dataclasses.fields(pytest.importorskip("peft").LoraConfig)}
    assert options <= {*LoraConfig.__struct_fields__, *LoraConfig.fixed, *LoraConfig.inert}
    assert options <= {*audited_adapter.READ, *audited_adapter.ONLY, *audited_adapter.WITHOUT_EFFECT}
