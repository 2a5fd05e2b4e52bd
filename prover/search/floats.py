"""The feedback map, and ordinary greedy decoding, in float64."""

import itertools
import math
from functools import cached_property

import numpy as np

from prover.model.forward import Forward, KeysValues, Values
from prover.model.problem import Problem
from prover.model.setting import Setting, resolve
from prover.model.stored import PerMatrix
from prover.search.products import product
from witnesses.numbers import Array, Dyadic

BLOCK = 2**16  # weights that the processor's cache holds as float64

widened = PerMatrix(lambda weight: weight.astype(float))


class Floats(Values):
    def number(self, x: float | Dyadic) -> float:
        return float(x)

    def constant(self, array: np.ndarray | Array) -> np.ndarray:
        return array.floats() if isinstance(array, Array) else array.astype(float)

    def pi(self) -> float:
        return math.pi

    def clamp(self, x: float) -> float:
        return min(max(x, 0.0), 1.0)

    def matrix(self, weight: np.ndarray) -> np.ndarray:
        return widened(weight)

    def product(self, weight: np.ndarray, x: np.ndarray, transposed: bool = False) -> np.ndarray:
        matrix, rows = self.matrix(weight), x.reshape(-1, x.shape[-1])
        matrix = matrix.T if transposed else matrix
        return (product(rows, matrix) if self.xp is np else rows @ matrix.T).reshape(*x.shape[:-1], -1)

    def matmul(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a @ b

    def softmax(self, scores: np.ndarray, visible: np.ndarray | None = None) -> np.ndarray:
        if visible is not None:
            scores = self.xp.where(self.table(visible), scores, -np.inf)
        weights = self.xp.exp(scores - self.xp.amax(scores, axis=-1, keepdims=True))
        return weights / weights.sum(axis=-1, keepdims=True)


class Frugal(Floats):
    """Keeps no float64 copy of the weights, and widens them for each product, a block at a time."""

    def product(self, weight: np.ndarray, x: np.ndarray, transposed: bool = False) -> np.ndarray:
        if not weight.flags.c_contiguous and weight.flags.f_contiguous:
            weight, transposed = weight.T, not transposed
        rows, size = x.reshape(-1, x.shape[-1]), BLOCK // weight.shape[1] + 1
        blocks = ((i, weight[i : i + size].astype(float)) for i in range(0, len(weight), size))
        if transposed:
            return np.reshape(sum(rows[:, i : i + size] @ block for i, block in blocks), (*x.shape[:-1], -1))
        return np.hstack([rows @ block.T for _, block in blocks]).reshape(*x.shape[:-1], -1)


@np.errstate(over="ignore")
def prefix_past(forward: Forward) -> list[KeysValues]:
    """Each layer's keys and values on the prefix, from a forward pass that has no past."""
    for _ in itertools.islice(forward.residuals(forward.prefix()), forward.network.prefix_blocks):
        pass
    return list(forward.ops.seen.values())


class FloatMap:
    """F on flat states, with any leading batch axes."""

    def __init__(self, setting: Setting, ops: type[Floats] = Floats) -> None:
        self.network, self.subject, self.ops = setting.network, setting.subject, ops
        self.start = setting.start

    @cached_property
    def past(self) -> list[KeysValues]:
        return prefix_past(Forward(self.ops(), self.network, self.subject))

    @cached_property
    def forward(self) -> Forward:
        return Forward(self.ops(self.past), self.network, self.subject)

    def _positions(self, x: np.ndarray) -> np.ndarray:
        return np.reshape(x, (*np.shape(x)[:-1], self.subject.window, -1))

    @np.errstate(over="ignore")
    def logits(self, x: np.ndarray) -> np.ndarray:
        return self.forward.last_logits(self._positions(x))[..., 0, :]

    @np.errstate(over="ignore")
    def step(self, x: np.ndarray) -> np.ndarray:
        return self.forward.step(self._positions(x)).reshape(x.shape)


def float_map(problem: Problem) -> FloatMap:
    """The problem's map in float64: `start`, and `step(x)` and `logits(x)` for a state or rows of them."""
    return FloatMap(resolve(problem))
