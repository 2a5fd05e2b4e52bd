"""The derivative formulas of the code, and of Lemmas 8 and 9, against sympy."""

import numpy as np
import pytest
import sympy
from flint import arb

from prover.arithmetic.balls import balls, precise
from prover.arithmetic.matrices import Matrix
from prover.enclosure.averages import average_bounds
from prover.enclosure.calculus import Calculus
from prover.enclosure.jets import Jet, Normalization
from prover.enclosure.values import Balls
from prover.model.network import Norm

t = sympy.Symbol("t")
ACTIVATIONS = {
    "silu": t / (1 + sympy.exp(-t)),
    "gelu_new": t / 2 * (1 + sympy.tanh(sympy.sqrt(2 / sympy.pi) * (t + sympy.Rational(0.044715) * t**3))),
}


def largest(expression, center, radius):
    return np.abs(sympy.lambdify(t, expression)(np.linspace(center - radius, center + radius, 41))).max()


def line(value, slope):
    return Jet(balls(np.array([[value]])), Matrix(np.array([[slope]])), arb(abs(slope)), arb(0))


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("gated", [False, True])
@pytest.mark.parametrize("g", [-4.0, -1.0, 0.0, 0.5, 3.0])
@precise
def test_the_gate(name, gated, g):
    y = ACTIVATIONS[name].subs(t, g + 2 * t) * (0.5 - 3 * t if gated else 1)
    jet = Calculus(Balls(), {}, arb(0.01)).gate(name, line(g, 2.0), line(0.5, -3.0) if gated else None)
    assert float(jet.value[0, 0]) == pytest.approx(float(y.subs(t, 0)), abs=1e-13)
    assert jet.tangent.mid[0, 0] == pytest.approx(float(y.diff(t).subs(t, 0)), abs=1e-13)
    assert largest(y.diff(t), 0, 0.01) <= float(jet.slope)
    assert largest(y.diff(t, 2), 0, 0.01) <= float(jet.bend)


@pytest.mark.parametrize("centered", [False, True])
@precise
def test_the_norm(centered):
    symbols, point = sympy.symbols("x:3"), [1.0, -2.0, 0.5]
    x = sympy.Matrix(symbols) - sympy.ones(3, 1) * (sum(symbols) / 3 if centered else 0)
    n = x / sympy.sqrt(x.dot(x) / 3 + sympy.Rational(1, 64))
    expected = np.array(n.jacobian(symbols).subs(dict(zip(symbols, point, strict=True))), float)
    norm = Normalization(Balls(), Norm(1 / 64, centered), balls(np.array([point])), arb(0.1))
    for product in (norm.after, norm.before):
        np.testing.assert_allclose(product(Matrix(np.eye(3))).mid, expected, atol=1e-14)

    hessians, worst = sympy.lambdify(symbols, [sympy.hessian(entry, symbols) for entry in n]), 0
    for v in np.random.default_rng(0).normal(size=(100, 3)):
        v /= np.linalg.norm(v)
        worst = max(worst, np.linalg.norm(np.array(hessians(*point + 0.1 * v)) @ v @ v))
    assert worst <= float(norm.bend) < 2 * worst


@pytest.mark.parametrize("seed", range(6))
@precise
def test_the_softmax_average(seed):
    (s0, s1, s2, v0), (v1, v2) = np.random.default_rng(seed).normal(size=(4, 3)), (0.7, -1.5)
    weights = [sympy.exp(a + b * t + c * t**2 / 2) for a, b, c in zip(s0, s1, s2, strict=True)]
    values = [v0[0], v0[1], v0[2] + v1 * t + v2 * t**2 / 2]
    o = sum(w * v for w, v in zip(weights, values, strict=True)) / sum(weights)
    p, r = np.exp(s0) / np.exp(s0).sum(), 0.02
    slope, bend = average_bounds(
        p, abs(v0 - p @ v0), abs(s1 - p @ s1), abs(s2), arb(r), 1, arb(v1 + r * abs(v2)), arb(abs(v2))
    )
    assert largest(o.diff(t), 0, r) <= float(slope)
    assert largest(o.diff(t, 2), 0, r) <= float(bend)
