"""Checks that the files of an archive's sources are those that it pins, and that transformers reads."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from audits.outcomes.failures import Rejected, Unavailable, require
from witnesses.records.subjects import LanguageModel, Source
from witnesses.sources import Unobtainable, Unsupported, layout
from witnesses.sources.pinned import Folder, PinnedFiles

# Version 1 of the format pinned these wherever they were present.
PINNED_BY_VERSION_1 = {layout.WHOLE_TOKENIZER, layout.INDEX, "vocab.json", "merges.txt", "tokenizer.model"}
PINNED_BY_VERSION_1 |= layout.TOKENIZER_SETTINGS - {layout.DEFAULT_TEMPLATE}


@dataclass
class Departures:
    """Where transformers would run something else than the subject.

    The rules of version 2 allow none. Under those of version 1 the theorem holds, and each must be stated.
    """

    rules: int
    noted: list[str] = field(default_factory=list)

    def note(self, error: Exception) -> None:
        if self.rules != 1:
            raise error
        if str(error) not in self.noted:
            self.noted.append(str(error))


@contextmanager
def judging() -> Iterator[None]:
    """Report what is wrong with a source as a rejection, and what cannot be had as no verdict."""
    try:
        yield
    except Unsupported as error:
        raise Rejected(str(error)) from error
    except Unobtainable as error:
        raise Unavailable(str(error)) from error


def pin_checkpoint(subject: LanguageModel, folder: Folder, departures: Departures) -> PinnedFiles:
    """The subject's checkpoint, which must hold whatever transformers reads of the folder."""
    if layout.CONFIG not in folder.names:
        raise Unavailable(f"{folder} holds no {layout.CONFIG}")
    listed = subject.checkpoint.files.keys()
    read = {layout.weights_file(folder.names)} & folder.names
    if layout.tokenizer_files(listed):  # or else nothing is claimed about texts
        read |= layout.tokenizer_files(folder.names)
    for name in sorted(read - listed):
        require(name not in PINNED_BY_VERSION_1, f"{name} is in {folder}, against the archive")
        departures.note(Rejected(f"transformers reads {name} of the model's folder, which is not pinned"))
    if layout.ADAPTER_CONFIG in folder.names and not _holds(folder, subject.adapter):
        departures.note(Rejected(f"the model's folder {layout.STRAY_ADAPTER}"))
    return pin(subject.checkpoint, folder)


def pin(source: Source, folder: Folder) -> PinnedFiles:
    for name in source.files:
        require(name in folder.names, f"{name} is missing from {folder}, against the archive")
    files = folder.pin(source.files)
    for name, found in files.digests.items():
        require(found == source.files[name], f"the SHA-256 of {name} is {found}, not {source.files[name]}")
    return files


def _holds(folder: Folder, adapter: Source | None) -> bool:
    """Whether transformers applies just this adapter. On the hub it would also swap the weights."""
    if adapter is None or folder.revision or not adapter.files.keys() <= folder.names:
        return False
    return folder.pin(adapter.files).digests == adapter.files
