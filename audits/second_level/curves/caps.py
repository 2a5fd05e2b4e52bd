"""What takes the place of `scores` and `lead` of head.py if the logits are capped."""

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.arcs import Arcs, Operator
from audits.arithmetic.balls import Balls
from audits.arithmetic.chebyshev import at_nodes
from audits.arithmetic.rationals import power
from audits.network.map import Network
from audits.network.tensors import as_matrix, transform
from audits.planning.curves import GRIDS
from audits.second_level.curves.head import Scores, biases, dip, lengths, row
from audits.second_level.curves.slopes import Sloped
from audits.second_level.matrices import BITS

LIKELY = 256  # tokens whose mean is subtracted from the scores
LEAD_BITS = 96


def scores(network: Network, read: Sloped, coldness: Arcs, typical: Balls) -> Scores:
    """Logit j has the slope |κ_j| ‖Z_j‖, from which nothing is subtracted."""
    table, cap, bias = network.output.weight, network.cap, Balls.of(biases(network), BITS)
    assert cap and not network.output.bias

    def logits(rows: slice | np.ndarray) -> tuple[Arcs, Arcs]:
        capped, steep = cap.on_arcs(Operator(as_matrix(table.read(rows)))(read.value))
        return capped + bias[rows], steep

    likely = np.argsort(-typical.mid[0], kind="stable")[:LIKELY]
    shares = typical[0][likely]
    mean = (logits(likely)[0] * (shares * shares.sum().reciprocal()).center).sum()

    def part(rows: slice) -> tuple[Arcs, Arcs]:
        z, steep = logits(rows)
        return (z - mean) * coldness, steep * abs(Arcs.of(lengths(table, rows, row(table, 0) * 0, read.gain)))

    return part


def lead(network: Network, curve: Balls, token: int, wanted: mpq) -> mpq:
    """At most the token's lead for every s, if the output matrix reads this curve.

    A logit that stays `wanted` below the token's least one is bounded by its terms alone.
    """
    table, cap, bias, counts = network.output.weight, network.cap, biases(network), curve.shape[:-1]
    assert cap and not network.output.bias
    curve, grid = curve.at(LEAD_BITS).reshape(-1, curve.shape[-1]), [GRIDS[len(counts)]] * len(counts)
    count, degrees = curve.shape[0], np.indices(counts).reshape(len(counts), -1)

    def on_grid(j: int) -> tuple[Balls, mpq]:
        """Logit j at the nodes, and its part of the dip in item 4 of Lemma 19, by the chain rule in θ."""
        terms = transform(table.read([j]), curve)[:, 0]
        seconds = ((abs(terms) * own**2).sum() + cap.bend((abs(terms) * own).sum()) for own in degrees)
        values = cap(at_nodes(terms.reshape(*counts), *grid)) + bias[j]
        return values, sum(second.upper() for second in seconds) * dip(len(counts))

    own, sag = on_grid(token)
    floor, least = own.lower() - sag, []
    for rows in network.embedding.slices():
        terms = as_matrix(table.read(rows)) @ curve.matrix().T
        mid = terms.mid.astype(object)
        highs = (mid[:, 0] + np.abs(mid[:, 1:]).sum(1)) * power(terms.exponent) + count * terms.radius
        rough = -cap(Balls.of(highs, LEAD_BITS)) - bias[rows] + floor
        for j, plain in enumerate((rough.mid - rough.rad) * power(-LEAD_BITS), rows.start):
            if j != token and plain < wanted:
                other, its = on_grid(j)
                least.append((own - other).lower() - sag - its)
            elif j != token:
                least.append(plain)
    return min(least)
