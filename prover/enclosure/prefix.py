"""The prefix's keys and values as narrow balls. Chunks of tokens run side by side, and each is cached."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from itertools import pairwise, takewhile
from operator import eq
from typing import TypeVar

import msgspec
import numpy as np

from prover.arithmetic.balls import precision
from prover.arithmetic.digits import Digits
from prover.arithmetic.platform import check_platform
from prover.enclosure.cached import entry
from prover.enclosure.descent import Descent, descend, first_bits
from prover.model.forward import Forward, KeysValues, Tree
from prover.model.setting import Setting
from prover.runtime.cache import Entry
from prover.runtime.errors import Widened
from prover.runtime.workers import Workers

T = TypeVar("T")
Past = list[KeysValues]  # by layer

STATE_ACCURACY = 72  # bits after the point, of the last residual at a position after the prefix
SPARE = 16  # bits by which the prefix is more accurate than that
ACCURACY = STATE_ACCURACY + SPARE
CHUNK = 32  # tokens in one pass

_latest: dict[bytes, tuple[int, Past]] = {}  # the one prefix that this process holds


class _Saved(msgspec.Struct):
    """Some tokens, with their keys and values after those of an earlier text."""

    ids: list[int]
    past: list[tuple[Digits, Digits]]


@dataclass
class Chunk:
    """Some rows, their residual after the layers that they have passed, and keys of those layers.

    The rows of the prefix come first, and then `tokens`. They are in depth-first order: a row continues the
    latest one that has the position before its own. Only the keys of the last row's text are kept.
    """

    rows: slice
    positions: list[int]
    tokens: list[int]
    residual: Digits | None = None
    past: Past = field(default_factory=list)

    def tree(self) -> Tree:
        """For a past that holds the text before the first row."""
        offset, count = self.positions[0], len(self.positions)
        path, sees = list(range(offset)), np.zeros((count, offset + count), bool)
        for row, position in enumerate(self.positions):
            path[position:] = [offset + row]
            sees[row, path] = True
        return Tree(np.array([*range(offset), *self.positions]), sees)


def cut(length: int, start: int, later: Sequence[tuple[int, int]] = ()) -> list[Chunk]:
    """The rows of a prefix of this length from `start` on, and `later` ones, each a token and a position."""
    positions, total = [*range(length), *(position for _, position in later)], length + len(later) - start
    count, chunks = max(-(-total // CHUNK), min(total // 8, 2)), []
    for first, stop in pairwise(start + total * i // count for i in range(count + 1)):
        tokens = [token for token, _ in later[max(first - length, 0) : max(stop - length, 0)]]
        chunks.append(Chunk(slice(first, stop), positions[first:stop], tokens))
    return chunks


def _before(position: int, earlier: KeysValues | None) -> KeysValues | None:
    if earlier is None or earlier[0].shape[-2] == position:
        return earlier
    return earlier[0].rows(slice(position)), earlier[1].rows(slice(position))


def carried(chunk: Chunk, earlier: KeysValues | None, own: KeysValues) -> KeysValues:
    """One layer's keys and values of the text of a chunk's last row."""
    if (first := _before(min(chunk.positions), earlier)) is None:
        return own
    return Digits.concatenate([first[0], own[0]], -2), Digits.concatenate([first[1], own[1]], -2)


def _layer(
    setting: Setting, descent: Descent, layer: int, chunk: Chunk, earlier: KeysValues | None
) -> tuple[Digits, KeysValues]:
    check_platform()
    network, tree, h = setting.network, chunk.tree(), chunk.residual
    with precision(descent.scalars):
        forward = descent.begin(setting, [earlier] * (layer + 1) if earlier else (), tree)
        if h is None:
            parts = [forward.prefix()[chunk.rows]] if len(chunk.tokens) < len(chunk.positions) else []
            parts += [forward.embed(chunk.tokens)] if chunk.tokens else []
            h = forward.enter(Digits.concatenate(parts))
        stop = min(network.blocks_before(layer + 1), descent.blocks)
        h, (keys, values) = (
            descent.run(forward, h, network.blocks_before(layer), stop),
            forward.ops.seen[layer],
        )
        if not (kept := tree.sees[-1, chunk.positions[0] :]).all():
            keys, values = keys.rows(np.flatnonzero(kept)), values.rows(np.flatnonzero(kept))
        return h, (keys, values)


def passed(
    setting: Setting, descent: Descent, past: Past, workers: Workers, chunks: Sequence[Chunk] = ()
) -> Iterator[Chunk]:
    """The chunks after `past`, by default those of the prefix, in order, each through the descent's blocks.

    A chunk can enter a layer once the chunk before it has left that, so several run at once.
    """
    network, label = setting.network, "Enclosing the texts" if chunks else "Enclosing the prefix"
    layers = sum(network.blocks_before(layer) < descent.blocks for layer in range(len(network.layers)))
    left = list(chunks) or cut(len(setting.subject.token_ids), past[0][0].shape[-2] if past else 0)
    earlier: list[KeysValues | None] = [*past] or [None] * layers
    running: dict[Future[tuple[Digits, KeysValues]], Chunk] = {}
    with workers.bar(label, len(left) * layers) as advance, workers.cancelling(running):
        while left:
            front = left[: 2 * workers.count - 1]
            for chunk, ahead in zip(front, [layers, *(len(chunk.past) for chunk in front)], strict=False):
                if (layer := len(chunk.past)) < ahead and all(chunk is not busy for busy in running.values()):
                    task = replace(chunk, past=[]), _before(chunk.positions[0], earlier[layer])
                    running[workers.submit(_layer, setting, descent, layer, *task)] = chunk
            future = workers.first(running)
            chunk = running.pop(future)
            chunk.residual, own = future.result()
            earlier[len(chunk.past)] = carried(chunk, earlier[len(chunk.past)], own)
            chunk.past.append(own)
            advance()
            if len(left[0].past) == layers:
                yield left.pop(0)


def read_prefix(setting: Setting, descent: Descent, workers: Workers) -> Past:
    """A chunk is saved under the text up to its first token, where any text that begins alike finds it."""
    ids, done = setting.subject.token_ids, 0

    def place(start: int) -> Entry[_Saved]:
        return entry(setting, ("chunk", descent, ids[: start + 1]), _Saved, ("steering", "blend"))

    def keep(past: Past, count: int | None) -> None:
        parts.append([(keys.rows(slice(count)), values.rows(slice(count))) for keys, values in past])

    def whole() -> Past:
        by_layer = (zip(*layer, strict=True) for layer in zip(*parts, strict=True))
        return [(Digits.concatenate(keys, -2), Digits.concatenate(values, -2)) for keys, values in by_layer]

    parts: list[Past] = []
    while done < len(ids) and (saved := place(done).read()):
        shared = sum(takewhile(bool, map(eq, saved.ids, ids[done:])))
        keep(saved.past, shared)
        done += shared
    for chunk in passed(setting, descent, whole(), workers) if done < len(ids) else ():
        place(chunk.rows.start).write(_Saved(ids[chunk.rows], chunk.past))
        keep(chunk.past, None)
    return whole()


def stored_prefix(
    setting: Setting, accuracy: int = ACCURACY, workers: Workers | None = None
) -> tuple[int, Past]:
    """The precision that the prefix needed, and its keys and values within 2^-accuracy.

    Early layers are far more accurate. A later position needs that, as it loses bits like the prefix.
    """
    name = entry(setting, ("prefix", accuracy), int, ("token_ids", "steering", "blend")).name
    if found := _latest.get(name):
        return found
    _latest.clear()
    needed = entry(setting, ("bits", accuracy), int, ("steering", "blend"))

    def work(descent: Descent) -> tuple[int, Past]:
        return descent.bits, read_prefix(setting, descent, workers or Workers())

    found = descend(
        work, setting.network.prefix_blocks, accuracy, needed.read() or first_bits(setting.network, accuracy)
    )
    needed.write(found[0])
    return found if workers and workers.executor else _latest.setdefault(name, found)


def after_prefix(
    setting: Setting, work: Callable[[Descent, Forward], T], accuracy: int = STATE_ACCURACY
) -> T:
    """The result of `work` on a pass after the prefix, which is precise enough for it to reach `accuracy`."""
    spare = SPARE
    while True:
        bits, past = stored_prefix(setting, accuracy + spare)
        descent = Descent(len(setting.network.blocks), accuracy, bits)
        try:
            with precision(descent.scalars):
                return work(descent, descent.begin(setting, past))
        except Widened:
            spare *= 4
