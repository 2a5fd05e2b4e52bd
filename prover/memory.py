"""How much memory a problem needs, and how many workers fit."""

from concurrent.futures import Executor

import psutil

from prover.errors import BadInput
from prover.model.setting import Setting
from prover.workers import Workers, local_processes

SMALL_MODEL = 10**6  # weights; below this, starting a process costs more than it saves


def memory_needs(setting: Setting, dense: int = 0) -> tuple[int, int]:
    """Estimated peak bytes of the search, and of each worker that holds `dense` further Jacobians."""
    network, subject = setting.network, setting.subject
    matrices = [network.embedding, network.output.weight, *(dense.weight for dense in network.denses())]
    distinct = {id(matrix): matrix for matrix in matrices}.values()
    jacobians = (len(network.blocks) + 24 + dense) * 8 * (subject.window * network.width) ** 2
    slices = sum(matrix.size * (2 if matrix.dtype.name == "bfloat16" else 6) for matrix in matrices)
    balls = 200 * len(subject.token_ids) * (network.layers + 40) * network.width
    return sum(8 * matrix.size for matrix in distinct), slices + jacobians + balls


def workers_for(setting: Setting, executor: Executor | None, progress: bool, dense: int = 0) -> Workers:
    """As many processes as the cores and the memory allow. Refuses a model that cannot fit."""
    search, worker = memory_needs(setting, dense)
    memory = psutil.virtual_memory().total
    if (needed := search + (0 if executor else worker)) > memory:
        raise BadInput(
            f"this problem needs about {needed / 1e9:.1f} GB of memory; the machine has {memory / 1e9:.1f} GB"
        )
    if executor is None and search > 8 * SMALL_MODEL:
        executor = local_processes(int(0.8 * memory - search) // worker)
    return Workers(executor, progress)
