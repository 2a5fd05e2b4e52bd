"""The Jacobian, slope and bend of an MLP."""

from gmpy2 import mpq

from audits.arithmetic.matrices import Matrix
from audits.enclosure.constants import MlpNorms, weights
from audits.enclosure.curves import Activation, Curve, gated
from audits.network.layers import Mlp, MlpTrace


def derive(
    mlp: Mlp, trace: MlpTrace, norms: MlpNorms, r: mpq, bits: int
) -> tuple[dict[tuple[int, int], Matrix], Curve]:
    """The nonzero blocks of the Jacobian, by the positions of output and input, and the curve."""
    g, u, sigmoid = trace.gate, trace.up, trace.sigmoid
    c1, c3 = mlp.coefficients(g.bits)
    steepness = sigmoid * (-sigmoid + 1)
    derivative = sigmoid + g * steepness * (g * g * (c3 * 3) + c1)
    f = Activation(c1, c3, g, g * sigmoid, derivative, steepness)

    gate, down = weights(mlp.gate, bits), weights(mlp.down, bits)
    up = weights(mlp.up, bits) if mlp.up else None
    blocks = {}
    for i in range(g.shape[0]):
        inner = gate * (derivative[i] * u[i] if u else derivative[i]).matrix().T
        blocks[i, i] = down @ (inner + up * f.value[i].matrix().T if up else inner)
    return blocks, gated(f, norms.gate, u, norms.up, r).times(norms.down)
