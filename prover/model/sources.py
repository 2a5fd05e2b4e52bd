"""Finds the files of a checkpoint or an adapter, and pins them by their hashes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from prover.model import checkpoint
from prover.runtime.errors import BadInput
from witnesses.records.subjects import Source
from witnesses.sources import Unobtainable, Unsupported, layout
from witnesses.sources.pinned import Folder, PinnedFiles


@contextmanager
def refusing() -> Iterator[None]:
    """Report whatever is wrong with a source as bad input."""
    try:
        yield
    except (Unobtainable, Unsupported) as error:
        raise BadInput(str(error)) from error


def find(name: str, revision: str | None = None) -> Folder:
    """The folder of this name, or else the hub's repository."""
    path = Path(os.path.expanduser(name))
    if os.path.isdir(path):
        if revision is not None:
            raise BadInput(f"`revision` applies to a hub name, but {name} is a folder")
        return Folder(path.resolve())
    if path.is_absolute() or name.startswith("."):
        raise BadInput(f"{name} is not a folder")

    from witnesses.sources.hub import Snapshot  # slow to import

    return Snapshot(name, revision)


def pin_checkpoint(folder: Folder, adapter: Folder | None, needs_tokenizer: bool) -> PinnedFiles:
    """The files that transformers reads. An unsupported model is refused before its weights are fetched."""
    if layout.ADAPTER_CONFIG in folder.names and (
        folder.revision or not adapter or adapter.path != folder.path
    ):
        raise BadInput(f"{folder} {layout.STRAY_ADAPTER}; name the base as `model`, and this as `adapter`")
    config = folder.pin([layout.CONFIG])
    checkpoint.read_config(config)
    if (name := layout.weights_file(folder.names)) not in folder.names:
        raise BadInput(f"{folder} holds no {name}; weights are read from safetensors files only")
    weights = folder.pin([name])
    shards = folder.pin(sorted(set((checkpoint.read_index(weights) or {}).values())))
    try:
        tokenizer = folder.pin(layout.tokenizer_files(folder.names)).digests
    except Unobtainable:
        if needs_tokenizer or folder.cached & layout.VOCABULARIES:
            raise
        tokenizer = {}  # offline, and only the model was ever fetched
    return PinnedFiles(folder.path, config.digests | weights.digests | shards.digests | tokenizer)


@refusing()
def find_adapter(name: str) -> tuple[Source, Path]:
    folder = find(name)
    return source(folder, pin_adapter(folder)), folder.path


def pin_adapter(folder: Folder) -> PinnedFiles:
    return folder.pin(sorted(layout.ADAPTER_FILES))


def source(folder: Folder, files: PinnedFiles) -> Source:
    return Source("hub" if folder.revision else "folder", str(folder), folder.revision, files.digests)
