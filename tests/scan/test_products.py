from types import SimpleNamespace

import numpy as np
import pytest

from prover.search import products


@pytest.mark.parametrize(("architecture", "threads"), [("SkylakeX", 1), ("Haswell", 1), ("Haswell", 2)])
def test_every_way_to_multiply_gives_the_product(monkeypatch, architecture, threads):
    monkeypatch.setattr(
        products, "_blas", lambda: SimpleNamespace(architecture=architecture, num_threads=threads)
    )
    monkeypatch.setattr(products, "SMALL", 0)
    monkeypatch.setattr(products, "SHARED_BLOCK", 100)
    stream = np.random.RandomState(0)
    for count in 1, 2, 6, 7, 33:
        for outputs in 1, 31, 64, 131:
            rows, matrix = stream.randint(-9, 9, (count, 7)) / 1, stream.randint(-9, 9, (outputs, 7)) / 1
            for laid in matrix, np.asfortranarray(matrix):
                assert np.array_equal(products.product(rows, laid), rows @ matrix.T)
