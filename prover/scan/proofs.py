"""From a run of a scan to its proof."""

import contextlib
import shlex
from pathlib import Path

from msgspec.structs import replace

from prover.certify.orbit import certify_orbit
from prover.errors import BadInput
from prover.model.problem import Problem
from prover.scan.atlas import Scan, canonical
from prover.scan.files import write_array, write_problem
from prover.scan.journal import Journal
from prover.search.family import problem_at, subject_at
from prover.statements.dynamics import OrbitsFacts
from prover.statements.result import Result, show
from prover.workers import Workers
from witnesses.subjects import LanguageModel, Subject

OVERRIDES = {"temperature", "log10_temperature", "alpha"}  # parameters that are options of `certify`
ATTEMPTS = 3  # runs of one loop that are tried


def centers_path(scan: Scan, run: int) -> Path:
    return scan.folder / "centers" / f"{run}.npy"


def _archive_path(scan: Scan, run: int) -> Path:
    return scan.folder / "proofs" / f"{run}.zip"


def _problem_path(scan: Scan, run: int) -> Path:
    if OVERRIDES.issuperset(scan.grid.names):
        return scan.folder / "problem.toml"
    return scan.folder / "problems" / f"{run // len(scan.grid.starts)}.toml"


def _pinned(scan: Scan) -> Problem:
    """The problem with its own copies of the vectors, so that later edits cannot change the cells' maps."""
    problem, subject = scan.grid.problem, scan.grid.setting.subject
    steering = []
    for number, (entry, exact) in enumerate(zip(problem.steering, subject.steering, strict=True), 1):
        write_array(path := scan.folder / f"steering-{number}.npy", exact.vector.floats())
        steering.append(replace(entry, vector=path))
    if subject.logit_bias is not None:
        write_array(path := scan.folder / "logit-bias.npy", subject.logit_bias.floats())
        problem = problem.replace(logit_bias=path)
    return problem.replace(
        model=subject.checkpoint.name,
        revision=subject.checkpoint.revision,
        adapter=subject.adapter and subject.adapter.name,
        steering=steering,
    )


def write_inputs(scan: Scan, journal: Journal) -> None:
    """Every file that `command` names."""
    problem = _pinned(scan)
    write_problem(scan.folder / "problem.toml", problem)
    (scan.folder / "proofs").mkdir(exist_ok=True)
    for run in scan.loop_of:
        write_array(centers_path(scan, run), journal.centers(run))
    if not OVERRIDES.issuperset(scan.grid.names):
        for run in scan.grid.cells:
            write_problem(_problem_path(scan, run), problem_at(problem, scan.grid.parameters(run)))


def command(scan: Scan, run: int) -> str:
    """The shell command that tries to prove the run's label."""
    label = scan.labels[run]
    words = [
        "orbitproof",
        "certify",
        "chaos" if label.kind == "chaotic" else "orbit",
        _problem_path(scan, run),
    ]
    if OVERRIDES.issuperset(scan.grid.names):
        words += [
            f"--{name.replace('_', '-')}={value!r}" for name, value in scan.grid.parameters(run).items()
        ]
    if label.period:
        words += ["--centers", centers_path(scan, run)]
    return shlex.join(map(str, [*words, "-o", _archive_path(scan, run)]))


def _by_content(subject: Subject) -> object:
    """Equal for two subjects that have the same map, wherever their files are."""
    if not isinstance(subject, LanguageModel):
        return subject
    files = subject.checkpoint.files, subject.adapter and subject.adapter.files
    return files, replace(subject, checkpoint=None, adapter=None)


def _confirms(scan: Scan, run: int, result: Result) -> bool:
    """Whether the theorem is about the run's map, and says what its label says."""
    subject = subject_at(scan.grid.setting.subject, scan.grid.parameters(run))
    if not result.archive or _by_content(result.archive.subject) != _by_content(subject):
        return False
    label = scan.labels[run]
    if not label.period:
        return label.kind == "chaotic" and "entropy_lower_bound" in result.json()
    orbits = result.facts.orbits if isinstance(result.facts, OrbitsFacts) else []
    cycles = [[token for token in orbit.token_ids if token is not None] for orbit in orbits]
    return canonical(label.token_ids) in map(canonical, filter(None, cycles))


def find_proofs(scan: Scan) -> None:
    """Mark the runs whose `command` has already left an archive."""
    present = set((scan.folder / "proofs").iterdir())
    for run in range(scan.grid.size):
        with contextlib.suppress(BadInput):
            if (path := _archive_path(scan, run)) in present and _confirms(scan, run, show(path)):
                scan.certified[run] = path


def prove_loops(scan: Scan, workers: Workers) -> None:
    """Prove one run of every loop that has no proof yet."""
    for loop in scan.loops:
        for run in [] if scan.archives(loop) else loop.runs[:ATTEMPTS]:
            result = certify_orbit(
                problem_at(scan.grid.problem, scan.grid.parameters(run)),
                centers=[centers_path(scan, run)],
                executor=workers.executor,
                progress=workers.progress,
            )
            if _confirms(scan, run, result):
                result.save(path := _archive_path(scan, run))
                scan.certified[run] = path
                scan.failures.pop(loop.number, None)
                break
            scan.failures[loop.number] = result.reason or "the centers lead to an orbit with other tokens"
