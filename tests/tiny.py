"""Random checkpoints and adapters in Hugging Face's layout, written without torch.

Each tensor depends only on the seed, its name and its shape, and comes from a frozen random stream.
"""

import json
import string
import zlib
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import load_file, save_file

from prover.model.checkpoint import read_network
from witnesses.sources.layout import INDEX, WEIGHTS
from witnesses.sources.pinned import Folder

ARCHITECTURES = ("llama", "qwen2", "olmo2", "gpt2")
DTYPES = {"bf16": ml_dtypes.bfloat16, "f16": np.float16, "f32": np.float32}
# checkpoint(folder, **QWEN_05B) has the shape of Qwen2.5-0.5B.
QWEN_05B = dict(
    architecture="qwen2",
    width=896,
    layers=24,
    vocabulary=151_936,
    heads=14,
    groups=2,
    inner=4864,
    tied=True,
    scale=1.0,
    config={"rope_theta": 1e6, "rms_norm_eps": 1e-6, "max_position_embeddings": 32768},
)
# The short original context puts the frequencies of a head of size 8 in all three regimes.
LLAMA3_SCALING = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}
# Ġ and Ċ are the space and the newline. Row 31 of the default vocabulary has no token.
TOKENS = ["<s>", "<u>", "<a>", "Ġ", "Ċ", *string.ascii_lowercase]
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ '<u>' if m.role == 'user' }}{{ m.content + '\\n' }}{% endfor %}"
    "{{ '<a>' if add_generation_prompt }}"
)


def checkpoint(
    folder: Path,
    architecture: str = "llama",
    seed: int = 0,
    *,
    width: int = 16,
    layers: int = 2,
    vocabulary: int = 32,
    heads: int = 4,
    groups: int = 2,
    head_dim: int | None = None,
    inner: int = 24,
    dtype: str = "bf16",
    tied: bool = True,
    sharded: bool = False,
    scale: float = 2.0,
    tokenizer: bool = False,
    config: dict | None = None,
) -> Path:
    """Write a checkpoint. A projection has entries of deviation `scale` / √inputs, an embedding length 1.

    `config` overrides config.json; `attention_bias` and `mlp_bias` in it also add the tensors. The
    tokenizer knows lowercase letters, the space and the newline, and drops other characters.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    table = {"model_type": architecture, "vocab_size": vocabulary, "tie_word_embeddings": tied}
    table |= {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": None}
    if architecture == "gpt2":
        table |= {"n_embd": width, "n_layer": layers, "n_head": heads, "n_inner": inner, "n_positions": 64}
    else:
        table |= {"hidden_size": width, "num_hidden_layers": layers, "intermediate_size": inner}
        table |= {"num_attention_heads": heads, "num_key_value_heads": groups, "max_position_embeddings": 256}
        table |= {"rms_norm_eps": 1e-5, "rope_theta": 10000.0} | ({"head_dim": head_dim} if head_dim else {})
    table |= config or {}
    (folder / "config.json").write_text(json.dumps(table))

    tensors = {}
    for name, shape, mean, deviation in (_gpt2 if architecture == "gpt2" else _llama)(table, scale):
        tensors[name] = _random(seed, name, shape, mean, deviation, dtype)
    if not tied:
        tensors["lm_head.weight"] = _random(seed, "lm_head", (vocabulary, width), 0, width**-0.5, dtype)
    _save(folder, tensors, sharded)
    if tokenizer:
        _tokenizer(folder)
    return folder


def cycling(folder: Path, period: int, **shape) -> Path:
    """A random Llama or Qwen2 whose head is changed to write tokens 0 to period − 1 in turn, near T = 1."""
    folder = checkpoint(folder, tokenizer=True, **shape | {"tied": False, "scale": 0.5})
    tensors = load_file(folder / "model.safetensors")
    embedding, head = tensors["model.embed_tokens.weight"], tensors["lm_head.weight"]
    vocabulary, width = embedding.shape
    embedding *= embedding.dtype.type(width**0.5)  # or the blocks would drown it
    lead = np.log(vocabulary) + 6
    head[:period] = np.roll(embedding[:period].astype(float), 1, axis=0) * lead / width
    _save(folder, tensors, sharded=False)
    return folder


def adapter(
    folder: Path,
    checkpoint_folder: Path,
    seed: int = 0,
    *,
    rank: int = 2,
    alpha: float = 3.0,
    rslora: bool = False,
    targets: list[str] | None = None,
    dtype: str = "f32",
    scale: float = 0.5,
    config: dict | None = None,
) -> Path:
    """Write a LoRA of the projections named in `targets` (such as "q_proj"), or of all of them.

    `config` overrides adapter_config.json; a `rank_pattern` of plain names also sets the tensors' ranks.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    network = network_of(checkpoint_folder)
    modules = [dense.whole or dense for dense in network.denses() if dense.adaptable]
    shapes = {module.name: module.weight.shape for module in modules}
    targets = targets or sorted({name.split(".")[-1] for name in shapes})
    table = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "r": rank, "lora_alpha": alpha}
    table |= {
        "use_rslora": rslora,
        "target_modules": targets,
        "fan_in_fan_out": any(".c_attn" in name for name in shapes),
    }
    table |= config or {}
    tensors = {}
    for name, (outputs, inputs) in shapes.items():
        if name.endswith(tuple(f".{target}" for target in targets)):
            r = table.get("rank_pattern", {}).get(name.split(".")[-1], rank)
            for factor, shape, deviation in ("A", (r, inputs), inputs**-0.5), ("B", (outputs, r), scale):
                key = f"base_model.model.{name}.lora_{factor}.weight"
                tensors[key] = _random(seed, key, shape, 0, deviation, dtype)
    (folder / "adapter_config.json").write_text(json.dumps(table))
    save_file(tensors, folder / "adapter_model.safetensors", {"format": "pt"})
    return folder


def pinned(folder: Path):
    """The files of a folder, as they are now."""
    opened = Folder(Path(folder))
    return opened.pin(opened.names - {INDEX} if WEIGHTS in opened.names else opened.names)


def network_of(folder: Path):
    return read_network(pinned(folder))


def _random(seed, name, shape, mean, deviation, dtype):
    stream = np.random.RandomState([seed, zlib.crc32(name.encode())])
    tensor = np.empty(shape, DTYPES[dtype])
    for start in range(0, len(tensor), 4096):
        rows = tensor[start : start + 4096]
        rows[:] = stream.normal(mean, deviation, rows.shape).astype(np.float32)
    return tensor


def _llama(table, scale):
    """The name, shape, mean and deviation of each tensor."""
    kind, width, inner = table["model_type"], table["hidden_size"], table["intermediate_size"]
    size = table.get("head_dim") or width // table["num_attention_heads"]
    queries, keys = table["num_attention_heads"] * size, table["num_key_value_heads"] * size
    attention = {"q": (queries, width), "k": (keys, width), "v": (keys, width), "o": (width, queries)}
    mlp = {"gate": (inner, width), "up": (inner, width), "down": (width, inner)}
    norms = {"post_attention_layernorm": width, "input_layernorm": width}
    if kind == "olmo2":
        norms = {"post_attention_layernorm": width, "post_feedforward_layernorm": width}
        norms |= {"self_attn.q_norm": queries, "self_attn.k_norm": keys}
    yield "model.embed_tokens.weight", (table["vocab_size"], width), 0, width**-0.5
    yield "model.norm.weight", (width,), 1, 0.2
    for layer in range(table["num_hidden_layers"]):
        for norm, length in norms.items():
            yield f"model.layers.{layer}.{norm}.weight", (length,), 1, 0.2
        for block, option, shapes in ("self_attn", "attention_bias", attention), ("mlp", "mlp_bias", mlp):
            for part, shape in shapes.items():
                name = f"model.layers.{layer}.{block}.{part}_proj"
                yield f"{name}.weight", shape, 0, scale * shape[1] ** -0.5
                if table.get(option) or (kind == "qwen2" and part in ("q", "k", "v")):
                    yield f"{name}.bias", shape[:1], 0, 0.1


def _gpt2(table, scale):
    width, inner = table["n_embd"], table["n_inner"] or 4 * table["n_embd"]
    shapes = {"attn.c_attn": (width, 3 * width), "attn.c_proj": (width, width)}
    shapes |= {"mlp.c_fc": (width, inner), "mlp.c_proj": (inner, width)}
    layers = [f"transformer.h.{layer}" for layer in range(table["n_layer"])]
    yield "transformer.wte.weight", (table["vocab_size"], width), 0, width**-0.5
    yield "transformer.wpe.weight", (table["n_positions"], width), 0, 0.2 * width**-0.5
    for norm in ["transformer.ln_f", *(f"{layer}.ln_{i}" for layer in layers for i in (1, 2))]:
        yield f"{norm}.weight", (width,), 1, 0.2
        yield f"{norm}.bias", (width,), 0, 0.1
    for layer in layers:
        for part, shape in shapes.items():
            yield f"{layer}.{part}.weight", shape, 0, scale * shape[0] ** -0.5
            yield f"{layer}.{part}.bias", shape[1:], 0, 0.1


def _save(folder, tensors, sharded):
    shards = [f"model-0000{i}-of-00002.safetensors" for i in (1, 2)] if sharded else ["model.safetensors"]
    index = {name: shards[i % len(shards)] for i, name in enumerate(tensors)}
    for shard in shards:
        save_file(
            {name: tensors[name] for name in index if index[name] == shard}, folder / shard, {"format": "pt"}
        )
    if sharded:
        (folder / "model.safetensors.index.json").write_text(
            json.dumps({"metadata": {}, "weight_map": index})
        )


def _tokenizer(folder):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(TOKENS)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    tokenizer.add_special_tokens(TOKENS[:3])
    tokenizer.save(str(folder / "tokenizer.json"))
    table = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": TEMPLATE}
    table |= dict.fromkeys(("bos_token", "eos_token", "pad_token", "unk_token"), "<s>")
    (folder / "tokenizer_config.json").write_text(json.dumps(table))
