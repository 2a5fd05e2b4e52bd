"""How much memory a problem needs, and how many workers fit."""

from concurrent.futures import Executor
from typing import NamedTuple

import loky

from prover.maps.language import copied_bytes
from prover.model.setting import Setting
from prover.runtime.errors import BadInput
from prover.runtime.workers import Workers
from witnesses.system import processes
from witnesses.system.machine import process_memory, total_memory

SMALL_MODEL = 10**6  # weights; below this, starting a process costs more than it saves


class Load(NamedTuple):
    """What a worker holds: Jacobians beyond those of a local model, and copies of the prefix."""

    jacobians: int = 0
    prefixes: int = 1


POINT = Load()
CURVE = Load(jacobians=400)  # about ten matrix curves of degree 40
STEERED_CURVE = Load(jacobians=120, prefixes=12)
REGION = Load(jacobians=600, prefixes=12)


def is_small(setting: Setting | None) -> bool:
    return setting is None or sum(matrix.size for matrix in setting.network.matrices) < SMALL_MODEL


def memory_needs(setting: Setting, load: Load = POINT) -> tuple[int, int]:
    """Estimated peak bytes of the search, and of each worker."""
    network, subject = setting.network, setting.subject
    width = max(network.width, network.residual_width)
    jacobians = (2 * len(network.blocks) + 24 + load.jacobians) * 8 * (subject.window * width) ** 2
    prefix = 250 * load.prefixes * len(subject.token_ids) * (len(network.layers) + 40) * width
    stored = sum(matrix.nbytes for matrix in network.matrices)  # each process hashes a copy of its own
    copied = copied_bytes(setting) if load == POINT else sum(8 * matrix.size for matrix in network.matrices)
    return stored + copied, stored + jacobians + prefix


def workers_for(setting: Setting, executor: Executor | None, progress: bool, load: Load = POINT) -> Workers:
    """As many processes as the cores and the memory allow. Refuses a model that cannot fit."""
    search, worker = memory_needs(setting, load)
    memory, pooled = total_memory(), executor is None and not is_small(setting)
    together = search + (0 if executor else worker)
    for needed, limit, whose in (
        (together, memory, "the machine or its container has"),
        (max(search, worker) if pooled else together, process_memory(), "a process may use"),
    ):
        if needed > limit:
            raise BadInput(
                f"this problem needs about {needed / 1e9:.1f} GB of memory; {whose} {limit / 1e9:.1f} GB"
            )
    if not pooled:
        return Workers(executor, progress)
    count = max(1, min(int(0.8 * memory - search) // worker, loky.cpu_count()))
    return Workers(processes.pool(count), progress, count)
