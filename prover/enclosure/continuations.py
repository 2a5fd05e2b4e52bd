"""The logits after many texts that follow the prefix. A common beginning passes through the blocks once."""

import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from os.path import commonprefix
from typing import Any, TypeVar

import msgspec
import numpy as np
from flint import arb

from prover.arithmetic.balls import PRECISION, ceiling, floor, floors, magnitude, power, precise, precision
from prover.arithmetic.digits import BITS, Digits, places_for
from prover.arithmetic.platform import check_platform
from prover.enclosure.cached import entry, remembered
from prover.enclosure.descent import SCALARS, Descent, at_head, descend, first_bits
from prover.enclosure.long import Long
from prover.enclosure.means import MARGIN_SLACK
from prover.enclosure.prefix import CHUNK, Chunk, carried, cut, passed, read_prefix
from prover.enclosure.values import Balls
from prover.model.forward import Forward, KeysValues
from prover.model.network import Dense
from prover.model.setting import Setting
from prover.runtime.cache import Entry
from prover.runtime.workers import Workers

T = TypeVar("T")
Later = tuple[int, ...]  # the tokens that the model reads after the prefix

LEAD_ACCURACY = 40  # bits after the point, of the last residual
CHANCE_ACCURACY = 64  # the same for probabilities, when T is at least 1
LOGITS = 2**21  # in one task of the head
MISS_SLACK = 2.0**-50


class Lead(msgspec.Struct, frozen=True):
    """The token leads all others by at least `margin`, even if negative, and the rival by up to `ceiling`."""

    token: int
    margin: float
    rival: int
    ceiling: float


class Chances(msgspec.Struct, frozen=True):
    """Lower bounds on the probabilities of some tokens, and on that of none of the first few."""

    floors: list[float]
    others: float


class _Saved(msgspec.Struct):
    residual: Digits
    past: list[tuple[Digits, Digits]]


class LongHead(Long):
    """One dense layer loses little with radii, and so needs no bound on its norm."""

    def linear(self, dense: Dense, x: Digits) -> Digits:
        return Balls.linear(self, dense, x)


def _residuals(setting: Setting, texts: Sequence[Later], accuracy: int, workers: Workers) -> Digits:
    """The last residual after each text, within 2^-accuracy. A stopped run takes up its finished chunks."""
    ids, rows, ends, before = setting.subject.token_ids, list[tuple[int, int]](), {}, list[int]()
    for text in sorted(set(texts)):
        shared = len(commonprefix([before, before := list(text)]))
        rows += [(token, position) for position, token in enumerate(text[shared:], len(ids) + shared)]
        ends[text] = len(ids) + len(rows) - 1
    start = len(ids) - 1 if len(ids) > 2 * CHUNK else 0  # a long prefix is shared with other runs
    digest, reads = hashlib.sha256(np.array(rows).tobytes()).digest(), ("token_ids", "steering", "blend")

    def work(descent: Descent) -> tuple[int, Digits]:
        def place(chunk: Chunk) -> Entry[_Saved]:
            return entry(setting, ("rows", descent, digest, chunk.rows.start), _Saved, reads)

        chunks, found = cut(len(ids), start, rows), []
        past = read_prefix(setting, descent, workers) if start else []
        while chunks and (saved := place(chunks[0]).read()):
            earlier: list[KeysValues | None] = [*past] or [None] * len(saved.past)
            past = list(map(partial(carried, chunks.pop(0)), earlier, saved.past))
            found.append(saved.residual)
        for chunk in passed(setting, descent, past, workers, chunks) if chunks else ():
            assert chunk.residual is not None
            found.append(place(chunk).write(_Saved(chunk.residual, chunk.past)).residual)
            chunk.past = []  # which would otherwise stay in memory
        return descent.bits, Digits.concatenate(found).rows(np.array([ends[text] - start for text in texts]))

    needed = entry(setting, ("bits of texts", accuracy), int, ("steering", "blend"))
    bits, h = descend(
        work, len(setting.network.blocks), accuracy, needed.read() or first_bits(setting.network, accuracy)
    )
    needed.write(bits)
    return h.at(places_for(accuracy + BITS))


def _at_head(
    setting: Setting, read: Callable[..., list[T]], kind: Any, task: tuple[Digits, list[Any]]
) -> list[T]:
    def compute() -> list[T]:
        check_platform()
        with precision(BITS * h.places + SCALARS):
            forward = Forward(LongHead(h.places), setting.network, setting.subject)
            return read(forward, forward.logits(h), requests)

    h, requests = task
    return remembered(setting, ("head", read.__name__, task), list[kind], compute)


def _read(
    setting: Setting,
    requests: dict[Later, Any],
    accuracy: int,
    read: Callable[..., list[T]],
    kind: type[T],
    workers: Workers,
) -> dict[Later, T]:
    h, asked = _residuals(setting, list(requests), accuracy, workers), list(requests.values())
    count = min(2 * -(-len(h) * setting.network.vocabulary // (2 * LOGITS)), len(h))
    parts = (slice(len(h) * i // count, len(h) * (i + 1) // count) for i in range(count))
    tasks = [(h.rows(part), asked[part]) for part in parts]
    found = workers.map("Enclosing the logits", partial(_at_head, setting, read, kind), tasks)
    return dict(zip(requests, (item for part in found for item in part), strict=True))


def _leads(forward: Forward, z: Digits, _: list[None]) -> list[Lead]:
    found = []
    for low, high in zip(floors(z), -floors(-z), strict=True):
        token = int(low.argmax())
        rival = int(np.where(np.arange(len(low)) == token, -np.inf, high).argmax())
        margin = floor(arb(low[token]) - high[rival] - MARGIN_SLACK)
        found.append(Lead(token, margin, rival, ceiling(arb(high[token]) - low[rival] + MARGIN_SLACK)))
    return found


@precise
def greedy_leads(setting: Setting, texts: Sequence[Later], workers: Workers) -> dict[Later, Lead]:
    return _read(setting, dict.fromkeys(texts), LEAD_ACCURACY, _leads, Lead, workers)


def _chances(forward: Forward, z: Digits, requests: list[tuple[list[int], int]]) -> list[Chances]:
    """With x = z / T within η of x̄, p_j lies in p̄_i · exp(x̄_j − x̄_i ± 2η) for any i. Take the likeliest."""
    x = z * (1 / forward.temperature)
    blur, x = arb(0, 2 * x.radius) * power(-BITS * x.places), x.center
    tops, p, found = x.floats.argmax(axis=-1), forward.ops.softmax(x), []
    for row, (tokens, first) in enumerate(requests):
        own = x[row].take(np.array([tops[row], *tokens])).balls()
        chances = np.exp(own[1:] - own[0] + blur) * p[row].take(tops[row : row + 1]).balls()
        others = floor(1 - chances[:first].sum() - MISS_SLACK)
        found.append(Chances([max(floor(chance), 0.0) for chance in chances], max(others, 0.0)))
    return found


def token_chances(
    setting: Setting, requests: dict[Later, tuple[list[int], int]], workers: Workers
) -> dict[Later, Chances]:
    """For each text, some tokens that may follow it, and how many of them the `others` leave out."""
    with precision(PRECISION):
        coldness = max(magnitude(np.array([1 / at_head(setting).temperature])), 0)
        return _read(setting, requests, CHANCE_ACCURACY + coldness, _chances, Chances, workers)
