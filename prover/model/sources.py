"""Finds the files of a checkpoint or an adapter, and pins them by their hashes."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from prover.errors import BadInput
from prover.model import checkpoint, lora, tokenizer
from prover.model.reading import reading
from witnesses.subjects import Source

Stamp = tuple[int, int, int, int]


def find_checkpoint(name: str, revision: str | None = None) -> tuple[Source, Path]:
    def weights(folder: Path) -> list[str]:
        checkpoint.read_config(folder)  # refuse an unsupported model before its weights are downloaded
        index = checkpoint.read_index(folder)
        return [checkpoint.WEIGHTS] if index is None else sorted(set(index.values()))

    return _find(name, revision, [checkpoint.CONFIG, checkpoint.INDEX, *tokenizer.FILES], weights)


def find_adapter(name: str) -> tuple[Source, Path]:
    return _find(name, None, [lora.CONFIG], lambda _: [lora.WEIGHTS])


def stamps(source: Source, folder: Path) -> list[Stamp]:
    """What writing to one of the files, or replacing it, would change."""
    with reading(folder):
        statuses = [(folder / name).stat() for name in source.files]
    return [(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in statuses]


def verify(source: Source, folder: Path) -> None:
    for name, digest in source.files.items():
        if _digest(folder / name) != digest:
            raise BadInput(f"{folder / name} has changed: its hash is not the recorded one")


def _find(
    name: str, revision: str | None, small: list[str], weights: Callable[[Path], list[str]]
) -> tuple[Source, Path]:
    folder = Path(os.path.expanduser(name))
    if os.path.isdir(folder):
        if revision is not None:
            raise BadInput(f"`revision` applies to a hub name, but {name} is a folder")
        folder = folder.resolve()
        return Source("folder", str(folder), None, _digests(folder, small, weights(folder))), folder
    if folder.is_absolute() or name.startswith("."):
        raise BadInput(f"{name} is not a folder")

    from prover.model import hub  # slow to import

    folder = hub.snapshot(name, revision, small)
    large = weights(folder)
    hub.complete(name, folder, large)
    return Source("hub", name, folder.name, _digests(folder, small, large)), folder


def _digests(folder: Path, optional: list[str], weights: list[str]) -> dict[str, str]:
    for name in weights:
        if not (folder / name).exists():
            raise BadInput(f"{folder / name} is missing; weights are read from safetensors files only")
    names = [name for name in optional if (folder / name).exists()] + weights
    return {name: _digest(folder / name) for name in sorted(names)}


def _digest(path: Path) -> str:
    with reading(path), open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
