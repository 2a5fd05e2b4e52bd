"""The published method: the map and its Jacobian on a box, all in `arb_mat`.

It is slow and obvious, and serves as the tests' oracle and the benchmark's baseline.
"""

import numpy as np
from flint import arb, ctx

from prover.arithmetic.balls import balls
from prover.enclosure.values import Balls
from prover.model.forward import Forward
from prover.model.setting import Setting
from prover.search.floats import FloatMap, Floats
from prover.search.tangents import Differentiated, Dual, Tangents
from witnesses.numbers import Array

PLAIN_BITS = 1024


class Duals(Differentiated):
    """The plain Jacobian: every coordinate direction through the whole forward pass, in floats or balls."""

    def seed(self, state: np.ndarray) -> Dual:
        return Dual(state, self.constant(np.eye(state.size).reshape(state.size, *state.shape)))


@np.errstate(over="ignore")
def pushed(floats: FloatMap, x: np.ndarray, tangents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """F(x), and DF(x) applied to each `tangents[i]`, which has the shape of x. One pass serves all."""
    forward = Forward(Tangents(Floats(floats.past)), floats.network, floats.subject)
    image = forward.step(Dual(*(y.reshape(*y.shape[:-1], floats.subject.window, -1) for y in (x, tangents))))
    return image.value.reshape(x.shape), image.tangent.reshape(tangents.shape)


class PlainBalls(Balls):
    def product(self, weight: np.ndarray, x: np.ndarray, transposed: bool = False) -> np.ndarray:
        rows = self.matmul(x.reshape(-1, x.shape[-1]), balls(weight if transposed else weight.T))
        return rows.reshape(*x.shape[:-1], -1)


def plain_enclosure(
    setting: Setting, center: Array, radius: float = 0.0, bits: int = PLAIN_BITS
) -> tuple[np.ndarray, np.ndarray]:
    """Balls that hold F and DF at every point within `radius` of the center in each coordinate."""
    network, subject = setting.network, setting.subject
    with ctx.workprec(bits):
        prefix = Forward(PlainBalls(), network, subject)
        for _ in prefix.residuals(prefix.prefix()):
            pass
        ops = Duals(PlainBalls(list(prefix.ops.seen.values())))
        box = (balls(center) + arb(0, radius)).reshape(subject.window, -1)
        image = Forward(ops, network, subject).step(ops.seed(box))
        return image.value.ravel(), image.tangent.reshape(box.size, -1).T
