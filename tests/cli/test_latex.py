"""`show --latex` compiles, alone and within a paper, whatever the archive's texts are."""

import hashlib
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from prover import Result, show
from prover.statements.typesetting import CODEPOINT, typeset
from tests.commands import run
from witnesses.records.subjects import Chat
from witnesses.statements.display import quoted

ROOT = Path(__file__).parents[2]
ARCHIVES = sorted([*ROOT.glob("certificates/*.zip"), *ROOT.glob("tests/fixtures/version1/*.zip")])
ASCII = "".join(map(chr, range(128)))
HOSTILE = (
    r"\input{x} \end{theorem} ^^5c $x^2$ 100% -- ?`  " + ASCII + "éßo\u0301 你好 🙂\u202e‘’“”–—" + "w" * 300
)
needs_tex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")


def compiled(folder, source):
    """The log of pdflatex."""
    (folder / "main.tex").write_text(source, encoding="ascii")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "main.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    log = (folder / "main.log").read_text(errors="replace")
    assert done.returncode == 0 and "Missing character" not in log, done.stdout[-2000:]
    return log


def paper(body, preamble=""):
    return (
        f"\\documentclass{{article}}{preamble}\\begin{{document}}\n{body}\n\\typeout{{END}}\\end{{document}}"
    )


def hostile():
    archive = show(ROOT / "certificates/france.zip").archive
    checkpoint = replace(archive.subject.checkpoint, name=f'x²′² ^_ [ {HOSTILE} "')
    subject = replace(archive.subject, prompt=Chat(" ", HOSTILE), checkpoint=checkpoint)
    claim = replace(archive.claim, orbits=[replace(archive.claim.orbits[0], text=HOSTILE)])
    return Result(replace(archive, subject=subject, claim=claim))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            "For every alpha2 from -0.25 to 1e-05, F has",
            r"For every $\alpha_{2}$ from $-0.25$ to $10^{-5}$, $F$ has",
        ),
        ("a 5-step cycle within 2^-18 (tokens [1, 2]).", "a 5-step cycle within $2^{-18}$ (tokens [1, 2])."),
        (
            "u′ = u + a ε + b u² has a in [-1, 2]",
            r"$u' = u + a\,\varepsilon + b\,u^{2}$ has $a$ in $[-1, 2]$",
        ),
        ("at least 2.5e-10 260", r"at least $2.5 \times 10^{-10}\ 260$"),
        (
            'writes " x^2 -- é你’"',
            r"writes ``\texttt{\nobreak\ x\symbol{94}2 -{}- \'{e}\codepoint{4F60}\textrm{'}}''",
        ),
    ],
)
def test_a_line(line, expected):
    assert typeset(line) == expected


@given(st.text(), st.text())
def test_different_texts_are_set_differently_and_in_ascii(first, second):
    one, other = typeset(quoted(first)), typeset(quoted(second))
    assert one.isascii() and (one == other) == (first == second)


def test_the_command_gives_every_number_and_hash_of_the_statement():
    path = ROOT / "certificates/steered-fixed.zip"
    latex, result = run("show", path, "--latex").stdout, show(path)
    figures = re.findall(r"[0-9a-f]{40,}|\d+\.\d+\b|\d+\b", f"{result.words()}\n{result.hypotheses()}")
    assert [figure for figure in figures if figure.lstrip("0") not in latex] == []
    assert hashlib.sha256(path.read_bytes()).hexdigest() in latex and "proved" not in latex
    assert json.loads(run("show", path, "--latex", "--json").stdout)["latex"] + "\n" == latex


@needs_tex
def test_every_kind_compiles_within_a_paper(tmp_path):
    for number, path in enumerate(ARCHIVES):
        latex = show(path).latex()
        assert "codepoint" not in latex, f"a symbol of {path.name} has no entry in typesetting.py"
        (tmp_path / f"{number}.tex").write_text(latex)
    inputs = "".join(f"\\input{{{number}}}" for number in range(len(ARCHIVES)))
    log = compiled(tmp_path, paper(inputs, r"\usepackage{amsmath,amsthm}\newtheorem{theorem}{Satz}"))
    assert "\nEND" in log and "Overfull" not in log


@needs_tex
def test_any_text_compiles_alone_and_stays_text(tmp_path):
    latex = hostile().latex()
    assert latex.count(r"\end{theorem}") == 1 and r"\input{" not in latex
    assert "Output written" in (log := compiled(tmp_path, latex)) and "/cmtt/m/n' undefined" not in log
    assert "\nEND" in compiled(tmp_path, paper(latex))


@needs_tex
def test_any_line_compiles(tmp_path):
    lines = []

    @given(
        st.lists(st.text(st.sampled_from(ASCII[32:127] + "xu  ²₁′ᵀ^^**αβ−·⌈é你"), max_size=40), min_size=25)
    )
    def gather(more):
        lines.extend(more)

    gather()
    compiled(tmp_path, paper("\n\n".join(map(typeset, lines)), CODEPOINT))
