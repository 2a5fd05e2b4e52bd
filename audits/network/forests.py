"""Runs many sequences of tokens through the network at once. A common beginning is run only once."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from audits.arithmetic.balls import Balls, Imprecise
from audits.arithmetic.weights import as_balls
from audits.network.forward import Network
from audits.network.layers import Attention, Block, Cache, Mixed
from audits.network.prefix import CHUNK, GUARD

LOGITS = 2**20  # the most that are held at a time, unless one row has more


class Run(NamedTuple):
    """Rows at consecutive positions, and the rows at all the positions before them."""

    rows: slice
    before: list[int]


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
        self.parents, self.tokens = [parent for parent, _ in rows], [token for _, token in rows]

    def path(self, row: int) -> list[int]:
        """The rows from position 0 to this one."""
        rows = []
        while row >= 0:
            rows.append(row)
            row = self.parents[row]
        return rows[::-1]

    def runs(self, rows: range) -> list[Run]:
        starts = [row for row in rows if row == rows.start or self.parents[row] != row - 1]
        return [
            Run(slice(start, stop), self.path(self.parents[start]))
            for start, stop in zip(starts, [*starts[1:], rows.stop], strict=True)
        ]

    def chunks(self) -> Iterator[range]:
        rows = range(len(self.tokens))
        return (rows[start : start + CHUNK] for start in rows[::CHUNK])

    def inputs(self, network: Network, bits: int) -> Balls:
        """The first residual of each row's token."""
        runs = (run for chunk in self.chunks() for run in self.runs(chunk))
        embedded = (
            (as_balls(network.embedding.read(self.tokens[rows]), bits), before) for rows, before in runs
        )
        return Balls.join([network.placed(x, len(before)) for x, before in embedded])


@dataclass(frozen=True)
class _Branching(Attention):
    """Attention over runs, each of which sees only its own path. The cache holds all rows so far."""

    runs: Sequence[Run] = ()

    def mix(self, q: Balls, k: Balls, v: Balls, past: Cache | None) -> Mixed:
        first, outputs = self.runs[0].rows.start, []
        known = past or Cache(k[:0], v[:0])
        for rows, before in self.runs:
            own = slice(rows.start - first, rows.stop - first)
            seen = Cache(known.keys[before], known.values[before]) if before else None
            _, grown, _, mixed = super().mix(q[own], k[own], v[own], seen)
            known = Cache(*(Balls.join([a, b[len(before) :]]) for a, b in zip(known, grown, strict=True)))
            outputs.append(mixed)
        return q[:0], known, [], Balls.join(outputs)  # no derivative is taken, so none of its parts is kept


def advance(blocks: Sequence[Block], forest: Forest, h: Balls) -> Balls:
    """The residual of every row after the blocks. The bits that its radii consume are dropped."""
    for block in blocks:
        parts, past = [], None
        for rows in forest.chunks():
            body = block.body
            if isinstance(body, Attention):
                body = _Branching(**vars(body), runs=forest.runs(rows))
            trace = replace(block, body=body)(h[rows.start : rows.stop], past)
            parts.append(trace.out)
            past = trace.cache
        h = Balls.join(parts)
        if h.accuracy() < 0:
            raise Imprecise("a residual is not known to one unit")
        h = h.at(min(h.bits, h.accuracy() + GUARD))
    return h


def logits(network: Network, h: Balls) -> Iterator[Balls]:
    """z, for each row of the last residual."""
    count = max(LOGITS // network.vocabulary, 1)
    for start in range(0, h.shape[0], count):
        z = network.logits(network.final_norm(h[start : start + count]).out)
        yield from (z[row] for row in range(z.shape[0]))
