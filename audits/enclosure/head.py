"""The Jacobian, slope and bend of the soft token, and the margin of the written one."""

from collections.abc import Iterator

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.matrices import COARSE, FINE, Matrix
from audits.arithmetic.weights import as_matrix
from audits.enclosure.constants import BITS, gain
from audits.enclosure.curves import CONSTANT, Curve, averaged
from audits.network.forward import ROWS, HeadTrace, Network


def derive(network: Network, trace: HeadTrace, r: mpq, bits: int) -> tuple[Matrix, Curve, mpq]:
    """Σ p_j (E_j − o)(Z_j − Z̄)ᵀ / T with the gain left out of Z; with it, the curve and max ‖Z_j − Z̄‖."""
    p, tied = trace.weights[0], network.output == network.embedding
    mean_output = (trace.out if tied else network.average(network.output, trace.weights)).matrix()
    final, coldness = gain(network.final_norm).at(COARSE), network.coldness(BITS)
    jacobian = Matrix.zeros(network.hidden, network.hidden)
    order, distances, gradients = np.argsort(-p.mid, kind="stable"), [], []
    for rows, lightness in batches(p, order):
        precision = FINE if len(rows) < ROWS // 8 else COARSE if bits - lightness <= COARSE else bits
        values = outputs = as_matrix(network.output.read(rows)).at(precision) - mean_output.repeated(
            len(rows)
        )
        if not tied:
            values = as_matrix(network.embedding.read(rows)).at(precision) - trace.out.matrix().repeated(
                len(rows)
            )
        jacobian += ((values * p[rows].matrix().T).T @ outputs).at(FINE)
        distances.append(Balls.row_norms(values, BITS))
        gradients.append(Balls.row_norms(outputs.at(COARSE) * final, BITS))
    slopes, flat = Balls.join(gradients), Balls.of(0, BITS)
    curve = averaged(p[order], slopes * coldness, flat, Balls.join(distances), CONSTANT, len(order) - 1, r)
    return jacobian.at(bits) * coldness.matrix(), curve, slopes.upper()


def batches(p: Balls, order: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
    """All rows, by falling probability, in growing batches, each with its bits below the runner-up."""
    start, runner_up = 0, p.mid[order[1]].bit_length()
    while start < len(order):
        rows = order[start : start + min(7 * start + 1, ROWS)]
        yield rows, runner_up - p.mid[rows[0]].bit_length()
        start += len(rows)


def lead(logits: Balls, token: int) -> mpq:
    """At most the amount by which a token's logit exceeds every other."""
    return logits[token : token + 1].lower() - logits[np.arange(logits.shape[0]) != token].upper()
