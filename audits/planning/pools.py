"""Where the tasks run."""

from concurrent.futures import Executor

import psutil

from audits.network.map import Network
from audits.planning.memory import fit
from witnesses.system.machine import total_memory
from witnesses.system.processes import pool

SMALL_STATE = 64  # a map with no more coordinates than this runs in the calling process
OVERHEAD = 2**29  # bytes of a worker before it holds any weights
# A heap that keeps large temporary arrays mapped.
WORKER_ENVIRONMENT = dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(2**28))


def choose(given: Executor | None, network: Network, need: int, limit: int) -> Executor | None:
    """For tasks of `need` bytes. Each local worker also holds a copy of the checkpoint's files."""
    fit(need, limit, "a worker")
    if given is not None or network.dimension <= SMALL_STATE:
        return given
    files = network.embedding.files
    return local_executor(need + OVERHEAD + sum(len(files.read(name)) for name in files.digests))


def local_executor(bytes_each: int) -> Executor:
    """One process for each core, as far as the free memory allows."""
    free = min(psutil.virtual_memory().available, total_memory() - psutil.Process().memory_info().rss)
    return pool(free // bytes_each, WORKER_ENVIRONMENT)
