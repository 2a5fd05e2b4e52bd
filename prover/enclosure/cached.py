"""The cache, for results that are computed from a setting's weights."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from prover.model.setting import Setting
from prover.runtime.cache import Entry
from witnesses.records.subjects import LanguageModel, Source
from witnesses.sources.layout import TOKENIZER_FILES

T = TypeVar("T")


def identity(subject: LanguageModel) -> LanguageModel:
    """The subject without what only says where its numbers and its token ids came from."""

    def bare(source: Source) -> Source:
        files = {name: digest for name, digest in sorted(source.files.items()) if name not in TOKENIZER_FILES}
        return Source("hub", "", None, files)

    checkpoint, adapter = bare(subject.checkpoint), subject.adapter and bare(subject.adapter)
    return replace(subject, checkpoint=checkpoint, adapter=adapter, prompt=None, rules=2, library=None)


def entry(setting: Setting, key: object, kind: type[T], reads: Sequence[str] | None = None) -> Entry[T]:
    """The whole subject joins the key, or its weights and the fields that the result `reads`."""
    subject = identity(setting.subject)
    fields = subject.__struct_fields__ if reads is None else ("checkpoint", "adapter", *reads)
    return Entry(([getattr(subject, field) for field in fields], key), kind)


def remembered(
    setting: Setting, key: object, kind: type[T], compute: Callable[[], T], reads: Sequence[str] | None = None
) -> T:
    return entry(setting, key, kind, reads).filled(compute)
