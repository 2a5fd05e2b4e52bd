"""What one archive may cost. Each method raises Rejected before work that might cost more."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from audits.planning import effort, memory
from witnesses.archive import Archive

if TYPE_CHECKING:
    from audits.network.map import Network


class Budget:
    """`plan` is the file of this folder for the archive's kind, and `size` is that of the archive's file."""

    def __init__(
        self,
        archive: Archive,
        plan: Any,
        most: int = memory.MAX_MEMORY,
        hours: float = math.inf,
        size: int = 0,
    ) -> None:
        self.archive, self.plan, self.memory, self.hours = archive, plan, memory.limit(most), hours
        self.share, self.admitted = effort.first_share(size), False

    def reserve(self, dimension: int, cycle: Sequence[Any], extra: int = 0) -> None:
        """For the norms around a cycle of models, and `extra` bytes. Open chains are streamed."""
        memory.fit(extra + memory.norms(dimension, (model.rank for model in cycle)), self.memory, "the check")
        if cycle:
            self.admit_first_level()

    def admit_first_level(self) -> None:
        if not self.admitted:
            effort.allow(self.plan.first_seconds(self.archive), self.share, self.hours)
        self.admitted = True

    def admit_second_level(self, network: "Network") -> None:
        effort.allow(self.plan.second_seconds(self.archive, network), 1, self.hours)
