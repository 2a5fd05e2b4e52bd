"""The head along a curve: its bounds on an ellipse, its Jacobians at the nodes, and the token's lead."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.analytic import exp, normalizer
from audits.arithmetic.arcs import Arcs, Operator
from audits.arithmetic.balls import Balls
from audits.arithmetic.chebyshev import waves
from audits.arithmetic.matrices import COARSE, FINE, MEDIUM, NORMAL, Matrix
from audits.arithmetic.rationals import entries, power, up
from audits.arithmetic.weights import as_matrix
from audits.checkpoint.tensors import Tensor
from audits.enclosure.constants import BITS, gain
from audits.enclosure.head import batches
from audits.enclosure.stages import head_jacobian
from audits.intervals.slopes import Normalizer, Sloped
from audits.network.forward import ROWS, HeadTrace, Network

SPARE_BITS = 5  # of the improbable rows, whose many roundings add up
TIERS = (COARSE, MEDIUM, NORMAL)
GRID = 2048  # nodes on which a close lead is bounded
ABOVE_PI_SQUARED = mpq(987, 100)


class HeadBounds(NamedTuple):
    """On the ellipse: M and α, and for the final norm without its gain the length and the slope."""

    size: mpq
    slope: mpq
    unit_size: mpq
    unit_slope: mpq


def bounds(network: Network, h: Sloped, coldness: Arcs, typical: Balls) -> HeadBounds:
    """The last row of Lemma 22's table, for the scores less their mean by the real weights `typical`."""
    norm, final = Normalizer(network.final_norm), gain(network.final_norm).at(COARSE)
    unit, x = norm.unit(h, network.final_norm), norm(h).value * coldness
    mean = network.average(network.output, typical).matrix().center
    bias = network.subject.logit_bias and Balls.of(entries(network.subject.logit_bias), BITS)
    if bias:
        bias -= (bias * typical[0]).sum().center
    sums, top = [], int(typical.mid.argmax())
    for rows in network.vocabulary_slices():
        outputs = as_matrix(network.output.read(rows))
        scores = Operator(outputs - mean.repeated(outputs.shape[0]))(x)
        powers = exp(scores + coldness * bias[rows] if bias else scores)
        d, g = (
            abs(Arcs.of(Balls.row_norms(_about(table, rows, top, COARSE) * scale, BITS)))
            for table, scale in ((network.embedding, Matrix.identity(1)), (network.output, final))
        )
        sums.append([part.sum() for part in (powers, powers * d, powers * g, powers * (d * g))])
    total, *moments = (Arcs.join(parts, 1).sum() for parts in zip(*sums, strict=True))
    size, by_row, by_both = (moment * normalizer(total) for moment in moments)
    slope = (by_both + size * by_row) * coldness * unit.slope
    return HeadBounds(size.upper(), slope.upper(), unit.value.norm().upper(), unit.slope.upper())


def jacobians(network: Network, trace: HeadTrace, coldness: Balls, nodes: slice, bits: int) -> list[Matrix]:
    """At some rows of a trace: Σ p_j (E_j − E_i)(Z_j − Z_i)ᵀ − (o − E_i)(Z̄ − Z_i)ᵀ, over T."""
    p, tied = trace.weights[nodes], network.output == network.embedding
    peaks = Balls.points(p.mid.max(0), p.bits)
    order = np.argsort(-peaks.mid, kind="stable")
    top, count = int(order[0]), p.shape[0]
    sums = [Matrix.zeros(network.hidden, network.hidden)] * count
    means = [Matrix.zeros(count, network.hidden)] * 2
    for rows, precision in _batches(peaks, order, bits):
        outputs = _about(network.output, rows, top, precision).filled()
        values = outputs if tied else _about(network.embedding, rows, top, precision)
        weights = p[:, rows].matrix()
        means = [mean + weights @ x.at(FINE) for mean, x in zip(means, (values, outputs), strict=True)]
        for i in range(count):
            sums[i] += (outputs.T @ (values * p[i][rows].matrix().T)).T.at(FINE)
    return [
        head_jacobian(
            network,
            ((sums[i] - means[0][i : i + 1].T @ means[1][i : i + 1]) * coldness[row : row + 1].matrix()).at(
                bits
            ),
            trace.norm,
            row,
        )
        for i, row in enumerate(range(coldness.shape[0])[nodes])
    ]


def lead(network: Network, curve: Balls, token: int, wanted: mpq) -> mpq:
    """At most the token's lead for every s, if the final norm's output is this curve (item 4 of Lemma 19).

    Leads that plainly exceed `wanted` are bounded by their terms alone.
    """
    count, least = curve.shape[0], []
    bias = entries(network.subject.logit_bias) if network.subject.logit_bias else None
    terms, grid = curve.matrix().T, waves(GRID, count, 96).matrix().T.at(NORMAL)
    for rows in network.vocabulary_slices():
        leads = -_about(network.output, rows, token, FINE) @ terms
        if bias is not None:
            leads += Matrix.of(bias[token] - bias[rows]).T @ Matrix.identity(count)[:1]
        leads, others = leads.at(NORMAL), np.arange(network.vocabulary)[rows] != token
        mid, unit = leads.mid[others], power(leads.exponent)
        sizes, error = np.abs(mid), count * leads.radius
        floors = mid[:, 0] - sizes[:, 1:].sum(1)
        close = floors.astype(object) * unit - error < wanted
        if not close.all():
            least.append(int(floors[~close].min()) * unit - error)
        if close.any():
            values = Matrix(mid[close], leads.exponent) @ grid
            bends = (sizes[close].astype(object) * np.arange(count) ** 2).sum(1) * unit
            dips = bends * ABOVE_PI_SQUARED / (8 * GRID**2) + values.radius + error
            least.append((values.mid.min(1).astype(object) * power(values.exponent) - dips).min())
    return -up(-min(least))


def longest_row(network: Network, token: int) -> mpq:
    """At least max ‖Z_j − Z_i‖, with the gain."""
    final = gain(network.final_norm).at(COARSE)
    parts = (_about(network.output, rows, token, COARSE) * final for rows in network.vocabulary_slices())
    return max(Balls.row_norms(part, BITS).upper() for part in parts)


def _batches(p: Balls, order: np.ndarray, bits: int) -> Iterator[tuple[np.ndarray, int]]:
    """Rows by falling probability, each batch with the bits that it needs."""
    for rows, lightness in batches(p, order):
        needed = bits + SPARE_BITS - lightness
        yield rows, FINE if len(rows) < ROWS // 8 else next((x for x in TIERS if x >= needed), bits)


def _about(table: Tensor, rows: slice | np.ndarray, top: int, bits: int) -> Matrix:
    """Some rows of a table, less the row `top`."""
    part = as_matrix(table.read(rows))
    return (part - as_matrix(table.read([top])).repeated(part.shape[0])).at(bits)
