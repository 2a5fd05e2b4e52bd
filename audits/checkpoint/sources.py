"""Locates a source and checks that its files are exactly those that the archive pins."""

import contextlib
import hashlib
import json
from pathlib import Path
from typing import Any

from audits.failures import Rejected, Unavailable, require
from audits.subjects import CONFIG, INDEX, TOKENIZER_FILES, WEIGHTS
from witnesses.subjects import Source


def locate(source: Source, archive: Path, override: str | Path | None) -> Path:
    """The folder of a source. `override` is a folder or a hub name to use instead."""
    if override is not None and Path(override).is_dir():
        return Path(override).absolute()
    if override is None and source.place == "folder":
        folder = archive.parent / source.name
        if not folder.is_dir():
            raise Unavailable(f"there is no folder {folder}; name another with --model or --adapter")
        return folder.absolute()
    name = source.name if override is None else str(override)
    return _download(name, source.revision if name == source.name else None, list(source.files))


def _download(name: str, revision: str | None, files: list[str]) -> Path:
    from huggingface_hub import snapshot_download

    with contextlib.suppress(Exception):
        folder = Path(snapshot_download(name, revision=revision, allow_patterns=files, local_files_only=True))
        if all((folder / file).is_file() for file in files):
            return folder
    try:
        wanted = [*files, INDEX, *TOKENIZER_FILES]
        return Path(snapshot_download(name, revision=revision, allow_patterns=wanted))
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise Unavailable(f"{name} is no folder, and cannot be fetched from the hub: {reason}") from error


def checkpoint_files(folder: Path) -> set[str]:
    """The files that docs/format.md counts as a checkpoint."""
    if not (folder / CONFIG).is_file():
        raise Unavailable(f"{folder} holds no {CONFIG}")
    index = weight_map(folder)
    weights = {WEIGHTS} if index is None else {INDEX, *index.values()}
    return {CONFIG, *weights, *(name for name in TOKENIZER_FILES if (folder / name).is_file())}


def weight_map(folder: Path) -> dict[str, str] | None:
    """Each tensor's shard, or None without an index."""
    if not (folder / INDEX).is_file():
        return None
    shards = read_json(folder / INDEX).get("weight_map")
    if not isinstance(shards, dict) or not all(isinstance(shard, str) for shard in shards.values()):
        raise Rejected(f"{INDEX} has no valid weight_map")
    return shards


def check_hashes(source: Source, folder: Path, files: set[str]) -> None:
    for name in sorted(files ^ set(source.files)):
        raise Rejected(f"{name} is {'in' if name in files else 'missing from'} {folder}, against the archive")
    for name, digest in source.files.items():
        if not (folder / name).is_file():
            raise Unavailable(f"{folder} holds no {name}")
        with open(folder / name, "rb") as file:
            found = hashlib.file_digest(file, "sha256").hexdigest()
        require(found == digest, f"the SHA-256 of {name} is {found}, not {digest}")


def read_json(path: Path) -> dict[str, Any]:
    try:
        table = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise Rejected(f"{path.name} is not JSON: {error}") from error
    require(isinstance(table, dict), f"{path.name} is not a JSON object")
    return table
