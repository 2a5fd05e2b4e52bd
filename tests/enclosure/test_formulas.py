"""The identities of Lemmas 8 and 9, and both sides' formulas for neurons and weights, against sympy."""

from functools import cache

import mpmath
import numpy as np
import pytest
import sympy

from audits.arithmetic.rationals import power
from audits.arithmetic.sizes import Sizes
from audits.network.activations import named
from audits.network.tensors import as_balls
from audits.second_level.matrices import BITS
from audits.second_level.points.sets import moving_weights
from prover.arithmetic.balls import balls, midpoints, precise
from prover.arithmetic.matrices import Matrix
from prover.enclosure.averages import Softmax
from prover.enclosure.values import Balls
from prover.model import activations
from prover.model.norms import Norm, Normalization

t, s = sympy.symbols("t s")
ACTIVATIONS = {
    "silu": t / (1 + sympy.exp(-t)),
    "gelu_new": t / 2 * (1 + sympy.tanh(sympy.sqrt(2 / sympy.pi) * (t + sympy.Rational(0.044715) * t**3))),
}
CUBICS = {"silu": (1, 0), "gelu_new": ((8 / np.pi) ** 0.5, (8 / np.pi) ** 0.5 * 0.044715)}
GATES = {
    "silu": [-30, -8, -2.5, -1, 0, 0.5, 1.25, 3, 30],
    "gelu_new": [-8, -4, -2, -1, 0, 0.25, 0.75, 1.5, 8],
}


def upper(x):
    return ((x.mid + x.rad) * power(-x.bits)).astype(float)


@precise
def prover(name, g, drifts):
    """f′, f″, and a bound on |f‴| within the drifts."""
    ops, rule, x = Balls(), activations.ACTIVATIONS[name], balls(g)
    y = ops.apply(rule, x)
    first, second = y + x * rule.slope(ops, x, y), rule.second(ops, x, y)
    return midpoints(first), midpoints(second), rule.third(ops, x, y, drifts)


def auditor(name, g, drifts):
    rule, x = named(name), as_balls(g, BITS)
    switch = rule.switch(x)
    third = rule.third(x, switch, Sizes(drifts), None)
    return upper(rule.first(x, switch)), upper(rule.second(x, switch)), third.floats


@cache
def derivative(name, order):
    function = sympy.lambdify(t, ACTIVATIONS[name].diff(t, order), "mpmath")
    return np.vectorize(mpmath.workprec(300)(lambda x: float(function(mpmath.mpf(x)))))


@pytest.mark.parametrize("side", [prover, auditor])
@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize(("drift", "least"), [(0.0, 0.8), (0.125, 0.6)])
def test_the_derivatives_of_a_neuron(side, name, drift, least):
    """The bound on the third is nearly attained in the tails. Its lesser terms are held to the lemma."""
    g, (c1, c3) = np.array(GATES[name], float), CUBICS[name]
    first, second, third = side(name, g, np.full(len(g), drift))
    np.testing.assert_allclose([first, second], [derivative(name, n)(g) for n in (1, 2)], 1e-12)
    true = np.abs(derivative(name, 3)(g + np.linspace(-drift, drift, 5)[:, None])).max(0)
    assert least < (true / third).max() <= 1

    reach = np.abs(g) + drift
    steep = c1 + 3 * c3 * reach**2
    turning = np.minimum(0.25, np.exp(steep * drift) / (2 * np.cosh((c1 * g + c3 * g**3) / 2)) ** 2)
    stated = turning * (
        3 * (steep**2 + 6 * c3 * reach) + reach * (steep**3 + 18 * c3 * reach * steep + 6 * c3)
    )
    assert (stated * (1 - 1e-12) <= third).all() and (third < 1.03 * stated).all()


@pytest.mark.parametrize("centered", [False, True])
@precise
def test_the_jacobian_of_a_norm(centered):
    symbols, point = sympy.symbols("x:3"), [1.0, -2.0, 0.5]
    x = sympy.Matrix(symbols) - sympy.ones(3, 1) * (sum(symbols) / 3 if centered else 0)
    n = x / sympy.sqrt(x.dot(x) / 3 + sympy.Rational(1, 64))
    expected = np.array(n.jacobian(symbols).subs(dict(zip(symbols, point, strict=True))), float)
    norm = Normalization(Balls(), Norm(1 / 64, centered), balls(np.array([point])))
    for product in (norm.after, norm.before):
        np.testing.assert_allclose(product(Matrix(np.eye(3))).mid, expected, atol=1e-14)


def vanishes(expression, **values):
    return max(abs(entry.subs(values).evalf(40)) for entry in expression) < 1e-30


def test_the_identity_for_the_bend_of_a_norm():
    center, y, w = (sympy.Matrix(v) for v in ([3, -1, 2], [1, 2, -1], [2, 1, 5]))

    def at(x):
        sigma = sympy.sqrt(x.dot(x) / 3 + 1)
        return sigma, x / sigma

    def slope(x, v):
        return at(x + t * v)[1].diff(t).subs(t, 0)

    (sigma0, n0), (sigma, n) = at(center), at(center + s * y)
    k, omega0, omega = (sigma0 + s * n0.dot(y) / 3) / sigma, n0.dot(w) / 3, n.dot(w) / 3
    change = (sigma0 / sigma - 1) * slope(center, w) - s * sigma0 * omega / sigma**2 * slope(center, y)
    change += (omega0 - omega + (1 - k) * omega) * n0 / sigma
    assert vanishes(slope(center + s * y, w) - slope(center, w) - change, s=sympy.Rational(2, 5))


def test_the_derivative_by_logit_errors():
    central, moved = sympy.Matrix([1, 2, 5]) / 8, sympy.Matrix([1, -3, 1])  # Σ p̄δ = 0
    errors, values = sympy.Matrix([2, 1, -1]), sympy.Matrix([7, -2, 3])
    exponents = moved + s * (errors - sympy.ones(3, 1) * central.dot(errors))
    weights = central.multiply_elementwise(exponents.applyfunc(sympy.exp))
    p, deviations = weights / sum(weights), values - sympy.ones(3, 1) * central.dot(values)
    stated = p.multiply_elementwise(errors) - p.dot(errors) * (p - central / sum(weights))
    assert vanishes([p.dot(values).diff(s) - stated.dot(deviations)], s=sympy.Rational(2, 5))


def test_the_moving_weights_are_those_of_the_lemma():
    p, drifts, bends = np.array([[0.75, 0.2, 0.05], [0.5, 0.75, 1.5], [0.25, 2, 8]])
    most = np.minimum(1, p * np.exp(drifts))
    centered = drifts + most @ drifts**2 + (most @ drifts) ** 2
    stated, ours = np.array([most * centered, most * centered**2 + p * bends]), Softmax.of(p, drifts, bends)
    theirs = moving_weights(*map(Sizes, (p, drifts, bends)))
    for found in [ours.slopes, ours.lengths], [x.floats for x in theirs]:
        assert (stated <= found).all() and (found < 1.03 * stated).all()
