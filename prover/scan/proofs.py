"""From a run of a scan to its proof. Names of files are relative to the scan's folder."""

import contextlib
import functools
import shlex
from typing import Any

from prover.certify.chaos import certify_chaos
from prover.certify.orbit import certify_orbit
from prover.enclosure.cached import identity
from prover.files import outputs
from prover.runtime.errors import BadInput
from prover.runtime.workers import Workers
from prover.scan.atlas import Scan, canonical
from prover.scan.journal import Journal
from prover.search.family import problem_at, subject_at
from prover.statements.inputs import problem_bytes, problem_of
from prover.statements.result import Result, show
from witnesses.archive import Archive
from witnesses.records.subjects import LanguageModel

OVERRIDES = {"temperature", "log10_temperature", "alpha"}  # parameters that are options of `certify`
ATTEMPTS = 3  # runs of one loop that are tried
FOLDERS = "centers", "problems", "proofs"


def centers_name(run: int) -> str:
    return f"centers/{run}.npy"


def _archive_name(run: int) -> str:
    return f"proofs/{run}.zip"


def _problem_name(scan: Scan, run: int) -> str:
    if OVERRIDES.issuperset(scan.grid.names):
        return "problem.toml"
    return f"problems/{run // len(scan.grid.starts)}.toml"


def write_inputs(scan: Scan, journal: Journal) -> None:
    """Every file that `command` names. The vectors are copies, so later edits cannot change the maps."""
    pinned = functools.partial(problem_of, scan.grid.setting.subject, scan.folder, journal.write)
    journal.write("problem.toml", problem_bytes(pinned(".")))
    (scan.folder / "proofs").mkdir(exist_ok=True)
    if not OVERRIDES.issuperset(scan.grid.names):
        problem = pinned("..")
        for run in scan.grid.cells:
            journal.write(
                _problem_name(scan, run), problem_bytes(problem_at(problem, scan.grid.parameters(run)))
            )
    for run in scan.loop_of:
        journal.write(centers_name(run), outputs.array_bytes(journal.centers(run)))


def command(scan: Scan, run: int) -> str:
    """The shell command that tries to prove the run's label, in the scan's folder."""
    label = scan.labels[run]
    kind = "chaos" if label.kind == "chaotic" else "orbit"
    words = ["orbitproof", "certify", kind, _problem_name(scan, run)]
    if OVERRIDES.issuperset(scan.grid.names):
        words += [
            f"--{name.replace('_', '-')}={value!r}" for name, value in scan.grid.parameters(run).items()
        ]
    if label.period:
        words += ["--centers", centers_name(run)]
    return shlex.join([*words, "-o", _archive_name(run)])


def _prove(scan: Scan, run: int, workers: Workers) -> Result[Any]:
    """What the run's command gives."""
    problem = problem_at(scan.grid.problem, scan.grid.parameters(run))
    if scan.labels[run].kind == "chaotic":
        return certify_chaos(problem, executor=workers.executor, progress=workers.progress)
    centers = [scan.folder / centers_name(run)]
    return certify_orbit(problem, centers=centers, executor=workers.executor, progress=workers.progress)


def _states_label(scan: Scan, run: int, result: Result[Any]) -> bool:
    """Whether the claim is about the run's map, and says what its label says."""
    label, subject = scan.labels[run], result.archive and result.archive.subject
    own = subject_at(scan.grid.setting.subject, scan.grid.parameters(run))
    if not (
        isinstance(subject, LanguageModel)
        and identity(subject) == identity(own)
        and subject.prompt == own.prompt
    ):
        return False
    facts = result.json()
    if not label.period:
        return label.kind == "chaotic" and "entropy_lower_bound" in facts
    cycles = [orbit["token_ids"] for orbit in facts.get("orbits") or []]
    return any(ids and None not in ids and canonical(ids) == canonical(label.token_ids) for ids in cycles)


def _theorem(archive: Archive | None) -> object:
    return archive and (archive.models, archive.claim)


def find_proofs(scan: Scan, journal: Journal, workers: Workers) -> None:
    """Mark the runs whose archive holds a theorem that the prover has proved in a run of this scan.

    An archive only claims. So one that the journal does not know is proved again, which the cache makes
    quick, and must come out the same.
    """
    present = set((scan.folder / "proofs").iterdir())
    for run in range(scan.grid.size):
        if (path := scan.folder / (name := _archive_name(run))) not in present:
            continue
        with contextlib.suppress(BadInput):
            if not _states_label(scan, run, claimed := show(path)):
                continue
            if journal.owns(name) or (
                (result := _prove(scan, run, workers)).proved
                and _theorem(result.archive) == _theorem(claimed.archive)
            ):
                journal.adopt(name)
                scan.certified[run] = path


def prove_loops(scan: Scan, journal: Journal, workers: Workers) -> None:
    """Prove one run of every loop that has no proof yet."""
    for loop in scan.loops:
        for run in [] if scan.archives(loop) else loop.runs[:ATTEMPTS]:
            outputs.Outputs().file(path := scan.folder / _archive_name(run), outputs.ARCHIVE)
            result = _prove(scan, run, workers)
            if result.proved and _states_label(scan, run, result):
                result.save(path)
                journal.adopt(_archive_name(run))
                scan.certified[run] = path
                scan.failures.pop(loop.number, None)
                break
            scan.failures[loop.number] = result.reason or "the centers lead to an orbit with other tokens"
