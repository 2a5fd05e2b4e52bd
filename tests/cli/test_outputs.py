"""No command destroys a user's file or finished work, and no archive holds a private path."""

import json
import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import audits
import prover
from prover import BadInput, MarkovChain, Problem, certify_orbit, certify_reach, show
from prover.steer import SteeringVector
from tests.commands import run
from tests.maps import henon

ORBIT = "certify orbit p.toml"
TIPPING = "certify tipping p.toml --desirable good.txt --undesirable bad.txt --write 0"
BUILD = "edit build p.toml --loop a.zip -o edits"


def command(line):
    return run(*(word.strip("'") for word in line.split()))


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def project(folder):
    assert command(f"{ORBIT} -o a.zip").exit_code == 0
    np.save("c.npy", show("a.zip").centers()[0])
    Path("good.txt").write_text("hello")
    Path("bad.txt").write_text("hhhh")
    return folder


def test_outputs_are_refused_before_the_work(project, monkeypatch):
    for name in ("certify_orbit", "certify_tipping"):
        monkeypatch.setattr(prover, name, lambda **_: pytest.fail("the work began"), raising=False)
    os.symlink("p.toml", "soft.zip")
    os.symlink("good.txt", "soft.npy")
    os.link("c.npy", "hard.zip")
    os.symlink("loop.zip", "loop.zip")
    os.mkfifo("pipe")
    os.mkdir("locked", 0o555)
    os.chmod(shutil.copy("a.zip", "kept.zip"), 0o444)
    shutil.make_archive("photos", "zip", "model")
    before = files(project)
    for line, cause in [
        (f"{ORBIT} -o p.toml", "the input p.toml"),
        (f"{ORBIT} -o model/../p.toml", "the input p.toml"),
        (f"{ORBIT} -o soft.zip", "the input p.toml"),
        (f"{ORBIT} --centers c.npy -o hard.zip", "the input c.npy"),
        (f"{ORBIT} -o model/model.safetensors", "the input"),
        (f"{ORBIT} -o good.txt", "not an archive"),
        (f"{ORBIT} -o photos.zip", "not an archive"),
        (f"{ORBIT} -o pipe", "not a regular file"),
        (f"{ORBIT} -o ''", "a folder"),
        (f"{ORBIT} -o loop.zip", "symbolic links"),
        (f"{ORBIT} -o kept.zip", "read-only"),
        (f"{ORBIT} -o locked/a.zip", "read-only"),
        (f"{ORBIT} -o {'a' * 300}", "too long"),
        (f"{TIPPING} -o bad.txt", "the input bad.txt"),
        (f"{TIPPING} -o x.png --plot ./x.png", "the output x.png"),
        ("show a.zip --export-centers a.zip", "the input a.zip"),
        ("show a.zip --export-centers p.toml", "not a .npy array"),
        ("steer --model model --positive good.txt --negative bad.txt --layer 0 -o soft.npy", "the input"),
        ("edit build p.toml --loop a.zip -o locked", "read-only"),
    ]:
        done = command(line)
        assert done.exit_code == 2 and cause in done.stderr and done.stderr.count("\n") == 1, line
    assert files(project) == before


def test_a_rerun_changes_nothing_and_another_theorem_keeps_the_earlier_one(project):
    lines = [f"{ORBIT} -o a.zip", *(f"{TIPPING} -o t.zip --plot t.{end}" for end in ("svg", "pdf"))]
    assert [command(line).exit_code for line in lines] == [0, 0, 0]
    before = files(project)
    assert [command(line).exit_code for line in lines] == [0, 0, 0] and files(project) == before
    os.symlink("a.zip", "link.zip")
    assert command(f"{ORBIT} --temperature 0.31 -o link.zip").exit_code == 0 and os.path.islink("link.zip")
    assert float(show("a.zip").archive.subject.temperature) == 0.31
    assert Path("a.earlier-1.zip").read_bytes() == before[project / "a.zip"]


def test_a_partial_result_goes_beside_a_proof(project):
    proof = Path("a.zip").read_bytes()
    done = command("certify reach p.toml --temperature 3 --goal e --steps 3 --budget 1 -o a.zip --json")
    report = json.loads(done.stdout)
    assert (done.exit_code, report["archive"], Path("a.zip").read_bytes()) == (1, "a.partial-1.zip", proof)
    assert list(show("a.partial-1.zip").facts.probability) == report["probability"]


def test_a_failed_plot_loses_no_proof(project, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: 1 / 0)
    done = command(f"{TIPPING} -o t.zip --plot t.png")
    assert done.exit_code == 2 and "the archive is saved" in done.stderr and show("t.zip").facts.turns


def test_the_python_interface_has_the_same_guard(tmp_path):
    proof, notes = certify_orbit(henon(1.0)), tmp_path / "notes.npy"
    partial = certify_reach(MarkovChain([[0, 1, 0], [0, 0, 1], [0, 0, 1]]), [2], 2, budget=1)
    proof.save(tmp_path / "a.zip")
    notes.write_text("mine")
    shutil.copy(notes, tmp_path / "notes.png")
    before, vector = files(tmp_path), SteeringVector(np.ones(2), 0, 1, 1)
    for result, path in (proof, notes), (vector, notes), (partial, tmp_path / "a.zip"):
        with pytest.raises(BadInput, match="cannot write"):
            result.save(path)
    with pytest.raises(BadInput, match="not a picture"):
        prover.plot_archive(proof, tmp_path / "notes.png")
    with pytest.raises(BadInput, match="only the result of certify_tipping"):
        prover.plot_tipping(proof, tmp_path / "new.png")
    assert files(tmp_path) == before
    np.save(notes, np.zeros(2))
    vector.save(notes)
    assert (np.load(notes).sum(), np.load(tmp_path / "notes.earlier-1.npy").sum()) == (2, 0)


def test_an_adapter_that_a_proof_is_about_is_not_replaced(project, monkeypatch):
    assert command(BUILD).exit_code == command(f"{BUILD} --strength 0.01").exit_code == 0
    assert os.path.isdir("edits/edit.earlier-1")
    certify_orbit(Problem.load("p.toml").replace(adapter="edits/control")).save("elsewhere.zip")
    before = files(project)
    assert command(f"{BUILD} --strength 0.01").exit_code == 0
    assert "saved proofs" in command(BUILD).stderr and files(project) == before
    monkeypatch.setenv("XDG_STATE_HOME", str(project / "another user"))
    os.rename("elsewhere.zip", "edits/control-orbit.zip")
    assert "saved proofs" in command(BUILD).stderr
    shutil.copy("a.zip", "edits/base-orbit.zip")
    assert "the input" in command("edit compare p.toml --loop edits/base-orbit.zip --edits edits").stderr
    os.chmod("edits", 0o555)
    done = command("edit compare p.toml --loop a.zip --edits edits")
    assert done.exit_code == 2 and done.stderr.count("\n") == 1 and "read-only" in done.stderr


def manifest(path):
    return zipfile.ZipFile(path).read("manifest.json").decode()


def test_an_archive_finds_its_model_without_naming_the_way(folder, monkeypatch):
    os.renames("model", "project/home/alice/model")
    os.mkdir("project/proofs")
    assert command(f"{ORBIT} --model project/home/alice/model -o project/proofs/a.zip").exit_code == 0
    assert '"../*/*/model"' in manifest("project/proofs/a.zip")
    shutil.copy("project/proofs/a.zip", "alone.zip")
    assert audits.audit("alone.zip").verdict == "verified"  # by the private record
    show("alone.zip").save("copy.zip")
    assert '"*/*/*/model"' in manifest("copy.zip")

    monkeypatch.setenv("XDG_STATE_HOME", str(folder / "another user"))
    os.rename("project", "moved")
    os.truncate(shutil.copytree("moved/home/alice/model", "moved/home/a decoy/model") + "/config.json", 1)
    os.mkdir("links")
    os.symlink("../moved/proofs/a.zip", "links/B.ZIP")
    assert "B.ZIP: verified" in command("audit links").stdout
    shutil.rmtree("moved/home/alice")
    with pytest.raises(audits.Unavailable, match="--model"):
        audits.audit("moved/proofs/a.zip")


def test_a_model_on_another_drive(folder, monkeypatch):
    def no_way(*_):
        raise ValueError("path is on mount 'D:', start on mount 'C:'")

    result = certify_orbit(Problem.load("p.toml"))
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "relpath", no_way)
        result.save("a.zip")
    assert '"*/model"' in manifest("a.zip") and audits.audit("a.zip").verdict == "verified"
