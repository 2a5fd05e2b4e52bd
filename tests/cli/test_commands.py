import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from prover import Problem, certify_orbit, float_map
from tests import tiny
from tests.commands import run
from tests.maps import henon


def test_certify_show_audit_and_basin_agree(folder):
    proved = run("certify", "orbit", "p.toml", "-o", "a.zip", "--json")
    report = json.loads(proved.stdout)
    assert (proved.exit_code, report["verdict"]) == (0, "proved")
    shown = json.loads(run("show", "a.zip", "--json", "--export-centers", "c.npy").stdout)
    audited = json.loads(run("audit", "a.zip", "--json").stdout)
    assert shown["orbits"] == report["orbits"] and audited["verdict"] == "verified"
    for key in [
        "period",
        "token_ids",
        "text",
        "stability",
        "multiplier_bound",
        "min_margin",
        "basin_radius_log2",
    ]:
        assert audited["orbits"][0][key] == report["orbits"][0][key]
    assert json.loads(run("basin", "a.zip", "--point", "c.npy", "--json").stdout)["verdict"] == "inside"
    assert run("certify", "orbit", "p.toml", "--centers", "c.npy", "-o", "b.zip").exit_code == 0
    assert "sha256" in run("show", "b.zip").stdout


def test_options_suffice_without_a_file_and_text_stays_text(folder):
    options = "--model", "model", "--user", "hi\x1b[2J\u202e", "--temperature", 0.3
    assert run("certify", "fate", *options, "-o", "a.zip").exit_code == 0
    assert r'user: "hi\x1b[2J\u202e"' in run("show", "a.zip").stdout


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["--period", 3], 1, "period 3 is wrong"),
        (["--period", 0], 2, "period"),
        (["--centers", "nan.npy"], 2, "nan.npy"),
        (["--centers", "narrow.npy"], 2, "16 numbers"),
        (["--centers", "absent.npy"], 2, "absent.npy"),
        (["--model", "./absent"], 2, "absent"),
        (["--temperature", "nan"], 2, "temperature"),
        (["-o", "absent/a.zip"], 2, "cannot write"),
    ],
)
def test_a_failure_is_one_line_and_leaves_the_archive_alone(folder, arguments, status, words):
    np.save("nan.npy", np.full((2, 16), np.nan))
    np.save("narrow.npy", np.ones((2, 15)))
    certify_orbit(henon(1.0)).save("a.zip")
    old = (folder / "a.zip").read_bytes()
    result = run("certify", "orbit", "p.toml", "-o", "a.zip", *arguments)
    (line,) = (result.stdout if status == 1 else result.stderr).splitlines()
    assert result.exit_code == status and words in line
    assert (folder / "a.zip").read_bytes() == old


def test_show_refuses_what_is_no_archive(folder):
    assert [run("show", name).exit_code for name in ("p.toml", "absent.zip")] == [2, 2]


def test_the_cache_can_be_cleared(folder, monkeypatch):
    monkeypatch.setenv("ORBITPROOF_CACHE", str(folder))
    run("certify", "orbit", "p.toml", "-o", "a.zip")
    assert (folder / "orbitproof-entries").exists()
    assert run("cache", "--clear").exit_code == 0
    assert not (folder / "orbitproof-entries").exists() and (folder / "a.zip").exists()


@pytest.mark.parametrize("arguments", ["--help", "show a.zip", "certify orbit typo.toml -o b.zip"])
def test_quick_answers_load_nothing_slow(folder, arguments):
    run("certify", "orbit", "p.toml", "-o", "a.zip")
    (folder / "typo.toml").write_text("temprature = 1")
    code = "from prover.cli.main import main; main()"
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-c", code, *arguments.split()], capture_output=True, text=True
    )
    assert done.returncode == (2 if "typo" in arguments else 0)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported and not imported & {"transformers", "flint", "scipy", "safetensors"}


def test_torch_is_loaded_only_to_run_a_model_in_transformers(folder):
    pytest.importorskip("torch")

    def loads_torch(*arguments):
        code = "from prover.cli.main import main; main()"
        done = subprocess.run([sys.executable, "-Ximporttime", "-c", code, *arguments], capture_output=True)
        assert done.returncode == 0 and b"transformers" in done.stderr
        return b"torch._C" in done.stderr

    run("certify", "orbit", "p.toml", "--no-tolerance", "-o", "a.zip")
    assert not loads_torch("audit", "a.zip") and loads_torch("replay", "a.zip", "--steps", "1")


def test_ctrl_c_stops_the_workers_and_is_no_verdict(folder):
    code = """if True:
        import time, prover, witnesses.system.processes
        from prover.cli.main import main

        def interrupted(**options):
            pool = witnesses.system.processes.pool(1)
            pool.submit(abs, 0).result()
            pool.submit(time.sleep, 3600)
            raise KeyboardInterrupt

        prover.certify_orbit = interrupted
        main("certify orbit p.toml -o a.zip".split())
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=300)
    assert done.returncode == 130 and "Traceback" not in done.stderr
    assert not (folder / "a.zip").exists()


def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    code = "from prover.cli.main import main; main()"
    archive = Path(__file__).parents[2] / "certificates" / "france.zip"
    run = subprocess.run([sys.executable, "-c", code, "show", archive], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (run.returncode, run.stderr) == (1, b"")


@pytest.mark.parametrize("text", ["abc", "bca", "cab"])
def test_a_loop_that_quotes_the_prompt_begins_as_the_quotation_does(tmp_path, text):
    model = tiny.cycling(tmp_path, 3)
    table = json.loads((model / "tokenizer.json").read_text())
    pieces = [*"abcd", "<s>"]
    table["model"]["vocab"], table["post_processor"] = {piece: i for i, piece in enumerate(pieces)}, None
    (model / "tokenizer.json").write_text(json.dumps(table | {"added_tokens": []}))
    problem = Problem(model=model, temperature=0.5, prompt=f"{text}da")
    result = certify_orbit(problem, tolerance=False)
    (orbit,), (centers,) = result.facts.orbits, result.centers()
    assert (
        orbit.text == text and float_map(problem).logits(centers).argmax(axis=1).tolist() == orbit.token_ids
    )
    turned = certify_orbit(problem, centers=[np.roll(centers, -1, axis=0)], tolerance=False)
    assert turned.facts.orbits[0].text == text[1:] + text[0]
