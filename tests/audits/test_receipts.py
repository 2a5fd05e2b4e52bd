"""An interrupted audit resumes, and nothing but its own receipts shortens an audit."""

import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pytest
from gmpy2 import mpq

import audits
from audits.arithmetic.balls import Balls
from audits.arithmetic.matrices import Matrix
from audits.network.values import Cache
from audits.second_level import receipts
from audits.second_level.receipts import Receipts
from audits.second_level.workers import Workers
from tests.audits.mutants import put
from tests.commands import run as command
from witnesses.archive import write
from witnesses.numbers import Dyadic

KILLED = """
import os, sys, audits
from audits.second_level import receipts
receipts.PATIENCE = 0
audits.audit(sys.argv[1], progress=lambda name, done, _: name == "local models" and done and os._exit(9))
"""


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("ORBITPROOF_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


def kept():
    return sorted(receipts.home().glob("*/*"))


def interrupt(path, **options):
    """After the first local model."""

    def progress(name, done, _):
        if name == "local models" and done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        audits.audit(path, progress=progress, **options)


def resumed(path):
    result = audits.audit(path)
    assert result.verdict == "verified"
    return [line for line in result.not_checked if "interrupted" in line]


def test_a_killed_audit_resumes_says_so_and_leaves_nothing(folder):
    path = folder / "plain.zip"
    assert subprocess.run([sys.executable, "-c", KILLED, path], cwd=Path(__file__).parents[2]).returncode == 9
    count = len(kept())
    assert count > 1 and receipts.home().stat().st_mode & 0o777 == 0o700
    assert f"{count} of the audit's {count + 1} tasks" in resumed(path)[0]
    assert not kept() and not resumed(path)


def test_the_verdict_says_whether_the_receipts_are_gone(folder, monkeypatch):
    interrupt(path := folder / "plain.zip")
    with monkeypatch.context() as stubborn:
        stubborn.setattr(receipts.shutil, "rmtree", lambda *_, **__: None)
        assert "could not be deleted" in resumed(path)[0] and kept()
    assert "are now deleted" in resumed(path)[0] and not kept()


def test_clearing_the_cache_deletes_the_receipts(folder):
    interrupt(folder / "plain.zip")
    assert str(receipts.home()) in command("cache").stdout and receipts.size() > 0
    assert command("cache", "--clear").exit_code == 0 and not kept()


def test_a_false_model_after_the_interruption_is_rejected(folder, plain, tmp_path):
    write(put(plain, ("models", 1, "growth"), Dyadic(0, 0)), path := tmp_path / "false.zip")
    interrupt(path, model=folder / "model")
    assert kept() and "local model 1" in audits.audit(path, model=folder / "model").reason
    assert not kept()


@pytest.mark.parametrize("change", ["none", "damage", "secret", "code"])
def test_only_a_receipt_that_this_user_and_this_code_made_counts(change, folder, tmp_path, monkeypatch):
    interrupt(folder / "plain.zip")
    (receipt,) = kept()
    if change == "damage":
        receipt.write_bytes(receipt.read_bytes()[:-1] + b"\xc3")
    elif change == "secret":
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another"))
    elif change == "code":
        monkeypatch.setattr(receipts, "_code", lambda: b"another")
    assert bool(resumed(folder / "plain.zip")) == (change == "none")


def test_a_receipt_stands_for_no_other_task(folder):
    def run(function, *numbers):
        workers = Workers(receipts=Receipts(folder / "plain.zip"))
        return workers.run(function, [(number,) for number in numbers], "phase"), workers.receipts.taken

    assert run(abs, -1) == ([1], 0)
    (first,) = kept()
    assert run(abs, -2, -1) == ([2, 1], 1) and run(int, -1) == ([-1], 0)
    for other in kept():
        other.write_bytes(first.read_bytes())
    assert run(abs, -2, -1) == ([2, 1], 1)


@pytest.mark.parametrize("variable", ["ORBITPROOF_CACHE", "XDG_STATE_HOME"])
def test_a_folder_that_cannot_be_written_costs_time_only(variable, folder, monkeypatch):
    monkeypatch.setenv(variable, str(folder / "plain.zip"))
    interrupt(folder / "plain.zip")
    assert not resumed(folder / "plain.zip")


def test_results_come_back_as_they_were():
    balls = Balls.of(np.array([[mpq(-1, 3), mpq(2**90)]]), 70)
    matrix = Matrix(np.array([[1, -2]]), -3, mpq(1, 7), 21)
    result = [None, (0.5, -(2**80), mpq(2, 3)), Cache(balls, -balls), matrix]
    assert receipts._digest(receipts._decoded(receipts._encoded(result))) == receipts._digest(result)
    with pytest.raises(TypeError):
        receipts._encoded({1})


def test_code_that_was_replaced_while_loaded_leaves_no_receipt(folder, monkeypatch):
    monkeypatch.setattr(receipts, "_code", lambda: b"newer than what runs")
    Workers(receipts=Receipts(folder / "plain.zip")).run(abs, [(-1,)], "phase")
    assert not kept()


def test_a_worker_with_other_code_leaves_no_receipt(folder):
    other = "import audits.second_level.receipts as r; r.CODE = b'another'"
    with ProcessPoolExecutor(1, get_context("spawn"), exec, (other, {})) as pool:
        assert Workers(pool, receipts=Receipts(folder / "plain.zip")).run(abs, [(-1,)], "phase") == [1]
    assert not kept()
