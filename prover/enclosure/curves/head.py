"""The head's Jacobians at many nodes, for which each row of the vocabulary is read once."""

from collections.abc import Iterable

import numpy as np
from flint import arb

from prover.arithmetic.balls import midpoints, up
from prover.arithmetic.digits import Digits
from prover.arithmetic.matrices import Matrix, frobenius
from prover.enclosure.weights import linear_part
from prover.model.activations import TANH
from prover.model.forward import Forward
from prover.model.norms import Normalization

FEW, ROWS = 64, 2048  # of the vocabulary at a time: the likeliest, whose rounding counts most, and others


def head_jacobians(batches: Iterable[tuple[Forward, Digits]], token: int, allowed: float) -> list[Matrix]:
    """By the last residual. By the final norm's output it is Σ w_j (E_j − o)(Z_j − z)ᵀ.

    w_j is p_j / T times the slope of any cap, and z is the token's row, or 0 under a cap. Each E_j − o is
    split at the token's row, so that the many rows are the same at all nodes. The weights at the nodes are
    combinations of a few rows, and what those leave out, about `allowed`, joins the radius.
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
    others, floats = np.delete(np.arange(network.vocabulary), token), np.vstack(list(map(midpoints, weights)))
    order = others[np.argsort(-floats.max(axis=0)[others], kind="stable")]
    parts = list(filter(len, np.split(order, [FEW, *range(ROWS, len(order), ROWS)])))
    directions = floats / (floats.max(axis=0) + 2.0**-500)
    basis = np.linalg.eigh(directions @ directions.T)[1][:, ::-1]
    sums, lost = [Matrix(np.zeros((width, width)))] * len(weights), arb(0)
    share = allowed / (len(parts) * norms[0].before(Matrix(np.eye(1, width))).size)
    # The token's own E_j − e is 0, and so is its Z_j − z without a cap.
    means = [Matrix.of(w[:, own]) @ z if network.cap else Matrix(np.zeros((1, width))) for w in weights]
    for rows in parts:
        inputs = Matrix(network.embedding[rows].astype(float)).minus_row(e)
        outputs = linear_part(network.output, rows)
        outputs = outputs if network.cap else outputs.minus_row(z)
        by_node = [Matrix.of(w[:, rows]) for w in weights]
        means = [mean + w @ outputs for mean, w in zip(means, by_node, strict=True)]
        rest, reach = Matrix.stack(by_node), frobenius(up(inputs.row_norms() * outputs.row_norms()))
        for k, column in enumerate(basis.T):
            if rest.size * reach < share:
                break
            rest -= Matrix(column[:, None]) @ Matrix((factors := column @ rest.mid)[None])
            sums[k] += inputs.scale_rows(factors).T @ outputs
        lost += rest.size * reach
    flat = Matrix(basis) @ Matrix(np.stack([x.mid.ravel() for x in sums]))
    lost += flat.rad + sum(x.rad for x in sums) * float(np.abs(basis).max())
    found = (
        n.before(Matrix(total.reshape(width, -1), lost) - o.T @ mean)
        for n, total, o, mean in zip(norms, flat.mid, tokens, means, strict=True)
    )
    return [Matrix(np.pad(x.mid, ((0, 0), (unseen, 0))), x.rad) for x in found]
