"""Every command, Python block and problem file of the manual runs, with a tiny model for the real ones."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from tokenizers import Tokenizer

from prover import Problem, certify_orbit
from prover.cli.main import main
from tests import tiny

ROOT = Path(__file__).parents[1]
MODELS = re.compile(r"HuggingFaceTB/SmolLM2-135M-Instruct|openai-community/gpt2|Qwen/Qwen2.5-0.5B-Instruct")
EXAMPLE = re.compile(
    r"^```(?P<language>\w*)\n(?P<block>(?s:.*?))^```"
    r"|^    (?P<indented>(?:orbitproof|python|cd) .*)"
    r"|\| `(?P<cell>orbitproof \w+ [^`]*\.[^`]*)` \|",
    re.MULTILINE,
)
SKIPPED = ("pip ", "python scripts/paper.py -o paper-results")  # .ci/run installs; the paper needs Qwen
SEARCHES = ("certify", "follow", "trace")  # these may find nothing on the stand-in


def examples(page):
    """(language, text) in the order of the page. A shell example is one line."""
    for match in EXAMPLE.finditer(re.sub(r"\\\n\s*", "", page.read_text())):
        language, text = match["language"], match[match.lastgroup]
        if language in ("python", "toml"):
            yield language, text
        elif language in (None, "sh", "console"):
            lines = (
                re.findall(r"^\$ (.*)", text, re.MULTILINE) if language == "console" else text.splitlines()
            )
            yield from (("sh", line) for line in lines if line and not line.startswith(SKIPPED))


def shrunk(text, model):
    """With the stand-in for each model, a layer that it has, and no cluster or revision."""
    text = re.sub(r"\b(layer[ =]+)\d\d\b", r"\g<1>1", MODELS.sub(str(model), text))
    return re.sub(r" --scheduler \S+|\nrevision = .*", "", text)


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """The shipped problems, made to fit the stand-in, and the files that pages expect a reader to have."""
    folder = tmp_path_factory.mktemp("checkout")
    model = tiny.cycling(tmp_path_factory.mktemp("model"), 3, vocabulary=40)
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    tokenizer.add_tokens([" France", " I"])
    tokenizer.save(str(model / "tokenizer.json"))
    for part in ("problems", "certificates", "scripts"):
        shutil.copytree(ROOT / part, folder / part, ignore=shutil.ignore_patterns("*.zip"))
    for path in folder.rglob("*.toml"):
        path.write_text(shrunk(path.read_text(), model))
    embedding = tiny.network_of(model).embedding.astype(float)
    for path in folder.rglob("*.npy"):
        array = np.load(path)
        np.save(path, embedding[np.arange(len(array)) % 3] if array.ndim == 2 else embedding[5])
    shutil.copytree(folder / "problems/smollm2", folder, dirs_exist_ok=True)
    shutil.copy(folder / "steered-fixed.toml", folder / "problem.toml")
    result = certify_orbit(Problem.load(folder / "france.toml"))
    np.save(folder / "state.npy", result.centers()[0][0])
    return folder, model, result


def shell(line, proof):
    program, *words = shlex.split(line, comments=True)
    if program == "cd":
        os.chdir(*words)
    elif program == "python":
        subprocess.run([sys.executable, *words], env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True)
    else:
        assert program == "orbitproof", line
        words, printed = (words[:-2], words[-1]) if words[-2:-1] == [">"] else (words, os.devnull)
        done = CliRunner().invoke(main, words, catch_exceptions=False)
        Path(printed).write_text(done.stdout)
        assert done.exit_code in ((0, 1) if words[0] in SEARCHES else (0,)), f"{line}\n{done.output}"
        if done.exit_code and words[0] == "certify":  # later lines may read the archive
            proof.save(words[words.index("-o") + 1])


@pytest.mark.parametrize(
    "page",
    [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if any(examples(page))],
    ids=lambda page: page.name,
)
def test_the_examples_run(page, checkout, tmp_path, monkeypatch):
    folder, model, proof = checkout
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "checkout"))
    for name in ("cycle.zip", "certificates/cycle.zip"):
        proof.save(name)
    names = {"__name__": "example"}
    for language, text in examples(page):
        text = shrunk(text, model)
        if language == "python":
            exec(text, names)
        elif language == "toml":
            Path("example.toml").write_text(text)
            Problem.load("example.toml")
        else:
            shell(text, proof)
