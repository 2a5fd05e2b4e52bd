"""A commit on the Hugging Face hub. Its listing says which files it has, whatever happens to be cached."""

import contextlib
import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import (
    errors,
    get_cached_repo_tree,
    hf_hub_download,
    list_repo_files,
    model_info,
    snapshot_download,
)
from huggingface_hub.utils import tqdm

from witnesses.sources import Unobtainable, first_line
from witnesses.sources.layout import ADAPTER_CONFIG, CONFIG
from witnesses.sources.pinned import Folder, PinnedFiles

TIMEOUT = 10  # seconds


class _Silent(tqdm):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options | {"disable": True})


class Snapshot(Folder):
    """The cache's folder of a commit. `names` are the commit's files, and `cached` those that are here.

    If neither the hub nor the cache can list the commit, the cached files count, as for transformers.
    """

    def __init__(self, name: str, revision: str | None) -> None:
        self.name = name
        self._failure: Exception | None = None
        self._asked = False
        super().__init__(self._locate(revision))
        self.revision = self.path.name
        self.names = self._listing() or self.names

    def __str__(self) -> str:
        return self.name

    def pin(self, names: Iterable[str]) -> PinnedFiles:
        names = sorted(names)
        for name in names:
            if name not in self.names:
                raise Unobtainable(f"{name} is missing from {self.name}")
            if not (self.path / name).is_file():
                self._download(name)
        return super().pin(names)

    def _reachable(self, revision: str | None) -> bool:
        """Whether the hub has the revision. It is asked once, with a limit on time that downloads lack."""
        if not self._asked:
            self._asked = True
            try:
                model_info(self.name, revision=revision, timeout=TIMEOUT)
            except errors.HFValidationError as error:
                raise Unobtainable(f"{self.name} is neither a folder nor a hub name") from error
            except errors.RevisionNotFoundError as error:
                raise Unobtainable(f"{self.name} has no revision {revision}") from error
            except Exception as error:  # the hub's HTTP client, and so its exceptions, vary between releases
                self._failure = error
        return self._failure is None

    def _locate(self, revision: str | None) -> Path:
        fetch = partial(snapshot_download, self.name, revision=revision, tqdm_class=_Silent)
        cached = partial(fetch, allow_patterns=[], local_files_only=True)
        if revision and re.fullmatch("[0-9a-f]{40}", revision):
            with contextlib.suppress(OSError, ValueError):
                return Path(cached())  # a commit never changes
        if self._reachable(revision):
            try:
                if not (path := Path(fetch(allow_patterns=[CONFIG, ADAPTER_CONFIG]))).is_dir():
                    raise Unobtainable(f"it has neither {CONFIG} nor {ADAPTER_CONFIG}")
                return path
            except Exception as error:
                self._failure = error
        try:
            return Path(cached())
        except (OSError, ValueError) as error:
            raise Unobtainable(f"{self.name} is not a folder or in the cache, and {self._why()}") from error

    def _listing(self) -> frozenset[str] | None:
        with contextlib.suppress(errors.CachedRepoTreeNotFoundError):
            return frozenset(file.path for file in get_cached_repo_tree(self.name, revision=self.revision))
        if not self._reachable(self.revision):
            return None
        try:
            return frozenset(list_repo_files(self.name, revision=self.revision))
        except Exception as error:
            self._failure = error
            raise Unobtainable(f"the files of {self.name} cannot be listed: {self._why()}") from error

    def _download(self, name: str) -> None:
        if self._reachable(self.revision):
            try:
                hf_hub_download(self.name, name, revision=self.revision)
                return
            except Exception as error:
                self._failure = error
        raise Unobtainable(f"{name} of {self.name} is not in the cache, and {self._why()}")

    def _why(self) -> str:
        match self._failure:
            case errors.GatedRepoError():
                return "the model is gated on the hub: accept its terms and run `hf auth login`"
            case errors.RepositoryNotFoundError():
                return "the hub has no such public model"
            case errors.HfHubHTTPError(response=response):
                return f"the hub answered with status {response.status_code}"
            case Unobtainable():
                return str(self._failure)
        return f"the hub cannot be reached ({first_line(self._failure or Exception())})"
