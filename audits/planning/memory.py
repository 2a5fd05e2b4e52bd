"""Estimates of memory in bytes. They refuse early what might not fit, and say how many workers do."""

from collections.abc import Iterable
from concurrent.futures import Executor

import psutil

from audits.network.map import Network
from audits.network.tensors import ROWS
from audits.outcomes.failures import require
from witnesses.system.machine import total_memory
from witnesses.system.processes import pool

WORD = 8  # bytes of an entry of a matrix
SCRATCH = 32  # square matrices that a product holds in passing, as limbs and partial sums
SMALL_STATE = 64  # a map with no more coordinates than this runs in the calling process
OVERHEAD = 2**29  # bytes of a worker before it holds any weights


def fit(need: int, limit: int, what: str) -> None:
    require(need <= limit, f"{what} may need {need >> 20} MiB; the limit is {limit >> 20}")


def footprint(bits: int) -> int:
    """Of one ball: two integer objects, and the digits of its midpoint."""
    return 144 + bits // 7


def norms(dimension: int, ranks: Iterable[int]) -> int:
    """Of the first level, which holds four factors for each phase of a cycle. Frames add up to 8 columns."""
    return WORD * (SCRATCH * dimension**2 + sum(4 * (dimension + rank + 8) * (rank + 8) for rank in ranks))


def widest(network: Network) -> int:
    """The most neurons that a position passes through in one block."""
    inners = (getattr(body, "inner", 0) for block in network.blocks for body, _ in block.branches)
    return max(network.hidden, *inners)


def cached(network: Network) -> list[int]:
    """The numbers in each attention's keys and values, for one position."""
    attentions = filter(None, (block.attention for block in network.blocks))
    return [2 * attention.groups * attention.size for attention in attentions]


def task(
    network: Network, bits: int, held: int = 0, batch: int = 0, logits: int = 0, squares: int = 0
) -> int:
    """Of any task of the second level.

    It keeps `held` balls of `bits` bits and `squares` matrices of the size of a Jacobian. Meanwhile it takes
    `batch` rows through a block, at 12 balls for each neuron, or forms `logits`, at 3 balls each. A matrix of
    weights is copied 16 times on its way into a product.
    """
    neurons, side = widest(network), max(network.hidden, network.width) * network.subject.window
    words = (squares + SCRATCH) * side**2 * bool(squares) + 16 * max(neurons, ROWS) * network.hidden
    return WORD * words + footprint(bits) * (held + max(12 * batch * neurons, 3 * logits))


def executor_for(given: Executor | None, network: Network, need: int, limit: int) -> Executor | None:
    """For tasks of `need` bytes. Each local worker also holds a copy of the checkpoint's files."""
    fit(need, limit, "a worker")
    if given is not None or network.dimension <= SMALL_STATE:
        return given
    files = network.embedding.files
    return local_executor(need + OVERHEAD + sum(len(files.read(name)) for name in files.digests))


def local_executor(bytes_each: int) -> Executor:
    """One process for each core, as far as the free memory allows."""
    free = min(psutil.virtual_memory().available, total_memory() - psutil.Process().memory_info().rss)
    return pool(free // bytes_each)
