import numpy as np
import pytest

from tests import tiny
from tests.model.helpers import editing_json, editing_tensors, logits, refused, setting


@pytest.fixture
def model(tmp_path):
    return tiny.checkpoint(tmp_path / "model")


@pytest.fixture
def adapter(tmp_path, model):
    return tiny.adapter(tmp_path / "lora", model, targets=["q_proj", "v_proj"], dtype="bf16")


def test_an_adapter_is_never_merged(model, adapter):
    plain, adapted = setting(model), setting(model, adapter=adapter)
    assert set(adapted.subject.adapter.files) == {"adapter_config.json", "adapter_model.safetensors"}
    for before, after in zip(plain.network.denses(), adapted.network.denses(), strict=True):
        assert before.weight.tobytes() == after.weight.tobytes()
        assert (after.update is not None) == after.name.endswith(("q_proj", "v_proj"))
    assert logits(model) != logits(model, adapter=adapter)


@pytest.mark.parametrize(
    "config",
    [
        {"layers_to_transform": 1},
        {"layers_to_transform": [1], "layers_pattern": "layers"},
        {"target_modules": r".*\.1\.self_attn\.[qv]_proj"},
        {"exclude_modules": r".*\.0\..*"},
    ],
)
def test_an_adapter_of_some_layers(model, adapter, config):
    with editing_json(adapter / "adapter_config.json") as table:
        table |= config
    with refused(r"layers\.0\..* is not supported"):
        setting(model, adapter=adapter)
    with editing_tensors(adapter / "adapter_model.safetensors") as tensors:
        for name in [name for name in tensors if ".0." in name]:
            del tensors[name]
    adapted = [dense.name for dense in setting(model, adapter=adapter).network.denses() if dense.update]
    assert adapted == ["model.layers.1.self_attn.q_proj", "model.layers.1.self_attn.v_proj"]


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"use_dora": True}, "use_dora"),
        ({"peft_type": "IA3"}, "`peft_type` 'IA3'"),
        ({"bias": "all"}, "`bias`"),
        ({"lora_bias": True}, "lora_bias"),
        ({"modules_to_save": ["lm_head"]}, "modules_to_save"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights"),
        ({"layer_replication": [[0, 2]]}, "layer_replication"),
        ({"alora_invocation_tokens": [3]}, "alora_invocation_tokens"),
        ({"r": 3}, "has shape"),
        ({"use_bdlora": {}}, "use_bdlora"),
        ({"peft_version": "1.0.0", "use_novelty": True}, "`use_novelty` of PEFT 1.0.0"),
        ({"target_modules": ["model.layers.0.self_attn.q_proj"], "layers_to_transform": 1}, "leaves it out"),
        ({"target_modules": ["q_proj", "v_proj", "lm_head"], "init_lora_weights": False}, "names lm_head"),
        ({"target_modules": ".*([qv]_proj|lm_head)", "init_lora_weights": "orthogonal"}, "names lm_head"),
        ({"rank_pattern": {"v_proj": 4}}, "v_proj.lora_B.weight` has shape"),
        ({"alpha_pattern": {"(": 4}}, "adapter_config.json"),
        ({"target_modules": ["q_proj", "k_proj", "v_proj"]}, "k_proj.lora_B.weight` is missing"),
    ],
)
def test_an_unsupported_adapter_is_refused_by_name(model, adapter, config, words):
    with editing_json(adapter / "adapter_config.json") as table:
        table |= config
    with refused(words):
        setting(model, adapter=adapter)


def test_an_adapter_of_the_output_matrix_is_refused(model, adapter):
    with editing_tensors(adapter / "adapter_model.safetensors") as tensors:
        tensors["base_model.model.lm_head.lora_A.weight"] = np.ones((2, 16), np.float32)
    with refused("lm_head.lora_A.weight` is not supported"):
        setting(model, adapter=adapter)
