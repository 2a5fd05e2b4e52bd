"""The published method: the map and its Jacobian on a box, all in `arb_mat`.

It is slow and obvious, and serves as the tests' oracle and the benchmark's baseline.
"""

import numpy as np
from flint import arb, ctx

from prover.arithmetic.balls import balls
from prover.baseline.duals import Duals
from prover.enclosure.values import Balls
from prover.model.forward import Forward
from prover.model.setting import Setting
from witnesses.numbers import Array

PLAIN_BITS = 1024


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
