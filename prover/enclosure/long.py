"""The network's operations on digits, for passes whose errors would multiply entry by entry (Lemma 3c).

Each operation is applied to its operands' midpoints. Their errors, one Euclidean length for each position,
are then carried over by a Lipschitz bound.
"""

import functools
from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from prover.arithmetic import exact, series
from prover.arithmetic.balls import bound, nearly, precision, sizes, up
from prover.arithmetic.digits import BITS, Digits, moved
from prover.arithmetic.matrices import distances, row_norms
from prover.enclosure.values import Balls, sliced
from prover.enclosure.weights import dense_norm, gains
from prover.model.activations import OfSigmoid, Pointwise
from prover.model.forward import Attended, KeysValues, Tree
from prover.model.network import Affine, Dense, Heads, Mixture, Mlp, records
from prover.model.norms import Norm
from prover.model.rotary import Rotary
from prover.model.setting import Setting
from prover.runtime.errors import Widened
from witnesses.numbers import Array

FEW = 512  # numbers, up to which Arb is the quicker way to a function's values
HUGE = 2.0**28  # a size from which on floats are too coarse to guide the series
NARROW = 2.0**-8  # the most that a score may be off
SWELL = 1 + 3 * NARROW  # above exp(2 · NARROW)


def _peaks(x: Digits | np.ndarray) -> np.ndarray:
    return sizes(x).max(axis=-1, keepdims=True)


def _suits_series(x: Digits) -> bool:
    return x.size > FEW and x.peak < HUGE


@functools.lru_cache(8)
def _turns(places: int, positions: int | bytes) -> dict[Any, Any]:
    """The tables of rotations, which the layers of a chunk share although each is a task."""
    return {}


class Long(Balls):
    """Tensors are `Digits` of at most so many `places`, and scalars are balls."""

    xp = SimpleNamespace(sqrt=lambda x: x.by_arb(np.sqrt), concatenate=Digits.concatenate)

    def __init__(self, places: int, past: Sequence[KeysValues] = (), tree: Tree | None = None) -> None:
        super().__init__(past)
        self.places, self.tree = places, tree
        self._turns = _turns(places, tree.positions[self.offset :].tobytes() if tree else self.offset)

    def constant(self, array: np.ndarray | Array) -> Any:
        return Digits.of(array, self.places)

    def table(self, numbers: np.ndarray) -> Any:
        return Digits.of(numbers, self.places + 1)

    def turns(self, rotary: Rotary, size: int, count: int) -> tuple[Any, Any]:
        with precision(BITS * (self.places + 3)):
            return super().turns(rotary, size, count)

    def product(self, weight: np.ndarray, x: Any, transposed: bool = False) -> Any:
        return sliced(weight, transposed).apply(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], -1)

    def matmul(self, a: Any, b: Any) -> Any:
        return exact.matmul(a, b)

    def softmax(self, scores: Any, visible: np.ndarray | None = None) -> Any:
        if not _suits_series(scores):
            return scores.by_arb(functools.partial(Balls().softmax, visible=visible))
        return series.softmax(scores, visible)

    def apply(self, function: Pointwise, x: Any) -> Any:
        if _suits_series(x) and isinstance(function, OfSigmoid):
            return function.on_digits(self, x)
        return x.by_arb(functools.partial(function.on_balls, Balls()))

    def linear(self, dense: Dense, x: Digits) -> Digits:
        return super().linear(dense, x.center).within(x.errors * dense_norm(dense), x.places)

    def affine(self, affine: Affine, x: Digits) -> Digits:
        y = super().affine(affine, x.center)
        return y.within(x.errors * _peaks(nearly(gains(affine))), x.places) if x.radius else y

    def normalize(self, norm: Norm, x: Digits) -> Digits:
        return norm.on_digits(self, x)

    def gate(self, mlp: Mlp, x: Digits, factor: Digits | None) -> Digits:
        if factor is not None:
            x, factor = x.paired(factor)
        y, errors = super().gate(mlp, x.center, None), x.errors * mlp.activation.steepest
        if factor is None:
            return y.within(errors, x.places)
        return (y * factor.center).within(errors * _peaks(factor) + factor.errors * _peaks(y), x.places)

    def attention(self, layer: int, heads: Heads, queries: Digits, keys: Digits, values: Digits) -> Attended:
        earlier = list(self.past[layer]) if self.past else []
        places = min(x.places for x in (queries, keys, values, *earlier)) + 1  # for its many roundings
        queries, keys, values, *earlier = (x.at(places) for x in (queries, keys, values, *earlier))
        centers = [(earlier[0].center, earlier[1].center)] * (layer + 1) if earlier else ()
        middle = Long(self.places, centers, self.tree)
        found = Balls.attention(middle, layer, heads, queries.center, keys.center, values.center)

        stretch, (k, v) = bound(self.stretch(heads.rotary)), middle.seen[layer]
        own = (
            k.within(keys.errors[..., None, :, :] * stretch, places),
            v.within(values.errors[..., None, :, :], places),
        )
        self.seen[layer] = own[0].at(places - 1), own[1].at(places - 1)
        runs = [earlier, own] if earlier else [own]
        *batch, groups, count, _ = k.shape

        def by_key(parts: Iterable[np.ndarray]) -> np.ndarray:
            """To the axes (…, group, head × position, key)."""
            return np.concatenate([np.broadcast_to(x, (*batch, groups, *x.shape[-2:])) for x in parts], -1)

        def by_position(x: np.ndarray) -> np.ndarray:
            """The sums over the keys, with the axes (…, position, head)."""
            return up(x.sum(-1)).reshape(*batch, heads.count, count).swapaxes(-1, -2)

        key_errors, value_errors = (by_key(run[i].errors.mT for run in runs) for i in (0, 1))
        key_sizes = by_key(row_norms(sizes(run[0]))[..., None, :] for run in runs)
        query_errors = up(queries.errors * up(stretch * bound(self.score_scale(heads))))
        query_sizes = row_norms(sizes(found.queries))[..., None]
        slip = up(query_errors.max() * key_sizes.max() + query_sizes.max() * key_errors.max())  # η
        if not up(moved(slip, -places)) < NARROW:
            raise Widened
        outputs = found.output.reshape(*batch, count, heads.count, -1).swapaxes(-2, -3)
        outputs, weights = outputs.reshape(*found.queries.shape), up(sizes(found.weights) * SWELL)
        spread = up(weights * by_key(distances(outputs, run[1]) for run in runs))
        by_queries = by_position(spread * key_sizes).max(-1, keepdims=True) * query_errors
        by_others = row_norms(by_position(spread * query_sizes * key_errors + weights * value_errors))
        return Attended(
            found.output.within(by_queries + by_others[..., None], places).at(places - 1),
            found.queries.at(places).widened(query_errors.max()),
            found.weights.at(places).widened(3 * slip),
            found.tanh and found.tanh.at(places).widened(slip * bound(1 / self.number(heads.cap or 1))),
        )


def load_weights(setting: Setting) -> None:
    """Does now what each dense layer would do at its first use. Most experts are never used."""
    for dense in records(
        tuple(block for block in setting.network.blocks if not records(block, Mixture)), Dense
    ):
        sliced(dense.weight, False)
        dense_norm(dense)
