"""The plan for claims about ordinary decoding: which texts share a pass, and what that costs."""

from collections.abc import Iterator, Sequence
from os.path import commonprefix
from typing import Any

from audits.network.map import Network
from audits.network.tensors import ROWS
from audits.planning import effort, forecasts, memory, precision
from witnesses.archive import Archive
from witnesses.records.decoding import Growing

LEAD_BITS = 28  # after the point, of the logits of a greedy step
SPARE_BITS = 20  # for the head
PASS_ROWS = 2048  # after the prefix


def first_seconds(archive: Archive) -> float:
    claim = archive.claim
    return 2e-6 * len(claim.states) * len(claim.goals) if isinstance(claim, Growing) else 0


def second_seconds(archive: Archive, network: Network) -> float:
    claim: Any = archive.claim
    if isinstance(claim, Growing):
        lengths = [1] * len(claim.states)
    else:
        count = len(claim.tokens)
        lengths = [claim.context] * count if (claim.context or count) < count else [count]
    again = [len(network.subject.token_ids)] * (sum(lengths) // PASS_ROWS)  # each pass repeats the prefix
    return effort.passes(network, 0, lengths + again)


def cuts(texts: Sequence[tuple[int, ...]]) -> Iterator[int]:
    """Where each pass begins, among sorted texts."""
    rows = 0
    for index, text in enumerate(texts[1:], 1):
        if (rows := rows + len(text) - len(commonprefix(texts[index - 1 : index + 1]))) > PASS_ROWS:
            yield index
            rows = len(text)


def head_cuts(network: Network, rows: int) -> list[int]:
    """Where an even number of tasks of the head begin."""
    count = 2 * -(-rows // (2 * max(forecasts.LOGITS // network.vocabulary, 1)))
    return [rows * i // count for i in range(count)]


def vocabulary_cuts(network: Network, rows: int) -> list[int]:
    """The same for tasks that each take some slices of the vocabulary, and all rows."""
    slices, count = -(-network.vocabulary // ROWS), 2 * -(-rows // 256)
    return [slices * i // count for i in range(count)]


def pass_memory(network: Network, rows: int, longest: int, bits: int) -> int:
    """The caller keeps two residuals for each row, and all keys and values of one text."""
    held = 2 * rows * network.hidden * memory.footprint(bits)
    held += longest * sum(memory.cached(network)) * memory.footprint(bits // 2) // 2
    return max(held, forecasts.task_memory(network, longest + precision.CHUNK, bits))
