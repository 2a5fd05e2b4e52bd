"""The head along a curve: its bounds on an ellipse, its Jacobians, and the token's lead."""

from collections.abc import Callable

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.analytic import exp, normalizer
from audits.arithmetic.arcs import Arcs, Operator
from audits.arithmetic.balls import Balls
from audits.arithmetic.chebyshev import applied_to_rows, waves
from audits.arithmetic.matrices import COARSE, FINE, NORMAL, Matrix
from audits.arithmetic.rationals import entries, power, up
from audits.arithmetic.sizes import Sizes
from audits.network.layers import Gain
from audits.network.map import Network
from audits.network.tensors import ROWS, Tensor, as_balls, as_rationals
from audits.planning.curves import GRIDS, principal, product_bits
from audits.second_level.curves.slopes import Sloped
from audits.second_level.matrices import BITS, LinearHead, about, factors

FEW = 64  # of the likeliest tokens, whose rounding counts most
VALUES = 2**22  # of leads on a grid at a time

# For some rows of the vocabulary: their scores less a common one, and the slopes of their logits likewise.
Scores = Callable[[slice], tuple[Arcs, Arcs]]


def row(table: Tensor, index: int) -> Balls:
    return as_balls(table.read(index), BITS)


def lengths(table: Tensor, rows: slice, center: Balls, gain: Gain | None = None) -> Balls:
    """At least the distances of some rows from a vector, after a gain."""
    return Sizes.row_norms(about(table, rows, center, COARSE) * factors(gain).at(COARSE)).balls(BITS)


def biases(network: Network) -> np.ndarray:
    """All that is added to the logits, as rationals."""
    own, given = network.output.bias, network.subject.logit_bias
    first = as_rationals(own.read()) if own else np.zeros(network.vocabulary, object)
    return first + entries(given) if given else first


def scores(network: Network, read: Sloped, coldness: Arcs, typical: Balls) -> Scores:
    """Less their mean by the real weights `typical`."""
    table, x, bias = network.output.weight, read.value * coldness, Balls.of(biases(network), BITS)
    mean, top = network.average(table, typical).center, row(table, int(typical.mid.argmax()))
    biased, bias = bias.mid.any() or bias.rad.any(), bias - (bias * typical[0]).sum().center

    def part(rows: slice) -> tuple[Arcs, Arcs]:
        plain = Operator(about(table, rows, mean, FINE))(x)
        slopes = abs(Arcs.of(lengths(table, rows, top, read.gain)))
        return plain + coldness * bias[rows] if biased else plain, slopes

    return part


def bounds(network: Network, part: Scores, scale: Arcs, top: int) -> tuple[mpq, mpq]:
    """M and α by the last row of Lemma 22's table, where `scale` is α_n / T."""
    sums, center = [], row(network.embedding, top)
    for rows in network.embedding.slices():
        (shifted, g), d = part(rows), abs(Arcs.of(lengths(network.embedding, rows, center)))
        powers = exp(shifted)
        sums.append([x.sum() for x in (powers, powers * d, powers * g, powers * (d * g))])
    total, *moments = (Arcs.join(parts, 1).sum() for parts in zip(*sums, strict=True))
    size, by_row, by_both = (moment * normalizer(total) for moment in moments)
    return size.upper(), ((by_both + size * by_row) * scale).upper()


def jacobians(rule: LinearHead, allowed: mpq) -> list[Matrix]:
    """Those of `rule.jacobians`, within about `allowed`, by fewer products than there are nodes.

    The weights at the nodes are combinations of a few rows, and what is left of them joins the radius.
    """
    network, order, count = rule.network, rule.order, rule.p.shape[0]
    e, z = row(network.embedding, order[0]), row(network.output.weight, order[0])
    z, parts = z * 0 if network.cap else z, np.split(order, [FEW, *range(ROWS, len(order), ROWS)])
    weights = [(rows, rule.pulls[:, rows].matrix()) for rows in parts if len(rows)]
    basis, share = (
        principal(np.hstack([x.mid for _, x in weights])),
        allowed / (rule.coldness.upper() * len(parts)),
    )
    sums, lost = [Matrix.zeros(network.width, network.hidden)] * count, mpq(0)
    for rows, rest in weights:
        outputs = about(network.output.weight, rows, z, FINE)
        values = outputs if rule.tied else about(network.embedding, rows, e, FINE)
        reach = (Sizes.row_norms(values) * Sizes.row_norms(outputs)).matrix().norm
        for k in range(count):
            if (size := rest.norm * reach) <= share:
                break
            column, bits = basis[:, k : k + 1], product_bits(size, share)
            own = (column.T @ rest).center
            rest -= column @ own
            sums[k] += ((values.at(bits) * own.T).T @ outputs.at(bits)).at(FINE)
        lost += rest.norm * reach
    found = []
    for i in range(count):
        first = -(rule.out[i] - e).matrix().T @ (rule.mean[i] - z).matrix()
        total = sum((term * basis[i : i + 1, k : k + 1] for k, term in enumerate(sums)), first)
        found.append((total.widened(lost) * rule.coldness[i].matrix()).at(rule.bits))
    return found


def dip(axes: int) -> mpq:
    """Is above π² / (8G²), the factor of item 4 of Lemma 19."""
    return mpq(987, 100) / (8 * GRIDS[axes] ** 2)


def lead(network: Network, curve: Balls, token: int, wanted: mpq) -> mpq:
    """At most the token's lead for every s, if the output matrix reads this curve (item 4 of Lemma 19).

    Leads that plainly exceed `wanted` are bounded by their terms alone.
    """
    counts, curve, least = curve.shape[:-1], curve.reshape(-1, curve.shape[-1]), []
    count, nodes, squares = curve.shape[0], GRIDS[len(counts)], (np.indices(counts) ** 2).sum(0).ravel()
    bias, own = biases(network), row(network.output.weight, token)
    terms, grids = curve.matrix().T, [waves(nodes, own, 96).matrix().at(NORMAL) for own in counts]
    for rows in network.embedding.slices():
        leads = -about(network.output.weight, rows, own, FINE) @ terms
        if bias.any():
            leads += Matrix.of(bias[token] - bias[rows]).T @ Matrix.identity(count)[:1]
        leads, others = leads.at(NORMAL), np.arange(network.vocabulary)[rows] != token
        mid, unit = leads.mid[others], power(leads.exponent)
        sizes, error = np.abs(mid), count * leads.radius
        floors = mid[:, 0] - sizes[:, 1:].sum(1)
        close = floors.astype(object) * unit - error < wanted
        if not close.all():
            least.append(int(floors[~close].min()) * unit - error)
        for start in range(0, close.sum(), step := VALUES // nodes ** len(counts)):
            part = mid[close][start : start + step]
            values = applied_to_rows(grids, Matrix(part.T, leads.exponent))
            bends = (np.abs(part).astype(object) * squares).sum(1) * unit
            dips = bends * dip(len(counts)) + values.radius + error
            least.append((values.mid.min(0).astype(object) * power(values.exponent) - dips).min())
    return -up(-min(least))


def steepest(network: Network, token: int, gain: Gain | None) -> mpq:
    """At least the slope of the token's lead: max ‖Z_j − Z_i‖ with the gain, or under a cap 2 max ‖Z_j‖."""
    table = network.output.weight
    center, factor = (row(table, token) * 0, 2) if network.cap else (row(table, token), 1)
    return factor * max(lengths(table, rows, center, gain).upper() for rows in network.embedding.slices())
