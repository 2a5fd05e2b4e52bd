"""Runs sequences of tokens through the blocks, a chunk of rows at a time."""

from collections.abc import Sequence
from itertools import groupby, pairwise, product

import numpy as np

from audits.arithmetic.balls import Balls
from audits.network.layers import Block
from audits.network.map import Network
from audits.network.values import Cache, Paths, Values, consecutive
from audits.outcomes.failures import Imprecise
from audits.outcomes.handling import retried
from audits.planning import precision
from audits.second_level.lengths import Blurred, Lengths
from audits.second_level.workers import Workers

Caches = list[Cache | None]  # one for each block


def compute_prefix(network: Network, bits: int, accuracy: int, workers: Workers) -> Caches:
    """Each block's cache, at `bits` bits or more, and known to `accuracy` bits after the point.

    Early blocks have far more bits. A later position needs them, since it loses bits as the prefix does.
    """
    count = attending(network)
    return run_prefix(network, count, bits, accuracy, workers)[0] + [None] * (len(network.blocks) - count)


def attending(network: Network) -> int:
    """The number of blocks up to the last attention, which are all that the prefix passes through."""
    return max(k for k, block in enumerate(network.blocks, 1) if block.attention)


def run_prefix(
    network: Network, count: int, bits: int, accuracy: int, workers: Workers
) -> tuple[Caches, Balls]:
    """The caches of the first `count` blocks, and the residual after them."""
    blocks, tokens = network.blocks[:count], network.subject.token_ids
    paths, loss = consecutive(0, len(tokens)), precision.loss(blocks)

    def attempt(start: int) -> tuple[Caches, Balls]:
        h = network.entered(network.embeddings(tokens, start), paths)
        return advance(blocks, h, paths, workers, bits, accuracy, keep=True)

    return retried(attempt, precision.growing(loss, bits), Imprecise)


def advance(
    blocks: Sequence[Block], h: Balls, paths: Paths, workers: Workers, bits: int, accuracy: int, *, keep: bool
) -> tuple[Caches, Balls]:
    """The caches, if they are to be kept, and the residual after the blocks. Row i has the place i.

    On an executor each chunk follows one layer behind the chunk before it, so that all can run at once.
    """
    layers = [list(layer) for _, layer in groupby(blocks, lambda block: block.layer)]
    count = precision.chunk_count(len(paths), workers.executor is not None)
    chunks = [slice(*ends) for ends in pairwise(len(paths) * i // count for i in range(count + 1))]
    residuals, (renamed, kept) = [Blurred.of(h[rows]) for rows in chunks], _renamed(paths, chunks, keep)
    caches: list[Caches] = [[None] * len(layer) for layer in layers]
    places = list(product(range(len(layers)), range(count)))
    waves = [[place] for place in places]
    if workers.executor:
        waves = [list(wave) for _, wave in groupby(sorted(places, key=sum), sum)]
    for wave in workers.shown(waves, len(waves), "prefix" if keep else "sequences"):
        tasks = [(layers[k], residuals[i], renamed[i], caches[k], bits, accuracy) for k, i in wave]
        for (k, i), (residual, own) in zip(wave, workers.run(_layer, tasks), strict=True):
            residuals[i] = residual
            caches[k] = [new and _joined(old, new, kept[i]) for old, new in zip(caches[k], own, strict=True)]
    return [cache for layer in caches for cache in layer], Balls.join([x.whole() for x in residuals])


def _renamed(paths: Paths, chunks: list[slice], keep: bool) -> tuple[list[Paths], list[np.ndarray]]:
    """For each chunk, its paths within a cache that holds only what is still needed, and what stays of it."""
    last_use = np.full(len(paths), len(paths))
    for row, path in enumerate(() if keep else paths):
        last_use[np.asarray(path)] = row
    renamed, kept = list[Paths](), []
    for rows in chunks:
        held = np.flatnonzero(last_use[: rows.stop] >= rows.start)
        renamed.append([np.searchsorted(held, path).tolist() for path in paths[rows]])
        kept.append(np.flatnonzero(last_use[held] >= rows.stop))
    return renamed, kept


def _joined(old: Cache | None, new: Cache, kept: np.ndarray) -> Cache | None:
    whole = map(Balls.join, zip(old, new, strict=True)) if old else new
    return Cache(*(x[kept] for x in whole)) if len(kept) else None


def _layer(
    blocks: Sequence[Block], h: Blurred, paths: Paths, caches: Caches, bits: int, accuracy: int
) -> tuple[Blurred, Caches]:
    """The residual after one layer, and the keys and values of these rows."""
    own: Caches = []
    for block, cache in zip(blocks, caches, strict=True):
        values = Values(paths, cache)
        h = Lengths(values).block(block, h).settled(bits, 0)
        precision.insist(accuracy, *values.cache or ())
        own.append(values.cache and Cache(*(x[-len(paths) :] for x in values.cache)))
    return h, own
