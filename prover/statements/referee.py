"""A folder for a referee: an archive, its statement, and the commands that check and remake it."""

import contextlib
import hashlib
import importlib.metadata
import os
import shlex
import tempfile
import textwrap
from pathlib import Path

from prover.files import outputs
from prover.files.reading import reading
from prover.runtime.errors import BadInput
from prover.statements import latex, remake
from prover.statements.archive_plot import plot_archive
from prover.statements.inputs import Write, problem_bytes, problem_of
from prover.statements.result import Result, show
from witnesses import archive as archives
from witnesses.archive import places
from witnesses.records.subjects import Formula, LanguageModel
from witnesses.statements.display import printable
from witnesses.statements.facts import Facts
from witnesses.statements.subject import Hypotheses

PROOF, REMADE, PROBLEM = "proof.zip", "remade.zip", "problem.toml"

README = """\
# A computer-assisted theorem

`statement.txt` states a theorem with its hypotheses, and `theorem.tex` is the same in LaTeX. \
Its proof is the archive `{proof}`, which has this SHA-256 hash:

    {digest}

{definitions}

## Checking it

Nothing was checked when this folder was written. You need Python 3.11 or later, and orbitproof {version} \
or later, which `pip install` takes from its wheel or its repository. The author can send you either. \
Then work in this folder.

    orbitproof audit {proof} --witnesses-only

This derives the theorem again from the bounds that the archive saves, in exact arithmetic. \
It needs no model, and takes those bounds on trust, so a pass says "consistent".

{full}

## Remaking it

{remaking}
"""
FULL = """\
    {command}

This also derives the bounds from the model's weights, with code that shares no arithmetic with the prover. \
A pass says "verified", with the exit status 0. It prints the theorem that it checked, \
which must be that of `statement.txt`, and what it did not check.

{source}"""
FROM_HUB = "The model is downloaded from the Hugging Face hub, and its files must have the stated hashes."
FROM_FOLDER = (
    "The {role} is a folder that is not included here, so ask the author for it. Its files must have the "
    "stated hashes. Add `--{role} FOLDER` to the audit, and set `{role}` in `problem.toml` "
    "to remake the proof."
)
CUSTOM = "The map is the author's own. That it satisfies the bounds is for the author to show."
FORMULA = f"""\
    orbitproof audit {PROOF}

This also derives the bounds from the formula in `statement.txt`, which the archive holds. \
The code that does so shares no arithmetic with the prover. A pass says "verified", with the exit status 0. \
It prints the theorem that it checked, which must be that of `statement.txt`, and what it did not check."""
RETYPING = "Give the formula to `prover.FormulaMap` or `prover.FormulaFamily`, in Python."
REMAKING = """\
    {command}
    orbitproof show {remade}

This runs the prover on the same map, which `problem.toml` describes, and prints the new theorem. \
Compare it with `statement.txt`. The hypotheses should be the same. The bounds may be weaker or stronger, \
since the search in floating point depends on the machine and the release. Tolerances differ most, \
as the command asks for the published state tolerance and then seeks the largest logit tolerance. \
The check above does not need this step."""


def _remaking(result: Result[Facts], subject: LanguageModel, folder: Path, write: Write) -> str:
    request = remake.Request(result, problem_of(subject, folder, write), write)
    try:
        kind, *options = remake.command(request)
        command = shlex.join(["orbitproof", "certify", kind, PROBLEM, *options, "-o", REMADE])
        return REMAKING.format(command=command, remade=REMADE)
    except remake.NoCommand as reason:
        return f"`{PROBLEM}` describes the map, but there is no command that remakes the proof: {reason}."
    finally:
        write(PROBLEM, problem_bytes(request.problem))


def _proof(result: Result[Facts], folder: Path) -> bytes:
    """A file keeps its bytes, and so its hash, unless it names a folder by the way from its own."""
    archive = result.located()
    moved = places.renamed(archive, lambda source: places.public_name(source, folder.resolve()))
    if result.file and moved == archives.read(result.file):
        return result.file.read_bytes()
    return archives.packed(moved)


def _figure(result: Result[Facts]) -> dict[str, bytes]:
    """Not every kind of theorem has one."""
    with tempfile.TemporaryDirectory() as scratch, contextlib.suppress(BadInput):
        plot_archive(result, path := Path(scratch, "figure.pdf"))
        return {path.name: path.read_bytes()}
    return {}


def _files(result: Result[Facts], folder: Path) -> dict[str, bytes]:
    subject, hypotheses = result.located().subject, Hypotheses.of(result.located())
    files = {PROOF: _proof(result, folder), **_figure(result)}
    digest = hashlib.sha256(files[PROOF]).hexdigest()
    full, remaking = CUSTOM, "This needs the author's program, since the archive does not hold the map."
    if isinstance(subject, Formula):
        full, remaking = FORMULA, RETYPING
    if isinstance(subject, LanguageModel):
        sources = {"model": subject.checkpoint, "adapter": subject.adapter}
        local = [FROM_FOLDER.format(role=role) for role, s in sources.items() if s and s.place == "folder"]
        source = " ".join([FROM_HUB] * (subject.checkpoint.place == "hub") + local)
        full = FULL.format(command=f"orbitproof audit {PROOF}", source=source)
        remaking = _remaking(result, subject, folder, files.__setitem__)
    readme = README.format(
        proof=PROOF,
        digest=digest,
        definitions=" ".join(hypotheses.definitions()),
        version=importlib.metadata.version("orbitproof"),
        full=full,
        remaking=remaking,
    )
    texts = {
        "README.md": "\n\n".join(
            part if part.startswith(" ") else textwrap.fill(part, 100, break_on_hyphens=False)
            for part in filter(None, readme.split("\n\n"))
        ),
        "statement.txt": "\n".join(map(printable, [*result.facts.words(), "", *hypotheses.words()])),
        "theorem.tex": latex.theorem(result.facts, hypotheses, (PROOF, digest)),
    }
    return files | {name: f"{text}\n".encode() for name, text in texts.items()}


def publish_archive(
    archive: Result[Facts] | str | os.PathLike[str], folder: str | os.PathLike[str]
) -> list[Path]:
    """Fill a new or empty folder for a referee, and return its files. Nothing is checked or uploaded.

    It gets the archive, its statement as text and as LaTeX, a figure, the problem and the other inputs, and
    a README with the commands that check and remake the proof. Raises BadInput, or NotProved for a result
    without a theorem.
    """
    result, folder = archive if isinstance(archive, Result) else show(archive), Path(folder)
    outputs.Outputs().folder(folder)
    with reading(f"cannot write {folder}"):
        if os.path.isdir(folder) and os.listdir(folder):
            raise BadInput("it is not empty; name a new folder")
    with reading("the archive", ArithmeticError):
        files = _files(result, folder)
    with reading(f"cannot write {folder}"), contextlib.ExitStack() as undo:
        folder.resolve().mkdir(parents=True, exist_ok=True)
        for name, data in files.items():
            outputs.write(folder / name, outputs.OWN, data)
            undo.callback((folder / name).unlink)
        undo.pop_all()
    return [folder / name for name in sorted(files)]
