"""The jet of a mixture of experts at one position (Lemma 9a)."""

from typing import TYPE_CHECKING

import numpy as np
from flint import arb

from prover.arithmetic.balls import floors, nearly, sizes
from prover.arithmetic.ellipsoids import Ellipsoid
from prover.arithmetic.matrices import Matrix
from prover.enclosure.averages import Softmax
from prover.enclosure.jets import Jet, Room
from prover.enclosure.values import Balls, router_tie
from prover.model.network import Mixture

if TYPE_CHECKING:
    from prover.enclosure.calculus import Calculus


def mixed(calculus: "Calculus", mixture: Mixture, x: Jet) -> Jet:
    """A softmax average, in which an expert that is not chosen has the value 0 or the weight 0."""
    ops, axes, logits = calculus.ops, calculus.axes, mixture.router(calculus, x)
    (chosen,) = mask = ops.chosen(mixture, logits.value)
    (p,) = Balls().softmax(z := nearly(logits.value), mask if mixture.renormalized else None)
    jets = {j: mixture.experts[j](calculus, x) for j in np.flatnonzero(chosen).tolist()}
    values = np.full((len(p), x.value.size), arb(0))
    values[chosen] = [nearly(jet.value)[0] for jet in jets.values()]
    average = (values[chosen] * p[chosen, None]).sum(axis=0, keepdims=True)
    deviations = Matrix.of(values).minus_row(Matrix.of(average))
    scores = logits.jacobian.minus_row(Matrix.of(p[None]) @ logits.jacobian)
    tangent = sum((jet.jacobian * p[j] for j, jet in jets.items()), deviations.scale_rows(p).T @ scores)
    if axes is None:
        return Jet(average, tangent)

    moves, weights, z = (scores @ axes).row_norms(), sizes(p), z[0]
    shares = Room.shares(floors(z[chosen, None] - z[~chosen]), moves[chosen, None] + moves[~chosen])
    calculus.rooms.append(Room(float(shares.min(initial=np.inf)), router_tie(mixture)))
    softmax = Softmax.of(weights, moves)
    parts = [Ellipsoid.of_segments(deviations, softmax.lengths)]
    for j, jet in jets.items():
        twice = 2 * arb(softmax.slopes[j])
        parts += [Ellipsoid.of(jet.jacobian @ axes) * twice, jet.bends[0] * (twice + weights[j])]
    return Jet(average, tangent, Ellipsoid.sum(parts))
