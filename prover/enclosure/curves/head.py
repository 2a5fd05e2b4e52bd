"""The head's Jacobians at many nodes, for which each row of the vocabulary is read once."""

from collections.abc import Iterable

import numpy as np

from prover.arithmetic.balls import midpoints
from prover.arithmetic.digits import Digits
from prover.arithmetic.matrices import Matrix
from prover.enclosure.weights import linear_part
from prover.model.activations import TANH
from prover.model.forward import Forward
from prover.model.norms import Normalization

FEW, ROWS = 64, 2048  # of the vocabulary at a time: the likeliest, whose rounding counts most, and others


def head_jacobians(batches: Iterable[tuple[Forward, Digits]], token: int) -> list[Matrix]:
    """By the last residual. By the final norm's output it is Σ w_j (E_j − o)(Z_j − z)ᵀ.

    w_j is p_j / T times the slope of any cap, and z is the token's row, or 0 under a cap. Each E_j − o is
    split at the token's row, so that the many rows are the same at all nodes.
    """
    weights, tokens, norms = [], [], []
    for forward, h in batches:
        ops, network, unseen = forward.ops, forward.network, h[0].size - h.shape[-1]
        assert network.final_norm and not network.outward
        logits, tanh = forward.readout(ops.normalize(network.final_norm, h[:, -1:]))
        p = forward.probabilities(logits)
        w = (p if tanh is None else p * TANH.slope(ops, None, tanh)) * (1 / forward.temperature)
        o = forward.average(p) - network.embedding[token].astype(float)
        for i in range(len(h)):
            weights.append(w[i])
            tokens.append(Matrix.of(o[i]))
            norms.append(Normalization(ops, network.final_norm, h[i, -1:]))

    own, width = slice(token, token + 1), network.width
    e, z = Matrix(network.embedding[own].astype(float)), linear_part(network.output, own)
    sums, means = ([Matrix(np.zeros((rows, width)))] * len(weights) for rows in (width, 1))
    others = np.delete(np.arange(network.vocabulary), token)
    order = others[np.argsort(-midpoints(weights[len(weights) // 2])[0, others], kind="stable")]
    if network.cap:  # the token's own E_j − e is 0, and so is its Z_j − z without a cap
        means = [Matrix.of(w[:, own]) @ z for w in weights]
    for rows in filter(len, np.split(order, [FEW, *range(ROWS, len(order), ROWS)])):
        inputs, outputs = (
            Matrix(network.embedding[rows].astype(float)).minus_row(e),
            linear_part(network.output, rows),
        )
        outputs = outputs if network.cap else outputs.minus_row(z)
        for i, w in enumerate(weights):
            sums[i] += inputs.scale_rows(part := w[0, rows]).T @ outputs
            means[i] += Matrix.of(part.reshape(1, -1)) @ outputs
    found = (
        n.before(total - o.T @ mean) for n, total, o, mean in zip(norms, sums, tokens, means, strict=True)
    )
    return [Matrix(np.pad(x.mid, ((0, 0), (unseen, 0))), x.rad) for x in found]
