"""The result of a prover, and the same view of an archive on disk."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

import msgspec
import numpy as np

from prover.errors import BadInput, NotProved
from prover.statements.dynamics import ChaosFacts, FateFacts, OrbitsFacts
from prover.statements.facts import Facts
from prover.statements.intervals import FlipFacts, FoldFacts, WindowFacts
from prover.statements.reach import ReachFacts
from prover.statements.subject import hypotheses
from prover.statements.tipping import TippingFacts
from witnesses import archive as archives
from witnesses import claims, forecasts, intervals
from witnesses.archive import Archive
from witnesses.subjects import LanguageModel, Source

F = TypeVar("F", bound=Facts, covariant=True)

KINDS: dict[type, type[Facts]] = {
    claims.Orbits: OrbitsFacts,
    claims.Fate: FateFacts,
    claims.Chaos: ChaosFacts,
    intervals.Window: WindowFacts,
    intervals.Flip: FlipFacts,
    intervals.Fold: FoldFacts,
    forecasts.Tipping: TippingFacts,
    forecasts.Reach: ReachFacts,
}


def _with_folders(archive: Archive, rename: Any) -> Archive:
    """The archive with the path of each source that is a folder passed through `rename`."""
    replace, subject = msgspec.structs.replace, archive.subject
    if not isinstance(subject, LanguageModel):
        return archive

    def moved(source: Source | None) -> Source | None:
        return replace(source, name=rename(source.name)) if source and source.place == "folder" else source

    return replace(
        archive,
        subject=replace(subject, checkpoint=moved(subject.checkpoint), adapter=moved(subject.adapter)),
    )


@dataclass(frozen=True)
class Result(Generic[F]):
    """A theorem, or the reason why there is none. A result with both proves less than was asked."""

    archive: Archive | None
    reason: str | None = None

    @property
    def proved(self) -> bool:
        return self.archive is not None and self.reason is None

    def _held(self) -> Archive:
        if self.archive is None:
            raise NotProved(self.reason)
        return self.archive

    @property
    def facts(self) -> F:
        """The theorem's figures. Raises NotProved if there is no theorem."""
        return cast(F, KINDS[type(self._held().claim)].of(self._held()))

    def words(self) -> str:
        """The theorem in words."""
        return "\n".join(self.facts.words())

    def hypotheses(self) -> str:
        """The map that the theorem is about, with its hashes."""
        return "\n".join(hypotheses(self._held().subject, self._held().claim))

    def centers(self) -> list[np.ndarray]:
        """For each orbit, its centers rounded to float64, one row for each phase."""
        orbits = type(self.facts).centers(self._held())
        return [np.array([center.floats() for center in orbit]) for orbit in orbits]

    def json(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        facts = msgspec.to_builtins(self.facts) if self.archive else {}
        return {"verdict": "proved" if self.proved else "not proved", "reason": self.reason, **facts}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the archive, whole or not at all. A model's folder is recorded relative to it."""
        home = Path(path).resolve().parent
        try:
            archives.write(
                _with_folders(self._held(), lambda name: Path(os.path.relpath(name, home)).as_posix()), path
            )
        except (OSError, archives.ArchiveError) as error:
            raise BadInput(f"cannot write {path}: {getattr(error, 'strerror', error)}") from error


def show(path: str | os.PathLike[str]) -> Result[Facts]:
    """What an archive claims. Nothing is checked: that is the auditor's work."""
    home = Path(path).resolve().parent
    try:
        result = Result[Facts](_with_folders(archives.read(path), lambda name: os.path.normpath(home / name)))
        result.words()
    except (OSError, archives.ArchiveError) as error:
        raise BadInput(f"cannot read {path}: {getattr(error, 'strerror', error)}") from error
    return result
