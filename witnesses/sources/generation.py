"""What a checkpoint's files tell `generate` of transformers; see docs/decode.md."""

import json
from typing import Any

from witnesses.records.decoding import MAX_STOPS, Generation
from witnesses.sources import Unsupported
from witnesses.sources.layout import CONFIG, GENERATION
from witnesses.sources.pinned import PinnedFiles

# The options that can change a text or end it early, each with a value at which it does nothing.
COMMON: dict[str, Any] = {
    **dict.fromkeys(("repetition_penalty", "encoder_repetition_penalty", "guidance_scale"), 1.0),
    **dict.fromkeys(("no_repeat_ngram_size", "encoder_no_repeat_ngram_size"), 0),
    **dict.fromkeys(("min_length", "min_new_tokens"), 0),
    **dict.fromkeys(("num_beams", "num_beam_groups", "num_return_sequences"), 1),
    **dict.fromkeys(("bad_words_ids", "suppress_tokens", "begin_suppress_tokens", "sequence_bias")),
    **dict.fromkeys(("forced_bos_token_id", "forced_eos_token_id", "force_words_ids", "constraints")),
    **dict.fromkeys(("exponential_decay_length_penalty", "penalty_alpha", "dola_layers")),
    **dict.fromkeys(("watermarking_config", "stop_strings", "max_time", "cache_implementation")),
    **dict.fromkeys(("token_healing", "is_assistant"), False),
    "assistant_ensemble_weight": None,
}
GREEDY = COMMON | {"do_sample": False}
SAMPLING = COMMON | {"top_k": 0, "top_p": 1.0, "typical_p": 1.0, "min_p": None, "top_h": None}
SAMPLING |= {"epsilon_cutoff": 0.0, "eta_cutoff": 0.0}
EXACT_CACHES = "dynamic", "static", "hybrid", "sliding_window", "offloaded"


def read_generation(files: PinnedFiles, neutral: dict[str, Any]) -> Generation:
    """The end-of-text tokens, and the options that are set to anything but their `neutral` values."""
    name = GENERATION if GENERATION in files.digests else CONFIG
    table = files.json(name)
    if (encoding := json.detect_encoding(files.read(name)[:4].tobytes())) != "utf-8":
        raise Unsupported(f"{files.folder / name} is in {encoding}, which transformers cannot read")
    stops = [] if (eos := table.get("eos_token_id")) is None else eos if isinstance(eos, list) else [eos]
    if len(stops) > MAX_STOPS or not all(type(token) is int and token < 2**31 for token in stops):
        raise Unsupported(f"{files.folder / name}: `eos_token_id` is not a token id or a short list of them")
    if table.get("cache_implementation") in EXACT_CACHES:
        del table["cache_implementation"]
    ignored = [key for key, value in neutral.items() if table.get(key) not in (None, value)]
    return Generation(sorted({token for token in stops if token >= 0}), sorted(ignored))
