"""Long chains of matrices wait on disk."""

import tempfile
import tracemalloc

import numpy as np

from prover.runtime import shelf
from prover.runtime.shelf import Shelf


def matrices(count):
    return (np.full((256, 256), float(n)) for n in range(count))


def test_a_long_shelf_takes_little_memory_and_reads_like_a_list(monkeypatch):
    monkeypatch.setattr(shelf, "HELD", 2**20)
    tracemalloc.start()
    items = Shelf(matrices(64))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2**22
    items[5] = -items[5]
    items.append(np.zeros((1, 1)))
    assert [x[0, 0] for x in items[:3:-1]] == [0, *range(63, 5, -1), -5, 4]


def test_a_full_disk_loses_nothing(monkeypatch):
    def full(**_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(shelf, "HELD", 0)
    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    assert [x[0, 0] for x in Shelf(matrices(3))] == [0, 1, 2]
