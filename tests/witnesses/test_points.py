"""One reader serves --centers, --start and --point."""

import json
from fractions import Fraction

import numpy as np
import pytest
from safetensors.numpy import save_file

from prover import BadInput, certify_fate, show
from tests.commands import run
from tests.maps import henon
from witnesses.sources.points import read_points


def test_centers_starts_and_points_take_the_same_files(folder):
    run("certify", "orbit", "p.toml", "-o", "a.zip")
    centers = show("a.zip").centers()[0]
    for stem, array in ("all", centers), ("one", centers[:1]):
        save_file({"x": array}, f"{stem}.safetensors")
        with open(f"{stem}.NPY", "wb") as file:
            np.save(file, array[:, None, :, None])
        (folder / f"{stem}.csv").write_text(
            "\n".join(",".join(str(Fraction(x)) for x in row) for row in array)
        )
        (folder / f"{stem}.npy").write_bytes((folder / f"{stem}.NPY").read_bytes().replace(b"), }", b"   }"))
    for suffix, status in ("safetensors", 0), ("NPY", 0), ("csv", 0), ("npy", 2):
        placed = run("basin", "a.zip", "--point", f"all.{suffix}", "--json")
        orbit = run("certify", "orbit", "p.toml", "--centers", f"all.{suffix}", "-o", "b.zip")
        fate = run("certify", "fate", "p.toml", "--start", f"one.{suffix}", "-o", "c.zip")
        assert placed.exit_code == orbit.exit_code == fate.exit_code == status
        if status:
            assert all("not a readable .npy" in done.stderr for done in (placed, orbit, fate))
        else:
            assert [point["phase"] for point in json.loads(placed.stdout)["points"]] == list(
                range(len(centers))
            )


@pytest.mark.parametrize(
    "text",
    [
        "0.1, -3/7\n1e-40, 2\n",
        "\ufeff# x y\r\n 0.1  −3/7 # first\r\n\r\n1E-40\t+2.",
        '"0.1";"-3/7";\n;;\n1e-40;2;\n',
    ],
)
def test_text_is_read_exactly(tmp_path, text):
    (tmp_path / "p.csv").write_bytes(text.encode())
    expected = [[Fraction(1, 10), Fraction(-3, 7)], [Fraction(1, 10**40), 2]]
    assert read_points(tmp_path / "p.csv", 2).tolist() == expected


@pytest.mark.parametrize(
    "line", ["#DIV/0!,1", "1,2,#N/A", "####", "1,,2", ",1,2", "1,", "0,5;0,25", "x,y", "1/0,1"]
)
def test_no_row_or_cell_is_passed_over(tmp_path, line):
    (tmp_path / "p.csv").write_text(f"1,2\n{line}\n3,4\n")
    with pytest.raises(ValueError, match="line 2"):
        read_points(tmp_path / "p.csv", 2)


def test_too_many_points_are_refused(tmp_path):
    np.save(tmp_path / "p.npy", np.zeros((4_000_000, 2), np.float16))
    (tmp_path / "p.txt").write_text("0 0\n" * 4_000_000)
    for given in tmp_path / "p.npy", tmp_path / "p.txt", np.zeros((100_001, 2)):
        with pytest.raises(ValueError, match="100000"):
            read_points(given, 2)


@pytest.mark.parametrize("number", [Fraction(1, 10), 2**60 + 1, Fraction(1, 2**1100)])
def test_a_start_is_never_rounded(number):
    with pytest.raises(BadInput, match="coordinate 1 is not exactly a binary64"):
        certify_fate(henon(0.5), start=[0.5, number])


def test_a_start_that_is_a_binary64_may_have_any_type():
    archive = certify_fate(henon(0.5), start=[Fraction(1, 8), np.float32(0.25)]).archive
    assert archive.models[0].center.floats().tolist() == [0.125, 0.25]
