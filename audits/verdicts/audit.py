"""The audit of one archive, from its file to its verdict."""

import math
import os
from concurrent.futures import Executor
from functools import cache
from pathlib import Path

from audits.first_level.evidence import Evidence
from audits.first_level.subjects import check_subject
from audits.outcomes.failures import Imprecise, Rejected, Unavailable, require, retried
from audits.outcomes.results import Audit, Theorem
from audits.planning import effort, memory, precision
from audits.second_level.verification import verify
from audits.second_level.workers import Progress
from audits.verdicts import scope
from audits.verdicts.kinds import kind_of
from witnesses.archive import Archive, ArchiveError, places, read
from witnesses.records.subjects import LanguageModel, Source
from witnesses.statements.subject import Hypotheses


def audit(
    path: str | os.PathLike[str],
    *,
    witnesses_only: bool = False,
    model: str | Path | None = None,
    adapter: str | Path | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
    max_memory: int = memory.MAX_MEMORY,
    max_hours: float = effort.MAX_HOURS,
) -> Audit:
    """Recheck one archive.

    The verdict is "verified" if its claim follows from its local models and those hold for the
    checkpoint. With `witnesses_only` the first half alone is checked, and a pass is "consistent".
    Anything else is "rejected", with the first condition that fails.

    `model` and `adapter` are folders or hub names that replace the archive's own; the hashes must still
    agree. `executor` runs the tasks, by default in one process for each core; its workers must see the
    same files. `progress` is called with a phase's name, the tasks done and their total. An archive
    whose estimated need in one process exceeds `max_memory` bytes, or whose estimated processor time
    exceeds `max_hours` or the first level's share of it, is rejected before the work starts.

    Raises Unavailable if the archive or the model cannot be had, or a worker is lost.
    """
    path = Path(path)
    try:
        archive = load(path)
        theorem, evidence = derive(archive, max_memory, max_hours, path.stat().st_size)
        if witnesses_only:
            return consistent(path, archive, theorem)
        limits = scope.after_second_level(archive, model, adapter)
        if isinstance(subject := archive.subject, LanguageModel):
            model = _folder(subject.checkpoint, path, "model") if model is None else model
            adapter = _folder(subject.adapter, path, "adapter") if adapter is None else adapter
        kind = kind_of(archive)
        evidence.checks.append(
            lambda network: effort.allow(kind.plan().second_seconds(archive, network), 1, max_hours)
        )
        departures = verify(evidence, kind.confirmations(archive), model, adapter, executor, progress)
    except Rejected as error:
        return Audit(path, "rejected", str(error))
    except (OSError, MemoryError) as error:
        raise Unavailable(str(error) or "out of memory") from error
    return Audit(path, "verified", None, theorem, Hypotheses.of(archive), departures + limits)


def consistent(path: Path, archive: Archive, theorem: Theorem) -> Audit:
    return Audit(path, "consistent", None, theorem, Hypotheses.of(archive), scope.after_first_level(archive))


def _folder(source: Source | None, archive: Path, role: str) -> Path | None:
    """Where a source is, if it is a folder."""
    if source is None or source.place != "folder":
        return None
    if folder := places.find(source, archive):
        return folder
    raise Unavailable(f"{archive}: there is no folder {source.name} with the {role}; name it with --{role}")


def load(path: Path) -> Archive:
    if path.exists() and not path.is_file():
        raise Unavailable(f"{path} is not a regular file")
    try:
        return read(path)
    except ArchiveError as error:
        raise Rejected(str(error)) from error
    except OSError as error:
        raise Unavailable(f"{path}: {error.strerror}") from error


def derive(
    archive: Archive, max_memory: int = memory.MAX_MEMORY, max_hours: float = math.inf, size: int = 0
) -> tuple[Theorem, Evidence]:
    """The first level: the claim follows from the saved bounds. `size` is that of the archive's file."""
    check_subject(archive)
    kind = kind_of(archive)
    admit = cache(
        lambda: effort.allow(kind.plan().first_seconds(archive), effort.first_share(size), max_hours)
    )

    def attempt(bits: int) -> tuple[Theorem, Evidence]:
        evidence = Evidence(archive, bits, memory.limit(max_memory), admit)
        try:
            theorem = kind.check()(archive.claim, evidence)
        except ArchiveError as error:  # from its statement
            raise Rejected(str(error)) from error
        require(not evidence.unused, f"local model {min(evidence.unused, default=0)} is not used")
        return theorem, evidence

    return retried(attempt, precision.first_level(archive), Rejected, Imprecise)
