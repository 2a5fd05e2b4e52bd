"""One block, or the head, enclosed near its node: the hypotheses of Lemma 7."""

from dataclasses import dataclass

import numpy as np
from flint import arb

from prover.arithmetic.balls import TINY, length, midpoints, objects, radii, sizes, up
from prover.arithmetic.matrices import Matrix
from prover.enclosure.averages import average_bounds
from prover.enclosure.calculus import Calculus
from prover.enclosure.jets import Jet, Normalization, bound, peak
from prover.enclosure.values import Balls
from prover.enclosure.weights import linear_part
from prover.model.forward import Forward

HEAD_ROWS = 1024  # rows of the vocabulary handled at once


@dataclass(frozen=True)
class Stage:
    """The next node, e_k, the ball (A_k, ρ_k), and H_k on the ball of radius R_k."""

    node: np.ndarray
    defect: arb
    jacobian: Matrix
    bend: arb
    radius: arb

    @staticmethod
    def of(value: np.ndarray, jacobian: Matrix, bend: arb, radius: arb) -> "Stage":
        midpoints(value)  # refuses NaN
        defect = length(objects(map(arb.rad, value.flat), value.shape))
        return Stage(objects(map(arb.mid, value.flat), value.shape), defect, jacobian, bend.upper(), radius)


@dataclass(frozen=True)
class Lead:
    """At the node, `token` leads by `gap`. Within d of the node it leads by gap − slope · d."""

    token: int
    gap: arb
    slope: arb


def _composed(slope: arb, bend: arb, inner: Normalization) -> arb:
    return bend * inner.slope * inner.slope + slope * inner.bend


def block_stage(
    forward: Forward, ops: Balls, norms: dict[str, float], index: int, node: np.ndarray, radius: arb
) -> Stage:
    block = forward.network.blocks[index]
    if block.norm is None:
        body = block.body(Calculus(ops, norms, radius), Jet.seed(node))
        jacobian, bend = body.jacobian, body.bend
    else:
        inner = Normalization(ops, block.norm, node, radius)
        body = block.body(Calculus(ops, norms, inner.slope * radius), Jet.seed(inner.value))
        jacobian, bend = inner.before(body.jacobian), _composed(body.slope, body.bend, inner)
    return Stage.of(forward.leave(index, node, body.value), jacobian.plus_identity(), bend, radius)


def head_stage(forward: Forward, ops: Balls, node: np.ndarray, radius: arb) -> tuple[Stage, Lead]:
    """From the last residual to the new soft token."""
    network, (count, width) = forward.network, node.shape
    inner = Normalization(ops, network.final_norm, node[-1:], radius)
    logits = forward.logits(node[-1:])
    p = forward.probabilities(logits)
    token = forward.average(p)

    # The Jacobian by the normalized state is Σ p_j (E_j − token)(Z_j − z̄)ᵀ / T, with z̄ = Σ p_j Z_j.
    chunks = [slice(start, start + HEAD_ROWS) for start in range(0, network.vocabulary, HEAD_ROWS)]
    mean = Matrix(np.zeros((1, width)))
    for rows in chunks:
        mean = mean + Matrix.of(p[:, rows]) @ linear_part(network.output, rows)
    covariance, center = Matrix(np.zeros((width, width))), Matrix.of(token)
    deviations, gradients = np.empty((2, network.vocabulary))
    for rows in chunks:
        inputs = Matrix(network.embedding[rows].astype(float)).minus_row(center)
        outputs = linear_part(network.output, rows).minus_row(mean)
        deviations[rows], gradients[rows] = inputs.row_norms(), outputs.row_norms()
        covariance = covariance + inputs.scale_rows(p[0, rows]).T @ outputs

    coldness = 1 / forward.temperature
    slope, bend = average_bounds(
        sizes(p[0]), deviations, up(gradients * bound(coldness)), np.full(1, TINY), inner.slope * radius
    )
    jacobian = inner.before(covariance * coldness)
    jacobian = Matrix(np.pad(jacobian.mid, ((0, 0), ((count - 1) * width, 0))), jacobian.rad)
    leader, gap = leading(logits[0])
    lead = Lead(leader, gap, 2 * peak(gradients) * inner.slope)
    return Stage.of(token, jacobian, _composed(slope, bend, inner), radius), lead


def leading(logits: np.ndarray) -> tuple[int, arb]:
    """The index of the largest midpoint, and a lower bound on its lead over all other logits."""
    token = int(midpoints(logits).argmax())
    leads = logits[token] - np.delete(logits, token)
    mids = midpoints(leads)
    error = peak(radii(leads) + np.abs(mids) * 2.0**-52)
    return token, (arb(float(mids.min())) - error).lower()
