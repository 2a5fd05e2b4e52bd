"""The keys and values of the prefix, computed afresh at a precision that falls with depth."""

import contextlib
from collections.abc import Sequence

from audits.arithmetic.balls import Balls, Imprecise
from audits.network.forward import Network, Prefix
from audits.network.layers import Block, Cache
from audits.workers import Workers

ACCURACY = 120  # bits after the point, of every key and value
LOSS_PER_LAYER = 29  # bits: a first guess, raised by half until it suffices
GUARD = 16  # bits kept below the largest radius
CHUNK = 32  # the most tokens in one task


def compute_prefix(network: Network, bits: int, workers: Workers) -> Prefix:
    """Each block's cache, at `bits` bits. Ends with a rejection once exp refuses the precision."""
    loss = LOSS_PER_LAYER * (len(network.blocks) // 2)
    while True:
        with contextlib.suppress(Imprecise):
            return _wavefront(network, network.prefix_inputs(bits + loss), bits, workers)
        loss += loss // 2


def _wavefront(network: Network, inputs: Balls, bits: int, workers: Workers) -> Prefix:
    """Each chunk of tokens follows one layer behind the chunk before it, so all can run at once."""
    tokens, layers = inputs.shape[0], len(network.blocks) // 2
    count = min(max(2, -(-tokens // CHUNK)), tokens)
    chunks = [inputs[tokens * i // count : tokens * (i + 1) // count] for i in range(count)]
    caches: list[Cache | None] = [None] * (2 * layers)
    for wave in workers.shown(range(layers + count - 1), layers + count - 1, "prefix"):
        active = [(i, 2 * (wave - i)) for i in range(count) if 0 <= wave - i < layers]
        tasks = [
            (network.blocks[k : k + 2], chunks[i], caches[k], bits, k == 2 * layers - 2) for i, k in active
        ]
        for (i, k), (h, cache) in zip(active, workers.run(_layer, tasks), strict=True):
            chunks[i] = h
            caches[k] = Cache(cache.keys.at(bits), cache.values.at(bits)) if i == count - 1 else cache
    return caches


def _layer(
    blocks: Sequence[Block], h: Balls, past: Cache | None, bits: int, last: bool
) -> tuple[Balls, Cache]:
    attention = blocks[0](h, past)
    cache = attention.cache
    if cache is None or min(part.accuracy() for part in cache) < ACCURACY:
        raise Imprecise(f"the prefix is not known to {ACCURACY} bits")
    h = h if last else blocks[1](attention.out, None).out
    return h.at(min(h.bits, max(h.accuracy() + GUARD, bits))), cache
