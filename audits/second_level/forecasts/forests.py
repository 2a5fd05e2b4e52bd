"""Many sequences of tokens at once. A common beginning is run only once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import TypeVar

from audits.arithmetic.balls import Balls
from audits.network.layers import Block
from audits.network.map import Network
from audits.network.values import Values
from audits.outcomes.failures import Imprecise, retried
from audits.planning import forecasts as plan
from audits.planning import memory, precision
from audits.second_level.sequences import advance
from audits.second_level.workers import Workers

Item = TypeVar("Item")


class Forest:
    """One row for each distinct beginning of a sequence, in order of appearance."""

    def __init__(self, sequences: Iterable[Sequence[int]]) -> None:
        rows: dict[tuple[int, int], int] = {}
        self.ends = []  # each sequence's last row
        for sequence in sequences:
            row = -1
            for token in sequence:
                row = rows.setdefault((row, token), len(rows))
            self.ends.append(row)
        self.tokens, self.paths = [token for _, token in rows], list[list[int]]()
        for row, (parent, _) in enumerate(rows):
            self.paths.append([*self.paths[parent], row] if parent >= 0 else [row])

    def inputs(self, network: Network, bits: int) -> Balls:
        return network.entered(network.embeddings(self.tokens, bits), self.paths)

    def through(self, blocks: Sequence[Block], h: Balls) -> Balls:
        """The residual of every row after the blocks."""
        return advance(blocks, h, self.paths, Workers(), 0, 0, keep=False)[1]


def logits(network: Network, h: Balls) -> Iterator[Balls]:
    """z, for each row of the last residual."""
    count = max(plan.LOGITS // network.vocabulary, 1)
    for start in range(0, h.shape[0], count):
        _, z = network.logits(Values().final(network, h[start : start + count]))
        yield from (z[row] for row in range(z.shape[0]))


def refined(attempt: Callable[[int], Item], network: Network, forest: Forest, limit: int) -> Item:
    """The result of the attempt at the first precision that suffices."""

    def fitting(bits: int) -> Item:
        memory.fit(plan.task_memory(network, len(forest.tokens), bits), limit, f"{bits} bits")
        return attempt(bits)

    return retried(fitting, precision.growing(plan.first_bits(network)), Imprecise)


def accurate(x: Balls) -> Balls:
    precision.insist(plan.ACCURACY, x)
    return x


def grouped(items: list[Item], cuts: Iterable[int]) -> list[list[Item]]:
    """All the items, in consecutive groups."""
    return [items[start:stop] for start, stop in pairwise(sorted({0, *cuts, len(items)}))]
