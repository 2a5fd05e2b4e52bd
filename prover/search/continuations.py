"""Ordinary decoding in floats: the greedy text, and the likeliest texts under sampling."""

import dataclasses
import heapq
import itertools
from collections.abc import Callable, Iterator, Sequence
from os.path import commonprefix

import numpy as np
from msgspec.structs import replace

from prover.model.forward import Forward, KeysValues, Tree
from prover.model.setting import Setting
from prover.model.stored import PerMatrix
from prover.search.floats import Floats

Later = tuple[int, ...]  # the tokens that the model reads after the prefix

BATCH = 32  # texts in one pass
KEPT = 1024  # the likeliest tokens after a text; the others are never expanded

_narrowed = PerMatrix(lambda weight: np.require(weight, np.float32, "A").view())  # aligned, as BLAS needs


class Singles(Floats):
    """Products with the weights are in float32, which halves the time of a pass over one position."""

    def matrix(self, weight: np.ndarray) -> np.ndarray:
        return _narrowed(weight)

    def product(self, weight: np.ndarray, x: np.ndarray, transposed: bool = False) -> np.ndarray:
        return super().product(weight, x.astype(np.float32), transposed).astype(float)


def seen(written: Sequence[int], context: int | None) -> Later:
    return tuple(written[-context:] if context else written)


class Reader:
    """The logits after one text at a time. What a text shares with the one before is not run again."""

    def __init__(self, setting: Setting, ops: type[Floats] = Floats) -> None:
        self.setting, self.ops = setting, ops
        self.text: Later = ()
        self.past: list[KeysValues] = []

    @np.errstate(all="ignore")
    def logits(self, text: Later) -> np.ndarray:
        length = len(self.setting.subject.token_ids)
        done = min(length + len(commonprefix([self.text, text])), length + len(text) - 1) if self.past else 0
        past = [(keys[..., :done, :], values[..., :done, :]) for keys, values in self.past if done]
        forward = Forward(self.ops(past), self.setting.network, self.setting.subject)
        x = forward.embed(text[max(done - length, 0) :])
        logits = forward.last_logits(np.concatenate([forward.prefix()[done:], x]) if done < length else x)
        self.text, self.past = text, forward.ops.lengthened()
        return logits[0]

    def greedy(self, written: Sequence[int] = (), context: int | None = None) -> Iterator[int]:
        """The tokens after those `written`, without end."""
        text, known = seen(written, context), dict[Later, int]()
        while True:
            if text not in known:
                known[text] = int(self.logits(text).argmax())
            yield known[text]
            text = seen((*text, known[text]), context)


def greedy_tokens(setting: Setting, ids: list[int], count: int) -> list[int]:
    """The next `count` tokens after `ids`, or as many as the model has positions for."""
    reader = Reader(dataclasses.replace(setting, subject=replace(setting.subject, token_ids=ids)))
    return list(itertools.islice(reader.greedy(), min(count, setting.network.max_positions - len(ids))))


class Branches:
    """Texts that share their keys and values. Each has one token more than an earlier one."""

    def __init__(self, setting: Setting, ops: type[Floats], most: int) -> None:
        self.setting, self.ops, reader = setting, ops, Reader(setting, ops)
        self.first, self.used = reader.logits(()), len(setting.subject.token_ids)
        self.paths: dict[Later, list[int]] = {(): list(range(self.used))}  # the places that a text sees
        self.positions = np.arange(self.used + most)
        self.store = [[np.pad(x, ((0, 0), (0, most), (0, 0))) for x in pair] for pair in reader.past]

    @np.errstate(all="ignore")
    def probabilities(self, texts: list[Later]) -> np.ndarray:
        """Of the token after each."""
        if texts == [()]:
            return Forward(self.ops(), self.setting.network, self.setting.subject).probabilities(
                self.first[None]
            )
        earlier = np.unique(np.concatenate([self.paths[text[:-1]] for text in texts]))
        own, self.used = np.arange(self.used, self.used + len(texts)), self.used + len(texts)
        for text, place in zip(texts, own.tolist(), strict=True):
            self.paths[text], self.positions[place] = (
                [*self.paths[text[:-1]], place],
                len(self.paths[text[:-1]]),
            )
        places = np.concatenate([earlier, own])
        ops = self.ops([(keys[:, earlier], values[:, earlier]) for keys, values in self.store])
        ops.tree = Tree(
            self.positions[places], np.array([np.isin(places, self.paths[text]) for text in texts])
        )
        forward = Forward(ops, self.setting.network, self.setting.subject)
        *_, h = forward.residuals(forward.embed([text[-1] for text in texts]))
        for (keys, values), new in zip(self.store, ops.seen.values(), strict=True):
            keys[:, own], values[:, own] = new
        return forward.probabilities(forward.logits(h))


def likeliest_texts(
    branches: Branches, ends: list[int], steps: int, width: float, budget: int, advance: Callable[[int], None]
) -> dict[Later, float]:
    """The texts to expand so that at most `width` of the mass is undecided, with the mass that each decides.

    A run is decided by a token of `ends`, or by its last step. The likeliest open text is expanded first.
    """
    gains: dict[Later, float] = {}
    heirs: dict[Later, Iterator[tuple[float, Later]]] = {}
    heap: list[tuple[float, Later]] = [(-1.0, ())]

    def offer(parent: Later) -> None:
        if (heir := next(heirs[parent], None)) and heir[0] < 0:
            heapq.heappush(heap, heir)

    def ranked(text: Later, masses: np.ndarray, tokens: np.ndarray) -> Iterator[tuple[float, Later]]:
        return ((-float(masses[i]), (*text, int(tokens[i]))) for i in np.argsort(-masses))

    while heap and len(gains) < budget and 1 - sum(gains.values()) > width:
        batch: list[tuple[float, Later]] = []
        while (
            heap
            and len(batch) < min(BATCH, budget - len(gains))
            and not (batch and heap[0][0] > batch[0][0] / 8)
        ):
            batch.append(heapq.heappop(heap))
            if text := batch[-1][1]:
                offer(text[:-1])
        for (key, text), p in zip(batch, branches.probabilities([text for _, text in batch]), strict=True):
            masses = np.nan_to_num(p) * -key
            gains[text] = float(masses[ends].sum()) if len(text) + 1 < steps else -key
            if len(text) + 1 < steps:
                masses[ends] = 0
                tokens = np.argpartition(-masses, min(KEPT, len(masses) - 1))[:KEPT].copy()
                heirs[text] = ranked(text, masses[tokens], tokens)
                offer(text)
        advance(len(batch))
    return gains


def pruned(gains: dict[Later, float], spare: float) -> list[Later]:
    """The texts in order, without leaves that together decide no more than `spare`."""
    children = dict.fromkeys(gains, 0)
    for text in filter(None, gains):
        children[text[:-1]] += 1
    leaves = sorted((gains[text], text) for text, count in children.items() if text and not count)
    while leaves and (spare := spare - leaves[0][0]) >= 0:
        del children[text := heapq.heappop(leaves)[1]]
        children[parent := text[:-1]] -= 1
        if parent and not children[parent]:
            heapq.heappush(leaves, (gains[parent], parent))
    return sorted(children)
