"""What one archive may cost, and rough estimates of processor time in seconds.

So an excessive audit is refused at once. The constants are fitted to the shipped certificates.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from audits.network.map import Network
from audits.outcomes.failures import require
from audits.planning import memory
from witnesses.archive import Archive
from witnesses.numbers import Array
from witnesses.records.base import MAX_SWEPT
from witnesses.records.claims import Norms
from witnesses.system.machine import process_memory, total_memory

MAX_MEMORY = 4 * 2**30
MAX_HOURS = 48.0


class Budget:
    """Each method raises Rejected before work that might cost more than is allowed.

    `plan` is the file of this folder for the archive's kind, and `size` is that of the archive's file.
    """

    def __init__(
        self, archive: Archive, plan: Any, most: int = MAX_MEMORY, hours: float = math.inf, size: int = 0
    ) -> None:
        self.archive, self.plan, self.hours, self.admitted = archive, plan, hours, False
        self.memory = min(most, total_memory(), process_memory() // 2)
        # The first level's share of the hours goes by the size, since an honest archive grows with its work.
        self.share = min(1, (size + 30_000) / 1e6) / 100

    def reserve(self, dimension: int, cycle: Sequence[Any], extra: int = 0) -> None:
        """For the norms around a cycle of models, and `extra` bytes. Open chains are streamed."""
        memory.fit(extra + memory.norms(dimension, (model.rank for model in cycle)), self.memory, "the check")
        if cycle:
            self.admit_first_level()

    def admit_first_level(self) -> None:
        if not self.admitted:
            self.admit(self.plan.first_seconds(self.archive), self.share)
        self.admitted = True

    def admit_second_level(self, network: Network) -> None:
        self.admit(self.plan.second_seconds(self.archive, network))

    def admit(self, seconds: float, share: float = 1) -> None:
        """Reject work that may take more than its share of the hours."""
        needed = seconds / share / 3600
        require(
            needed <= self.hours,
            f"the check may take {seconds / 60:.0f} minutes, which is too long for this archive; "
            f"--max-hours {math.ceil(needed)} would allow it",
        )


def step(size: int, rank: int, arrays: Iterable[Array]) -> float:
    """One pass of the first level over a model: its norms in D dimensions, and unpacking it."""
    unpacking = sum(len(array.data) * (1e-7 if array.width > 7 else 2e-8) for array in arrays)
    return 2e-3 + size**2 * (2e-10 * size + 1.4e-9 * rank) + unpacking


def sweeps(norms: Norms, ranks: Sequence[int], terms: int = 1) -> float:
    count = min(norms.sweeps * len(ranks), MAX_SWEPT)  # a longer sweep is rejected anyway
    return count * (3e-4 + terms * (1e-6 + 3e-10 * max(ranks, default=0) ** 3))


def passes(network: Network, jacobians: float, lengths: Iterable[int] = ()) -> float:
    """The second level: so many Jacobians, and the values of the prefix and of sequences of these lengths."""
    subject, d, layers = network.subject, network.hidden, network.blocks[-1].layer + 1
    weights = d * (layers * (4 * d + 3 * memory.widest(network)) + network.vocabulary)
    jacobian = 0.02 * layers + 2.5e-10 * d * weights * subject.window**2
    values = sum(n * (1.8e-8 * weights + 5e-8 * n * layers * d) for n in (len(subject.token_ids), *lengths))
    return jacobians * jacobian + values
