"""Every command, Python block and problem file of the manual succeeds, with tiny models for the real ones."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from prover import Problem, Result
from tests import manual
from tests.commands import run
from tests.manual import ROOT, examples

# .ci/run installs, a cluster has its own tests, and the paper's script needs Qwen.
SKIPPED = ("pip ", "dask ", "python scripts/paper.py -o paper-results")


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkout")
    model = manual.looping(tmp_path_factory.mktemp("models") / "looping")
    return folder, model, manual.checkout(folder, model)


@pytest.fixture
def model(prepared, tmp_path, monkeypatch):
    """The usual stand-in. The working directory is a fresh copy of the checkout."""
    folder, model, cycle = prepared
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "checkout"))
    for name in "cycle.zip", "certificates/cycle.zip":  # someone's archive, for the pages on checking one
        cycle.save(name)
    return model


def shell(line):
    program, *words = shlex.split(line, comments=True)
    if program == "cd":
        os.chdir(*words)
    elif program == "orbitproof":
        words, printed = (words[:-2], words[-1]) if words[-2:-1] == [">"] else (words, os.devnull)
        done = run(*words)
        assert done.exit_code == 0, f"{line}\n{done.output}"
        Path(printed).write_text(done.stdout)
    else:
        path = {"python": sys.executable, "pdflatex": shutil.which("pdflatex")}[program]
        if not path:
            pytest.skip(f"needs {program}")
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        subprocess.run([path, *words], env=environment, stdin=subprocess.DEVNULL, check=True)


@pytest.mark.parametrize(
    "page",
    [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if any(examples(page))],
    ids=lambda page: page.name,
)
def test_the_examples_succeed(page, model, capsys):
    names = {"__name__": "example"}
    for language, text, output in examples(page):
        if text.startswith(SKIPPED):
            continue
        text = manual.shrunk(text, model)
        if language == "python":
            capsys.readouterr()
            exec(text, names)
            assert output is None or capsys.readouterr() == (output, "")
            assert all(value.proved for value in names.values() if type(value) is Result)
        elif language == "toml":
            named = re.match(r"# (\S+\.toml)\n", text)
            (path := Path(named[1] if named else "example.toml")).write_text(text)
            Problem.load(path)
        else:
            shell(text)


def test_an_example_that_is_not_proved_fails(model):
    with pytest.raises(AssertionError, match="not proved"):
        shell("orbitproof certify orbit france.toml --period 3 -o wrong.zip")
