"""Which of a folder's files transformers and PEFT read; see docs/models.md."""

from collections.abc import Set

CONFIG, WEIGHTS, INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
GENERATION = "generation_config.json"  # pinned only by theorems about ordinary decoding
ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
ADAPTER_FILES = frozenset({ADAPTER_CONFIG, ADAPTER_WEIGHTS})

WHOLE_TOKENIZER = "tokenizer.json"
TOKENIZER_CONFIG, SPECIAL_TOKENS = "tokenizer_config.json", "special_tokens_map.json"
DEFAULT_TEMPLATE = "additional_chat_templates/default.jinja"  # which wins over chat_template.jinja
TOKENIZER_SETTINGS = frozenset(
    {TOKENIZER_CONFIG, SPECIAL_TOKENS, "added_tokens.json", "chat_template.jinja", DEFAULT_TEMPLATE}
)
VOCABULARIES = frozenset(
    {WHOLE_TOKENIZER, "vocab.json", "vocab.txt", "tekken.json", "tiktoken.model"}
    | {"tokenizer.model", "spiece.model", "sentencepiece.bpe.model"}
)
TOKENIZER_FILES = VOCABULARIES | TOKENIZER_SETTINGS | {"merges.txt"}

STRAY_ADAPTER = f"holds {ADAPTER_CONFIG}, so transformers applies an adapter to it wherever PEFT is installed"


def tokenizer_files(names: Set[str]) -> set[str]:
    """Those of `names` that make the tokenizer. Beside tokenizer.json, no other vocabulary is read."""
    if WHOLE_TOKENIZER in names:
        return {WHOLE_TOKENIZER, *(names & TOKENIZER_SETTINGS)}
    return set(names & TOKENIZER_FILES) if names & VOCABULARIES else set()


def weights_file(names: Set[str]) -> str:
    """The file that holds the weights, or else the one that lists their shards."""
    return INDEX if INDEX in names and WEIGHTS not in names else WEIGHTS
