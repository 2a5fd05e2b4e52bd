"""A checkpoint's tokenizer and chat template, by the rules of docs/map.md."""

import json
import logging
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from unittest.mock import Mock, patch

from prover.errors import BadInput
from prover.model.reading import read_json, reading

VOCABULARIES = ("tokenizer.json", "vocab.json", "tokenizer.model")
FILES = (
    *VOCABULARIES,
    "merges.txt",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
)
TEMPLATE_DATE = datetime(2024, 7, 26)


def _copy_hashed(folder: Path, copy: Path) -> None:
    """The library reads more files than an archive pins, and follows options that name others."""
    for name in (*FILES, "config.json"):
        if not (folder / name).exists():
            continue
        shutil.copyfile(folder / name, copy / name)
        if name in ("tokenizer_config.json", "special_tokens_map.json"):
            options = read_json(copy / name)
            kept = [key for key in options if not re.fullmatch(r"vocab|merges|init_inputs|.*_files?", key)]
            (copy / name).write_text(json.dumps({key: options[key] for key in kept}))


class Tokenizer:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        with self._calling(), tempfile.TemporaryDirectory() as copy:
            from transformers import AutoTokenizer  # slow to import

            _copy_hashed(folder, Path(copy))
            self._inner = AutoTokenizer.from_pretrained(copy, local_files_only=True, trust_remote_code=False)
            self._known = frozenset(self._inner.get_vocab().values())

    def encode(self, text: str, special_tokens: bool = True) -> list[int]:
        with self._calling():
            return self._inner.encode(text, add_special_tokens=special_tokens)

    def decode(self, ids: Iterable[int]) -> str:
        known = [int(token) for token in ids if token in self._known]
        with self._calling():
            return self._inner.decode(known, skip_special_tokens=False, clean_up_tokenization_spaces=False)

    def chat(self, system: str | None, user: str, later: Sequence[tuple[str, str]] = ()) -> list[int]:
        """The ids of a chat, which may go on with `later` pairs of a role and a content."""
        if not self._inner.chat_template:
            raise BadInput("the model has no chat template: give the prompt as `text` or `token_ids`")
        messages = [{"role": "system", "content": system}] if system is not None else []
        messages += [{"role": role, "content": content} for role, content in [("user", user), *later]]
        # The library turns a function passed to a template into a string, so its clock is replaced instead.
        clock = Mock(now=lambda: TEMPLATE_DATE)
        with self._calling(), patch("transformers.utils.chat_template_utils.datetime", clock):
            text = self._inner.apply_chat_template(
                messages, add_generation_prompt=messages[-1]["role"] == "user", tokenize=False
            )
        return self.encode(text, special_tokens=False)

    @contextmanager
    def _calling(self) -> Iterator[None]:
        """Silence the library's advice. Its failures have no common type: some are a bare `Exception`."""
        before = logging.root.manager.disable
        logging.disable(logging.WARNING)
        try:
            with reading(f"the tokenizer of {self._folder}", Exception):
                yield
        finally:
            logging.disable(before)
