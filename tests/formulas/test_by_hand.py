"""The page that checks an archive by hand quotes that archive, and its arithmetic is right."""

import json
import re
import zipfile
from fractions import Fraction
from pathlib import Path

import audits
from prover import show

ROOT = Path(__file__).parents[2]
ARCHIVE = ROOT / "certificates/parabola.zip"
PAGE = (ROOT / "docs/by-hand.md").read_text("utf-8")


def evaluated(text):
    python = text.translate(str.maketrans({"·": "*", "−": "-", "^": "**", "=": "=="}))
    return eval(re.sub(r"[\d.]+", r"Fraction('\g<0>')", python), {"Fraction": Fraction})


def members():
    with zipfile.ZipFile(ARCHIVE) as file:
        return {name: file.read(name) for name in file.namelist()}


def test_the_page_shows_the_whole_archive():
    held = members()
    manifest = json.loads(re.sub(r'(?<="[0-9a-f]{4})[0-9a-f]{60}', "", held.pop("manifest.json").decode()))
    del manifest["producer"]
    assert json.loads(re.search(r"```json\n(.*?)```", PAGE, re.DOTALL)[1]) == manifest
    rows = re.findall(r"^\| `(\w{4})` \| `([\d ]+)` \| (.*) = (\S+) \|", PAGE, re.MULTILINE)
    assert {name: data for name, data, *_ in rows} == {
        name[7:11]: data.hex(" ") for name, data in held.items()
    }
    (model,) = show(ARCHIVE).archive.models
    entries = {x.digest[:4]: x.floats().item() for x in (model.center, model.left, model.right)}
    assert all(evaluated(sum_) == evaluated(entry) == entries[name] for name, _, sum_, entry in rows)
    assert show(ARCHIVE).words() in PAGE and audits.audit(ARCHIVE).verdict == "verified"


def test_each_pair_lies_between_its_bounds():
    rows = re.findall(r"`(\w+)`[^|]* \| `\[(\d+), (-?\d+)\]` \| (.*) \| (.*) \|$", PAGE, re.MULTILINE)
    manifest = members()["manifest.json"].decode()
    assert len(rows) == 13
    for field, mantissa, exponent, low, high in rows:
        assert re.search(rf'"{field}":\[+{mantissa},{exponent}\]', manifest)
        assert evaluated(low) <= int(mantissa) * Fraction(2) ** int(exponent) <= evaluated(high)


def test_each_line_of_arithmetic_holds():
    lines = re.findall(r"^    ([-\d.+−·/^() ]+[<=][-\d.+−·/^() ]+)$", PAGE, re.MULTILINE)
    assert len(lines) == 15 and [line for line in lines if not evaluated(line)] == []
