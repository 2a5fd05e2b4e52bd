"""Rough estimates of processor time in seconds, so that an excessive audit is refused at once.

The constants are fitted to the shipped certificates.
"""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from audits.outcomes.failures import require
from audits.planning.memory import widest
from witnesses.numbers import Array
from witnesses.records.base import MAX_SWEPT
from witnesses.records.claims import Norms

if TYPE_CHECKING:
    from audits.network.map import Network

MAX_HOURS = 48.0


def allow(seconds: float, share: float, hours: float) -> None:
    """Reject work that may take more than its share of `hours`."""
    needed = seconds / share / 3600
    require(
        needed <= hours,
        f"the check may take {seconds / 60:.0f} minutes, which is too long for this archive; "
        f"--max-hours {math.ceil(needed)} would allow it",
    )


def first_share(size: int) -> float:
    """The first level's share for a file of `size` bytes, since an honest archive grows with its work."""
    return min(1, (size + 30_000) / 1e6) / 100


def step(size: int, rank: int, arrays: Iterable[Array]) -> float:
    """One pass of the first level over a model: its norms in D dimensions, and unpacking it."""
    unpacking = sum(len(array.data) * (1e-7 if array.width > 7 else 2e-8) for array in arrays)
    return 2e-3 + size**2 * (2e-10 * size + 1.4e-9 * rank) + unpacking


def sweeps(norms: Norms, ranks: Sequence[int], terms: int = 1) -> float:
    count = min(norms.sweeps * len(ranks), MAX_SWEPT)  # a longer sweep is rejected anyway
    return count * terms * (3e-4 + 3e-10 * max(ranks, default=0) ** 3)


def passes(network: "Network", jacobians: float, lengths: Iterable[int] = ()) -> float:
    """The second level: so many Jacobians, and the values of the prefix and of sequences of these lengths."""
    subject, d, layers = network.subject, network.hidden, network.blocks[-1].layer + 1
    weights = d * (layers * (4 * d + 3 * widest(network)) + network.vocabulary)
    jacobian = 0.02 * layers + 2.5e-10 * d * weights * subject.window**2
    values = sum(n * (1.8e-8 * weights + 5e-8 * n * layers * d) for n in (len(subject.token_ids), *lengths))
    return jacobians * jacobian + values
