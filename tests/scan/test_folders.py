"""`scan` and `follow` destroy nothing, resume, and write no private path."""

import shlex
import shutil
import sqlite3
from contextlib import closing

import pandas as pd
import pytest

from prover import Axis, BadInput, Problem, follow_orbit, scan_parameters
from prover.scan import sweep
from prover.search.family import FloatFamily
from tests import tiny
from tests.commands import run
from tests.scan.helpers import plain, snapshot, varied, write_problem

AXES = [Axis("temperature", 2, 3, 2)]
OLD_JOURNAL = """
    CREATE TABLE scan (identity TEXT);
    CREATE TABLE runs (run INTEGER PRIMARY KEY, stages INTEGER, label BLOB, record BLOB);
    INSERT INTO scan VALUES ('0');
"""


@pytest.mark.parametrize("script", ["", "PRAGMA journal_mode = WAL; CREATE TABLE notes (text)", OLD_JOURNAL])
def test_a_folder_with_another_journal_is_left_alone(tmp_path, script):
    (folder := tmp_path / "out").mkdir()
    (folder / "problem.toml").write_text("# mine")
    with closing(sqlite3.connect(folder / "journal.sqlite")) as database:
        database.executescript(script)
    before = snapshot(folder)
    with pytest.raises(BadInput, match="choose another folder"):
        scan_parameters(plain(tmp_path), AXES, folder)
    assert snapshot(folder) == before


def test_a_second_scan_waits_its_turn(tmp_path, undrawn, monkeypatch):
    problem, advance, refused = plain(tmp_path), sweep.Batch.advance, []

    def disturbed(batch):
        with pytest.raises(BadInput, match="another scan is writing") as refusal:
            scan_parameters(problem, AXES, tmp_path / "out")
        refused.append(refusal)
        return advance(batch)

    monkeypatch.setattr(sweep.Batch, "advance", disturbed)
    labels = scan_parameters(problem, AXES, tmp_path / "out").labels
    assert refused and scan_parameters(problem, AXES, tmp_path / "out").labels == labels


def test_a_file_that_the_user_has_changed_is_kept(tmp_path, undrawn):
    problem, folder = plain(tmp_path), tmp_path / "out"
    scan_parameters(problem, AXES, folder)
    (folder / "problem.toml").write_text(mine := "# my notes\n" + (folder / "problem.toml").read_text())
    scan_parameters(Problem.load(folder / "problem.toml"), AXES, folder, certify=True)
    assert [path.read_text() for path in folder.glob("*.earlier-*")] == [mine]


@pytest.mark.parametrize(
    ("command", "obstacle"),
    [
        ("scan --vary temperature 2 3 2", "out"),
        ("scan --vary temperature 2 3 2", "out/phases.png/file"),
        ("follow --vary temperature --to 2", "out"),
        ("follow --vary temperature --to 2", "out/branch"),
        ("follow --vary temperature --to 2", "out/branch.csv"),
        ("follow --vary temperature --to 2", "out/branch.png/file"),
    ],
)
def test_an_output_that_cannot_be_written_fails_before_the_work(tmp_path, monkeypatch, command, obstacle):
    write_problem(tmp_path / "p.toml", plain(tmp_path))
    (tmp_path / obstacle).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / obstacle).write_text("mine")
    monkeypatch.delattr(FloatFamily, "reply")
    result = run(*command.split(), tmp_path / "p.toml", "-o", tmp_path / "out")
    assert (result.exit_code, (tmp_path / obstacle).read_text()) == (2, "mine")


@pytest.mark.parametrize(("name", "way"), [("alpha", "."), ("alpha", "CLIENT/2"), ("alpha2", "CLIENT")])
def test_a_scan_names_no_private_folder_and_moves_with_its_project(tmp_path, monkeypatch, name, way):
    (home := (project := tmp_path / "CLIENT") / way).mkdir(parents=True)
    problem = varied(home).replace(log10_temperature=0.6)
    problem = problem.replace(adapter=str(tiny.adapter(home / "lora", problem.model, scale=0.01)))
    axes = [Axis(name, 0, 0.05, 2)]
    labels = scan_parameters(problem, axes, project / "out").labels
    for path, data in snapshot(project / "out").items():
        assert b"CLIENT" not in data and tmp_path.name.encode() not in data, path

    shutil.move(project, moved := tmp_path / "moved")
    monkeypatch.chdir(moved / "out")
    assert run(*shlex.split(pd.read_csv("scan.csv").command[1])[1:]).exit_code == 0
    monkeypatch.delattr(sweep.Batch, "advance")
    scan = scan_parameters(Problem.load("problem.toml"), axes, ".")
    assert (scan.labels, list(scan.certified)) == (labels, [1])


def test_an_interrupted_branch_is_saved_and_resumes(tmp_path, monkeypatch):
    write_problem(tmp_path / "p.toml", plain(tmp_path, 3).replace(log10_temperature=0.35))
    reply, calls, stop = FloatFamily.reply, [], []

    def counted(*arguments):
        calls.append(None)
        if len(calls) in stop:
            raise KeyboardInterrupt
        return reply(*arguments)

    def follow(name):
        monkeypatch.setenv("ORBITPROOF_CACHE", str(tmp_path / f"{name}-cache"))
        calls.clear()
        return run(
            "follow", tmp_path / "p.toml", "--vary", "log10_temperature", "--to", 0.2, "-o", tmp_path / name
        )

    monkeypatch.setattr(FloatFamily, "reply", counted)
    assert "Point 1: orbit of period 1 at log10_temperature = 0.35" in follow("whole").stderr
    stop.append((whole := len(calls)) * 3 // 4)
    assert follow("cut").exit_code == 130
    assert 1 < len(pd.read_csv(tmp_path / "cut/branch.csv")) < len(pd.read_csv(tmp_path / "whole/branch.csv"))
    assert follow("cut").exit_code == 0 and len(calls) < whole // 2
    assert snapshot(tmp_path / "cut") == snapshot(tmp_path / "whole")


def test_a_second_branch_moves_the_first_aside_whole(tmp_path):
    problem, folder = plain(tmp_path, 3).replace(log10_temperature=0.35), tmp_path / "out"
    follow_orbit(problem, "log10_temperature", 0.2, folder=folder)
    first = snapshot(folder)
    with pytest.raises(BadInput, match="also the input"):
        follow_orbit(problem, "memory", 0.1, centers=folder / "branch/0.npy", folder=folder)
    second = follow_orbit(problem, "memory", 0.1, strides=1, folder=folder)
    assert len(list(folder.glob("branch/*"))) == len(second.orbits) < len(first) - 3
    assert snapshot(folder / "branch.earlier-1") == first
    assert not any(tmp_path.name.encode() in data for data in first.values())
