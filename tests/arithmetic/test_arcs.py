"""Enclosures on an ellipse hold for complex floats, and refuse a singularity inside it."""

import numpy as np
import pytest
from flint import acb
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial.chebyshev import chebval2d, chebvander

from prover.arithmetic import arcs
from prover.arithmetic.arcs import POWERS, Arcs, Rim
from prover.runtime.errors import NotProved

WEIGHT = np.random.default_rng(0).normal(size=(5, 3))
VISIBLE = np.array([True, False, True])


def softmax(x, visible=True):
    weights = np.exp(x) * visible
    return weights / weights.sum(-1, keepdims=True)


OPERATIONS = {
    "curve": (lambda x: x, lambda x: x),
    "ring": (
        lambda x: (1 - x * x) / 3 + x.sum(-1, keepdims=True),
        lambda x: (1 - x * x) / 3 + x.sum(-1)[..., None],
    ),
    "weights": (lambda x: x.through(WEIGHT), lambda x: x @ WEIGHT.T),
    "matmul": (lambda x: x[:, :, None] @ x[:, None], lambda x: x[..., None] * x[..., None, :]),
    "exp": (lambda x: 10**x, lambda x: 10**x),
    "inverse": (lambda x: 2 / (x - 9), lambda x: 2 / (x - 9)),
    "root": (lambda x: (x + 9).sqrt(), lambda x: np.sqrt(x + 9)),
    "sigmoid": (lambda x: x.sigmoid(), lambda x: 1 / (1 + np.exp(-x))),
    "softmax": (lambda x: x.softmax(None), softmax),
    "masked softmax": (lambda x: x.softmax(VISIBLE), lambda x: softmax(x, VISIBLE)),
}


@pytest.mark.parametrize("name", OPERATIONS)
@given(st.integers(0, 2**32), st.sampled_from([8, 48]), st.sampled_from([0, 0.01]))
def test_an_operation_holds_its_values(name, seed, count, radius):
    random, ellipse = np.random.default_rng(seed), 2.0
    terms = (random.uniform(-1, 1, (5, 3)).T / 4.0 ** np.arange(5)).T
    enclosed, plain = OPERATIONS[name]
    result = enclosed(Rim(ellipse, count).around(terms).widened(radius))
    for epsilon in (-1, -0.3, 1):
        zeta = ellipse * np.exp(-1j * np.pi * (np.arange(count) + (1 + epsilon) / 2) / count)
        x = chebvander((zeta + 1 / zeta) / 2, 4) @ terms + radius * np.exp(1j * random.uniform(0, 7, 3))
        assert (
            abs(plain(x) - sum(term * epsilon**k for k, term in enumerate(result.terms))) < result.rest
        ).all()
    assert count < 48 or radius or result.rest.max() < 0.01 * result.size.max()


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize(("axis", "cell"), [(0, 0), (1, 5)])
def test_an_operation_holds_its_values_on_a_face(name, axis, cell):
    terms = np.random.default_rng(axis).uniform(-1, 1, (5, 4, 3)) / 4.0 ** np.indices((5, 4, 1)).sum(0)
    enclosed, plain = OPERATIONS[name]
    result = enclosed(Rim(2.0, 24, axis, cell, 8).around(terms))
    for epsilon, xi in (-1, -1), (-1, 1), (0, 1), (0.4, -0.6), (1, 1), (1, -1):
        zeta = 2 * np.exp(-1j * np.pi * (np.arange(24) + (1 + epsilon) / 2) / 24)
        places = (zeta + 1 / zeta) / 2, np.full(24, (2 * cell + 1 + xi) / 8 - 1)
        near = sum(term * epsilon**j * xi**k for (j, k), term in zip(POWERS, result.terms, strict=True))
        assert (abs(plain(chebval2d(*places[:: 1 - 2 * axis], terms).T) - near) < result.rest).all()
    assert result.rest.max() < 0.03 * result.size.max()


@given(st.floats(-30000, 700), st.floats(-10000, 10000))
def test_the_float_exponential_has_its_stated_error(real, imaginary):
    (value,), true = arcs._exp(np.array([complex(real, imaginary)])), acb(real, imaginary).exp()
    assert abs(acb(value) - true) < abs(true) * 2.0**-24 + 2.0**-500


@pytest.mark.parametrize(
    "singular",
    [
        lambda s: (s * 8).sigmoid(),  # poles at ±0.39i, well inside the boundary
        lambda s: Arcs.concatenate([s * 8, s * 0], -1).softmax(None),
        lambda s: (s * s + 0.1).sqrt(),
        lambda s: (s - 9).sqrt(),
        lambda s: 1 / (s - 1.25),  # on the boundary
        lambda s: (s * 1e6).exp(),
        lambda s: (s * np.nan).exp(),
    ],
)
@np.errstate(all="ignore")
def test_a_singularity_is_refused(singular):
    with pytest.raises(NotProved, match="analytic"):
        singular(Rim(2.0, 256).around(np.array([[0.0], [1.0]])))
