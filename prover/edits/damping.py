"""The two directions that mark a loop, and the low-rank updates that subtract them. See docs/edits.md."""

import numpy as np

from prover.model.forward import Forward
from prover.model.network import Attention, Dense, Mlp, Network, records
from prover.model.setting import Setting
from prover.runtime.errors import BadInput
from prover.search.floats import Floats

RANK = 2
Factors = dict[str, tuple[np.ndarray, np.ndarray]]  # (B, A) by the module's name in transformers


def _units(x: np.ndarray) -> np.ndarray:
    return x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), np.finfo(float).tiny)


@np.errstate(over="ignore")
def loop_directions(setting: Setting, centers: np.ndarray, first_layer: int) -> tuple[np.ndarray, float]:
    """Orthonormal columns that best span the contrasts, and the share of their squares that they hold.

    After each block from `first_layer` on, a contrast is a phase's residual less the mean of the
    prefix's, with every residual scaled to length 1.
    """
    network, subject = setting.network, setting.subject
    forward = Forward(Floats(), network, subject)
    means = [_units(h).mean(axis=0) for h in forward.residuals(forward.prefix())]
    forward = Forward(Floats(forward.ops.lengthened()), network, subject)
    loop = forward.residuals(centers.reshape(len(centers), subject.window, network.width))
    contrasts = [_units(h[:, -1]) - mean for h, mean in zip(loop, means, strict=True)]
    rows = np.concatenate(contrasts[network.blocks_before(first_layer) :])
    _, singular, directions = np.linalg.svd(rows, full_matrices=False)
    if singular[RANK - 1] > 1e-12:
        return directions[:RANK].T, float((singular[:RANK] ** 2).sum() / (singular**2).sum())
    raise BadInput("the loop's residuals do not differ from the prefix's in two directions")


def random_directions(avoided: np.ndarray, seed: int) -> np.ndarray:
    """Orthonormal columns, uniformly random among those orthogonal to `avoided`."""
    noise = np.random.default_rng(seed).normal(size=avoided.shape)
    return np.linalg.qr(np.hstack([avoided, noise])).Q[:, RANK:]


def subtracting(network: Network, directions: np.ndarray, first_layer: int, strength: float) -> Factors:
    """−strength · U Uᵀ W where W writes the residual, and −strength · W U Uᵀ where it reads it."""
    layers, factors = network.layers[first_layer:], {}
    writers = records(tuple(body.output for body in records(layers, Attention) + records(layers, Mlp)), Dense)
    for module in dict.fromkeys(dense.whole or dense for dense in records(layers, Dense) if dense.adaptable):
        weight, writes = module.weight.astype(float, order="C"), module in writers
        up, down = (directions, directions.T @ weight) if writes else (weight @ directions, directions.T)
        factors[module.name] = -strength * up, down
    return factors


def matched(factors: Factors, model: Factors) -> Factors:
    """`factors`, with each update rescaled to the Frobenius norm of the same module's in `model`."""

    def norm(up: np.ndarray, down: np.ndarray) -> float:
        return float(np.sqrt(np.sum((up.T @ up) * (down @ down.T))))

    return {
        name: (up * (norm(*model[name]) / (norm(up, down) or 1)), down)
        for name, (up, down) in factors.items()
    }
