"""A checkpoint's tokenizer and chat template, by the rules of docs/map.md. No inequality depends on them."""

import importlib.metadata
import json
import logging
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from witnesses.records.subjects import Chat, PlainText
from witnesses.sources import Unobtainable, Unsupported, layout
from witnesses.sources.layout import TOKENIZER_CONFIG, TOKENIZER_FILES, WHOLE_TOKENIZER
from witnesses.sources.pinned import PinnedFiles
from witnesses.sources.torchless import hiding_torch

TEMPLATE_DATE = datetime(2024, 7, 26)
# A template may define names of its own, so this takes the place of the library's clock.
FIXED_CLOCK = (
    "{% macro strftime_now(format) %}{% set date = namespace(text=format) %}"
    "{% for code, value in date_codes %}{% set date.text = date.text.replace(code, value) %}{% endfor %}"
    "{{ date.text }}{% endmacro %}\n"
)
# Options that could lead out of the pinned files. The library replaces a path `*_file` by the folder's own.
FOLLOWED = ("vocab", "merges", "init_inputs", "fast_tokenizer_files", "gguf_file")
PATHS = re.compile(r".*_files?")
BEFORE = "a"  # stands for the text that precedes some tokens
PROBE = "a b"


def library() -> str:
    return ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("transformers", "tokenizers"))


def _raise(error: Exception) -> None:
    raise error


class _Decoder(msgspec.Struct):
    decoder: Any = None


class Tokenizer:
    """The tokenizer that transformers makes of the pinned files, and of no others.

    `depart` is told wherever that may not be the tokenizer of the folder, or is not that of tokenizer.json.
    """

    def __init__(self, files: PinnedFiles, depart: Callable[[Exception], None] = _raise) -> None:
        self._files, self._depart = files, depart
        names = sorted(files.digests.keys() & {layout.CONFIG, *TOKENIZER_FILES})
        contents = {name: self._contents(name) for name in names}
        with self._calling(), tempfile.TemporaryDirectory() as copy:
            with hiding_torch():
                from transformers import AutoTokenizer  # slow to import

            for name, data in contents.items():
                Path(copy, name).parent.mkdir(exist_ok=True)
                Path(copy, name).write_bytes(data)
            self._inner = AutoTokenizer.from_pretrained(copy, local_files_only=True, trust_remote_code=False)
            self._pieces = {token: piece for piece, token in self._inner.get_vocab().items()}
            probe = self._inner.encode(PROBE, add_special_tokens=False)
        unknown = set(self._inner.vocab_files_names.values()) - TOKENIZER_FILES
        if unknown and WHOLE_TOKENIZER not in names:
            depart(Unsupported(f"the tokenizer of {files.folder} reads {min(unknown)}, which is not pinned"))
        self._check_spelling(PROBE, probe)

    def _contents(self, name: str) -> bytes:
        if name not in (TOKENIZER_CONFIG, layout.SPECIAL_TOKENS):
            return self._files.read(name).tobytes()
        options = self._files.json(name)
        for key in [key for key in options if key in FOLLOWED or PATHS.fullmatch(key)]:
            if options.pop(key) and (key in FOLLOWED or name == layout.SPECIAL_TOKENS):
                place = self._files.folder / name
                self._depart(Unsupported(f"{place}: `{key}` is not supported, as it may name other files"))
        return json.dumps(options).encode()

    def encode(self, text: str, special_tokens: bool = True) -> list[int]:
        with self._calling():
            bare = self._inner.encode(text, add_special_tokens=False)
            ids = self._inner.encode(text) if special_tokens else bare
        self._check_spelling(text, bare)
        return ids

    def token(self, text: str) -> int | None:
        """The token that writes exactly `text`. A piece of text is preferred to an escaped byte."""
        with self._calling():
            found = [token for token, piece in self._pieces.items() if self._written([piece]) == text]
        return min(found, key=lambda token: (len(self._pieces[token]), token), default=None)

    def prompt(
        self, prompt: Chat | PlainText, later: Sequence[tuple[str, str]] = (), sanitized: bool = True
    ) -> list[int]:
        """The ids of a prompt, which may go on with `later` pairs of a role and a content.

        Unless `sanitized`, control tokens within a message count as such, whatever the tokenizer's options.
        """
        if isinstance(prompt, PlainText):
            return self.encode("\n".join([prompt.text, *(content for _, content in later)]))
        if not self._inner.chat_template:
            raise Unsupported(
                "the model has no chat template: give the prompt as `text` (--text) or `token_ids`"
            )
        system = [] if prompt.system is None else [("system", prompt.system)]
        turns = [*system, ("user", prompt.user), *later]
        messages = [{"role": role, "content": content} for role, content in turns]
        with self._calling():
            given: dict[str, Any] = {"add_generation_prompt": turns[-1][0] == "user"}
            if "strftime_now" in (template := self._inner.get_chat_template()):
                given |= {"chat_template": FIXED_CLOCK + template, "date_codes": _date_codes()}
            text = self._inner.apply_chat_template(messages, tokenize=False, **given)
            ids = self._inner.apply_chat_template(messages, return_dict=True, **given)["input_ids"]
        plain = self.encode(text, special_tokens=False)
        return ids if sanitized else plain

    def decode(self, ids: Iterable[int]) -> str:
        """What the tokens add to a text that precedes them. Ids that the tokenizer lacks add nothing."""
        with self._calling():
            return self._written([self._pieces[token] for token in ids if token in self._pieces])

    def decode_alone(self, ids: Iterable[int]) -> str:
        """The tokens as the start of a text, where some tokenizers drop a space."""
        known = [token for token in ids if token in self._pieces]
        with self._calling():
            return self._inner.decode(known, skip_special_tokens=False, clean_up_tokenization_spaces=False)

    def _written(self, pieces: list[str]) -> str:
        return self._inner.convert_tokens_to_string([BEFORE, *pieces]).removeprefix(BEFORE)

    def _check_spelling(self, text: str, ids: list[int]) -> None:
        """By tokenizer.json itself, the ids must spell the text, or what that file's own ids for it spell.

        The library may split a text differently, and may put a space at its start and after an added token.
        """
        with self._calling():
            if self._own_decoder is None:
                return
            added = sorted(self._inner.get_added_vocab(), key=len, reverse=True)
            starts = re.compile(f"({'|'.join([*map(re.escape, added), '^'])}) *")

            def spelled(pieces: Iterable[str]) -> str:
                return starts.sub(r"\1", self._own_decoder.decode([BEFORE, *pieces]).removeprefix(BEFORE))

            found = spelled(self._pieces[token] for token in ids)
            if found == starts.sub(r"\1", text):
                return
            own = self._own.encode(text, add_special_tokens=False).ids
            if found == spelled(map(self._own.id_to_token, own)):
                return
        self._depart(
            Unobtainable(
                f"the installed library ({library()}) turns {text[:80]!r} into tokens that spell "
                f"{found[:80]!r} by {self._files.folder / WHOLE_TOKENIZER}; upgrade transformers, "
                f"or set `tokenizer_class` to TokenizersBackend in {TOKENIZER_CONFIG}"
            )
        )

    @cached_property
    def _own_decoder(self) -> Any:
        """That of tokenizer.json, which is much quicker to build without the vocabulary."""
        import tokenizers

        if WHOLE_TOKENIZER not in self._files.digests:
            return None
        decoder = msgspec.json.decode(self._files.read(WHOLE_TOKENIZER).data, type=_Decoder).decoder
        empty = {"model": {"type": "BPE", "vocab": {}, "merges": []}, "decoder": decoder}
        return tokenizers.Tokenizer.from_str(json.dumps(empty)).decoder

    @cached_property
    def _own(self) -> Any:
        import tokenizers

        own = tokenizers.Tokenizer.from_buffer(self._files.read(WHOLE_TOKENIZER).tobytes())
        own.no_padding()
        own.no_truncation()
        return own

    @contextmanager
    def _calling(self) -> Iterator[None]:
        """Silence the library's advice. Its failures have no common type: some are a bare `Exception`."""
        before = logging.root.manager.disable
        logging.disable(logging.WARNING)
        try:
            yield
        except Exception as error:
            kind = Unobtainable if isinstance(error, ImportError | MemoryError) else Unsupported
            reason = " ".join(str(error).split())[:400] or type(error).__name__
            raise kind(f"the tokenizer of {self._files.folder}: {reason}") from error
        finally:
            logging.disable(before)


def _date_codes() -> list[tuple[str, str]]:
    """The replacements that turn a format of `strftime` into the fixed date."""
    values = {code: TEMPLATE_DATE.strftime(f"%{code}") for code in "aAbBcCdDeFgGhHIjmMnprRStTuUVwWxXyYzZ"}
    padded = [(f"%{code}", value) for code, value in values.items()]
    unpadded = [(f"%-{code}", value.lstrip("0 ") or value[-1:]) for code, value in values.items()]
    return [("%%", "\0"), *padded, *unpadded, ("\0", "%")]
