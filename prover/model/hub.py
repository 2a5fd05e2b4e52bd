"""Downloads from the Hugging Face hub, or from its cache when the hub cannot be reached."""

import re
from pathlib import Path
from typing import Any

from huggingface_hub import errors, hf_hub_download, model_info, snapshot_download
from huggingface_hub.utils import tqdm

from prover.errors import BadInput
from prover.model.reading import one_line, reading

TIMEOUT = 10  # seconds


class _Silent(tqdm):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options | {"disable": True})


def snapshot(name: str, revision: str | None, files: list[str]) -> Path:
    """The cache folder of a commit, named by its hash, with those of the small `files` that it has."""

    def fetch(offline: bool) -> Path:
        options: dict[str, Any] = {"revision": revision, "allow_patterns": files, "tqdm_class": _Silent}
        return Path(snapshot_download(name, local_files_only=offline, **options))

    if revision and re.fullmatch("[0-9a-f]{40}", revision):
        try:
            return fetch(offline=True)  # a commit never changes
        except (OSError, ValueError):
            pass
    try:
        model_info(name, revision=revision, timeout=TIMEOUT)  # a snapshot would wait without a limit
        return fetch(offline=False)
    except errors.HFValidationError as error:
        raise BadInput(f"{name} is neither a folder nor a hub name") from error
    except errors.RevisionNotFoundError as error:
        raise BadInput(f"{name} has no revision {revision}") from error
    except Exception as error:  # the hub's HTTP client, and so its exceptions, vary between releases
        try:
            return fetch(offline=True)
        except OSError:
            raise BadInput(f"{name} is not a folder or in the cache, and {_why(error)}") from error


def complete(name: str, folder: Path, files: list[str]) -> None:
    """Download the large `files` that the snapshot lacks, with a progress bar."""
    for file in files:
        if not (folder / file).exists():
            with reading(f"cannot download {file} of {name}", Exception):
                hf_hub_download(name, file, revision=folder.name)


def _why(error: Exception) -> str:
    if isinstance(error, errors.GatedRepoError):
        return "is gated on the hub: accept its terms and run `hf auth login`"
    if isinstance(error, errors.RepositoryNotFoundError):
        return "the hub has no such public model"
    if isinstance(error, errors.HfHubHTTPError):
        return f"the hub answered with status {error.response.status_code}"
    return f"the hub cannot be reached ({one_line(error)})"
