"""The audit of one archive, from its file to its verdict."""

from concurrent.futures import Executor
from pathlib import Path
from typing import Any

from audits.first_level.evidence import Evidence, check_subject
from audits.outcomes import results
from audits.outcomes.failures import Imprecise, Rejected, Unavailable, require
from audits.outcomes.handling import Given, load, name_of, on_disk, retried
from audits.outcomes.results import Audit, Theorem
from audits.planning import effort, precision
from audits.planning.effort import Budget
from audits.second_level.verification import verify
from audits.second_level.workers import Progress
from audits.verdicts.kinds import kind_of
from witnesses.archive import Archive, ArchiveError
from witnesses.records.subjects import Formula
from witnesses.statements.subject import Hypotheses


def audit(
    path: Given,
    *,
    witnesses_only: bool = False,
    model: str | Path | None = None,
    adapter: str | Path | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
    max_memory: int = effort.MAX_MEMORY,
    max_hours: float = effort.MAX_HOURS,
) -> Audit:
    """Recheck one archive, which is given by its path or as a result of the prover.

    The verdict is "verified" if its claim follows from its local models and those hold for the
    checkpoint, or for the formula that it states. With `witnesses_only` the first half alone is checked,
    and a pass is "consistent". Anything else is "rejected", with the first condition that fails.

    `model` and `adapter` are folders or hub names that replace the archive's own; the hashes must still
    agree. `executor` runs the tasks, by default in one process for each core; its workers must see the
    same files. `progress` is called with a phase's name, the tasks done and their total. An archive
    whose estimated need in one process exceeds `max_memory` bytes, or whose estimated processor time
    exceeds `max_hours` or the first level's share of it, is rejected before the work starts.

    Raises Unavailable if the archive or the model cannot be had, or a worker is lost.
    """
    name = name_of(path)
    try:
        with on_disk(path) as file:
            archive = load(file)
            theorem, evidence = derive(archive, max_memory, max_hours, file.stat().st_size)
            if witnesses_only:
                return results.consistent(name, archive, theorem)
            if isinstance(archive.subject, Formula):
                from audits.second_level.formulas.premises import verify_formula

                verify_formula(archive.subject, evidence, progress)
                limits = list(results.AFTER_FORMULA)
                return Audit(name, "verified", None, theorem, Hypotheses.of(archive), limits)
            confirmations = kind_of(archive).confirmations(archive)
            departures = verify(evidence, confirmations, file, model, adapter, executor, progress)
    except Rejected as error:
        return Audit(name, "rejected", str(error))
    except (OSError, MemoryError) as error:
        raise Unavailable(str(error) or "out of memory") from error
    limits = departures + results.after_second_level(archive, model, adapter)
    return Audit(name, "verified", None, theorem, Hypotheses.of(archive), limits)


def derive(archive: Archive, *limits: Any) -> tuple[Theorem, Evidence]:
    """The first level: the claim follows from the saved bounds. `limits` are those of a Budget."""
    check_subject(archive)
    check, budget = kind_of(archive).check(), Budget(archive, kind_of(archive).plan(), *limits)

    def attempt(bits: int) -> tuple[Theorem, Evidence]:
        evidence = Evidence(archive, bits, budget)
        try:
            theorem = check(archive.claim, evidence)
        except ArchiveError as error:  # from its statement
            raise Rejected(str(error)) from error
        require(not evidence.unused, f"local model {min(evidence.unused, default=0)} is not used")
        return theorem, evidence

    return retried(attempt, precision.first_level(archive), Rejected, Imprecise)
