"""Mean residuals of texts, and their greedy tokens: what a tipping forecast is made of."""

from collections.abc import Sequence
from functools import partial

import msgspec
import numpy as np
from flint import arb

from prover.arithmetic.balls import (
    PRECISION,
    floor,
    largest,
    midpoints,
    on_grid,
    precise,
    precision,
    radii,
    require,
)
from prover.arithmetic.digits import Digits
from prover.arithmetic.platform import check_platform
from prover.enclosure.cached import remembered
from prover.enclosure.descent import Descent, at_head, descend
from prover.model.forward import Forward, KeysValues
from prover.model.setting import Setting
from witnesses.numbers import Array

GRID = -48  # a mean lies on this grid, and within two of its steps of the truth
ACCURACY = 56
MARGIN_SLACK = 2.0**-19


class Greedy(msgspec.Struct, frozen=True):
    """A text's greedy token, a lower bound on its lead, and the mean of the text lengthened by it."""

    token: int
    margin: float
    mean: Array


def _mean(residuals: np.ndarray) -> Array:
    mean = residuals.sum(axis=0) / len(residuals)
    require(bool(radii(mean).max() <= 2.0**GRID), f"a mean residual is not known within 2^{GRID}")
    return on_grid(mean, GRID)


def _penultimate(
    setting: Setting, descent: Descent, past: Sequence[KeysValues], ids: list[int]
) -> tuple[Forward, Digits]:
    """Run `ids` after `past` through all layers but the last."""
    forward = descent.begin(setting, past)
    return forward, descent.through(forward, forward.embed(ids), setting.network.blocks_before(-1))


@precise
def phrase_mean(setting: Setting, ids: list[int]) -> Array:
    """The residual before the last layer, averaged over the positions of `ids`."""

    def work(descent: Descent) -> Array:
        check_platform()
        return _mean(_penultimate(setting, descent, (), ids)[1].balls())

    compute = partial(descend, work, setting.network.blocks_before(-1), ACCURACY)
    return remembered(setting, ("mean", ids), Array, compute, reads=["steering"])


class _Reader:
    """Reads texts in turn. What a text shares with the one before is not run again."""

    def __init__(self, setting: Setting, descent: Descent) -> None:
        self.setting, self.descent = setting, descent
        self.ids: list[int] = []
        self.past: list[KeysValues] = []
        self.residuals = np.empty((0, setting.network.residual_width), object)

    def _logits(self, ids: list[int]) -> np.ndarray:
        shared = min(len(self.ids), len(ids) - 1)
        shared = next((i for i in range(shared) if self.ids[i] != ids[i]), shared)
        kept = [
            (keys.rows(slice(shared)), values.rows(slice(shared))) for keys, values in self.past if shared
        ]
        forward, h = _penultimate(self.setting, self.descent, kept, ids[shared:])
        last = self.descent.run(forward, h, start=self.setting.network.blocks_before(-1))
        self.ids, self.residuals = ids, np.concatenate([self.residuals[:shared], h.balls()])
        self.past = forward.ops.lengthened()
        with precision(PRECISION):
            return at_head(self.setting).logits(last[-1:].balls())[0]

    def read(self, ids: list[int]) -> Greedy | None:
        logits = self._logits(ids)
        token = int(midpoints(logits).argmax())
        margin = floor(logits[token] - largest(np.delete(logits, token)) - arb(MARGIN_SLACK))
        if margin > 0:
            _, h = _penultimate(self.setting, self.descent, self.past, [token])
            return Greedy(token, margin, _mean(np.concatenate([self.residuals, h.balls()])))
        return None


@precise
def greedy_means(setting: Setting, texts: list[list[int]]) -> list[Greedy | None]:
    """For each text its greedy token and mean, or None if no token is proved to lead."""

    def work(descent: Descent) -> list[Greedy | None]:
        check_platform()
        return list(map(_Reader(setting, descent).read, texts))

    compute = partial(descend, work, len(setting.network.blocks), ACCURACY)
    return remembered(
        setting, ("greedy means", texts), list[Greedy | None], compute, ["steering", "logit_bias"]
    )
