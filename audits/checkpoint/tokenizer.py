"""Checks the prompt and the texts with the checkpoint's tokenizer. No theorem depends on it."""

import json
import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import Mock, patch

from audits.checkpoint.sources import read_json
from audits.claims.evidence import Encoding
from audits.failures import Rejected, require
from audits.subjects import CONFIG, TOKENIZER_FILES
from witnesses.forecasts import Message
from witnesses.subjects import Chat, LanguageModel

DATE = datetime(2024, 7, 26)
NAMES_FILES = re.compile(r"vocab|merges|init_inputs|.*_files?")  # options that could lead out of the copy


def check_texts(
    subject: LanguageModel, folder: Path, texts: list[tuple[list[int], str]], encodings: list[Encoding]
) -> None:
    tokenizer = _guarded(lambda: _load(subject, folder))
    if subject.prompt:
        ids = _guarded(lambda: _encode(tokenizer, subject.prompt))
        require(ids == subject.token_ids, "the token ids are not those of the prompt")
    for name, prompt, later, stated in encodings:
        ids = _guarded(partial(_encode, tokenizer, prompt, later))
        require(ids == stated, f"the token ids are not those of {name}")
    known = set(tokenizer.get_vocab().values())
    for ids, text in texts:
        present = [token for token in ids if token in known]
        found = tokenizer.decode(present, skip_special_tokens=False, clean_up_tokenization_spaces=False)
        require(found == text, f"the tokens {ids} read {found!r}, not {text[:200]!r}")


def _load(subject: LanguageModel, folder: Path) -> Any:
    """The tokenizer, from a copy of the hashed files alone."""
    from transformers import AutoTokenizer

    with tempfile.TemporaryDirectory() as copy:
        for name in (TOKENIZER_FILES | {CONFIG}) & set(subject.checkpoint.files):
            if name in ("tokenizer_config.json", "special_tokens_map.json"):
                table = {
                    key: v for key, v in read_json(folder / name).items() if not NAMES_FILES.fullmatch(key)
                }
                Path(copy, name).write_text(json.dumps(table))
            else:
                shutil.copyfile(folder / name, Path(copy, name))
        return AutoTokenizer.from_pretrained(copy, local_files_only=True, trust_remote_code=False)


def _encode(tokenizer: Any, prompt: Any, later: Sequence[Message] = ()) -> list[int]:
    if not isinstance(prompt, Chat):
        return tokenizer("\n".join([prompt.text, *(message.content for message in later)]))["input_ids"]
    messages = [] if prompt.system is None else [{"role": "system", "content": prompt.system}]
    messages.append({"role": "user", "content": prompt.user})
    messages += [{"role": message.role, "content": message.content} for message in later]
    asked = messages[-1]["role"] == "user"
    with patch("transformers.utils.chat_template_utils.datetime", Mock(now=lambda: DATE)):
        text = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=asked)
    return tokenizer(text, add_special_tokens=False)["input_ids"]


def _guarded(action: Callable[[], Any]) -> Any:
    try:
        return action()
    except Exception as error:  # the library and the templates raise errors of many types
        raise Rejected(f"the tokenizer fails: {error}") from error
