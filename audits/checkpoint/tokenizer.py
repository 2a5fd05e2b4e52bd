"""Checks the prompt and the texts with the checkpoint's tokenizer. No theorem depends on it."""

import shutil
import tempfile
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from audits.claims.evidence import Encoding
from audits.failures import Rejected, require
from audits.subjects import CONFIG, TOKENIZER_FILES
from witnesses.forecasts import Message
from witnesses.subjects import Chat, LanguageModel

DATE = datetime(2024, 7, 26)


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
            shutil.copyfile(folder / name, Path(copy, name))
        return AutoTokenizer.from_pretrained(copy, local_files_only=True, trust_remote_code=False)


def _encode(tokenizer: Any, prompt: Any, later: Sequence[Message] = ()) -> list[int]:
    if not isinstance(prompt, Chat):
        return tokenizer("\n".join([prompt.text, *(message.content for message in later)]))["input_ids"]
    messages = [] if prompt.system is None else [{"role": "system", "content": prompt.system}]
    messages.append({"role": "user", "content": prompt.user})
    messages += [{"role": message.role, "content": message.content} for message in later]
    asked = messages[-1]["role"] == "user"
    text = tokenizer.apply_chat_template(
        messages, tokenize=False, add_generation_prompt=asked, strftime_now=DATE.strftime
    )
    return tokenizer(text, add_special_tokens=False)["input_ids"]


def _guarded(action: Callable[[], Any]) -> Any:
    try:
        return action()
    except Exception as error:  # the library and the templates raise errors of many types
        raise Rejected(f"the tokenizer fails: {error}") from error
