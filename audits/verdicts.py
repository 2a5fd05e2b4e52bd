"""The audit of one archive, from its file to its verdict."""

import contextlib
import os
from collections.abc import Callable
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

from audits import effort, scope
from audits.arithmetic.matrices import FINE, LONG, NORMAL
from audits.claims import bifurcations, chaos, fate, orbits, reach, tipping, window
from audits.claims.evidence import Evidence
from audits.failures import Rejected, Unavailable, require
from audits.results import Audit, Theorem
from audits.subjects import check_subject
from audits.verification import verify
from audits.workers import Progress
from witnesses.archive import Archive, ArchiveError, places, read
from witnesses.records.claims import Chaos, Fate, Orbits
from witnesses.records.forecasts import Reach, Tipping
from witnesses.records.intervals import Flip, Fold, Window
from witnesses.records.subjects import LanguageModel, Source
from witnesses.statements.subject import Hypotheses
from witnesses.system.machine import process_memory, total_memory

MAX_MEMORY = 4 * 2**30
SMALL_STATE = 8  # coordinates, up to which LONG midpoints cost little

KINDS: dict[type, Callable[[Any, Evidence], Theorem]] = {
    Orbits: orbits.check,
    Fate: fate.check,
    Chaos: chaos.check,
    Window: window.check,
    Flip: bifurcations.check_flip,
    Fold: bifurcations.check_fold,
    Tipping: tipping.check,
    Reach: reach.check,
}


def audit(
    path: str | os.PathLike[str],
    *,
    witnesses_only: bool = False,
    model: str | Path | None = None,
    adapter: str | Path | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
    max_memory: int = MAX_MEMORY,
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
        theorem, evidence = derive(archive, max_memory, effort.gate(archive, path.stat().st_size, max_hours))
        if witnesses_only:
            return consistent(path, archive, theorem)
        limits = scope.after_second_level(archive, model, adapter)
        if isinstance(subject := archive.subject, LanguageModel):
            model = _folder(subject.checkpoint, path, "model") if model is None else model
            adapter = _folder(subject.adapter, path, "adapter") if adapter is None else adapter
        evidence.checks.append(
            lambda network: effort.allow(effort.second_level(archive, network), 1, max_hours)
        )
        departures = verify(archive, evidence, model, adapter, executor, progress)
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
    archive: Archive, max_memory: int = MAX_MEMORY, admit: Callable[[], None] = lambda: None
) -> tuple[Theorem, Evidence]:
    """The first level: the claim follows from the local models. Tries once more with longer midpoints."""
    check_subject(archive)
    memory = min(max_memory, total_memory(), process_memory() // 2)
    small = bool(archive.models) and archive.models[0].center.shape[0] <= SMALL_STATE
    with contextlib.suppress(Rejected):
        return _derive(archive, Evidence(archive, NORMAL, memory, admit))
    return _derive(archive, Evidence(archive, LONG if small else FINE, memory, admit))


def _derive(archive: Archive, evidence: Evidence) -> tuple[Theorem, Evidence]:
    require(type(archive.claim) in KINDS, "this auditor does not know the kind of the claim")
    try:
        theorem = KINDS[type(archive.claim)](archive.claim, evidence)
    except ArchiveError as error:  # from its statement
        raise Rejected(str(error)) from error
    require(not evidence.unused, f"local model {min(evidence.unused, default=0)} is not used")
    return theorem, evidence
