"""The prefix's keys and values as narrow balls. Chunks of tokens run side by side, and each is cached."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from itertools import pairwise, takewhile
from operator import eq
from typing import TypeVar

import msgspec

from prover.arithmetic.balls import precision
from prover.arithmetic.digits import Digits
from prover.arithmetic.platform import check_platform
from prover.enclosure.cached import entry
from prover.enclosure.descent import Descent, descend
from prover.model.forward import Forward, KeysValues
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
    """Some positions, their residual after the layers that they have passed, and those layers' keys."""

    rows: slice
    residual: Digits | None = None
    past: Past = field(default_factory=list)


def _joined(first: KeysValues | None, second: KeysValues) -> KeysValues:
    if first is None:
        return second
    return Digits.concatenate([first[0], second[0]], -2), Digits.concatenate([first[1], second[1]], -2)


def _layer(
    setting: Setting, descent: Descent, layer: int, chunk: Chunk, earlier: KeysValues | None
) -> tuple[Digits, KeysValues]:
    check_platform()
    network = setting.network
    with precision(descent.scalars):
        forward = descent.begin(setting, [earlier] * (layer + 1) if earlier else ())
        h = forward.enter(forward.prefix()[chunk.rows]) if chunk.residual is None else chunk.residual
        stop = min(network.blocks_before(layer + 1), descent.blocks)
        return descent.run(forward, h, network.blocks_before(layer), stop), forward.ops.seen[layer]


def passed(setting: Setting, descent: Descent, past: Past, workers: Workers) -> Iterator[Chunk]:
    """The chunks of the prefix after `past`, in order, each through the descent's blocks.

    A chunk can enter a layer once the chunk before it has left that, so several run at once.
    """
    network, start = setting.network, past[0][0].shape[-2] if past else 0
    layers = sum(network.blocks_before(layer) < descent.blocks for layer in range(len(network.layers)))
    length = len(setting.subject.token_ids) - start
    count = max(-(-length // CHUNK), min(length // 8, 2))
    chunks = [Chunk(slice(*ends)) for ends in pairwise(start + length * i // count for i in range(count + 1))]
    earlier: list[KeysValues | None] = [*past] or [None] * layers
    running: dict[Future[tuple[Digits, KeysValues]], Chunk] = {}
    with workers.bar("Enclosing the prefix", count * layers) as advance, workers.cancelling(running):
        while chunks:
            front = chunks[: 2 * workers.count - 1]
            for chunk, ahead in zip(front, [layers, *(len(chunk.past) for chunk in front)], strict=False):
                if (layer := len(chunk.past)) < ahead and all(chunk is not busy for busy in running.values()):
                    task = setting, descent, layer, replace(chunk, past=[]), earlier[layer]
                    running[workers.submit(_layer, *task)] = chunk
            future = workers.first(running)
            chunk = running.pop(future)
            chunk.residual, own = future.result()
            earlier[len(chunk.past)] = _joined(earlier[len(chunk.past)], own)
            chunk.past.append(own)
            advance()
            if len(chunks[0].past) == layers:
                yield chunks.pop(0)


def _read(setting: Setting, descent: Descent, workers: Workers) -> Past:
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
        return descent.bits, _read(setting, descent, workers or Workers())

    found = descend(work, setting.network.prefix_blocks, accuracy, needed.read() or 0)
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
