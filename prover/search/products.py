"""Products of a large matrix with a few rows, which cost little more than reading the matrix once.

A general product first copies the matrix into a layout of its own, and that takes longer than the arithmetic.
"""

import functools
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import threadpoolctl

from witnesses.system.cores import idle_cores

SMALL = 2**15  # entries of a matrix that the processor's cache holds anyway
UNCOPIED = {
    "SkylakeX",
    "Cooperlake",
    "SapphireRapids",
}  # OpenBLAS's kernels that multiply small blocks in place
BLOCK, BLOCK_ROWS = 32, 32  # rows of the matrix in such a block, and the most other rows for which that pays
SHARED_BLOCK = 2**20  # entries of a block that several threads share
VECTOR_ROWS = 6  # up to so many rows, other kernels are quicker on each row in turn


@functools.cache
def _blas() -> Any:
    return next(iter(threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers), None)


def _by_blocks(rows: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray((blocks @ np.ascontiguousarray(rows.T)).reshape(-1, len(rows)).T)


def _by_vectors(rows: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    return (blocks[:, None] @ rows[:, :, None]).swapaxes(0, 1).reshape(len(rows), -1)


def _by_sums(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """rows · matrix, as a sum over blocks of the matrix's rows."""
    total, size = np.zeros((len(rows), 1, matrix.shape[1]), rows.dtype), 2 * SMALL // matrix.shape[1] + 1
    for first in range(0, len(matrix), size):
        total += rows[:, None, first : first + size] @ matrix[first : first + size]
    return total[:, 0]


def product(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """rows · matrixᵀ."""
    count, width = rows.shape
    few = 1 < count <= VECTOR_ROWS and matrix.size > SMALL and _blas()
    if few and matrix.flags.f_contiguous and _blas().num_threads == 1:
        return _by_sums(np.ascontiguousarray(rows), matrix.T)
    if not (1 < count <= BLOCK_ROWS and matrix.size > SMALL and matrix.flags.c_contiguous and _blas()):
        return rows @ matrix.T
    if (threads := _blas().num_threads) <= 2 and getattr(_blas(), "architecture", None) in UNCOPIED:
        multiply, size = _by_blocks, BLOCK
    elif count <= VECTOR_ROWS:
        multiply, size = _by_vectors, 2 * BLOCK if threads == 1 else SHARED_BLOCK // width + 1
    else:
        return rows @ matrix.T
    whole = len(matrix) - len(matrix) % (size := min(size, len(matrix)))
    found = multiply(rows, matrix[:whole].reshape(-1, size, width))
    return np.hstack([found, rows @ matrix[whole:].T]) if whole < len(matrix) else found


def idle_threads() -> AbstractContextManager[object]:
    """Keeps the products to the cores that are idle now."""
    return threadpoolctl.threadpool_limits(min(_blas().num_threads if _blas() else 1, idle_cores()), "blas")


def in_threads(function: Callable[[np.ndarray], object], matrices: Iterable[np.ndarray]) -> None:
    """Apply the function to each large matrix, on as many threads as the products have."""
    with ThreadPoolExecutor(_blas().num_threads if _blas() else 1) as pool:
        list(pool.map(function, [matrix for matrix in matrices if matrix.size > SMALL]))
