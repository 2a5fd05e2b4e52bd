"""Kills, full disks and damaged caches lose no work and prove nothing false."""

import errno
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from distributed import Client, LocalCluster
from loky import ProcessPoolExecutor

import audits
from prover import BadInput, FormulaMap, certify_fate, certify_orbit
from prover.enclosure import chain, prefix
from prover.runtime import cache
from tests import cases
from tests.maps import henon


@pytest.fixture
def problem(tmp_path, monkeypatch):
    monkeypatch.setenv("ORBITPROOF_CACHE", str(tmp_path / "cache"))
    return cases.cycling(tmp_path, "llama")


def entries():
    store = cache._store(cache.folder())
    return {key: store.get(key) for key in store}


def test_a_rerun_takes_up_the_finished_work(problem, monkeypatch):
    computed, local_model = [], chain.local_model

    def interrupted_once(setting, center):
        computed.append(center)
        if len(computed) == 6:
            raise KeyboardInterrupt
        return local_model(setting, center)

    monkeypatch.setattr(chain, "local_model", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        certify_fate(problem)
    result = certify_fate(problem)
    assert result.proved
    assert len(computed) == len(result.archive.models) + 1


@pytest.mark.parametrize("damage", ["truncate", "flip", "swap"])
def test_a_damaged_cache_is_computed_again(problem, damage):
    expected = certify_orbit(problem).archive
    contents = entries()
    for index, (key, data) in enumerate(contents.items()):
        flipped, other = data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], list(contents.values())[index - 1]
        cache._store(cache.folder())[key] = {"truncate": data[:-5], "flip": flipped, "swap": other}[damage]
    prefix._latest.clear()
    assert certify_orbit(problem).archive == expected
    assert entries() == contents


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_an_entry_is_never_unpickled(problem, tmp_path):
    assert cache.Entry("key", int).filled(lambda: 1) == 1
    (key,) = entries()
    cache._store(cache.folder())[key] = Trap(tmp_path / "ran")
    assert cache.Entry("key", int).filled(lambda: 2) == 2 and not (tmp_path / "ran").exists()


def test_a_damaged_index_is_made_anew(problem):
    cache.folder().mkdir(parents=True)
    (cache.folder() / "cache.db").write_bytes(b"no database" * 1000)
    assert [cache.Entry("key", int).filled(lambda n=n: n) for n in (1, 2)] == [1, 1]


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("ORBITPROOF_CACHE", str(tmp_path / "file"))
    assert [cache.Entry("key", int).filled(lambda n=n: n) for n in (1, 2)] == [1, 2]


def test_the_cache_keeps_to_its_limit(problem, monkeypatch):
    monkeypatch.setattr(cache, "LIMIT_BYTES", 10**6)
    for number in range(32):
        cache.Entry(number, bytes).filled(lambda: bytes(10**5))
    assert 0 < cache.size() <= 10**6


def test_runs_at_once_share_the_cache(problem):
    with ThreadPoolExecutor(4) as threads:
        results = threads.map(
            lambda n: cache.Entry(n % 3, bytes).filled(lambda: bytes([n % 3]) * 10**5), range(60)
        )
        assert list(results) == [bytes([n % 3]) * 10**5 for n in range(60)]
    assert len(entries()) == 3


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_archive(fault, tmp_path, monkeypatch):
    result = certify_orbit(henon(1.0))
    certify_orbit(henon(0.5)).save(tmp_path / "proof.zip")
    old = (tmp_path / "proof.zip").read_bytes()

    def fail(_):
        raise fault

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises((BadInput, KeyboardInterrupt)):
        result.save(tmp_path / "proof.zip")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"proof.zip": old}


def test_a_model_too_large_for_memory_is_refused_with_the_estimate(problem, monkeypatch):
    monkeypatch.setattr("prover.certify.memory.total_memory", lambda: 1000)
    with pytest.raises(BadInput, match=r"needs about .* GB"):
        certify_orbit(problem)


class Dying(FormulaMap):
    def local_model(self, center):
        os._exit(0)


def test_a_lost_worker_is_not_a_proof():
    with ProcessPoolExecutor(1) as executor:
        result = certify_orbit(Dying(lambda x: [x / 2], [1], "dying"), executor=executor)
    assert result.archive is None and "worker failed" in result.reason


def test_a_cluster_that_loses_a_worker_still_gives_a_verified_proof(problem, tmp_path):
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client, ThreadPoolExecutor(1) as thread:
        victim = min(client.run(os.getpid).values())

        def kill_midway():
            while len(entries()) < 5:
                time.sleep(0.01)
            os.kill(victim, signal.SIGKILL)
            return len(entries())

        killing = thread.submit(kill_midway)
        executor = client.get_executor(pure=False)
        certify_fate(problem, executor=executor).save(tmp_path / "fate.zip")
        assert killing.result() < len(entries())
        assert audits.audit(tmp_path / "fate.zip", executor=executor).verdict == "verified"


def test_a_view_of_overwritten_weights_is_not_used_again(problem, tmp_path):
    weights, backup = tmp_path / "model/model.safetensors", tmp_path / "backup"
    expected = certify_orbit(problem).archive
    backup.write_bytes(weights.read_bytes())
    weights.write_bytes(weights.read_bytes()[:-4000] + bytes(4000))
    backup.replace(weights)
    cache.clear()
    assert certify_orbit(problem).archive == expected
