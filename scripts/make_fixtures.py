"""Write tests/fixtures/reference.json: what transformers and PEFT compute in true float64.

Needs torch and peft besides this project. From the repository's root: python -m scripts.make_fixtures
"""

import json
import tempfile
from pathlib import Path
from unittest.mock import patch

import peft
import torch
import transformers
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests import tiny
from tests.fixtures import cases


def load(checkpoint: Path | str, adapter: Path | None = None) -> torch.nn.Module:
    eager = {"attn_implementation": "eager", "experts_implementation": "eager"}
    model, report = AutoModelForCausalLM.from_pretrained(
        checkpoint, dtype=torch.float64, output_loading_info=True, **eager
    )
    assert not report["missing_keys"] and not report["mismatched_keys"], report
    if adapter:
        model = peft.PeftModel.from_pretrained(model, adapter, autocast_adapter_dtype=False)
    assert all(tensor.dtype == torch.float64 for tensor in model.parameters())
    return model.eval()


@patch.multiple(torch, float32=torch.float64, float=torch.float64)
@patch.object(torch.Tensor, "float", torch.Tensor.double)
def last_logits(model: torch.nn.Module, inputs: torch.Tensor) -> torch.Tensor:
    """The library computes norms, rotary angles and attention weights in float32, unless patched."""
    for module in model.modules():
        if type(module).__name__.endswith("RotaryEmbedding"):
            for name, frequencies in type(module)(module.config).named_buffers():
                setattr(module, name, frequencies)
    return model(inputs_embeds=inputs[None]).logits[0, -1]


def logits(model: torch.nn.Module, prefix: list[int]) -> list[float]:
    embedding = model.get_input_embeddings().weight
    inputs = torch.vstack([embedding[prefix], embedding[list(cases.SOFT)].mean(0)])
    return last_logits(model, inputs).tolist()


def step_with_variants(model: torch.nn.Module) -> list[float]:
    given, embedding = cases.VARIANTS, model.get_input_embeddings().weight
    layers = model.transformer.h if model.config.model_type == "gpt2" else model.model.layers
    for layer, alpha, vector in given["steering"]:
        push = alpha * torch.tensor(vector)
        layers[layer].register_forward_hook(lambda _module, _inputs, output, push=push: output + push)
    prefix, blend = embedding[cases.PREFIX], given["blend"]
    prefix[blend["position"]] = prefix[blend["position"]].lerp(embedding[blend["token_id"]], blend["weight"])
    state = torch.tensor(given["state"]).reshape(given["window"], -1)
    z = last_logits(model, torch.vstack([prefix, state]))
    token = torch.softmax((z + torch.tensor(given["logit_bias"])) / given["temperature"], 0) @ embedding
    return torch.vstack([state[1:], token]).lerp(state, given["memory"]).ravel().tolist()


def real(name: str, prompt: dict[str, str]) -> dict[str, list]:
    tokenizer = AutoTokenizer.from_pretrained(name)
    if "text" in prompt:
        ids = tokenizer(prompt["text"])["input_ids"]
    else:
        messages = [{"role": role, "content": content} for role, content in prompt.items()]
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    return {"token_ids": ids, "logits": logits(load(name), ids)[:: cases.STRIDE]}


@torch.no_grad()
def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        reference = {
            "versions": {library.__name__: library.__version__ for library in (torch, transformers, peft)},
            "tiny": {
                name: logits(load(*cases.write(name, folder / name)), cases.PREFIX) for name in cases.TINY
            },
            "variants": {
                name: step_with_variants(load(tiny.checkpoint(folder / name, name, tied=False)))
                for name in tiny.ARCHITECTURES
            },
            "real": {name: real(name, prompt) for name, prompt in cases.REAL.items()},
        }
    Path(cases.__file__).with_name("reference.json").write_text(json.dumps(reference, indent=1) + "\n")


if __name__ == "__main__":
    main()
