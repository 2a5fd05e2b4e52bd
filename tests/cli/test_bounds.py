"""Processes, memory and time are bounded, and a cluster's faults are named."""

import contextlib
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from click.testing import CliRunner
from distributed import LocalCluster
from msgspec.structs import replace

import audits
import audits.cli
from audits.planning import effort, points
from audits.verdicts.kinds import kind_of
from prover import BadInput, Problem, certify_orbit
from prover.certify import memory
from prover.runtime.workers import Workers
from prover.steer import steer
from tests.commands import run
from tests.maps import henon
from witnesses.archive import read, write
from witnesses.numbers import Array, Dyadic
from witnesses.system import cluster, machine

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests/fixtures/version1"
LOCAL = {"host": "127.0.0.1", "dashboard_address": None}


def zeros(*shape):
    return Array(shape, 0, 1, bytes(int(np.prod(shape))))


def ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize("pool", ["witnesses.system.processes.pool", "audits.planning.memory.local_executor"])
def test_workers_die_with_their_caller(pool):
    code = f"""if True:
        import os, time, {pool.rpartition(".")[0]}
        pool = {pool}(1)
        pool.submit(os.getpid).result()
        busy = pool.submit(time.sleep, 600)
        print(flush=True)
        busy.result()
    """
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, cwd=ROOT) as caller:
        caller.stdout.readline()
        children, deadline = psutil.Process(caller.pid).children(), time.monotonic() + 30
        caller.kill()
        while not all(map(ended, children)) and time.monotonic() < deadline:
            time.sleep(0.1)
        survivors = [child for child in children if not ended(child)]
        for child in survivors:
            child.kill()
    assert children and not survivors


@pytest.mark.parametrize(("fault", "status"), [(KeyboardInterrupt, 130), (MemoryError, 2)])
def test_an_audit_that_is_cut_short_is_no_rejection(monkeypatch, fault, status):
    def fail(*_, **__):
        raise fault

    monkeypatch.setattr("audits.verdicts.audit.derive", fail)
    monkeypatch.setattr("witnesses.system.processes.stop_workers", lambda: None)
    done = CliRunner().invoke(audits.cli.audit, [str(FIXTURES / "custom.zip")])
    assert done.exit_code == status and done.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("membership", "file"),
    [("0::/jobs/ours", "jobs/memory.max"), ("3:cpu:/\n4:memory:/hidden", "memory/memory.limit_in_bytes")],
)
def test_the_memory_of_a_container_counts(folder, monkeypatch, membership, file):
    Path("cgroup").write_text(membership)
    os.makedirs("jobs/ours")
    os.mkdir("memory")
    Path("jobs/ours/memory.max").write_text("max\n")
    Path(file).write_text("4096\n")
    monkeypatch.setattr(machine, "MEMBERSHIPS", folder / "cgroup")
    monkeypatch.setattr(machine, "GROUPS", folder)
    assert machine.total_memory() == 4096
    assert "container has" in run("certify", "orbit", "p.toml", "-o", "a.zip").stderr
    assert "MiB; the limit is 0" in audits.audit(FIXTURES / "fate.zip").reason


def test_the_memory_of_the_process_counts(folder, monkeypatch):
    monkeypatch.setattr("resource.getrlimit", lambda _: (4096, 4096))
    assert memory.process_memory() == 4096
    with pytest.raises(BadInput, match="a process may use"):
        certify_orbit(Problem.load("p.toml"))


def test_a_huge_sentence_is_refused_before_the_tokenizer(folder):
    with pytest.raises(BadInput, match="negative sentence 1: has 16777216 characters"):
        steer("model", ["hi"], ["a" * 2**24], 0)


def test_show_refuses_small_archives_that_ask_for_much(tmp_path):
    archive = certify_orbit(henon(0.5)).archive
    orbit = replace(archive.claim.orbits[0], models=[0] * 4096)
    huge = replace(archive.models[0], center=zeros(2**22))
    write(replace(archive, models=[huge], claim=replace(archive.claim, orbits=[orbit])), tmp_path / "a.zip")
    done = run("show", tmp_path / "a.zip", "--export-centers", tmp_path / "c.npy")
    assert done.exit_code == 2 and "the limit is 128" in done.stderr

    archive, field = read(FIXTURES / "reach.zip"), zeros(256, 2048)
    arrays = {"floors": zeros(2048, 2049), "lower": field, "upper": field}
    claim = replace(archive.claim, steps=256, states=list(range(2048)), labels=None, paths=[], **arrays)
    write(replace(archive, claim=claim), tmp_path / "b.zip")
    for command in "show", "sample":
        assert "square of 2048 states" in run(command, tmp_path / "b.zip").stderr


def test_the_auditor_refuses_what_would_take_too_long(tmp_path):
    archive, size = read(FIXTURES / "fate.zip"), 576
    vectors = {"center": zeros(size), "value": zeros(size), "left": zeros(size, 0), "right": zeros(size, 0)}
    dense = replace(archive.models[0], carry=Dyadic(1, -1), **vectors)
    claim = replace(archive.claim, models=[0] * 4096, rates=[Dyadic(1, 0)] * 4096)
    write(replace(archive, models=[dense] * len(archive.models), claim=claim), tmp_path / "a.zip")
    for command in "audit", "basin":
        assert "--max-hours" in run(command, tmp_path / "a.zip").stdout


def test_the_second_level_has_a_limit_too(monkeypatch):
    monkeypatch.setattr(points, "first_seconds", lambda _: 0)
    assert "--max-hours 1 would" in audits.audit(FIXTURES / "fate.zip", max_hours=1e-5).reason


def test_real_archives_are_far_below_the_limit():
    for path in ROOT.glob("certificates/*.zip"):
        archive, limits = read(path), {"hours": effort.MAX_HOURS / 50, "size": path.stat().st_size}
        effort.Budget(archive, kind_of(archive).plan(), **limits).admit_first_level()


def test_the_threads_of_a_worker_take_turns():
    class Threads:
        submit = staticmethod(ThreadPoolExecutor(4).submit)

    busy = threading.Lock()

    def alone(_):
        if free := busy.acquire(blocking=False):
            time.sleep(0.02)
            busy.release()
        return free

    assert Workers(Threads()).map("", alone, range(8)) == [True] * 8


def test_a_scheduler_without_workers_is_named(folder, monkeypatch):
    monkeypatch.setattr(cluster, "PATIENCE", 0.3)
    with LocalCluster(n_workers=0, **LOCAL) as empty:
        for command in ("certify", "orbit", "p.toml", "-o", "a.zip"), ("audit", FIXTURES / "fate.zip"):
            done = run(*command, "--scheduler", empty.scheduler_address)
            assert done.exit_code == 2 and "no workers" in done.stderr


@pytest.mark.parametrize(
    ("lose", "cause"), [(lambda c: c.scale(0), "no workers"), (LocalCluster.close, "has gone")]
)
def test_a_task_does_not_wait_for_a_lost_cluster(monkeypatch, lose, cause):
    monkeypatch.setattr(cluster, "PATIENCE", 1)
    monkeypatch.setattr(cluster, "TIMEOUT", 3)
    with LocalCluster(n_workers=1, **LOCAL) as local, cluster.cluster(local.scheduler_address) as executor:
        assert executor.submit(abs, -1).result() == 1
        waiting = executor.submit(abs, -1, resources={"absent": 1})
        lose(local)
        with pytest.raises(cluster.ClusterFault, match=cause):
            waiting.result(60)
