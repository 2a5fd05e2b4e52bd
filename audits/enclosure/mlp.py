"""The Jacobian, slope and bend of an MLP."""

from gmpy2 import mpq

from audits.arithmetic.matrices import FINE, Matrix
from audits.enclosure.constants import Blocks, MlpNorms
from audits.enclosure.curves import Activation, Curve, gated
from audits.network.layers import Mlp, MlpTrace


def linearize(mlp: Mlp, trace: MlpTrace, weights: list[Matrix]) -> tuple[Blocks, Activation]:
    """The Jacobian by the input after its gain, and the activation that it is made of."""
    g, u, sigmoid = trace.gate, trace.up, trace.sigmoid
    c1, c3 = mlp.coefficients(g.bits)
    steepness = sigmoid * (-sigmoid + 1)
    derivative = sigmoid + (g * steepness if u else g * steepness * (g * g * (c3 * 3) + c1))
    f = Activation(c1, c3, g, g * sigmoid, derivative, steepness)

    down, (gate, *up) = weights[1], (x.at(FINE) for x in weights[::2])  # so that `inner` is rounded once
    blocks = {}
    for i in range(g.shape[0]):
        inner = gate * (derivative[i] * u[i] if u else derivative[i]).matrix().T
        blocks[i, i] = down @ (inner + up[0] * f.value[i].matrix().T if up else inner).at(down.bits)
    return blocks, f


def derive(mlp: Mlp, trace: MlpTrace, norms: MlpNorms, r: mpq, weights: list[Matrix]) -> tuple[Blocks, Curve]:
    blocks, f = linearize(mlp, trace, weights)
    return blocks, gated(f, norms.gate, trace.up, norms.up, r).times(norms.down)
