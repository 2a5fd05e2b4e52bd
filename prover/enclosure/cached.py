"""The cache, for results that are computed from a setting's weights."""

from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from prover.cache import cached
from prover.model.setting import Setting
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


def remembered(setting: Setting, key: object, kind: type[T], compute: Callable[[], T]) -> T:
    """As `cached`. The hashes of the weights, the only ones that `setting.network` can hold, join the key."""
    subject = identity(setting.subject)
    return cached((subject.checkpoint, subject.adapter, key), kind, compute)
