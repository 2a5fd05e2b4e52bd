import colorsys
import json
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from matplotlib.colors import to_rgb
from msgspec.structs import replace

import audits
from prover import Axis, BadInput, NotProved, scan_parameters
from prover.scan import proofs, sweep
from prover.scan.atlas import canonical
from prover.scan.palette import hues
from prover.search.orbits import returns, trajectory
from prover.statements.result import Result
from tests.commands import run
from tests.scan.helpers import counted_batches, float_map, multipliers, plain, varied, write_problem
from witnesses import archive as archives
from witnesses.numbers import Dyadic

LINE = [Axis("log10_temperature", -0.35, 0.4, 4)]


def test_labels_are_those_of_one_trajectory_at_a_time(tmp_path):
    problem = varied(tmp_path)
    axes = [Axis("log10_temperature", 0.1, 0.5, 3), Axis("alpha2", -0.2, 0.2, 2)]
    scan = scan_parameters(problem, axes, tmp_path / "out", batch=4)
    table = pd.read_csv(tmp_path / "out/scan.csv")
    assert len(table) == 6 and table.period.nunique() > 1
    for row in table.itertuples():
        own = float_map(problem, log10_temperature=row.log10_temperature, alpha2=row.alpha2)
        states = list(trajectory(own.step, own.start))
        close = returns(states, 32) < 1e-8
        assert (row.numerical_label == "periodic") == close.any()
        if close.any():
            cycle = np.array(states[-(returns(states, 32) < 1e-5).argmax() - 1 :])
            assert canonical(json.loads(row.token_ids)) == canonical(own.logits(cycle).argmax(axis=1))
            assert row.multiplier == pytest.approx(abs(multipliers(own.step, cycle)[0]), rel=0.02, abs=1e-5)
            centers = np.load(scan.folder / row.centers)
            assert own.logits(centers).argmax(axis=1).tolist() == json.loads(row.token_ids)
    assert table.steps.min() < 100
    assert {path.stem for path in scan.folder.glob("*.png")} == {"phases", "lyapunov", "multipliers"}


@pytest.mark.parametrize("name", ["alpha", "alpha2", "memory", "blend"])
def test_a_cells_command_proves_it_and_the_next_run_marks_it(tmp_path, undrawn, monkeypatch, name):
    problem, folder = varied(tmp_path).replace(log10_temperature=0.6), tmp_path / "it's a scan"
    axes = [Axis(name, 0, 0.05, 2)]
    scan_parameters(problem, axes, folder)
    monkeypatch.chdir(folder)
    result = run(*shlex.split(pd.read_csv(folder / "scan.csv").command[1])[1:])
    assert result.exit_code == 0
    shutil.copy(folder / "proofs/1.zip", folder / "proofs/0.zip")  # about another map
    assert list(scan_parameters(problem, axes, folder).certified) == [1]
    assert pd.read_csv(folder / "scan.csv").certified.tolist() == [False, True]


def test_an_archive_that_only_claims_does_not_mark_its_cell(tmp_path, undrawn, monkeypatch):
    problem, axes, folder = plain(tmp_path), [Axis("log10_temperature", 0.05, 0.4, 2)], tmp_path / "out"
    scan_parameters(problem, axes, folder, certify=True)
    honest = archives.read(folder / "proofs/0.zip")
    orbits = [replace(orbit, multiplier_bound=Dyadic.of(2.0**-40)) for orbit in honest.claim.orbits]
    archives.write(replace(honest, claim=replace(honest.claim, orbits=orbits)), folder / "proofs/0.zip")
    assert list(scan_parameters(problem, axes, folder).certified) == [1]
    assert sorted(scan_parameters(problem, axes, folder, certify=True).certified) == [0, 1]
    assert audits.audit(folder / "proofs/0.zip").verdict == "verified"
    monkeypatch.delattr(proofs, "certify_orbit")  # what the scan has proved is not proved again
    assert sorted(scan_parameters(problem, axes, folder).certified) == [0, 1]


@pytest.mark.parametrize("ends", [(1e-12, 1e12), (0.1, 1 - 1e-15), (1, 1 + 1e-15)])
def test_an_axis_keeps_its_ends(ends):
    values = Axis("temperature", *ends, 3).values
    assert (values[0], values[-1]) == ends and values == sorted(values)


def test_every_period_has_a_hue_of_its_own():
    found = hues([1, 2, 4, 10, 11, 13, 32])
    angles = {period: colorsys.rgb_to_hsv(*to_rgb(colour))[0] for period, colour in found.items()}
    for period in 10, 11, 13, 32:
        assert all(0.05 < abs(angles[period] - angles[other]) < 0.95 for other in found.keys() - {period})
    assert len(set(hues(range(1, 33)).values())) == 32


def test_certify_proves_each_loop_once(tmp_path, undrawn, monkeypatch):
    write_problem(tmp_path / "p.toml", plain(tmp_path))
    arguments = (
        "scan",
        tmp_path / "p.toml",
        "--vary",
        "log10_temperature",
        0.05,
        0.4,
        4,
        "--certify",
        "--json",
    )
    with monkeypatch.context() as patch:
        patch.setattr(proofs, "certify_orbit", lambda *_, **__: Result(None, "a tie"))
        failed = run(*arguments, "-o", tmp_path / "out")
    assert (failed.exit_code, json.loads(failed.stdout)["loops"][0]["reason"]) == (1, "a tie")
    result = run(*arguments, "-o", tmp_path / "out")
    facts = json.loads(result.stdout)
    assert (result.exit_code, facts["numerical"], facts["runs"]) == (0, True, {"periodic": 4})
    assert 1 < len(facts["loops"]) < 4
    for loop in facts["loops"]:
        (archive,) = loop["archives"]
        assert audits.audit(archive).verdict == "verified"


def test_several_starts_find_coexisting_orbits_and_their_basins(tmp_path):
    problem = plain(tmp_path, 5)
    scan = scan_parameters(problem, [Axis("log10_temperature", -1.2, 0.2, 8)], tmp_path / "line", starts=4)
    assert (tmp_path / "line/bifurcation.png").exists()
    table = pd.read_csv(tmp_path / "line/scan.csv")
    cell = next(rows for _, rows in table.groupby("log10_temperature") if rows.loop.nunique() > 1)
    assert cell.attractors.min() >= cell.loop.nunique()
    assert table.attractors.min() == 1

    first, other = cell.dropna().drop_duplicates("loop").iloc[:2].itertuples()
    there = problem.replace(log10_temperature=first.log10_temperature)
    axes = [Axis("start2", 0, 1, 3), Axis("start1", 0, 1, 3)]
    basins = scan_parameters(there, axes, tmp_path / "basins", towards=[scan.folder / other.centers, 9])
    assert canonical(basins.labels[0].token_ids) == canonical(scan.labels[cell.run.min()].token_ids)
    assert canonical(basins.labels[2].token_ids) == canonical(json.loads(other.token_ids))
    assert len(set(basins.orbit_of.values())) == len(basins.loops) > 1
    assert (tmp_path / "basins/basins.png").exists()


def test_an_interrupted_scan_resumes_and_repeats_nothing(tmp_path, undrawn, monkeypatch):
    problem, (calls, stop) = plain(tmp_path), counted_batches(monkeypatch)
    whole = scan_parameters(problem, LINE, tmp_path / "whole", batch=1)
    expected, calls[:], stop[:] = calls[:], [], [len(calls) - 2]
    with pytest.raises(KeyboardInterrupt):
        scan_parameters(problem, LINE, tmp_path / "cut", batch=1)
    assert scan_parameters(problem, LINE, tmp_path / "cut", batch=1).labels == whole.labels
    assert calls == expected and calls[-1][1][0].stop == 600


def test_a_lost_worker_ends_the_scan(tmp_path, monkeypatch):
    monkeypatch.setattr(sweep.Batch, "advance", lambda _: 1 / 0)
    with ThreadPoolExecutor(1) as pool, pytest.raises(NotProved, match="a worker failed"):
        scan_parameters(plain(tmp_path), LINE, tmp_path / "out", executor=pool)


def test_processes_and_a_cluster_give_the_same_labels(tmp_path, undrawn, monkeypatch):
    problem = plain(tmp_path)
    expected = scan_parameters(problem, LINE, tmp_path / "here", batch=1)
    monkeypatch.setattr(sweep, "SMALL_MODEL", 0)
    assert scan_parameters(problem, LINE, tmp_path / "processes", batch=1).labels == expected.labels
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        scan = scan_parameters(
            problem, LINE, tmp_path / "dask", batch=1, executor=client.get_executor(pure=False)
        )
        assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    assert scan.labels == expected.labels


def test_another_folder_is_left_alone(tmp_path, undrawn):
    problem, axes = plain(tmp_path), [Axis("temperature", 2, 3, 2)]
    with pytest.raises(BadInput, match="neither empty nor a scan"):
        scan_parameters(problem, axes, tmp_path)
    scan_parameters(problem, axes, tmp_path / "out")
    before = (tmp_path / "out/scan.csv").read_bytes()
    with pytest.raises(BadInput, match="other settings"):
        scan_parameters(problem.replace(memory=0.5), axes, tmp_path / "out")
    (tmp_path / "out/journal.sqlite").write_text("damaged " * 100)
    with pytest.raises(BadInput, match=r"cannot use .*journal"):
        scan_parameters(problem, axes, tmp_path / "out")
    assert (tmp_path / "out/scan.csv").read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("scan --vary temprature 1 2 3", "did you mean `temperature`"),
        ("scan --vary alpha 0 1 3", "but not `alpha`"),
        ("scan --vary temperature 0 1 3", "must be positive"),
        ("scan --vary memory 0 1 3", "below 1"),
        ("scan --vary memory 0 nan 3", "finite range"),
        ("scan --vary memory 0 0.5 1", "at least 2 values"),
        ("scan --vary memory 0 0.5 99999999999", "from 1 to 262144"),
        ("scan --vary temperature 1 2 3 --vary log10_temperature 0 1 3", "two different ones"),
        ("scan --vary start1 0 1 3", "`towards`"),
        ("scan --vary start1 0 1 3 --towards ab", "2 tokens"),
        ("scan --vary start1 0 1 3 --towards a --starts 2", "cannot be combined"),
        ("scan --vary memory 0 0.5 3 --starts 33", "at most 32"),
        ("scan --vary memory 0 0.5 3 --more-starts missing.npy", "missing.npy"),
        ("scan --vary memory 0 0.5 3 --measured 5", "33 measured"),
        ("scan --vary memory 0 0.5 3 --batch 0", "the batch"),
        ("follow --vary memory --to 0", "already"),
        ("follow --vary memory --to 2", "below 1"),
        ("follow --vary memory --to 0.5 --doublings 30", "doublings"),
    ],
)
def test_bad_input_is_one_line_and_writes_nothing(tmp_path, arguments, message):
    write_problem(tmp_path / "p.toml", plain(tmp_path, tokenizer=True))
    result = run(*arguments.split(), tmp_path / "p.toml", "-o", tmp_path / "out")
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert message in result.stderr
    assert not (tmp_path / "out").exists()
