"""The manual's order of reading lists what the audit of an orbit really loads, and that stays short."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/audit.md").read_text().partition("## Reading the code")[2]
PROGRAM = """
import json, sys, audits
assert audits.audit(sys.argv[1]).verdict == "verified"
print(json.dumps([m.__file__ for name, m in sys.modules.items() if name.startswith(("audits", "witnesses"))]))
"""


def lines(file):
    return sum(bool(line.strip()) for line in file.read_text().splitlines())


def listed(heading):
    """The files of the table under a heading, each relative to the folder in its row's first cell."""
    table = MANUAL.partition(f"### {heading}")[2].partition("\n#")[0]
    rows = re.findall(r"^\| `([\w/]+)` \| ([^|]+) \|", table, re.MULTILINE)
    return [
        ROOT / folder / f"{name}.py" for folder, names in rows for name in re.findall(r"`([\w/]+)`", names)
    ]


@pytest.fixture(scope="module")
def loaded(folder):
    """But for files that hold a docstring alone."""
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, folder / "plain.zip"], cwd=ROOT, capture_output=True, check=True
    )
    return {
        file
        for file in map(Path, json.loads(done.stdout))
        if re.search("^(from|import|class) ", file.read_text(), re.M)
    }


def test_the_manual_accounts_for_every_file_that_is_loaded(loaded):
    files = [*listed("The order of reading"), *listed("What else is loaded")]
    assert sorted(files) == sorted(loaded)


def test_a_referee_reads_at_most_3300_lines():
    assert 2000 < sum(map(lines, listed("The order of reading"))) <= 3300


def test_no_code_for_other_kinds_or_families_is_loaded(loaded):
    """The records of all kinds are, since an archive is read before its kind is known."""
    others = "fate chaos frames curves tipping reach forecasts intervals basins"
    others += " arcs analytic chebyshev scalings experts caps adapter gpt2"
    parts = {
        part
        for file in loaded
        if "records" not in file.parts
        for part in file.relative_to(ROOT).with_suffix("").parts
    }
    assert parts.isdisjoint(others.split())
