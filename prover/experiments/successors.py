"""The zero-temperature map g(t) = argmax z([P; E_t]) on many tokens, in float32 and where needed float64."""

import functools
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
from threadpoolctl import threadpool_limits

from prover.enclosure.cached import remembered
from prover.model.forward import Forward, KeysValues
from prover.model.setting import Setting
from prover.runtime.errors import NotProved
from prover.runtime.workers import Workers
from prover.search.devices import Device, OnDevice
from prover.search.floats import Floats, Frugal, prefix_past
from witnesses.system.cores import idle_cores

BATCH = 256  # tokens in one pass
PROBES = 32  # tokens on which float32 is compared with float64
CAUTION = 16  # a lead is a close call unless it is this many times the largest error on those
MOST_THREADS = 16  # each holds the logits of a batch
READS = "token_ids", "blend", "steering", "logit_bias"
Choices = tuple[list[int], list[float]]  # for each token, the next one and its lead over the best rival


class _Pass:
    """The logits after the prefix and one more token, in one arithmetic."""

    def __init__(self, setting: Setting, device: Device, ops: Callable[..., Floats]) -> None:
        self.setting, self.device, self.ops = setting, device, ops

    def _forward(self, past: Iterable[KeysValues] = ()) -> Forward:
        return Forward(self.ops(past), self.setting.network, self.setting.subject)

    @cached_property
    def past(self) -> list[KeysValues]:
        return prefix_past(self._forward())

    @np.errstate(all="ignore")
    def logits(self, tokens: list[int]) -> np.ndarray:
        forward = self._forward(self.past)
        return self.device.fetch(forward.last_logits(forward.embed(tokens)[:, None]))[:, 0]

    @np.errstate(all="ignore")
    def _choices(self, tokens: list[int]) -> Choices:
        logits = self.logits(tokens)
        best = np.arange(len(tokens)), logits.argmax(1)
        largest, logits[best] = logits[best], -np.inf
        return best[1].tolist(), (largest - logits.max(1)).tolist()

    def choices(self, tokens: list[int]) -> Choices:
        key, compute = ("successors", self.device, tokens), functools.partial(self._choices, tokens)
        return remembered(self.setting, key, tuple[list[int], list[float]], compute, READS)


class Successors:
    """`following` holds g at the tokens so far, and `margins` the leads of those that float64 has decided."""

    def __init__(self, setting: Setting, device: Device, workers: Workers) -> None:
        self.setting, self.workers = setting, workers
        self.coarse = self.fine = _Pass(setting, device, functools.partial(OnDevice, device))
        if device.precision != "float64":
            self.fine = _Pass(setting, Device(), Frugal)
        self.following: dict[int, int] = {}
        self.margins: dict[int, float] = {}
        self.close_calls = 0

    @cached_property
    def _clear(self) -> float:
        """The least lead that float32 decides. It rests on a sample, and is no bound."""
        tokens = np.linspace(0, self.setting.network.vocabulary - 1, PROBES).astype(int).tolist()

        def error() -> float:
            return float(np.ptp(self.coarse.logits(tokens) - self.fine.logits(tokens), axis=1).max())

        return CAUTION * remembered(self.setting, ("error", self.coarse.device, tokens), float, error, READS)

    def _decide(self, label: str, arithmetic: _Pass, tokens: list[int]) -> dict[int, float]:
        """Put their successors into `following`, and return their leads."""
        batches = [tokens[first : first + BATCH] for first in range(0, len(tokens), BATCH)]
        # One thread for each batch also shares out the work between the products, on one copy of the weights.
        threads = min(idle_cores(), MOST_THREADS) if len(batches) > 2 and not arithmetic.device.name else 1
        leads: dict[int, float] = {}
        pool = ThreadPoolExecutor(threads)
        with self.workers.bar(label, len(tokens)) as advance, threadpool_limits(1 if threads > 1 else None):
            try:
                for part in batches[:1], batches[1:]:  # the first one converts the weights
                    for batch, (following, own) in zip(part, pool.map(arithmetic.choices, part), strict=True):
                        self.following.update(zip(batch, following, strict=True))
                        leads.update(zip(batch, own, strict=True))
                        advance(len(batch))
            finally:
                pool.shutdown(cancel_futures=True)
        return leads

    def refine(self, tokens: Iterable[int], label: str = "Tokens of the loops, in float64") -> None:
        """Decide these in float64."""
        if tokens := sorted(set(tokens) - self.margins.keys()):
            leads = self._decide(label, self.fine, tokens)
            if not np.isfinite(list(leads.values())).all():
                raise NotProved("the logits overflow in float64")
            self.margins |= leads

    def follow(self, starts: Iterable[int]) -> None:
        """Decide every token on the way from the starts."""
        label = "Starts"
        while new := sorted({*starts, *self.following.values()} - self.following.keys()):
            if self.coarse is self.fine:
                self.refine(new, label)
            else:
                leads = self._decide(label, self.coarse, new)
                close = [token for token in new if not self._clear < leads[token] < np.inf]
                self.close_calls += len(close)
                self.refine(close, "Close calls, in float64")
            label = "Tokens that follow"
